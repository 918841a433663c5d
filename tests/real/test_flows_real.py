"""The flows, the comparison, output metadata and culprits, on real tensors."""

import shutil

import pytest
from support import ROOT, Project

from harness.pins.file import load_project
from harness.plan.flows import available_flows

pytestmark = pytest.mark.real

STABLE = ("2.15.0", "1.6.0")
EXAMPLE = ROOT / "examples" / "onnx-flow"

# A backend with whatever fault the case asks for: `spoil` has the outputs and the arguments.
FAULTY = """
import os, torch
from harness import Flow

def lower(trial):
    case = trial.example.module
    exported = trial.export()
    with trial.stage("edge"):
        getattr(case, "spoil_graph", lambda graph: None)(exported.graph)
        trial.observe("edge", exported)
    module = exported.module()
    operators = [str(node.target) for node in module.graph.nodes]
    if "aten.erf.default" in operators and "aten.cosh.default" not in operators:
        os.write(2, b"Missing operator: [0] aten::noise.out")
        os.abort()
    if "aten.erf.default" in operators:
        with trial.stage("load"):
            raise RuntimeError("failed with error 0x14")
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.tanh.default:
            node.target = torch.ops.aten.sigmoid.default
    module.recompile()
    spoil = getattr(case, "spoil", lambda y, *args: y)
    return lambda args, kwargs: spoil(module(*args, **kwargs), *args)

FLOW = Flow(lower, tensors="either")
"""

CASES = """
import torch
from torch import nn
from torch.export import Dim
from harness import Example, Output, case

class F(nn.Module):
    def __init__(self, function=lambda x: x + 1, **faults):
        super().__init__()
        vars(self).update(faults, function=function)
    def forward(self, x):
        return self.function(x)

def spoilt(spoil, x=None, function=lambda x: x + 1, **options):
    return Example(F(function, spoil=spoil), (torch.ones(2, 3) if x is None else x,), **options)

def inferring(value):
    def spoil_graph(graph):
        graph.output_node().args[0][0].meta["val"] = value
    return F(spoil_graph=spoil_graph)

def image():
    return torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)

def model(*middle):
    return Example(nn.Sequential(nn.Linear(3, 3), nn.Sequential(*middle)), (torch.randn(2, 3),))

def rows(name, function):
    shapes = ({0: Dim(name, max=9)},)
    return Example(F(function), (torch.ones(len(name) + 2, 3),), dynamic_shapes=shapes)

class Renamed(nn.Module):
    def forward(self, pixels):
        doubled = pixels * 2
        return doubled.sum(1)

NAN, X = float("nan"), (torch.ones(2, 3),)
LAST = [Output(layout=torch.channels_last)]

@case(make={
    "right": lambda: spoilt(lambda y, x: y),
    "within_tolerance": lambda: spoilt(lambda y, x: y + 5e-5),
    "beyond_tolerance": lambda: spoilt(lambda y, x: y + 1e-3),
    "own_tolerance": lambda: spoilt(lambda y, x: y + 1e-3, atol=1e-2),
    "dtype": lambda: spoilt(lambda y, x: y.double()),
    "broadcastable_shape": lambda: spoilt(lambda y, x: y[:1]),
    "count": lambda: spoilt(lambda y, x: (y, y)),
    "not_a_tensor": lambda: spoilt(lambda y, x: y.numpy()),
    "no_data": lambda: spoilt(lambda y, x: y.to("meta")),
    "nan": lambda: spoilt(lambda y, x: y * NAN),
    "nan_as_in_eager": lambda: spoilt(lambda y, x: y, torch.tensor([NAN, 1])),
    "other_infinity": lambda: spoilt(lambda y, x: -y, torch.tensor([float("inf")])),
    "large_int64": lambda: spoilt(lambda y, x: y + 1, torch.tensor([2**60]), atol=10),
    "mutates_input": lambda: spoilt(lambda y, x: (x.zero_(), y)[1]),
    "second_call": lambda: spoilt(lambda y, x: y.clamp(max=2), more_args=[(X[0] * 5,)]),
    "beside_a_meta_tensor": lambda: Example(
        F(spoil=lambda y, x: y * 9, unused=torch.empty(2, device="meta")), X),
    "values_unchecked": lambda: spoilt(lambda y, x: y * 9, check_values=False),
    "dtype_still_checked": lambda: spoilt(lambda y, x: y.half(), check_values=False),

    "declared_wrong": lambda: Example(F(), X, outputs=[Output(torch.int32)]),
    "declared_rank": lambda: Example(F(), X, outputs=[Output(rank=1)]),
    "declared_count": lambda: Example(F(), X, outputs=[None, None]),
    "declared_right": lambda: Example(F(), (image(),), outputs=LAST),
    "inferred_dtype": lambda: Example(
        inferring(X[0].half()), X, outputs=[Output(torch.float32)]),
    "inferred_shape": lambda: Example(
        inferring(torch.ones(7, 3)), X, outputs=[Output(shape=(None, 3))]),
    "inferred_layout": lambda: Example(inferring(image().contiguous()), (image(),), outputs=LAST),
    "real_layout": lambda: spoilt(lambda y, x: y.contiguous(), image(), outputs=LAST),
    "real_gaps": lambda: spoilt(
        lambda y, x: y.repeat(1, 2)[:, :3], outputs=[Output(layout=torch.contiguous_format)]),

    "wrong_operator": lambda: model(nn.ReLU(), nn.Tanh(), nn.Linear(3, 2)),
    "does_not_export": lambda: model(nn.ReLU(), F(lambda x: x if x.sum() > 0 else -x)),
    "search_aborts": lambda: model(F(torch.erf), F(torch.sin), F(torch.cosh)),
    "wrong_everywhere": lambda: spoilt(lambda y, x: y + 1, function=lambda x: x.sin().cos()),

    "graph": lambda: rows("n", lambda x: (x * 2).sum(1)),
    "graph_renamed": lambda: Example(
        Renamed(), (torch.ones(7, 3),), dynamic_shapes=({0: Dim("batch", max=9)},)),
    "graph_changed": lambda: rows("n", lambda x: (x * 3).sum(1)),
})
def c(make):
    return make()
"""

