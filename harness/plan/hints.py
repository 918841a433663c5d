"""The built-in cells that fail on each executorch release, as benchmarks/hints.py lists them.

A hint only keeps a cell out of packs, and puts it late under a deadline. It excuses nothing.
"""

import functools

from packaging.version import Version

from harness.plan.cells import Cell
from harness.plan.suites import BUILTIN

FOLDER = BUILTIN / "_failing"
"""Has a file for each release, such as `1.6.0.txt`, with a flow and a case's id on each line."""

# These pass alone, where Arm's partitioner declines them. In a pack it takes them, and then
# returns the range as int32, or gives Vela an output that nothing writes.
_BREAKING_PACKS = {"tosa sweep::arange", "ethos-u sweep::alias", "ethos-u sweep::embedding"}


def breaks_packs(cell: Cell) -> bool:
    """Say whether a cell is known to pass alone, and yet to fail any pack that it is in."""
    return cell.suite.is_sweep and f"{cell.id.flow} {cell.id.case}" in _BREAKING_PACKS


def is_likely_to_fail(cell: Cell) -> bool:
    """Say whether a cell fails on the last listed release up to its pin's own."""
    release = cell.pin.record.loaded.get("executorch")
    listed = release and cell.suite.root == BUILTIN and _failing_on(release)
    return f"{cell.id.flow} {cell.id.case}" in (listed or ())


@functools.cache
def _failing_on(release: str) -> frozenset[str]:
    lists = {Version(path.stem): path for path in FOLDER.glob("*.txt")}
    earlier = [version for version in lists if version.release <= Version(release).release]
    return frozenset(lists[max(earlier)].read_text("utf-8").splitlines() if earlier else ())
