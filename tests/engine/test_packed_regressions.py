"""A regression never rests on what a pack measured."""

from pathlib import Path

from support import record, result

from harness.diagnose.run import _policy_of_bump
from harness.engine.execute import run_cells
from harness.engine.jobs import Attempted
from harness.engine.session import Session
from harness.envs.builder import Environment
from harness.pins.file import load_project
from harness.plan.cells import cells_for
from harness.plan.listed import ListedPin
from harness.plan.options import Options
from harness.progress import Progress
from harness.results.record import PinRecord, Settings


def test_figures_from_a_pack_are_confirmed_alone_on_both_pins(project, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", project.variables["HARNESS_CACHE"])
    project.suite("needs(packed=True)")
    pins = [ListedPin(name, PinRecord(), Environment(Path(name))) for name in "ab"]
    budgeted = record(result(), result(pin="b"), settings=Settings(budgets={"undelegated": 0}))
    sizes = []

    def dispatch(pins, tasks, workers, receive):
        for task in tasks:
            sizes.append(len(task))
            for cell in (job.cell for job in task):
                metrics = {"undelegated": int(cell.pin == "b" and cell.case != "cases::0")}
                found = result(pin=cell.pin, case=cell.case, packed=len(task) > 1, metrics=metrics)
                receive(Attempted(found))

    with Session(load_project(project.folder / "pins.toml"), Options(), Progress()) as session:
        session.on_hosts = dispatch
        cells = cells_for(pins, session.suites, [(f"cases::{n}", "portable") for n in range(20)])
        results = run_cells(session, cells, _policy_of_bump(budgeted, 0, set()))

    assert sizes[0] > 1 and len(results) == 40
    assert [(r.pin, r.case) for r in results if r.packed] == [("a", "cases::0"), ("b", "cases::0")]