METHODS = """
class Account(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("balance", torch.full((4,), 10.0))
        self.register_buffer("visits", torch.full((4,), 3.0))
    def forward(self, x):
        return self.balance.add_(x) + 0
    def withdraw(self, x):
        return self.balance.sub_(x) + 0
    def visit(self, x):
        return self.visits.add_(x) + 0
    def quote(self, x):
        return (x.exp() + x.sqrt()) * x

X = (torch.ones(4),)

@case(method=["withdraw", "visit", "quote"])
def beside(method):
    other = (torch.full((32 if method == "quote" else 4,), 2.0),)
    return Example(Account(), X, calls=[(method, other), ("forward", X)])
"""

EXPANDS = """
class Expands(torch.nn.Module):
    def forward(self, x):
        return (x + x).expand(2, 3) * x

@case
def guide():
    return Example(Expands(), (torch.randn(2, 3),))

@case
def own_recipe():
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    return Example(Expands(), (torch.randn(2, 3),), partitioners=[XnnpackPartitioner()])

@case
def quantised():
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack

    class Strict(xnnpack.XNNPACKQuantizer):
        def annotate(self, model):
            assert not [node for node in model.graph.nodes if node.op == "call_module"]
            return super().annotate(model)

    return Example(
        torch.nn.Linear(8, 8).eval(),
        (torch.randn(3, 8),),
        dynamic_shapes=({0: torch.export.Dim("rows", max=5)},),
        more_args=[(torch.randn(5, 8),)],
        quantizer=Strict().set_global(xnnpack.get_symmetric_quantization_config()),
    )
"""


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("faulty"))
    project.write("flows/faulty.py", FAULTY)
    project.write("suites/cases.py", CASES)
    project.pins('suites = ["suites"]\nflows = ["flows/faulty.py"]', stable=STABLE)
    done = project.harness("run", "--retries", 0, "--no-cache", code=1)
    return lambda name: done.cell(f"c[{name}]")


