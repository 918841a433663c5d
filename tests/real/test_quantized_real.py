"""Quantised cells on a real pin: the floor on their accuracy, and faults planted with a pass."""

import pytest
from support import Project

pytestmark = pytest.mark.real

STABLE = ("2.15.0", "1.6.0")

CASES = """
import torch
from harness import Example, case

class Encoder(torch.nn.Module):
    # One huge channel, as language models have, leaves the others few of an activation's steps.
    def __init__(self, outlier):
        super().__init__()
        self.linear = torch.nn.Linear(64, 128, bias=False)
        self.linear.weight.data[:, 0] = 0
        self.inputs = torch.randn(2, 64)
        self.inputs[:, 0] = outlier
    def forward(self, x):
        return self.linear(x)

def planted(fault):
    from executorch.exir.dialects._ops import ops
    from executorch.exir.pass_base import ExportPass

    class Plant(ExportPass):
        def output(self, results, meta):
            operator, argument = {
                "zeros": (ops.edge.aten.mul.Scalar, 0.0),
                "half": (ops.edge.aten.mul.Scalar, 0.5),
                "shuffled": (ops.edge.aten.flip.default, [1]),
            }[fault]
            wrong = self.call_operator(operator, (results[0], argument), {}, meta)
            return super().output([wrong], meta)

    return None if fault == "nothing" else [Plant()]

@case(fault=["nothing", "zeros", "half", "shuffled"])
def dynamic(fault):
    model = Encoder(outlier=10)
    return Example(model, (model.inputs,), passes=planted(fault), flows=["xnnpack-dynamic-int8"])

@case
def coarse():
    model = Encoder(outlier=450)
    return Example(model, (model.inputs,), flows=["xnnpack-int8"])

@case(fault=["nothing", "zeros", "half"])
def coarse_with_floor(fault):
    model = Encoder(outlier=450)
    passes = planted(fault)
    return Example(model, (model.inputs,), passes=passes, min_snr_db=3, flows=["xnnpack-int8"])

@case
def high_floor():
    model = Encoder(outlier=10)
    return Example(model, (model.inputs,), min_snr_db=60, flows=["xnnpack-dynamic-int8"])
"""

ALIASED = """
import torch
from harness import Example, case

class Plain:
    pass

class Tally(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.inner = inner
        if isinstance(inner, torch.nn.Module):
            inner.register_buffer("total", self.total)
        else:
            inner.total = self.total
    def forward(self, x):
        return self.inner.total.add_(x) * 2

@case(inner=[Plain, torch.nn.Module])
def tally(inner):
    return Example(Tally(inner()), (torch.randn(3),), more_args=[(torch.randn(3),)])
"""

PACKED = """
import torch
from harness import Example, case, needs

needs(packed=True)

@case(floor=[60, 61, 199])
def linear(floor):
    return Example(torch.nn.Linear(256, 8), (torch.randn(4, 256),), min_snr_db=floor)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("quantized"))
    project.write("suites/cases.py", CASES)
    flows = 'flows = ["xnnpack-int8", "xnnpack-dynamic-int8"]'
    project.pins(f'suites = ["suites"]\n{flows}', stable=STABLE)
    return project


@pytest.fixture(scope="module")
def done(project):
    return project.harness("run", "--retries", 0, "-n", 1, code=1)


@pytest.mark.parametrize(
    ("case", "signature", "least", "most"),
    [
        ("dynamic[nothing]", None, 25, 60),
        ("dynamic[zeros]", "compare: values", 0, 0),
        ("dynamic[half]", "compare: values", 5.5, 6.5),
        ("dynamic[shuffled]", "compare: values", -5, -1),
        ("high_floor", "compare: quantization", 25, 60),
        ("coarse", "compare: quantization", 3, 12),
        ("coarse_with_floor[nothing]", None, 3, 12),
        ("coarse_with_floor[zeros]", "compare: values", 0, 0),
        ("coarse_with_floor[half]", "compare: values", 0, 6),
    ],
)
def test_a_quantised_cell_passes_only_if_it_is_right_and_above_its_floor(
    done, case, signature, least, most
):
    result = done.cell(case)
    expected = ("failed" if signature else "passed", signature)
    assert (result["outcome"], result["signature"]) == expected, result["message"]
    assert least <= result["metrics"]["snr_db"] <= most


def test_a_cell_under_the_default_floor_says_how_to_accept_it(done):
    result = done.cell("coarse")
    assert "under the 12 dB" in result["message"] and "min_snr_db" in result["message"]
    assert result["error"]["max_abs"] > 0.1  # Against float: the program equals its graph.
    assert result["error"]["wrong_values"] == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "flow", "floor"),
    [("coarse", "xnnpack-int8", 12), ("high_floor", "xnnpack-dynamic-int8", 60)],
)
def test_a_script_reproduces_a_cell_under_its_floor(project, case, flow, floor):
    done = project.harness("repro", f"cases::{case}", "--flow", flow, "--script", "repro.py")
    assert "fails in the same way (compare: quantization)" in done.out, done
    assert f"floor={floor})" in project.read("repro.py")


@pytest.mark.slow
def test_each_member_of_a_pack_keeps_its_own_floor(real_project):
    real_project.write("suites/cases.py", PACKED)
    real_project.pins('suites = ["suites"]\nflows = ["xnnpack"]', stable=STABLE)
    done = real_project.harness("run", "--retries", 0, "-n", 1, code=1)
    assert (done.cell("linear[60]")["outcome"], done.cell("linear[60]")["packed"]) == (
        "passed",
        True,
    )
    assert done.cell("linear[199]")["signature"] == "compare: quantization"


def test_a_write_through_a_buffers_other_name_is_not_lost(real_project):
    real_project.write("suites/cases.py", ALIASED)
    real_project.pins('suites = ["suites"]\nflows = ["pt2"]', stable=STABLE)
    done = real_project.harness("run", "--retries", 0, "-n", 1)
    assert done.cell("tally[Module]")["outcome"] == "passed", done
    # The export is right, but a saved program no longer ties the plain attribute to the buffer.
    assert done.cell("tally[Plain]")["signature"] == "compare: buffer values", done
