"""`repro` of a replayed cell: lower the case on one pin, and run its file on the other."""

from harness.diagnose.repro import recorded
from harness.diagnose.repro.target import Target
from harness.engine import kept_files
from harness.engine.execute import run_cells
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.errors import InputError, MachineError
from harness.pins.lock import read_lock
from harness.plan.cells import Cell, cells_for
from harness.results.replays import runtime_package


def replaying(session: Session, target: Target, cell: Cell) -> Cell:
    """Lower `cell` on the other pin, and give the cell that runs that file."""
    name = str(target.lowered_on)
    if not runtime_package(cell.id.flow):
        raise InputError(f"--flow {cell.id.flow}@{name}: that flow writes no file to replay")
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
