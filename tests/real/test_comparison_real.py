"""The comparison, held against a real runtime whose answers a flow then corrupts."""

import pytest
from support import Project

pytestmark = pytest.mark.real

STABLE = ("2.15.0", "1.6.0")

# Lowering is the costly part, so the cells of one model share its file.
RUNTIME_FLOW = """
import os, torch
from pathlib import Path
from harness import Flow, needs

needs(preload=[
    "executorch.exir",
    "executorch.backends.xnnpack.partition.xnnpack_partitioner",
    "executorch.backends.xnnpack.quantizer.xnnpack_quantizer",
    "torchao.quantization.pt2e.quantize_pt2e",
])

def swapped(y, model, earlier):
    flat = y.flatten().clone()
    pair = torch.stack([flat.argmin(), flat.argmax()])
    flat[pair] = flat[pair.flip(0)]
    return flat.view(y.shape)

CORRUPTIONS = {
    "nothing": lambda y, model, earlier: y,
    "zeros": lambda y, model, earlier: y * 0,
    "scaled": lambda y, model, earlier: y * 1.02,
    "swapped": swapped,
    "transposed": lambda y, model, earlier: y.T.reshape(y.shape),
    "no_bias": lambda y, model, earlier: y - model.bias,
    "stale": lambda y, model, earlier: earlier[-1] if earlier else y,
}

def lower(trial):
    from executorch import exir
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.runtime import Runtime
    from harness.probe.flows import quantize

    model, converted = trial.example.module, None
    path = Path(os.environ["TEST_PROGRAMS"], model.label)
    if model.label.endswith("int8"):
        settings = {"is_per_channel": True}
        converted = quantize.convert(trial.export_methods(), trial, settings)["forward"]
    if not path.exists():
        partitioners = [XnnpackPartitioner()] if converted else []
        edge = exir.to_edge_transform_and_lower(trial.export(converted), partitioner=partitioners)
        own = path.with_suffix(f".{os.getpid()}")
        own.write_bytes(edge.to_executorch().buffer)
        own.rename(path)
    program, earlier = Runtime.get().load_program(path), []
    method = program.load_method("forward")

    def run(args, kwargs, _keep_alive=program):
        (y,) = method.execute(list(args))
        corrupted = CORRUPTIONS[model.corruption](y, model, earlier)
        earlier.append(y.clone())
        return corrupted

    return run

FLOW = Flow(lower)
"""

RUNTIME_CASES = """
import torch
from harness import Example, case

@case(label=LABELS)
def c(label):
    kind, size, dtype, corruption = label.split("-")
    real = getattr(torch, dtype.replace("int8", "float32"))
    model = torch.nn.Softmax(-1) if kind == "softmax" else torch.nn.Linear(int(size), int(size))
    model.label, model.corruption = f"{kind}-{size}-{dtype}", corruption
    first, second = [(torch.randn(4, int(size)).to(real),) for _ in range(2)]
    return Example(model.to(real), first, more_args=[second])
"""

ANY_MODEL = ["nothing", "zeros", "swapped", "transposed", "stale"]
CORRUPTED = [
    f"{model}-{corruption}"
    for model, more in {
        "softmax-50257-float32": ["scaled"],
        "softmax-1000-float16": [],
        "softmax-1000-bfloat16": [],
        "linear-256-float32": ["scaled", "no_bias"],
        "linear-256-float16": ["no_bias"],
        "linear-16-bfloat16": ["no_bias"],
        "linear-256-int8": ["no_bias"],
    }.items()
    for corruption in ANY_MODEL + more
]

# A backend that is whatever the case says: another module, another graph, or a function.
OTHER_FLOW = """
import torch
from harness import Flow, Outputs

def lower(trial):
    module, args, _ = trial.fresh()
    other = module.other
    if module.exports:
        trial.observe("export", torch.export.export(other, args))
    def run(args, kwargs):
        values = other(*args)
        return Outputs(values, {}, dict(other.named_buffers()) if module.shows_buffers else {})
    return run

FLOW = Flow(lower, tolerances={"float64": 0.5})
"""

