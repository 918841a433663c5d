"""Which cells the budgets measure, where a pack cannot.

Running a generated suite alone takes ten times as long, and timing it several times that again.
So only a fixed sample of such cases is measured, and the verdict counts the rest.
"""

from collections.abc import Sequence

from harness import files
from harness.plan.cells import Cell
from harness.plan.selection import Selection
from harness.probe.measures import SIZES, TIMED
from harness.results.known import KnownFailures
from harness.results.names import Signature
from harness.results.record import CellId

SAMPLE = 40


def measured(selection: Selection, cells: Sequence[Cell], known: KnownFailures) -> list[Cell]:
    """Give the cells that must run alone for the budgets' sake, and that may be timed."""
    if selection.project.budgets.keys().isdisjoint(SIZES + TIMED):
        return []
    packed = {cell.id.case for cell in cells if cell.suite.packed and selection.options.pack}
    # A case that is listed on one pin runs alone there, and needs figures on the baseline too.
    listed = {cell.id.case for cell in cells if _listed_for_a_budget(known, cell.id)}
    left_out = set(sorted(packed, key=files.key)[SAMPLE:]) - listed
    return [cell for cell in cells if cell.id.case not in left_out]


def _listed_for_a_budget(known: KnownFailures, cell: CellId) -> bool:
    return any(Signature.parse(entry.signature).measure for entry in known.listing(cell).values())
