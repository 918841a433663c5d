"""Deal the cells of `builtin:imports` into packs.

The modules of one folder share most of their imports, and a change to one folder leaves the packs
of the others as they were.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence

from harness.plan.cells import Cell

# If a module that all import is broken, every member runs alone before the run can stop.
_LARGEST = 150
# These hold many unrelated packages.
_SPLIT = ("backends", "examples")


def by_folder(cells: Sequence[Cell]) -> Iterator[list[Cell]]:
    """Group cells by pin, server and folder, and cut each large group into runs of neighbours."""
    groups: dict[tuple[object, ...], list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: cell.id):
        _, top, *below = *cell.id.name.replace("/", ".").split("."), ""
        folder = (top, below[0]) if top in _SPLIT else (top,)
        groups[cell.id.pin, cell.pin.preload.get(cell.id.case), folder].append(cell)
    for group in groups.values():
        size = math.ceil(len(group) / math.ceil(len(group) / _LARGEST))
        yield from (group[start : start + size] for start in range(0, len(group), size))
