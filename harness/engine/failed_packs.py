"""A pack that fails although its members pass becomes a case of its own."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from harness.engine.jobs import Attempted
from harness.plan.cells import Cell
from harness.probe.packs.names import tag, tags_in
from harness.results.record import CellId


def among(cells: Sequence[Cell], attempts: Mapping[CellId, Sequence[Attempted]]) -> set[CellId]:
    """Name each such pack that these cells were in, on the pin where it failed."""
    return {
        CellId(cell.id.pin, f"{cell.suite.name}::{each.failed_pack}", cell.id.flow)
        for cell in cells
        for each in attempts[cell.id]
        if each.failed_pack
    }


def cells_for(failed: set[CellId], cells: Sequence[Cell]) -> list[Cell]:
    """Give each pack a cell on every pin on which all its members are among `cells`."""
    selected: dict[tuple[str, str, str], dict[str, Cell]] = defaultdict(dict)
    for cell in cells if failed else []:
        suite, _, case = cell.id.case.partition("::")
        selected[suite, cell.id.flow, cell.id.pin][tag(case)] = cell
    found = []
    for case, flow in sorted({(pack.case, pack.flow) for pack in failed}):
        suite, _, name = case.partition("::")
        for (*where, pin), members in selected.items():
            if where == [suite, flow] and members.keys() >= set(tags_in(name)):
                first = members[tags_in(name)[0]]
                found.append(Cell(CellId(pin, case, flow), first.suite, first.pin))
    return found


def note(pack: CellId) -> str:
    return (
        f"a pack failed once on {pack.pin} in {pack.flow}, and then passed, as did each of its "
        f"members: {pack.case}"
    )
