"""Which cells of a bump are attempted again, against made-up pins whose luck the test chooses."""

import dataclasses
import math
from collections import Counter
from pathlib import Path

import pytest
from msgspec.structs import replace
from report_records import wrong
from support import record, result

from harness.diagnose.policies import policy_of_bump
from harness.engine.execute import run_cells
from harness.engine.jobs import Attempted
from harness.engine.ledger import Ledger, Policy
from harness.engine.news import News
from harness.engine.session import start_session
from harness.envs.builder import Environment
from harness.pins.file import load_project
from harness.plan.cells import Cell, ListedPin, cells_for
from harness.plan.options import Options
from harness.progress import Progress
from harness.results.assess import assess
from harness.results.attempts import fold, is_steady
from harness.results.blame import Crossing
from harness.results.chance import FLAKE_ROUNDS, passes_less_often
from harness.results.known import KnownFailures
from harness.results.record import KnownFailure, PinRecord, WaivedCell, Waiver

PASS, FAIL = result(), result("failed", "run")
HANG = result("timeout", "run", "timeout", seconds=300)
LETTERS = {".": PASS, "F": FAIL, "T": HANG}


@pytest.fixture
def bump(project, monkeypatch):
    """Each pair spells a case's attempts on the two pins. The last letter repeats for ever."""
    monkeypatch.setenv("HARNESS_CACHE", project.variables["HARNESS_CACHE"])
    pins = [ListedPin(name, PinRecord(), Environment(Path(name))) for name in "ab"]

    def run(*pairs, **fields):
        pairs, made = [*pairs, (".", ".")], Counter()

        def dispatch(pins, tasks, workers, receive):
            for (job,) in tasks:
                cell = job.cell
                letters = pairs[int(cell.case.partition("::")[2])][cell.pin == "b"]
                like = LETTERS[letters[min(made[cell], len(letters) - 1)]]
                made[cell] += 1
                attempts = [replace(like.attempts[0], hash_seed=job.server.hash_seed)]
                receive(
                    (job,),
                    [Attempted(replace(like, pin=cell.pin, case=cell.case, attempts=attempts))],
                )

        empty = record(PASS, replace(PASS, pin="b"), command="bump", **fields)
        loaded = load_project(project.folder / "pins.toml")
        with start_session(loaded, Options(), Progress()) as local:
            session = dataclasses.replace(local, on_hosts=dispatch)
            names = [(f"cases::{number}", "portable") for number in range(len(pairs))]
            cells = cells_for(pins, session.suites, names)
            results = run_cells(session, cells, policy_of_bump(session, empty, cells))
        return assess(replace(empty, results=results))

    return run


def on_candidate(made):
    return [r for r in made.results if r.pin == "b"][:-1]


@pytest.mark.parametrize(
    ("baseline", "candidate", "verdict", "attempts"),
    [
        ("F.", "F", "regressed", 7),
        ("F." * 11, "F", "regressed", 14),
        ("F." * 11, "FFFFF.F", "flaky", 7),
        ("F.", "F.", "flaky", 3),
        ("F.F", "F", "unknown", 21),
        ("T.", "T", "unknown", 2),
        ("F", "F", "same", 1),
    ],
)
def test_a_flaky_baseline_hides_no_cell_that_has_stopped_passing(
    bump, baseline, candidate, verdict, attempts
):
    made = bump((baseline, candidate))
    (cell,) = on_candidate(made)
    assert (cell.verdict, len(cell.attempts)) == (verdict, attempts)
    assert len({attempt.hash_seed for attempt in cell.attempts}) >= attempts - 1
    assert made.exit_code == {"regressed": 1, "unknown": 3}.get(verdict, 0)
    assert ("1 cell undecided" in made.headline) == (verdict == "unknown")


def test_a_baseline_that_is_listed_as_flaky_gets_its_second_attempt_too(bump):
    entry = KnownFailure(case="cases::0", signature=FAIL.signature, reason="r", flaky=True)
    assert bump(("F.", "F"), known_failures=[entry]).exit_code == 1


@pytest.mark.parametrize("rate", [n / 20 for n in range(1, 20)])
def test_a_cell_that_is_as_flaky_on_both_pins_hardly_ever_regresses(rate):
    """Adding up the rounds' chances gives an upper bound."""
    chance = sum(
        math.comb(n, passes) * rate**passes * (1 - rate) ** (2 * n - passes)
        for n in FLAKE_ROUNDS
        for passes in range(1, n)
        if passes_less_often(fold([PASS] * passes + [FAIL] * (n - passes)), fold([FAIL] * n))
    )
    assert chance < 0.002


def test_a_move_that_is_as_flaky_as_the_baseline_is_cleared_and_only_that_lands_first():
    flake, broken, cell = fold([FAIL, *[PASS] * 6]), fold([FAIL] * 7), (FAIL.case, FAIL.flow)
    alone = {"torch": {cell: fold([FAIL] * 3)}, "executorch": {cell: fold([FAIL, PASS, PASS])}}
    assert Crossing(alone).blame(broken, flake) == "torch"
    assert Crossing(alone).lands_first([flake]) == ["executorch"]


def test_a_waived_cell_does_not_confirm_one_that_blocks(bump):
    versions = {"torch": "2.15.0", "executorch": "1.6.0"}
    cells = [WaivedCell(case=f"cases::{number}", flow="portable") for number in range(20)]
    waiver = Waiver(
        signature=FAIL.signature, reason="r", before=versions, after=versions, cells=cells
    )
    made = bump(*[(".", "F")] * 20, (".F", "F"), waivers=[waiver])
    assert (made.exit_code, on_candidate(made)[-1].verdict) == (3, "unknown")


def test_a_bump_that_hangs_everything_retries_one_timeout(bump):
    made = bump(*[(".", "T")] * 20)
    assert sorted(len(cell.attempts) for cell in on_candidate(made)) == [1] * 19 + [2]


def test_the_verdict_line_says_that_a_new_cell_failed():
    made = record(PASS, replace(PASS, pin="b"), replace(FAIL, pin="b", case="s::d"), command="bump")
    assert "1 new cell failed" in assess(made).verdict_details


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_progress_counts_a_known_failure_that_is_much_worse_than_the_baseline(order):
    found = {"a": replace(wrong(0.001), pin="a"), "b": replace(wrong(5), pin="b")}
    entry = KnownFailure(case="*", signature=found["a"].signature, reason="r")
    policy = Policy(baseline="a", known=KnownFailures([entry], dict.fromkeys("ab", PinRecord())))
    ledger = Ledger([Cell(r.id, None, None) for r in found.values()], policy, 1, packs=False)
    news = News(Progress(), ledger, retries=2)
    for pin in order:
        ledger.add(Attempted(found[pin]))
        news.look_at(found[pin].id)
    assert news.tally() == "1 failed"


def test_a_kill_is_never_cached_as_a_steady_failure():
    assert is_steady(fold([result("crashed", "run", "SIGSEGV")] * 3))
    assert not is_steady(fold([result("crashed", "run", "SIGKILL")] * 3))


def test_one_cause_in_eleven_cells_is_confirmed_with_four_more_attempts(bump):
    made = bump(*[(".", "F")] * 11)
    assert sum(len(result.attempts) - 1 for result in made.results) == 4
    assert [cell.verdict for cell in on_candidate(made)] == ["regressed"] * 11
