"""The rules that judge results: folding attempts, verdicts, blame, signatures."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from support import record, result

from harness.probe.stages import STAGES
from harness.results.assess import assess
from harness.results.attempts import fold, was_crowded_out
from harness.results.blame import Crossing
from harness.results.chance import lower_bound
from harness.results.record import KnownFailure, NumericError, Origin
from harness.results.signature import signature
from harness.results.verdicts import judge

PASS = result()
SKIP = result("skipped", "build", "skipped")
ERROR = result("error")
AT_EDGE = result("failed", "edge")
AT_EDGE_OTHERWISE = result("failed", "edge", "OtherError")
AT_RUN = result("failed", "run")
CRASH = result("crashed", "run", "SIGABRT")
HANG = result("timeout", "run", "timeout")
ABSENT = result("failed", "build", "absent")
FLAKE = fold([PASS, AT_RUN])
NO_RUNTIME = result("failed", "load", "ImportError", message="undefined symbol: _ZN3c10")


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        (PASS, PASS, "same"),
        *((PASS, worse, "regressed") for worse in (AT_EDGE, CRASH, HANG, FLAKE, SKIP, ABSENT)),
        (AT_EDGE, PASS, "fixed"),
        (CRASH, PASS, "fixed"),
        (AT_EDGE, AT_EDGE, "same"),
        (AT_EDGE, replace(AT_EDGE, message="reworded"), "same"),
        (AT_EDGE, AT_EDGE_OTHERWISE, "changed"),
        (AT_EDGE, AT_RUN, "changed"),
        (AT_EDGE, SKIP, "changed"),
        (AT_RUN, HANG, "regressed"),
        (HANG, AT_RUN, "changed"),
        (CRASH, HANG, "changed"),
        (AT_RUN, FLAKE, "changed"),
        (CRASH, AT_RUN, "changed"),
        (AT_RUN, AT_EDGE, "regressed"),
        (AT_RUN, CRASH, "regressed"),
        (AT_EDGE, CRASH, "regressed"),
        (AT_RUN, fold([PASS, CRASH]), "regressed"),
        (CRASH, AT_EDGE, "regressed"),
        (AT_RUN, fold([AT_RUN, AT_EDGE]), "regressed"),
        (HANG, result("timeout", "edge", "timeout"), "changed"),
        (FLAKE, PASS, "flaky"),
        (FLAKE, FLAKE, "flaky"),
        (FLAKE, AT_RUN, "unknown"),
        (FLAKE, SKIP, "unknown"),
        (FLAKE, fold([PASS, CRASH]), "regressed"),
        (fold([PASS] * 6 + [AT_RUN] * 15), fold([AT_RUN] * 21), "unknown"),
        (fold([PASS] * 20 + [AT_RUN]), fold([PASS] + [AT_RUN] * 20), "regressed"),
        (FLAKE, AT_EDGE, "regressed"),
        (SKIP, SKIP, "same"),
        (SKIP, AT_EDGE, "new"),
        (replace(SKIP, expected_to_fail=True), CRASH, "regressed"),
        (SKIP, CRASH, "regressed"),
        (SKIP, HANG, "regressed"),
        (SKIP, result("failed", "compare", "values"), "regressed"),
        (AT_RUN, result("failed", "lower"), "regressed"),
        (None, PASS, "new"),
        (None, AT_EDGE, "new"),
        (ERROR, AT_EDGE, "unknown"),
        (PASS, ERROR, "unknown"),
        (replace(AT_RUN, times={"quantize": 1}), result("failed", "quantize"), "regressed"),
        (result("failed", "quantize"), AT_RUN, "changed"),
    ],
)
def test_verdict_table(baseline, candidate, verdict):
    assert judge(baseline, candidate) == verdict


failures = st.builds(
    result,
    st.sampled_from(["failed", "crashed", "timeout"]),
    st.sampled_from(STAGES),
    st.sampled_from(["A", "B"]),
    message=st.sampled_from(["flaky", "timed out", "connection reset", "x"]),
)
attempts = st.lists(st.one_of(st.just(PASS), failures), min_size=1, max_size=4)
cells = attempts.map(fold)


@given(cells)
def test_a_cell_never_regresses_against_itself(cell):
    assert judge(cell, cell) in ("same", "flaky")


@given(cells)
def test_against_a_pass_only_a_pass_is_no_regression(cell):
    assert (judge(PASS, cell) == "regressed") == (cell.outcome != "passed")
    assert judge(cell, PASS) != "regressed"


@given(cells)
def test_the_machines_fault_is_never_a_verdict(cell):
    assert judge(cell, ERROR) == judge(ERROR, cell) == "unknown"


@given(attempts, st.randoms())
def test_only_mixed_attempts_are_flaky_in_any_order_and_whatever_they_say(tried, random):
    passes = sum(attempt.outcome == "passed" for attempt in tried)
    shuffled = random.sample([*tried, ERROR], len(tried) + 1)
    folded = fold(shuffled)
    assert (folded.outcome == "flaky") == (0 < passes < len(tried))
    assert (folded.outcome == "passed") == (passes == len(tried))
    assert (folded.outcome, folded.signature) == (fold(tried).outcome, fold(tried).signature)
    assert (folded.passes, len(folded.attempts)) == (passes, len(tried))


@given(st.lists(st.tuples(cells, cells), min_size=1, max_size=5))
def test_a_bump_exits_1_exactly_when_something_regressed_whatever_is_listed(pairs):
    results = [
        replace(cell, pin=pin, case=f"s::{number}")
        for number, pair in enumerate(pairs)
        for pin, cell in zip("ab", pair, strict=True)
    ]
    listed = [
        KnownFailure(case="*", signature=r.signature, reason="x") for r in results if r.failing
    ]
    judged = assess(record(*results, command="bump", known_failures=listed))
    assert (judged.exit_code == 1) == any(judge(*pair) == "regressed" for pair in pairs)
    assert assess(judged) == judged


def test_a_baseline_that_could_not_list_a_suite_excuses_nothing_in_it():
    results = [PASS, replace(PASS, pin="b"), replace(ABSENT, case="t::c")]
    ran = record(*results, replace(AT_EDGE, pin="b", case="t::c"), command="bump")
    ran.pins["a"].unlisted.append("t")
    assert assess(ran).exit_code == 3


@pytest.mark.parametrize(
    ("flow", "case", "words"),
    [("mine", "s::c", "in flow mine"), ("pytest", "t::test_a.py", "test_a.py does not collect")],
)
def test_a_flow_or_test_file_that_ran_on_neither_pin_is_no_verdict(flow, case, words):
    results = [PASS, result("failed", "build", flow=flow, case=case)]
    judged = assess(record(*results, *(replace(r, pin="b") for r in results), command="bump"))
    assert (judged.exit_code, words in judged.headline) == (3, True)


def test_a_kill_from_outside_is_dropped_only_if_it_does_not_repeat():
    killed = result("crashed", "run", "SIGKILL")
    assert fold([killed, PASS, PASS]).outcome == "passed"
    assert fold([killed, PASS, killed]).outcome == "flaky"
    assert fold([killed]).outcome == "crashed"


def test_a_timeout_is_excused_only_where_a_shared_machine_explains_it():
    timeout = result("timeout", "run", "timeout", seconds=60)
    assert was_crowded_out(timeout, result(seconds=40), workers=2)
    assert not was_crowded_out(timeout, result(seconds=1), workers=2)
    assert not was_crowded_out(timeout, result(seconds=40), workers=1)
    assert not was_crowded_out(timeout, timeout, workers=2)


def test_deterministic_is_claimed_only_across_hash_seeds():
    first = result(digests={"program": "a", "outputs": "x"})
    assert fold([first, first]).deterministic is None
    assert fold([first, result(seed=2, digests=first.digests)]).deterministic is True
    varying = fold([first, result(seed=2, digests={"program": "b", "outputs": "x"})])
    assert (varying.deterministic, varying.varies) == (False, ["program"])


def test_the_confidence_bound_is_wilsons():
    assert lower_bound(1.0, 10) == pytest.approx(0.787, abs=1e-3)
    assert lower_bound(0.5, 100) == pytest.approx(0.419, abs=1e-3)
    assert lower_bound(0.0, 10) == pytest.approx(0)


def crossed(torch, executorch):
    return {
        "torch": {("s::c", "portable"): torch},
        "executorch": {("s::c", "portable"): executorch},
    }


@pytest.mark.parametrize(
    ("regressed", "only_torch", "only_executorch", "blame", "first"),
    [
        (AT_EDGE, AT_EDGE, PASS, "torch", ["executorch"]),
        (AT_EDGE, PASS, AT_EDGE, "executorch", ["torch"]),
        (AT_EDGE, PASS, PASS, "both", ["torch", "executorch"]),
        (AT_EDGE, AT_EDGE, AT_EDGE, "both", []),
        (AT_EDGE, AT_EDGE, NO_RUNTIME, "torch", []),  # Its edge stage still tells the truth.
        (AT_RUN, NO_RUNTIME, AT_RUN, "unknown", []),
        (AT_RUN, NO_RUNTIME, PASS, "unknown", ["executorch"]),
        (NO_RUNTIME, NO_RUNTIME, PASS, "unknown", ["executorch"]),
        (AT_RUN, AT_EDGE, PASS, "unknown", ["executorch"]),
        (AT_EDGE, ERROR, AT_EDGE, "unknown", []),
    ],
)
def test_blame_table(regressed, only_torch, only_executorch, blame, first):
    crossing = Crossing(crossed(only_torch, only_executorch))
    assert crossing.blame(regressed, PASS) == blame
    assert crossing.lands_first([PASS]) == first


def test_what_moved_while_passing_is_grouped():
    def passing(pin, case, guards, delegated, error, size, warnings):
        return result(
            pin=pin,
            case=case,
            operators={
                "export": {"aten.add.Tensor": 1, "guard": guards},
                "edge": {"guard": guards},
            },
            delegated=delegated,
            error=NumericError(error, 0, 1e-4, 1e-4),
            program_size=size,
            warnings=warnings,
        )

    judged = assess(
        record(
            *(passing("a", case, 0, 3, 0, 1000, ["old"]) for case in ("s::x", "s::y")),
            passing("b", "s::x", 1, 1, 5e-5, 2000, ["old", "FutureWarning: soon"]),
            passing("b", "s::y", 2, 3, 1e-7, 1004, []),
        )
    )
    assert [(change.description, change.cells) for change in judged.changes] == [
        ("more guard from export on", 2),
        ("fewer nodes delegated (3 to 1)", 1),
        ("larger numeric error (0 to 5e-05)", 1),
        ("larger program (1,000 to 2,000 bytes)", 1),
        ("new FutureWarning: soon", 1),
    ]
    assert judged.exit_code == 0


FRAME = Origin("torch", "torch/export/_trace.py", 7, "_export")


@pytest.mark.parametrize(
    ("stage", "message", "stderr", "expected"),
    [
        (
            "edge",
            "Operator torch._ops.aten.unfold.default is not Aten Canonical.",
            "",
            "aten.unfold",
        ),
        (
            "edge",
            "\nOperator torch._ops.aten.unfold.default: no\ntorch.ops.aten.a",
            "",
            "aten.unfold",
        ),
        ("program", "Missing out variants: {'mine::b', 'mine::a'}", "", "mine.a"),
        (
            "load",
            "error: 0x:14",
            "[method.cpp:5] Missing operator: [2] aten::foo.out",
            "aten.foo 0x14",
        ),
        ("run", "failed with error 0x12", "[op_mul.cpp:9] Check failed", "aten.mul 0x12"),
        ("run", "<Method at 0x7f12ab340000>", "", "in _export"),
        ("export", "in /tmp/tmpab12/x.py", "[op_mul.cpp:9]", "in _export"),
    ],
)
def test_signatures(stage, message, stderr, expected):
    assert signature(stage, "Error", message, stderr, FRAME) == f"{stage}: Error {expected}"


@given(
    st.permutations(["aten::add", "aten::mul", "aten::sub"]), st.text("abc /.\n"), st.integers(1)
)
def test_a_signature_survives_wording_order_and_line_numbers(operators, words, line):
    found = signature(
        "edge", "Error", f"{words} {operators} {words}", "", replace(FRAME, line=line)
    )
    assert found == "edge: Error aten.add"
