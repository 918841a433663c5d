"""The rules for cells whose program was written but not run, and how reports count them."""

from xml.etree.ElementTree import fromstring

import pytest
from msgspec.structs import replace
from report_records import bumped, flaky, with_pin, wrong
from support import record, result

from harness.diagnose.bisect.evidence import ask
from harness.history.index import summarise
from harness.history.trends import build_history
from harness.report import compatibility, html, junit, markdown, terminal, trends
from harness.results.assess import assess
from harness.results.attempts import fold
from harness.results.record import KnownFailure, Settings

PASS, SKIP = result(), result("skipped", "build", "skipped")
LOWERED = result("lowered", times={"export": 1.0, "edge": 1.0, "program": 1.0})
LACKING = replace(LOWERED, missing_backends=["PhoneBackend"])
AT_EDGE, AT_LOAD, AT_RUN = (result("failed", stage) for stage in ("edge", "load", "run"))


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict"),
    [
        (LOWERED, LOWERED, "same"),
        (PASS, LACKING, "regressed"),
        (PASS, fold([PASS, LACKING]), "regressed"),
        (flaky(), LACKING, "regressed"),
        (wrong(), LACKING, "regressed"),
        (AT_RUN, LACKING, "regressed"),
        (LOWERED, AT_EDGE, "regressed"),
        (LACKING, AT_LOAD, "regressed"),
        (LACKING, wrong(), "regressed"),
        (LOWERED, SKIP, "regressed"),
        (LOWERED, fold([LOWERED, AT_EDGE]), "regressed"),
        (fold([LOWERED, AT_EDGE]), LOWERED, "flaky"),
        (LACKING, PASS, "fixed"),
        (AT_EDGE, LOWERED, "fixed"),
        (AT_LOAD, LACKING, "changed"),
        (SKIP, LOWERED, "new"),
    ],
)
def test_verdicts(baseline, candidate, verdict):
    made = bumped((baseline, candidate), (PASS, PASS))
    assert made.results[1].verdict == verdict
    assert made.exit_code == (verdict == "regressed")


def test_a_lost_backend_is_a_cause_that_names_it():
    (cause,) = bumped((PASS, LACKING), (wrong(), LACKING)).causes
    assert (cause.signature, cause.culprit, cause.cells) == ("lowered", "PhoneBackend", 2)
    assert "the runtime lacks PhoneBackend" in cause.message


def test_size_and_delegation_have_budgets_but_latency_and_noise_do_not():
    small = replace(LOWERED, program_size=100, delegated=3)
    settings = Settings(budgets={"program_size": "5%", "latency": "5%", "snr_db": -1})
    made = bumped(
        (small, replace(small, program_size=200)),
        (small, replace(small, delegated=0)),
        (small, result(program_size=100, delegated=3, metrics={"snr_db": 20.0})),
        settings=settings,
    )
    assert [r.over_budget for r in made.results[1::2]] == [["program_size"], ["delegated"], []]
    assert {cause.signature for cause in made.causes} == {
        "budget: program_size",
        "budget: delegated",
    }
    assert (made.budgets["program_size"].judged, made.budgets["latency"].unmeasured) == (3, 0)


@pytest.mark.parametrize(
    ("signature", "stale"),
    [("edge: Error", True), ("load: Error", False), ("compare: values", False), ("lowered", False)],
)
def test_it_makes_a_known_failure_stale_only_for_a_stage_that_it_took(signature, stale):
    entry = KnownFailure(case="s::c", signature=signature, reason="why")
    assert bool(assess(record(LOWERED, known_failures=[entry])).stale) == stale


def test_a_verdict_that_rests_on_lowered_cells_says_so():
    only, mixed = bumped((LOWERED, LOWERED)), bumped((LOWERED, LOWERED), (PASS, PASS))
    assert (only.exit_code, mixed.exit_code) == (0, 0)
    assert only.headline.endswith("in 1 cell, 1 of them only lowered; no program was run")
    assert mixed.headline.endswith("in 2 cells, 1 of them only lowered")
    assert "passed on both pins: 1 in portable" in mixed.verdict_details
    assert "lowered on both pins, with no answer compared: 1 in portable" in mixed.verdict_details


def test_every_report_counts_it_apart():
    ran = result(operators={"export": {"aten.add": 1}})
    written = replace(LOWERED, flow="phone", operators={"export": {"aten.add": 1, "aten.mul": 1}})
    made = assess(with_pin(record(ran, written), "a", core_operators=["aten.add", "aten.mul"]))
    assert (made.headline, made.pins["a"].stability) == ("Passed: 1 cell, and 1 only lowered", 1)
    phone = made.coverage["phone"]
    assert (phone.cells, phone.passed, phone.lowered_cells) == (0, [], 1)
    assert phone.lowered == ["aten.add", "aten.mul"]

    history = build_history([summarise(made)])
    page = html.render(made, history)
    for text in (terminal.plain_summary(made), markdown.render(made), page):
        assert "1/2, 1 lowered" in text
    assert "only lowered: 1 cell, 2 operators" in page
    assert "| ✅ 1/1 | 1/1 lowered |" in compatibility.render(made)
    (skipped,) = fromstring(junit.render(made)).iterfind(".//testcase[@name='c (phone)']/skipped")
    assert skipped.get("message").startswith("lowered: the program was written, but no answer")
    assert trends.findings(history)[-1].rows[0][3] == "portable; only lowered in phone"
    assert build_history([summarise(assess(record(written)))]).working == {"s": None}


def test_a_bisect_takes_it_for_a_pass_only_of_the_stages_that_it_took():
    assert ask([LOWERED], [LOWERED]) is None
    lowering = ask([LOWERED], [AT_EDGE])
    assert (lowering.fails, lowering.plain, lowering.misses([LOWERED])) == ("new", True, 1)
    running = ask([PASS], [AT_RUN])
    assert (running.hits([LACKING]), running.misses([LACKING])) == (0, 0)
    lost = ask([PASS], [LACKING])
    assert (lost.fails, lost.failure.signature) == ("new", "lowered")
    assert (lost.hits([LACKING, PASS]), lost.misses([LACKING, PASS, AT_RUN, AT_EDGE])) == (1, 2)