@pytest.mark.parametrize(
    ("name", "signature"),
    {
        "right": None,
        "within_tolerance": None,
        "beyond_tolerance": "compare: values",
        "own_tolerance": None,
        "dtype": "compare: dtype",
        "broadcastable_shape": "compare: shape",
        "count": "compare: output count",
        "not_a_tensor": "compare: type",
        "no_data": "compare: device",
        "nan": "compare: values",
        "nan_as_in_eager": None,
        "other_infinity": "compare: values",
        "large_int64": "compare: values",
        "mutates_input": "compare: input values",
        "second_call": "compare: values",
        "beside_a_meta_tensor": "compare: values",
        "values_unchecked": None,
        "dtype_still_checked": "compare: dtype",
        "declared_wrong": "eager: metadata dtype",
        "declared_rank": "eager: metadata rank",
        "declared_count": "eager: metadata count",
        "declared_right": None,
        "inferred_dtype": "edge: metadata dtype",
        "inferred_shape": "edge: metadata shape",
        "inferred_layout": "edge: metadata layout",
        "real_layout": "compare: metadata layout",
        "real_gaps": "compare: metadata layout",
    }.items(),
)
def test_each_fault_is_seen_at_its_own_stage(faulty, name, signature):
    result = faulty(name)
    assert (result["outcome"], result["signature"]) == (
        "failed" if signature else "passed",
        signature,
    ), result["message"]


def test_a_tolerated_error_is_recorded(faulty):
    assert faulty("within_tolerance")["error"]["max_abs"] == pytest.approx(5e-5, rel=0.01)


def test_a_failing_model_names_its_operator_or_submodule(faulty):
    assert faulty("wrong_operator")["culprit"] == "aten.tanh.default in 1.1 (Tanh)"
    assert faulty("does_not_export")["culprit"] == "1.1 (F)"


def test_a_search_that_aborts_leaves_the_failure_as_it_was(faulty):
    result = faulty("search_aborts")
    assert (result["outcome"], result["signature"]) == ("failed", "load: RuntimeError 0x14")
    assert (result["culprit"], result["stderr"]) == (None, "")


def test_no_operator_is_blamed_for_a_fault_that_is_not_in_the_graph(faulty):
    assert faulty("wrong_everywhere")["signature"] == "compare: values"
    assert faulty("wrong_everywhere")["culprit"] is None


def test_a_graph_is_the_same_under_other_names(faulty):
    graph = faulty("graph")["graphs"]["export"]
    assert "float32[s0, 3]" in graph
    assert faulty("graph_renamed")["graphs"]["export"] == graph
    assert faulty("graph_changed")["graphs"]["export"] != graph


def test_every_built_in_flow_lowers_a_convolutional_network(real_project):
    shutil.copytree(EXAMPLE / "suites", real_project.folder / "suites")
    pins = real_project.pins('suites = ["suites"]', stable=STABLE)
    # These three lower no module themselves.
    others = ("shipped", "own", "imports")
    flows = [name for name in available_flows(load_project(pins)) if name not in others]
    chosen = [f"--flow={name}" for name in flows]
    done = real_project.harness("run", *chosen, "--no-cache", "--retries=0", "-n1", code=0)

    outcomes = {result["flow"]: result["outcome"] for result in done.record["results"]}
    lowered = dict.fromkeys(["ethos-u", "vulkan", "coreml"], "lowered")
    assert outcomes == dict.fromkeys(flows, "passed") | lowered
    assert done.cell("small", flow="xnnpack-dynamic-int8")["metrics"]["quantized_tensors"] > 0
    int8 = done.cell("small", flow="xnnpack-int8")
    assert int8["delegated"] > done.cell("small", flow="xnnpack")["delegated"] > 0
    assert 25 < int8["metrics"]["snr_db"] < 70  # Eight bits: neither noise nor float.
    assert int8["error"]["atol"] < 0.02  # A few steps of the output, which are 0.0034 each.


