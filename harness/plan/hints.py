"""The built-in cells that fail on each executorch release, as benchmarks/hints.py lists them.

A hint keeps a cell out of packs, and puts it late under a deadline. A default bump leaves its
case out of that flow's variants, and runs only a few cells of each cause. A hint excuses nothing.
"""

import functools
import re
from pathlib import Path

from packaging.version import Version

from harness.plan.cells import Cell, ListedPin
from harness.plan.suites import BUILTIN

FOLDER = BUILTIN / "_failing"
"""Has a file for each release, such as `1.6.0.txt`, with a flow and a case's id on each line."""
REPEAT = "repeat"
"""Ends the line of a cell that fails from the same cause as a few others, which stand for it."""

# Each of these passes alone, where Arm's partitioner declines it, and each pack with it has failed.
_BREAKING_PACKS = {"tosa sweep::arange", "ethos-u sweep::alias", "ethos-u sweep::embedding"}
# These end in a double free or a segmentation fault, so they may spoil other members' memory.
_CORRUPTING = re.compile(r"xnnpack-int8 sweep::\w*conv\w*\[.*\bfloat16")


def breaks_packs(cell: Cell) -> bool:
    """Say whether a cell is known to make the other members of its pack fail."""
    name = f"{cell.id.flow} {cell.id.case}"
    return cell.suite.is_sweep and (name in _BREAKING_PACKS or bool(_CORRUPTING.match(name)))


def is_likely_to_fail(cell: Cell) -> bool:
    """Say whether a cell fails on the last listed release up to its pin's own."""
    return cell.suite.root == BUILTIN and cell.id.case in likely_to_fail_in(cell.id.flow, cell.pin)


def is_listed(cell: Cell) -> bool:
    """Say whether a cell's own release has a list, which then says that other cells pass."""
    release = cell.pin.record.loaded.get("executorch")
    return cell.suite.root == BUILTIN and bool(release) and _has_list(str(release))


@functools.cache
def _has_list(release: str) -> bool:
    return (FOLDER / f"{Version(release).base_version}.txt").is_file()


def likely_to_fail_in(flow: str, pin: ListedPin) -> frozenset[str]:
    """Give the built-in cases that fail in a flow, on the last listed release up to a pin's own."""
    return _failing_on(pin.record.loaded.get("executorch"), flow)


def repeats_in(flow: str, pin: ListedPin) -> set[str]:
    """Give the cases that only repeat a cause in a flow, if a pin has a listed release itself.

    A commit or a nightly may have fixed the cause, and then each of them guards the fix.
    """
    release = pin.record.loaded.get("executorch")
    if not release or "executorch" in {*pin.record.overlays, *pin.record.wheel_hashes}:
        return set()
    file = FOLDER / f"{Version(release).public}.txt"
    rows = _rows(file) if file.is_file() else []
    return {case for its_flow, case, *mark in rows if its_flow == flow and mark == [REPEAT]}


@functools.cache
def _failing_on(release: str | None, flow: str) -> frozenset[str]:
    lists = {Version(path.stem): path for path in FOLDER.glob("*.txt")}
    earlier = [each for each in lists if release and each.release <= Version(release).release]
    rows = _rows(lists[max(earlier)]) if earlier else []
    return frozenset(case for its_flow, case, *_ in rows if its_flow == flow)


def _rows(file: Path) -> list[list[str]]:
    return [line.split(" ") for line in file.read_text("utf-8").splitlines()]
