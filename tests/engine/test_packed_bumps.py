"""A bump of a packed suite, against made-up pins. A pack neither makes nor hides a regression."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import record, result

from harness.diagnose.policies import policy_of_bump
from harness.engine.execute import run_cells
from harness.engine.jobs import Attempted
from harness.engine.session import start_session
from harness.envs.builder import Environment
from harness.history.store import Store
from harness.pins.file import load_project
from harness.plan.cells import ListedPin, cells_for, plan
from harness.plan.options import Options
from harness.probe.packs.names import pack_name
from harness.progress import Progress
from harness.results.assess import assess
from harness.results.record import PinRecord, Settings

PINS = [ListedPin(name, PinRecord(), Environment(Path(name))) for name in "ab"]
CASES = [f"cases::{n}" for n in range(20)]
PACK = pack_name(["0", "1", "2"])


@pytest.fixture
def opened(project, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", project.variables["HARNESS_CACHE"])
    project.suite("needs(packed=True)")
    loaded = load_project(project.folder / "pins.toml")
    return lambda **options: start_session(loaded, Options(**options), Progress())


@pytest.fixture
def bump(opened):
    """`attempt(cell, packed)` gives what one attempt comes to."""

    def run(attempt, budgets=None, last_run=(), **options):
        def dispatch(pins, tasks, workers, receive):
            for task in tasks:
                receive(task, [attempt(job.cell, len(task) > 1) for job in task])

        empty = record(result(), result(pin="b"), settings=Settings(budgets=budgets or {}))
        with opened(**options) as local:
            session = replace(local, on_hosts=dispatch)
            if last_run:
                Store(session.project.folder).save(record(*last_run))
            cells = cells_for(PINS, session.suites, [(case, "portable") for case in CASES])
            results = run_cells(session, cells, policy_of_bump(session, empty, cells))
        judged = assess(record(*results, command="bump")).results
        regressed = [r.case for r in judged if r.verdict == "regressed"]
        return SimpleNamespace(results=results, regressed=regressed, notes=session.notes)

    return run


def ended(cell, *how, failed_pack=None, **fields):
    return Attempted(result(*how, pin=cell.pin, case=cell.case, **fields), failed_pack=failed_pack)


def with_failed_pack(then):
    """A pack fails on `b`, and its members pass. `then` spells its attempts there as a case."""
    letters = iter(then)

    def attempt(cell, packed):
        if cell.pin == "b" and PACK in cell.case and next(letters) == "F":
            return ended(cell, "crashed", "run")
        member = cell.pin == "b" and cell.case in CASES[:3]
        return ended(cell, packed=packed, failed_pack=PACK if member else None)

    return attempt


def test_figures_from_a_pack_are_confirmed_alone_on_both_pins(bump):
    def attempt(cell, packed):
        metrics = {"undelegated": int(cell.pin == "b" and cell.case != "cases::0")}
        return ended(cell, packed=packed, metrics=metrics)

    results = bump(attempt, budgets={"undelegated": 0}).results
    assert len(results) == 40
    assert [(r.pin, r.case) for r in results if r.packed] == [("a", "cases::0"), ("b", "cases::0")]


@pytest.mark.parametrize("then", ["FFF", ".F.", "..F"])
def test_a_pack_that_fails_again_in_any_attempt_is_a_regression(bump, then):
    done = bump(with_failed_pack(then))
    assert (done.regressed, done.notes) == ([f"cases::{PACK}"], [])


def test_a_pack_that_failed_only_once_is_noted(bump):
    done = bump(with_failed_pack("..."))
    assert (done.regressed, len(done.results)) == ([], 40)
    (note,) = done.notes
    assert "failed once on b" in note and PACK in note


def test_without_packs_no_pack_is_run_as_a_case(bump):
    assert len(bump(with_failed_pack("FFF"), pack=False).results) == 40


def test_a_failure_of_the_last_run_cannot_hide_in_a_pack(bump):
    def attempt(cell, packed):
        shows = (cell.pin, cell.case, packed) == ("b", "cases::7", False)
        return ended(cell, "failed", "run") if shows else ended(cell, packed=packed)

    assert bump(attempt, cache=False).regressed == []
    failed = result("failed", "run", pin="b", case="cases::7")
    assert bump(attempt, last_run=[failed], cache=False).regressed == ["cases::7"]


@pytest.mark.parametrize(
    "terms", [[f"cases::{PACK}"], [f"cases::{PACK}", "cases::1"], ["cases::1", f"cases::{PACK}"]]
)
def test_the_id_of_a_pack_selects_it_beside_other_ids(opened, terms):
    with opened() as session:
        (suite,) = session.suites
        pin = ListedPin("a", PinRecord(), Environment(Path("a")), cases={suite: CASES})
        cells = plan([pin], "a", [suite], ["portable"], " or ".join(terms))
    assert sorted(cell.id.case for cell in cells) == sorted(terms)