@pytest.mark.slow
def test_a_kv_cache_keeps_its_state_and_its_writes_are_no_declared_output(real_project):
    real_project.pins('suites = ["builtin:state"]\nflows = ["portable"]', stable=STABLE)
    done = real_project.harness("run", "-k", "state::kv_cache_decode[index_put]", code=0)
    assert done.cell("kv_cache_decode[index_put]")["outcome"] == "passed"


def test_each_method_has_its_own_memory_unless_the_case_shares_buffers(real_project):
    real_project.suite(METHODS)
    real_project.pins('suites = ["suites", "builtin:options"]', stable=STABLE)
    chosen = "beside or options::methods[portable]"
    done = real_project.harness("run", "-k", chosen, "--flow", "portable", "--retries", 0, "-n", 1)
    assert {result["case"]: result["signature"] for result in done.record["results"]} == {
        "cases::beside[withdraw]": "compare: values",
        "cases::beside[visit]": None,
        "cases::beside[quote]": None,
        "options::methods[portable]": None,
    }
    assert done.cell("methods[portable]")["outcome"] == "passed"


def test_initial_state_loads_on_a_release_that_cannot_map_it(real_project):
    real_project.suite(METHODS)
    real_project.pins('suites = ["suites", "builtin:state"]', old=("2.7.0", "0.6.0"))
    chosen = "beside or call_counter"
    done = real_project.harness("run", "-k", chosen, "--flow", "portable", "--retries", 0, "-n", 1)
    assert done.cell("call_counter")["outcome"] == "passed"
    assert done.cell("beside[quote]")["outcome"] == "passed"
    assert done.cell("beside[withdraw]")["signature"] == "compare: values"
    assert "initial state over another's" in done.cell("beside[visit]")["message"]


def test_xnnpack_runs_the_guides_passes_and_a_quantizer_meets_no_guards(real_project):
    real_project.suite(EXPANDS)
    real_project.pins('suites = ["suites"]\nflows = ["xnnpack"]', stable=STABLE)
    done = real_project.harness("run", "--retries", 0, "-n", 1, code=0)
    assert "expand_copy" not in done.cell("guide")["graphs"]["edge"]
    assert "expand_copy" in done.cell("own_recipe")["graphs"]["edge"]
    assert done.cell("quantised")["metrics"]["quantized_tensors"] == 2


def test_the_meta_flow_allocates_nothing_and_skips_what_needs_data(real_project):
    real_project.write(
        "cases.py",
        """
        import torch
        from harness import Example, case

        ON_CPU = torch.ones(2, 2**20)

        class Item(torch.nn.Module):
            def forward(self, x):
                return x * x.sum().item()

        @case
        def terabytes():
            return Example(torch.nn.Linear(2**20, 2**20), (ON_CPU,))

        @case
        def reads_data():
            return Example(Item(), (torch.ones(2),))

        @case
        def broken():
            return Example(torch.nn.Linear(2, 2), (torch.ones(3),))
        """,
    )
    real_project.pins('suites = ["cases.py"]\nflows = ["meta"]', stable=STABLE)
    done = real_project.harness("run", "--memory", "2G", "--retries", 0, "--no-cache", code=1)

    assert "float32[1048576, 1048576]" in done.cell("terabytes")["graphs"]["export"]
    outcomes = [result["outcome"] for result in done.record["results"]]
    assert outcomes == ["passed", "skipped", "failed"]


@pytest.mark.slow
def test_the_onnx_example_passes(tmp_path):
    project = Project(shutil.copytree(EXAMPLE, tmp_path / "example"))
    result = project.harness("run", "--flow", "onnx", "--no-cache", code=0).cell("small")
    assert (result["outcome"], "convert" in result["times"]) == ("passed", True)
