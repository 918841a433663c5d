"""The flows that set a lowering option really set it, and take packs."""

import pytest
from support import Project

from harness.probe.flows.built_in import options

pytestmark = pytest.mark.real

FLOWS = [flow.name for flow in options.FLOWS]
CASES = """
import torch
from executorch import exir
from executorch.exir.pass_base import ExportPass
from harness import Example, case

class Parts(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)
    def forward(self, x, where):
        y = (self.linear(x) * self.linear.bias.erf()).sigmoid()
        return y.index_put((where,), x[0]).view(-1).double() + 1

@case
def parts():
    return Example(Parts(), (torch.randn(3, 4), torch.tensor([1])))

class Draws(torch.nn.Module):
    def forward(self, x):
        return torch.rand(8, 8) + x

class Freezes(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        if "rand" in op.__name__:
            op, args = exir.dialects._ops.ops.edge.aten.full.default, (args[0], 0.5)
        return super().call_operator(op, args, kwargs, meta)

@case(passes={"fresh": None, "frozen": [Freezes()]})
def draws(passes):
    x = torch.ones(8)
    settings = {"check_values": False, "passes": passes, "flows": ["portable"]}
    return Example(Draws(), (x,), more_args=[(x,)], **settings)

@case
def sliced_weight():
    def is_still_a_slice(program):
        assert program.state_dict["weight"].storage_offset() == 16

    layer = torch.nn.Linear(4, 4)
    layer.weight = torch.nn.Parameter(torch.randn(8, 4)[4:])
    checks = {"export": is_still_a_slice}
    return Example(layer, (torch.randn(2, 4),), checks=checks, flows=["xnnpack"])
"""
PACKED = ["sweep::linear", "sweep::index_put[view_read_later]", "sweep::weight_scaled"]
ENTRY_POINTS = ["entry_points::quantized_inputs_and_outputs", "entry_points::all_node_partitioner"]


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("option_flows"))
    project.write("mine.py", CASES)
    suites = 'suites = ["mine.py", "builtin:sweep", "builtin:entry_points"]'
    project.pins(f"{suites}\nflows = {['portable', 'xnnpack', *FLOWS]}", stable=("2.15.0", "1.6.0"))
    chosen = " or ".join(["mine::", *PACKED, *ENTRY_POINTS])
    return project.harness("run", "-k", chosen, "--retries", 0, "-n", 1, code=1)


def test_only_the_frozen_draw_fails(done):
    results = done.record["results"]
    assert [r["case"] for r in results if r["outcome"] != "passed"] == ["mine::draws[frozen]"]
    assert {*ENTRY_POINTS, "mine::sliced_weight"} <= {r["case"] for r in results}
    frozen = done.cell("draws[frozen]")
    assert (frozen["signature"], frozen["culprit_pass"]) == ("compare: frozen draw", "Freezes")


def test_each_flow_takes_a_pack(done):
    packed = {(r["case"], r["flow"]) for r in done.record["results"] if r["packed"]}
    assert packed >= {(case, flow) for case in PACKED for flow in FLOWS}


@pytest.mark.parametrize(
    ("flow", "gained", "lost"),
    [
        ("portable-reinplace", "aten.index_put_.", "aten.index_put."),
        ("portable-const-prop", None, "aten.erf."),
        ("portable-naive", "aten.view_copy.", None),
        ("portable-no-dim-order", "aten._to_copy.", "dim_order_ops."),
    ],
)
def test_an_option_shows_in_the_programs_operators(done, flow, gained, lost):
    plain, twin = (
        " ".join(done.cell("parts", flow=name)["operators"]["program"])
        for name in ("portable", flow)
    )
    assert not gained or (gained in twin and gained not in plain)
    assert not lost or (lost in plain and lost not in twin)


def test_the_other_options_show_in_the_files_and_delegates(done):
    def calls(flow):
        return done.cell("parts", flow=flow)["operators"]["edge"]["executorch_call_delegate"]

    assert done.cell("parts", flow="portable-external")["metrics"]["data_size"] > 16 * 4
    assert calls("xnnpack-per-op") > calls("xnnpack")
    assert (
        "aten.addmm.default" in done.cell("parts", flow="xnnpack-to-backend")["delegated_operators"]
    )
