"""The comparison, on a real runtime whose answers a flow or a pass then corrupts."""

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
    from harness.probe.flows.built_in.xnnpack import int8_quantizer

    model, converted = trial.example.module, None
    path = Path(os.environ["TEST_PROGRAMS"], model.label)
    if model.label.endswith("int8"):
        quantizer = trial.execute(*int8_quantizer())["quantizer"]
        converted = quantize.convert(trial.export_methods(), trial, quantizer)["forward"]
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
from harness import Flow, Outputs, Reference

def lower(trial):
    module, args, _ = trial.fresh()
    other = module.other
    if module.exports:
        trial.observe("export", torch.export.export(other, args))
    if module.reference:
        trial.reference = Reference("mine", trial.call(lambda args, kwargs: other(*args)))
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

def pair(eager, other, x=None, exports=False, shows_buffers=False, reference=False, **options):
    module = F(eager)
    vars(module).update(other=F(other), exports=exports, shows_buffers=shows_buffers)
    module.reference = reference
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

def halves(write_both):
    eager, other = Both(), Both() if write_both else OnlyKeys()
    vars(eager).update(other=other, exports=True, shows_buffers=False, reference=False)
    return Example(eager, (torch.randn(3),))

class OnlyKeys(torch.nn.Module):
    # Two buffers in one storage are not two names of one buffer.
    def __init__(self):
        super().__init__()
        cache = torch.zeros(2, 3)
        self.register_buffer("keys", cache[0])
        self.register_buffer("values", cache[1])
    def forward(self, x):
        self.keys.add_(x)
        return x + 1

class Both(OnlyKeys):
    def forward(self, x):
        self.values.add_(x)
        return super().forward(x)

zeros = lambda x: x * 0
residual = lambda x: (x / 3).sum(0) - x.sum(0) / 3
tiny = lambda x: x * 1e-9
same = lambda x: x
NAN = float("nan")

@case(make={
    "tiny_zeros": lambda: pair(tiny, lambda x: x * 0),
    "tiny_float": lambda: pair(lambda x: tiny(x)[0].item(), lambda x: 0.0),
    "own_atol": lambda: pair(same, lambda x: x + 0.01, atol=0.02),
    "wide_atol": lambda: pair(same, lambda x: x + 0.01, atol=50),
    "wide_atol_zeros": lambda: pair(tiny, zeros, atol=1e-6),
    "wide_atol_half": lambda: pair(same, lambda x: x / 2, atol=50),
    "wide_atol_float": lambda: pair(lambda x: x[0].item(), lambda x: 0.0, atol=50),
    "wide_rtol_zeros": lambda: pair(same, zeros, rtol=1),
    "atol_over_rounding": lambda: pair(residual, lambda x: x[0] * 0, torch.randn(9, 9), atol=1e-4),
    "atol_over_one_call": lambda: pair(
        same, lambda x: x * (x.abs() > 1e-6), more_args=[(torch.full((3,), 1e-9),)], atol=1e-6),
    "widened_zeros": lambda: pair(
        lambda x: torch.nn.functional.silu(x), zeros, (torch.randn(64) / 500).bfloat16()),
    "flows_zeros": lambda: pair(same, zeros, torch.rand(3).double()),
    "above_own_floor": lambda: pair(same, lambda x: x * 1.01, rtol=0.02, min_snr_db=39),
    "under_own_floor": lambda: pair(same, lambda x: x * 1.01, rtol=0.02, min_snr_db=41),
    "floor_beside_limits": lambda: pair(same, lambda x: x * 1.01, min_snr_db=20),
    "near_reference": lambda: pair(same, lambda x: x * 1.1, reference=True),
    "zero_reference": lambda: pair(same, zeros, reference=True),
    "nan_reference": lambda: pair(same, lambda x: x * NAN, reference=True),
    "zero_in_eager": lambda: pair(
        lambda x: (x, x * 0), lambda x: (x * 1.1, x * 1e-3), reference=True),
    "noise_in_eager": lambda: pair(
        residual, lambda x: x[0] * 1e-3, torch.randn(9, 9), reference=True),
    "one_small_call": lambda: pair(
        same, lambda x: x + 0.01, torch.ones(1), more_args=[(torch.tensor([1e-3]),)],
        reference=True),
    "reference_dtype": lambda: pair(lambda x: x.int(), lambda x: x.int().float(), reference=True),
    "reference_shape": lambda: pair(same, lambda x: x[None], reference=True),
    "reference_count": lambda: pair(same, lambda x: (x, x), reference=True),
    "reference_type": lambda: pair(lambda x: x[0], lambda x: x[0].item(), reference=True),
    "own_tight_atol": lambda: pair(same, lambda x: x + 1e-6, atol=0, rtol=0),
    "flows_tolerance": lambda: pair(same, lambda x: x + 0.4, torch.rand(3).double() + 2),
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
    "both_halves": lambda: halves(write_both=True),
    "one_half_lost": lambda: halves(write_both=False),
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
    done = project.harness("run", "--retries", 0, "-n", 1, "--no-cache", code=1)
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
        "wide_atol": None,
        "wide_atol_zeros": "compare: values",
        "wide_atol_half": "compare: values",
        "wide_atol_float": "compare: values",
        "wide_rtol_zeros": "compare: values",
        "atol_over_rounding": None,
        "atol_over_one_call": None,
        "widened_zeros": "compare: values",
        "flows_zeros": "compare: values",
        "above_own_floor": None,
        "under_own_floor": "compare: quantization",
        "floor_beside_limits": "compare: values",
        "near_reference": None,
        "zero_reference": "compare: quantization",
        "nan_reference": "compare: quantization",
        "zero_in_eager": None,
        "noise_in_eager": None,
        "one_small_call": None,
        "reference_dtype": "compare: dtype",
        "reference_shape": "compare: shape",
        "reference_count": "compare: output count",
        "reference_type": "compare: type",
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
        "both_halves": None,
        "one_half_lost": "lower: lost write",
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


def test_a_cell_under_its_floor_records_its_error_against_eager(other):
    error = other("zero_reference")["error"]
    assert (error["max_rel"], error["wrong_values"], error["lost"]) == (1, 1, 1)


@pytest.mark.parametrize(
    ("name", "snr_db"),
    {
        "under_own_floor": 40,
        "zero_in_eager": 20,
        "zero_reference": 0,
        "reference_shape": 0,
        "nan_reference": -200,
    }.items(),
)
def test_the_ratio_is_recorded_whether_the_cell_passes_or_fails(other, name, snr_db):
    assert other(name)["metrics"]["snr_db"] == pytest.approx(snr_db, abs=0.01)


@pytest.mark.slow
def test_a_quantizer_that_loses_a_write_fails_although_the_program_follows_it(real_project):
    real_project.pins('suites = ["builtin:state"]\nflows = ["xnnpack-int8"]', stable=STABLE)
    cases = "state::buffer[moving_average] or state::buffer[accumulate]"
    done = real_project.harness("run", "-k", cases, "--retries", 0, code=1)
    assert done.cell("buffer[moving_average]")["signature"] == "compare: quantization"
    assert done.cell("buffer[accumulate]")["outcome"] == "passed"
