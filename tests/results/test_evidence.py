"""Green needs evidence: what counts as worse, and what a verdict rests on."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from report_records import bumped, wrong
from support import record, result

from harness.probe.stages import STAGES
from harness.results.assess import assess
from harness.results.attempts import fold
from harness.results.record import Bump, CellId, KnownFailure, Origin
from harness.results.verdicts import differ, judge

PASS = result()
SKIP = result("skipped", "build", "skipped")
AT_RUN = result("failed", "run")
NO_RUNTIME = result("failed", "load", "ImportError")


def noisy(snr_db):
    return result(metrics={"snr_db": snr_db})


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        (AT_RUN, wrong(), "regressed"),
        (result("failed", "export"), wrong(), "regressed"),
        (result("crashed", "run", "SIGSEGV"), result("failed", "compare", "shape"), "regressed"),
        (AT_RUN, fold([AT_RUN, wrong()]), "regressed"),
        (fold([PASS, AT_RUN]), fold([PASS, wrong()]), "regressed"),
        (wrong(0.001), fold([wrong(0.001), wrong(0.5)]), "regressed"),
        (wrong(0.001), fold([wrong(0.002), wrong(0.0, non_finite=1)]), "regressed"),
        (wrong(0.001), wrong(0.009), "same"),
        (wrong(0.001), wrong(0.011), "regressed"),
        (wrong(0.001), wrong(0.0, non_finite=1), "regressed"),
        (wrong(0.0, non_finite=2), wrong(1e-6, non_finite=3), "same"),
        (wrong(0.0, non_finite=2), wrong(0.0, non_finite=21), "regressed"),
        (wrong(0.0, non_finite=2), wrong(5.0), "same"),
        (wrong(0.001, varies=["outputs"]), wrong(1e30), "unknown"),
        (noisy(40), noisy(34), "same"),
        (noisy(40), noisy(33.9), "regressed"),
        (noisy(40), PASS, "same"),
        (PASS, noisy(40), "regressed"),
        (PASS, noisy(130), "same"),
        (result(delegated=3), result(delegated=0), "regressed"),
        (result(delegated=3), result(delegated=1), "same"),
        (result(delegated=0), result(delegated=0), "same"),
        (replace(AT_RUN, delegated=3), result(delegated=0), "fixed"),
    ],
)
def test_what_is_worse(baseline, candidate, verdict):
    assert judge(baseline, candidate) == verdict
    assert verdict != "regressed" or differ(baseline, candidate)


def test_the_worst_error_is_shown_with_the_culprit_that_the_first_attempt_found():
    shown = fold([wrong(0.1, culprit="aten.mul", message="a"), wrong(9, message="b"), wrong(1)])
    assert (shown.error.max_abs, shown.message, shown.culprit) == (9, "b", "aten.mul")


passes = st.builds(
    result,
    delegated=st.sampled_from([None, 0, 2]),
    metrics=st.sampled_from([{}, {"snr_db": 20}, {"snr_db": 24}, {"snr_db": 40}]),
)
loud = st.builds(
    result,
    st.sampled_from(["failed", "crashed", "timeout"]),
    st.sampled_from(STAGES[:-1]),
    st.sampled_from(["A", "B"]),
).map(lambda r: result(r.outcome, r.stage, f"{r.outcome}{r.exception}"))
silent = st.builds(wrong, st.sampled_from([0, 0.001, 0.005, 1]), st.sampled_from([0, 1, 50]))
cells = st.lists(passes | loud | silent, min_size=1, max_size=3).map(fold)


def worse_than(cell):
    """Results that are plainly no better than `cell`."""
    yield fold([cell, result("crashed", "run", "SIGSEGV")])
    if cell.outcome == "passed":
        yield replace(cell, delegated=0)
        yield replace(cell, metrics={"snr_db": cell.metrics.get("snr_db", 50) - 3})
        yield from (fold([cell, AT_RUN]), AT_RUN, wrong(), SKIP)
    if cell.error:
        yield replace(cell, error=replace(cell.error, max_abs=cell.error.max_abs * 4 + 1e-3))
        yield replace(cell, error=replace(cell.error, non_finite=cell.error.non_finite + 1))
    if cell.outcome == "failed" and len(cell.attempts) == 1 and cell.stage in STAGES[1:-1]:
        yield result("failed", STAGES[STAGES.index(cell.stage) - 1], "New")


@settings(max_examples=400, derandomize=True)
@given(cells | st.just(SKIP), cells)
def test_a_worse_candidate_never_gets_a_greener_verdict(baseline, candidate):
    verdict = judge(baseline, candidate)
    assert verdict != "regressed" or differ(baseline, candidate)
    assert judge(candidate, candidate) != "regressed"
    for worse in worse_than(candidate):
        if verdict == "regressed":
            assert judge(baseline, worse) == "regressed", worse
        if verdict != "fixed":
            assert judge(baseline, worse) != "fixed", worse


def test_a_flow_without_a_pass_gives_no_verdict_but_its_early_stages_still_count():
    def in_xnnpack(old, new):
        return [replace(side, flow="xnnpack") for side in (old, new)]

    for shared in (NO_RUNTIME, result("timeout", "run", "timeout"), SKIP):
        made = bumped((PASS, PASS), in_xnnpack(shared, shared))
        assert made.exit_code == 3
        assert made.headline == "Could not tell: no cell passed in flow xnnpack"
    assert bumped((NO_RUNTIME, result("failed", "edge"))).exit_code == 1
    assert bumped((NO_RUNTIME, PASS)).exit_code == 0


def test_the_verdict_line_says_what_was_compared_and_what_was_not():
    def using(*names, like=PASS):
        return [replace(like, operators={"edge": dict.fromkeys(names, 1)})] * 2

    made = bumped(using("add", "custom"), using("mul", like=AT_RUN), (SKIP, SKIP))
    pins = {n: replace(pin, core_operators=["add", "mul", "sub"]) for n, pin in made.pins.items()}
    made = assess(replace(made, pins=pins, bump=Bump(candidate="b", moves={}, native_untested=2)))
    assert made.headline == "Can land: no regression in 3 cells"
    assert made.verdict_details == [
        "of 3 cells on the candidate: 1 passed on both pins, 1 already failing, 1 skipped",
        "passed on both pins: 1 in portable",
        "of 3 core operators: 1 passed, 1 only in cells that did not pass, 1 not reached",
        "2 native files changed but went untested",
    ]
    assert made.coverage["portable"].passed == ["add", "custom"]
    assert made.coverage["portable"].unreached == ["sub"]
    assert assess(replace(made, bump=replace(made.bump, same_code=True))).exit_code == 3


def test_a_bump_that_stopped_refuses_and_calls_no_cell_new_for_a_missing_baseline():
    made = record(PASS, replace(PASS, pin="b"), result(pin="b", case="s::d"), command="bump")
    made = assess(replace(made, not_run=[CellId("a", "s::d", "portable")]))
    assert (made.exit_code, made.results[2].verdict) == (1, "unknown")
    assert "stopped at --maxfail, with 1 cell not run" in made.headline


@pytest.mark.parametrize(
    ("old", "new", "signature"),
    [
        (PASS, SKIP, "build: skipped"),
        (result(delegated=2), result(delegated=0), "budget: delegated"),
    ],
)
def test_a_run_fails_where_a_bump_would_unless_that_is_listed(old, new, signature):
    made = record(old, replace(new, pin="b"), result(pin="b", case="s::d"))
    judged = assess(made)
    assert (judged.exit_code, judged.causes[0].signature) == (1, signature)
    assert judged.results[1].outcome == new.outcome
    entry = KnownFailure(case="s::c", pin="b", signature=signature, reason="why")
    assert assess(replace(made, known_failures=[entry])).exit_code == 0
    mended = record(old, replace(old, pin="b"), known_failures=[entry])
    assert [stale.problem for stale in assess(mended).stale] == ["now passes"]


def test_packages_in_a_traceback_and_needed_ones_come_first():
    frames = 'File "/e/lib/python3.11/site-packages/huggingface_hub/a.py", line 1'
    broken = replace(AT_RUN, traceback=frames, origin=Origin("tokenizers", "x.py", 1, "f"))
    made = bumped((PASS, broken))
    names = ["attrs", "huggingface-hub", "tokenizers", "transformers", "zipp"]
    pins = {n: replace(pin, packages=dict.fromkeys(names, n)) for n, pin in made.pins.items()}
    needs = replace(made.settings, needed_packages=["Transformers[torch]>=4"])
    moved = assess(replace(made, pins=pins, settings=needs)).pins["b"].package_changes
    assert list(moved) == ["tokenizers", "huggingface-hub", "transformers", "attrs", "zipp"]
