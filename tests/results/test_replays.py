"""What upstream promises of a file, and what two exchanged files say of a cause."""

import pytest
from support import record, result

from harness.results.assess import assess
from harness.results.record import KnownFailure, PinRecord, Timing
from harness.results.replays import Exchange, find_side, judged_replay, promise

PASSES, WRONG = result(), result("failed", "compare", "values")
REFUSED, CRASHES = result("failed", "load", "RuntimeError"), result("crashed", "run", "SIGSEGV")


@pytest.mark.parametrize(
    ("flow", "made", "runs", "expected"),
    [
        ("xnnpack", "1.5.1", "1.6.0", "within"),
        ("xnnpack", "1.6.0+cpu", "1.6.0", "within"),
        ("xnnpack", "1.6.0", "1.7.0.dev20270101+cpu", "within"),
        ("portable", "0.7.0", "1.0.1", "within"),
        ("portable", "0.6.0", "1.0.0", "beyond"),
        ("portable", "1.4.1", "1.6.0", "beyond"),
        ("portable", "1.10.0", "1.9.0", "older"),
        ("portable", "1.4.1", "1.4.0", "older"),
        ("pt2", "2.7.0", "2.13.0", "none"),
        ("pt2", "2.13.0", "2.7.0", "older"),
    ],
)
def test_the_promise_goes_by_the_package_that_runs_the_file(flow, made, runs, expected):
    package = "torch" if flow == "pt2" else "executorch"
    maker, runner = (
        PinRecord(
            loaded={"torch": "1.0", "executorch": "1.0", package: v}, runtimes={flow: package}
        )
        for v in (made, runs)
    )
    assert promise(f"{flow}@old", maker, runner) == expected


@pytest.mark.parametrize(
    ("regressed", "old_file", "new_file", "side"),
    [
        (WRONG, WRONG, PASSES, "runtime"),
        (WRONG, PASSES, WRONG, "lowering"),
        (WRONG, WRONG, WRONG, "both"),
        (WRONG, PASSES, PASSES, "both"),
        (WRONG, WRONG, REFUSED, "runtime"),
        (WRONG, CRASHES, REFUSED, "unknown"),
        (WRONG, None, None, "unknown"),
        (REFUSED, REFUSED, REFUSED, "runtime"),
        (REFUSED, None, REFUSED, "unknown"),
        (CRASHES, result("crashed", "run", "SIGABRT"), None, "runtime"),
    ],
)
def test_the_side_of_a_move_to_a_newer_runtime(regressed, old_file, new_file, side):
    exchanges = Exchange(old_file, older=False), Exchange(new_file, older=True)
    assert find_side(PASSES, regressed, *exchanges) == side


def test_failing_as_the_baseline_does_clears_a_side():
    error = result("failed", "run", "RuntimeError")
    assert find_side(error, WRONG, Exchange(None, False), Exchange(error, True)) == "runtime"


@pytest.mark.parametrize(("flow", "stale"), [(None, 0), ("portable", 0), ("portable@a", 1)])
def test_an_old_file_that_passes_leaves_a_known_fault_in_lowering_listed(flow, stale):
    cells = PASSES, result("failed", "edge", pin="b"), result(pin="b", flow="portable@a")
    entry = KnownFailure(case="s::c", pin="b", flow=flow, signature="edge: Error", reason="why")
    made = assess(record(*cells, result(pin="b", case="s::d"), known_failures=[entry]))
    assert (len(made.stale), made.exit_code) == (stale, stale)


@pytest.mark.parametrize(("timings", "stale"), [({}, 0), ({"latency": Timing([1], [1])}, 1)])
def test_only_a_cell_that_was_timed_outdates_a_known_slowdown(timings, stale):
    entry = KnownFailure(case="s::c", pin="b", signature="budget: latency", reason="why")
    made = assess(record(PASSES, result(pin="b", timings=timings), known_failures=[entry]))
    assert len(made.stale) == stale


@pytest.mark.parametrize(
    ("operator", "promised"),
    [
        ("aten.view_copy.default", True),
        ("dim_order_ops._to_dim_order_copy.default", True),
        ("executorch_call_delegate", True),
        ("aten.unfold_copy.default", False),
        ("llama.custom_sdpa.default", False),
    ],
)
def test_the_promise_leaves_out_operators_outside_core_aten(operator, promised):
    pin = PinRecord(loaded={"executorch": "1.6.0"}, core_operators=["aten.view.default"])
    old_file = result(
        "failed", "load", pin="b", flow="xnnpack@a", operators={"edge": {operator: 1}}
    )
    said = judged_replay(old_file, "a", {"a": pin, "b": pin}).regression
    assert ("within upstream's promise" in said, "without experimental" in said) == (promised,) * 2
    assert (f"{operator} is not in core ATen" in said) is not promised
