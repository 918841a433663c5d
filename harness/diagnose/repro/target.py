"""Turn the command line of `repro` into the cells to try."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.diagnose.repro import recorded
from harness.engine import kept_files
from harness.engine.execute import run_cells
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.errors import InputError, MachineError
from harness.pins.file import load_project
from harness.pins.lock import Frozen, read_lock
from harness.pins.model import Pin, Project
from harness.plan.cells import Cell, cells_for, plan
from harness.plan.keywords import selector
from harness.plan.options import Options
from harness.plan.suites import builtin_names, find_suites
from harness.results.names import CaseId
from harness.results.record import CellId, Record, Result

_MOST_LISTED = 8


@dataclass(frozen=True)
class Target:
    """The case, flow and pin that `repro` was asked to run.

    `case` is an id, or a `-k` expression that matches one. `record` is from `--from`.
    `lowered_on` is the pin whose file to run, for `--flow FLOW@PIN`.
    """

    case: str
    flow: str | None
    project: Project
    options: Options
    pin: Pin
    frozen: Frozen | None
    record: Record | None
    lowered_on: str | None = None

    def as_recorded(self, cell: CellId) -> Result | None:
        results = recorded.results_of(self.record) if self.record else []
        return next((result for result in results if result.id == cell), None)

    def drifted_from(self, cell: CellId) -> Result | None:
        """Give the baseline's result, where the record has that eager's answers drifted from it."""
        was = self.as_recorded(cell)
        if not (self.record and was and was.drift):
            return None
        return self.as_recorded(CellId(self.record.baseline, cell.case, cell.flow))


def find_target(
    case: str,
    pins_file: Path,
    name: str | None,
    flow: str | None,
    record: Record | None,
    **given: Any,
) -> Target:
    """Resolve a command line to its target. `given` are `Options` that override the record's."""
    selector(case)  # A typo should not have to wait for an install.
    given = {key: value for key, value in given.items() if value not in (None, ())}
    flow, _, lowered_on = (flow or "").partition("@")
    options = Options(flows=(flow,) if flow else (), workers=1)
    if record is None:
        project = load_project(pins_file)
        if name is None and len(project.pins) > 1:
            raise InputError(f"say which pin with --pin; choose from {', '.join(project.pins)}")
        pin = project.pin(name or project.baseline)
        frozen = read_lock(project, [pin]).get(pin.name)
    else:
        # A record of built-in suites needs no project.
        empty = Project(pins_file.absolute(), {}, "")
        project = load_project(pins_file) if pins_file.exists() else empty
        pin, frozen = recorded.recorded_pin(record, name or _failing_pin(record, case), project)
        was, selected = record.settings, selector(case)
        # A flow that a bump added ran few cases, and may need an environment of its own.
        idle = {*was.added_flows} - {r.flow for r in record.results if selected(r.case)}
        if not was.suite_options:
            project = replace(project, suites=tuple(was.suites))
        options = replace(
            options,
            suites=tuple(was.suite_options),
            # All of them, since what they need decides the environment.
            flows=tuple(dict.fromkeys([*(f for f in was.flows if f not in idle), *options.flows])),
            seed=was.seed,
            timeout=was.timeout,
        )
    options = replace(options, **given)
    suite = CaseId.parse(case).suite
    if "::" in case and not options.suites and _is_unlisted_builtin(suite, project):
        options = replace(options, suites=(f"builtin:{suite}",))
    return Target(case, flow or None, project, options, pin, frozen, record, lowered_on or None)


def find_cells(session: Session, target: Target) -> list[Cell]:
    """Give the case's cell in each flow to try. Those that failed in the record come first."""
    name = target.pin.name
    (pin,) = prepare(session, [target.pin], {name: target.frozen} if target.frozen else {})
    was = recorded.pins_of(target.record)[name] if target.record else None
    if error := pin.record.error:
        plain = MachineError(f"pin {name} could not be set up: {error}")
        raise recorded.unbuildable(was, name, error) if was else plain
    for note in recorded.differences(was, pin.record) if was else []:
        session.progress.say(f"note: {note}")

    flows = [target.flow] if target.flow else session.flows
    cells = plan([pin], name, session.suites, flows, target.case)
    first = cells[0].id.flow
    if not (cells := [cell for cell in cells if not pin.why_not(cell.id.flow)]):
        raise MachineError(pin.why_not(first))
    # A suite that does not import is in every plan, since nobody can say what it holds.
    suite = CaseId.parse(target.case).suite
    cells = [cell for cell in cells if not cell.settled or cell.suite.name == suite] or cells
    cases = list(dict.fromkeys(cell.id.case for cell in cells))
    if len(cases) > 1:
        more = ["..."] if len(cases) > _MOST_LISTED else []
        listed = "\n  ".join(cases[:_MOST_LISTED] + more)
        raise InputError(f"{target.case!r} matches {len(cases)} cases; name one:\n  {listed}")
    if cells[0].settled and "::" in target.case and cells[0].suite.name != suite:
        raise InputError(f"{target.case!r} matches no case; see `harness list`")
    return sorted(cells, key=lambda cell: not _went_wrong(target.as_recorded(cell.id)))


def replaying(session: Session, target: Target, cell: Cell) -> Cell:
    """Lower `cell` on the pin of `--flow FLOW@PIN`, and give the cell that runs that file."""
    name = str(target.lowered_on)
    if not session.flow(cell.id.flow).runtime:
        raise InputError(
            f"--flow {cell.id.flow}@{name}: that flow stores no file to replay; leave out @{name}"
        )
    if target.record:
        pin, frozen = recorded.recorded_pin(target.record, name, target.project)
    else:
        pin = target.project.pin(name)
        frozen = read_lock(target.project, [pin]).get(name)
    listed = prepare(session, [pin], {name: frozen} if frozen else {})
    makers = cells_for(listed, session.suites, [(cell.id.case, cell.id.flow)])
    (maker,) = kept_files.in_one_file(session, makers)
    (made,) = run_cells(session, [maker], kept_files.QUIET)
    if not made.kept:
        raise MachineError(f"{made.id} made no file: {made.signature}: {made.message}")
    if made.failing:
        session.progress.say(f"note: the file fails on {name} too: {made.signature}")
    return kept_files.replaying(maker, made, cell.pin)


def _went_wrong(result: Result | None) -> bool:
    return bool(result and (result.failing or result.drift))


def _is_unlisted_builtin(name: str, project: Project) -> bool:
    if name not in builtin_names() or name in project.tests:
        return False
    return all(suite.name != name for suite in find_suites(project.suites, project.folder))


def _failing_pin(record: Record, case: str) -> str:
    selected = selector(case)
    failing = [r.pin for r in record.results if _went_wrong(r) and selected(r.case)]
    names = list(dict.fromkeys(failing or record.pins))
    if len(names) != 1:
        raise InputError(f"say which pin with --pin; choose from {', '.join(names)}")
    return names[0]
