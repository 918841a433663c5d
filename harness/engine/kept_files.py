"""Have a cell keep its file, and make the cell in which another pin runs that file."""

from collections.abc import Sequence
from dataclasses import replace

from harness.engine import cell_cache
from harness.engine.ledger import Policy
from harness.engine.session import Session
from harness.plan.cells import Cell, ListedPin, in_its_environment
from harness.probe.packs.names import pack_name
from harness.results.record import CellId, Result
from harness.results.replays import replayed_flow

QUIET = Policy(comparing=True)
"""The policy for cells that run only to explain another cell: their failures are not announced."""


def keeping(session: Session, cell: Cell) -> Cell:
    """Give a copy of a cell that keeps the file it lowers, if its flow writes one.

    The file is kept beside the cached result, or else until the command ends.
    """
    if cell.settled or not session.flow(cell.id.flow).runtime:
        return cell
    cached = session.options.reuses and cell_cache.is_cacheable(session, cell)
    folder = cached and session.results.folder(cell.pin)
    return replace(cell, keep=(folder or session.scratch) / "files")


def in_one_file(session: Session, cells: Sequence[Cell]) -> list[Cell]:
    """Give copies of cells that are lowered into one kept file, with no other cell in it."""
    name = pack_name(f"{cell.id.case} {cell.id.flow}" for cell in cells)
    return [replace(keeping(session, cell), together=name) for cell in cells]


def pack_as_case(session: Session, members: Sequence[Cell]) -> Cell:
    """Give the cell that lowers these members as one case of its own, and keeps its file."""
    first, name = members[0], pack_name(cell.id.name for cell in members)
    cell = CellId(first.id.pin, f"{first.suite.name}::{name}", first.id.flow)
    return keeping(session, Cell(cell, first.suite, first.pin))


def replaying(maker: Cell, made: Result, pin: ListedPin) -> Cell:
    """Give the cell in which `pin` runs the file that `maker` kept, with the result `made`."""
    assert maker.keep
    assert made.kept
    cell = CellId(pin.name, made.case, replayed_flow(made.flow, made.pin))
    together = made.kept if made.packed else None
    file = maker.keep / made.kept
    return in_its_environment(Cell(cell, maker.suite, pin, file=file, together=together))
