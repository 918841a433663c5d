"""A case's own lowering options reach the real stack, and quantised modules are judged fairly."""

import pytest
from support import Project

pytestmark = pytest.mark.real

CASES = """
import torch
from executorch import exir
from executorch.exir.pass_base import ExportPass
from harness import Example, case

class Counter(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(1))
    def forward(self, x):
        return x + 1
    def put(self, x):
        self.count.copy_(x)
        return self(x)
    def add(self, x):
        return self.count.add_(x.expand(32).mean()) + 0

class DropsBias(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        kept = args[:2] if "linear" in op.__name__ else args
        return super().call_operator(op, kept, kwargs, meta)

@case
def unshared():
    calls = [("put", (torch.tensor([5.0]),)), ("add", (torch.ones(1),))]
    return Example(Counter(), (torch.ones(1),), calls=calls, flows=["aten", "portable"])

@case
def external():
    config = exir.ExecutorchBackendConfig(external_constants=True)
    return Example(
        torch.nn.Linear(64, 64), (torch.ones(2, 64),), backend_config=config, flows=["portable"]
    )

@case
def no_partitioner():
    x = torch.randn(3)
    return Example(torch.nn.ReLU(), (x,), partitioners=[], flows=["portable", "xnnpack"])

@case(passes={"right": None, "no_bias": [DropsBias()]})
def four_bits(passes):
    from torchao import quantization as ao

    model = torch.nn.Sequential(torch.nn.Linear(64, 64))
    ao.quantize_(model, ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(32)))
    # Each of these ones falls on a step, so all their error is from the weights' scales.
    more = [(torch.ones(4, 64),)]
    return Example(model, (torch.randn(4, 64),), more_args=more, passes=passes, flows=["xnnpack"])
"""
REPORTS = ("shared_state_17005", "reinplace_chain_19482", "dynamic_quant_affine_20376")


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("options"))
    project.write("own.py", CASES)
    project.pins('suites = ["own.py", "builtin:regressions"]', stable=("2.15.0", "1.6.0"))
    chosen = " or ".join(["own::", *REPORTS])
    return project.harness("run", "-k", chosen, "--retries", 0, "-n", 1, code=1)


@pytest.mark.parametrize("case", REPORTS)
def test_a_report_that_needs_an_option_is_fixed_on_stable(done, case):
    result = done.cell(case)
    assert result["outcome"] == "passed", result["message"]
    assert result["error"]["max_abs"] < 1e-6


def test_methods_share_no_state_unless_the_case_asks(done):
    result = done.cell("unshared", flow="portable")
    assert result["signature"] == "compare: values"
    assert "of call 3" in result["message"]
    assert "not 6.0" in result["message"]


def test_a_flow_skips_what_it_cannot_honour(done):
    for case, flow, option in (
        ("unshared", "aten", "calls"),
        ("no_partitioner", "portable", "partitioners"),
    ):
        result = done.cell(case, flow=flow)
        assert result["outcome"] == "skipped"
        assert result["message"] == f"the {flow} flow cannot honour the case's {option}"
    assert done.cell("no_partitioner", flow="xnnpack")["delegated"] == 0


def test_weights_are_loaded_from_a_file_of_their_own(done):
    result = done.cell("external")
    assert result["outcome"] == "passed", result["message"]
    assert result["program_size"] < 64 * 64 * 4 < result["metrics"]["data_size"]


def test_a_module_that_torchao_quantised_has_slack_for_rounding_only(done):
    right, wrong = done.cell("four_bits[right]"), done.cell("four_bits[no_bias]")
    assert (right["outcome"], right["metrics"]["undelegated"]) == ("passed", 0), right["message"]
    assert right["error"]["max_abs"] > 1e-3  # The float32 tolerance would have failed it.
    assert wrong["signature"] == "compare: values", wrong["message"]