OTHER_CASES = """
import torch
from harness import Example, case

class F(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("state", torch.ones(3))
    def forward(self, x):
        stateful = self.function.__code__.co_argcount == 2
        return self.function(x, self.state) if stateful else self.function(x)

def pair(eager, other, x=None, exports=False, shows_buffers=False, **options):
    module = F(eager)
    vars(module).update(other=F(other), exports=exports, shows_buffers=shows_buffers)
    return Example(module, (torch.randn(3) if x is None else x,), **options)

def one_by_one(x):
    total = torch.zeros_like(x[0])
    for row in x:
        total += row
    return total

def write(x, state):
    state[1:].add_(1)
    return x

def counts(x, state):
    state.add_(1)

def doubles(x):
    x.mul_(2)

def only_float32(x):
    return (x @ torch.eye(64)).sub(x.mean()).sum()

tiny = lambda x: x * 1e-9
same = lambda x: x
NAN = float("nan")

@case(make={
    "tiny_zeros": lambda: pair(tiny, lambda x: x * 0),
    "tiny_float": lambda: pair(lambda x: tiny(x)[0].item(), lambda x: 0.0),
    "own_atol": lambda: pair(tiny, lambda x: x * 0, atol=1e-6),
    "own_tight_atol": lambda: pair(same, lambda x: x + 1e-6, atol=0, rtol=0),
    "flows_tolerance": lambda: pair(tiny, lambda x: x * 0 + 0.4, torch.randn(3).double()),
    "beside_a_mask": lambda: pair(same, lambda x: x + 0.01, torch.tensor([-1e9, 0.5, 1])),
    "fused_cancellation": lambda: pair(
        lambda x: x * x - x * x, lambda x: (x.double() * x - x * x).float()),
    "sum_near_zero": lambda: pair(
        only_float32, lambda x: one_by_one(x - x.mean()), torch.randn(64)),
    "summed_in_half": lambda: pair(lambda x: x.sum(0), one_by_one, torch.randn(512, 64).half()),
    "floor_is_no_rounding": lambda: pair(
        lambda x: x.floor(), lambda x: x - 1, torch.tensor([1.0, 2, 3]).bfloat16()),
    "cast_inside": lambda: pair(lambda x: x.half().float(), same, torch.tensor([1000.3, 0.1])),
    "later_outputs": lambda: pair(
        lambda x: (x * 1e-3, x, x), lambda x: (x * 0, x + 5, x * NAN), torch.ones(3)),

    "key_names": lambda: pair(lambda x: {"a": x, "b": -x}, lambda x: {"b": x, "a": -x}),
    "nesting": lambda: pair(lambda x: (x, [x, x]), lambda x: (x, (x, x))),
    "flat_list": lambda: pair(lambda x: {"a": x, "b": -x}, lambda x: [x, -x]),
    "graph_keys": lambda: pair(lambda x: {"a": x + 1}, lambda x: {"b": x + 1}, exports=True),
    "buffer_kept": lambda: pair(write, write, exports=True, shows_buffers=True),
    "buffer_lost": lambda: pair(write, same, shows_buffers=True),
    "buffer_stray": lambda: pair(same, write, shows_buffers=True),
    "graph_lost_write": lambda: pair(write, lambda x: x + 0, exports=True),
    "no_outputs": lambda: pair(same, lambda x: ()),
    "empty_dtype": lambda: pair(lambda x: x[:0], lambda x: x[:0].int()),
    "nothing": lambda: pair(lambda x: (), lambda x: ()),
    "only_an_input": lambda: pair(doubles, doubles),
    "only_a_buffer": lambda: pair(counts, counts, shows_buffers=True),
    "only_a_hidden_buffer": lambda: pair(counts, counts),
})
def c(make):
    return make()
"""


def cells_of(folder, flow, cases):
    project = Project(folder / "project", TEST_PROGRAMS=folder)
    project.write("flows/mine.py", flow)
    project.write("suites/cases.py", cases)
    project.pins('suites = ["suites"]\nflows = ["flows/mine.py"]', stable=STABLE)
    done = project.harness("run", "--retries", 0, "--no-cache", code=1)
    return lambda name: done.cell(f"c[{name}]")


@pytest.fixture(scope="module")
def corrupted(tmp_path_factory):
    cases = RUNTIME_CASES.replace("LABELS", repr(CORRUPTED))
    return cells_of(tmp_path_factory.mktemp("corrupted"), RUNTIME_FLOW, cases)


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return cells_of(tmp_path_factory.mktemp("other"), OTHER_FLOW, OTHER_CASES)


@pytest.mark.parametrize("label", CORRUPTED)
def test_a_real_answer_passes_and_each_corruption_of_it_fails(corrupted, label):
    result = corrupted(label)
    expected = ("passed", None) if label.endswith("nothing") else ("failed", "compare: values")
    assert (result["outcome"], result["signature"]) == expected, result["message"]


@pytest.mark.parametrize(
    ("name", "signature"),
    {
        "tiny_zeros": "compare: values",
        "tiny_float": "compare: values",
        "own_atol": None,
        "own_tight_atol": "compare: values",
        "flows_tolerance": None,
        "beside_a_mask": "compare: values",
        "fused_cancellation": None,
        "sum_near_zero": None,
        "summed_in_half": None,
        "floor_is_no_rounding": "compare: values",
        "cast_inside": "compare: values",
        "key_names": "compare: structure",
        "nesting": "compare: structure",
        "flat_list": None,
        "graph_keys": "lower: structure",
        "buffer_kept": None,
        "buffer_lost": "compare: buffer values",
        "buffer_stray": "compare: buffer values",
        "graph_lost_write": "lower: lost write",
        "no_outputs": "compare: output count",
        "empty_dtype": "compare: dtype",
        "only_an_input": None,
        "only_a_buffer": None,
    }.items(),
)
def test_rounding_passes_and_a_wrong_answer_fails(other, name, signature):
    result = other(name)
    expected = ("failed" if signature else "passed", signature)
    assert (result["outcome"], result["signature"]) == expected, result["message"]


@pytest.mark.parametrize("name", ["nothing", "only_a_hidden_buffer"])
def test_a_case_with_nothing_to_compare_says_so(other, name):
    assert other(name)["outcome"] == "skipped"
    assert other(name)["message"].startswith("nothing to compare: ")


def test_the_error_covers_every_output_and_has_the_limits_of_the_one_that_failed(other):
    error = other("later_outputs")["error"]
    assert (error["max_abs"], error["max_rel"], error["non_finite"]) == (5, 5, 3)
    assert (error["atol"], error["rtol"]) == pytest.approx((1e-7, 1e-4))


@pytest.mark.slow
def test_a_quantizer_that_loses_a_write_fails_although_the_program_follows_it(real_project):
    real_project.pins('suites = ["builtin:state"]\nflows = ["xnnpack-int8"]', stable=STABLE)
    cases = "state::buffer[moving_average] or state::buffer[accumulate]"
    done = real_project.harness("run", "-k", cases, "--retries", 0, code=1)
    assert done.cell("buffer[moving_average]")["signature"] == "compare: quantization"
    assert done.cell("buffer[accumulate]")["outcome"] == "passed"
