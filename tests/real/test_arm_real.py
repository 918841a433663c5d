"""Arm's flows on the real pin. A case plants its fault in the process that runs it."""

import pytest
from support import Project

pytestmark = pytest.mark.real

STABLE = ("2.15.0", "1.6.0")
FLOWS = ["tosa", "tosa-int8", "ethos-u", "cortex-m"]
SUITE = """
import torch
from torch import nn

from harness import Example, case


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(8, 24)

    def forward(self, x):
        query, key, value = self.qkv(x).chunk(3, -1)
        return torch.softmax(query @ key.transpose(-1, -2), -1) @ value


def example(function, flows):
    return Example(Calls(function), (torch.linspace(0.5, 2, 32).view(4, 8),), flows=flows)


def spoil_division():
    # Division becomes a product with the reciprocal, and now takes that of the square root.
    from executorch.backends.arm._passes import decompose_div_pass
    from executorch.exir.dialects._ops import ops

    def operators(op):
        aten = torch.ops.aten if isinstance(op, torch._ops.OpOverload) else ops.edge.aten
        return aten.rsqrt.default, aten.mul.Tensor

    decompose_div_pass.get_div_decomposition = operators


@case
def cnn():
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2)
    image = torch.randn(1, 3, 8, 8).to(memory_format=torch.channels_last)
    return Example(nn.Sequential(*layers).eval(), (image,))


@case
def attention():
    return Example(Attention().eval(), (torch.randn(1, 6, 8),))


@case
def undelegated():
    return example(lambda x: x.digamma(), flows=["tosa"])


@case
def undelegated_convolution():
    return Example(nn.Conv2d(3, 4, 3).eval(), (torch.randn(1, 3, 8, 8),), flows=["cortex-m"])


@case
def planted_division():
    spoil_division()
    return example(lambda x: x / x, flows=["tosa"])


@case
def planted_table():
    from executorch.backends.arm._passes.insert_table_ops import TableOps
    from executorch.exir.dialects._ops import ops

    TableOps.unary_table_ops[ops.edge.aten.sigmoid.default] = torch.tanh
    return example(torch.sigmoid, flows=["tosa-int8"])


@case
def before_quantizing():
    spoil_division()
    return example(lambda x: x.flip(0) / x, flows=["tosa-int8"])


@case
def in_a_branch():
    spoil_division()
    branches = lambda y: y / y, lambda y: y.exp()
    return example(lambda x: torch.cond(x.sum() > 0, *branches, (x,)), flows=["tosa"])
"""
PACKED = """
import torch

from harness import Example, cases_from, needs

needs(packed=True)
LAYERS = {"tanh": torch.nn.Tanh, "linear": lambda: torch.nn.Linear(8, 4)}
cases_from(lambda: LAYERS, lambda name: Example(LAYERS[name]().eval(), (torch.randn(4, 8),)))
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("arm") / "project")
    project.write("suites/cases.py", SUITE)
    project.write("packed.py", PACKED)
    project.pins(f'suites = ["suites"]\nflows = {FLOWS}', stable=STABLE)
    return project


def run(project, *options, code):
    return project.harness("run", *options, "--retries", 0, "-n", 1, code=code)


@pytest.fixture(scope="module")
def done(project):
    return run(project, "-k", "cnn or planted or undelegated", code=1)


def assert_delegated(cell):
    assert cell["outcome"] == ("lowered" if cell["flow"] == "ethos-u" else "passed"), cell
    assert [name for name in cell["delegated_operators"] if "quantize_per" not in name], cell


@pytest.mark.parametrize("flow", FLOWS)
def test_a_cnn_is_lowered_with_its_convolution_delegated(done, flow):
    assert_delegated(cell := done.cell("cnn", flow=flow))
    assert any("conv" in name for name in cell["delegated_operators"])


def test_an_operator_that_tosa_lacks_passes_undelegated(done):
    cell = done.cell("undelegated")
    assert (cell["outcome"], cell["delegated"]) == ("passed", 0)


def test_quantising_alone_is_not_delegating(done):
    cell = done.cell("undelegated_convolution")
    assert (cell["outcome"], cell["delegated"]) == ("passed", 0)
    assert "cortex_m.quantize_per_tensor.default" in cell["operators"]["edge"]


@pytest.mark.parametrize(
    ("case", "flow", "guilty"),
    [
        ("planted_division", "tosa", "DecomposeDivPass"),
        ("planted_table", "tosa-int8", "InsertTableOpsPass"),
    ],
)
def test_a_fault_in_an_arm_pass_is_a_wrong_answer_that_names_it(done, case, flow, guilty):
    cell = done.cell(case, flow=flow)
    assert (cell["signature"], cell["culprit_pass"]) == ("compare: values", guilty), done


@pytest.mark.slow
def test_an_attention_block_is_lowered_with_its_products_delegated(project):
    done = run(project, "-k", "attention", code=0)
    for flow in FLOWS:
        assert_delegated(cell := done.cell("attention", flow=flow))
        assert any("bmm" in name or "matmul" in name for name in cell["delegated_operators"])


@pytest.mark.slow
def test_a_fault_is_seen_before_quantizing_and_inside_a_branch(project):
    done = run(project, "-k", "before_quantizing or in_a_branch", code=1)
    for case, flow in (("in_a_branch", "tosa"), ("before_quantizing", "tosa-int8")):
        cell = done.cell(case, flow=flow)
        assert (cell["signature"], cell["culprit_pass"]) == ("compare: values", "DecomposeDivPass")


@pytest.mark.slow
def test_each_member_of_a_pack_has_its_own_delegated_operators(project):
    done = run(project, "--suite", "packed.py", code=0)
    assert len(done.record["results"]) == 2 * len(FLOWS)
    for cell in done.record["results"]:
        assert_delegated(cell)
        assert cell["packed"]
        assert any("linear" in name for name in cell["delegated_operators"]) == (
            "linear" in cell["case"]
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "flow", "said"),
    [
        ("planted_table", "tosa-int8", "fails in the same way (compare: values)"),
        ("before_quantizing", "tosa-int8", "fails in the same way (compare: values)"),
        ("cnn", "ethos-u", "passes"),
        ("cnn", "cortex-m", "passes"),
    ],
)
def test_a_script_does_what_its_cell_does(project, case, flow, said):
    done = project.harness("repro", f"cases::{case}", "--flow", flow, "--script", "repro.py")
    assert said in done.out and "harness" not in project.read("repro.py").partition("import")[2]
