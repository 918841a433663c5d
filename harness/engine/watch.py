"""The controller's side of watching a change: its points, and what each cell ran of them."""

import itertools
import json
import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness import files
from harness.engine.jobs import Attempted
from harness.engine.read_sets import ReadSets
from harness.envs.code_change import ChangedFile, CodeChange
from harness.envs.contents import Difference
from harness.plan.cells import Cell
from harness.probe import reach
from harness.probe.edits import MODULE, Edit
from harness.probe.imports import IMPORTS
from harness.probe.protocol import Ran
from harness.probe.reach import Points
from harness.results.changed_code import PYTHON
from harness.results.record import CellId


@dataclass(frozen=True)
class WatchedEdit:
    """The points of one edit: its function's start, its `lines`, and any of its `users`."""

    file: ChangedFile
    edit: Edit
    start: int
    lines: list[int]
    users: int


@dataclass(frozen=True)
class Watch:
    """A `change` that is watched for on the pin `pin`. `key` identifies its `points`.

    `used` has a point for each file that is not the packages' Python. `cells` collects what each
    cell of the pin reports. If some points are `wanted`, each attempt watches for just those,
    and no cached result stands for it.
    """

    pin: str
    change: CodeChange
    key: str
    points: dict[str, Points]
    edits: list[WatchedEdit]
    used: list[tuple[ChangedFile, int]]
    difference: Difference
    cells: dict[CellId, tuple[Cell, list[Ran]]] = field(default_factory=dict)
    wanted: int = 0

    def variables(self, pin: str, scratch: Path) -> dict[str, str]:
        """Give the variables that make a pin's servers watch, if it is the candidate."""
        if pin != self.pin or not self.points:
            return {}
        files.write(scratch / self.key, json.dumps({p: asdict(x) for p, x in self.points.items()}))
        return {reach.VARIABLE: str(scratch / self.key)}

    def may_stand(self, cell: Cell, found: Attempted, reads: ReadSets) -> bool:
        """Say whether a cached result says enough of what it ran of this change."""
        if cell.id.pin != self.pin or cell.examine or cell.id.flow == IMPORTS:
            return True
        if self.own(found.ran):
            return not self.wanted
        return not (self.points and reads.touch(found.reads, self.difference))

    def enter(
        self, cells: Mapping[CellId, Cell], attempts: Mapping[CellId, list[Attempted]]
    ) -> None:
        """Take in what these attempts at the cells report."""
        for cell, made in attempts.items():
            if cell.pin == self.pin and (own := self.own([r for a in made for r in a.ran])):
                self.cells.setdefault(cell, (cells[cell], []))[1].extend(own)

    def outcome(self, evidence: Collection[CellId]) -> tuple[int, list[tuple[Cell, int]]]:
        """Give the points that these cells ran, and the cells that may have run others, with those.

        What a pack ran counts only if all of its members are among the cells.
        """
        ran, open_points = 0, []
        names = {(cell.suite, cell.flow, cell.name) for cell in evidence}
        for cell, reports in filter(None, map(self.cells.get, evidence)):
            unknown, suite, flow = -1, cell.id.suite, cell.id.flow
            for report in reports:
                own, unwatched = int(report.ran, 16), int(report.unwatched, 16)
                if own & ~ran and all((suite, flow, name) in names for name in report.members):
                    ran |= own
                unknown &= own | unwatched
            open_points.append((cell, unknown))
        return ran, [(cell, points & ~ran) for cell, points in open_points if points & ~ran]

    def own(self, reports: Sequence[Ran]) -> list[Ran]:
        """Give the reports that are about this change."""
        return [report for report in reports if report.change == self.key]


def watch_for(pin: str, change: CodeChange) -> Watch:
    """Give each part of a change its point."""
    bits, points = (1 << n for n in itertools.count()), defaultdict[str, Points](Points)
    edits = [_watched(file, edit, bits, points) for file, edit in change.functions]
    used = [(file, next(bits)) for file in change.files if file.kind != PYTHON]
    for file, point in used:
        for path in _places(file):
            points[path].read |= point
    key = f"points-{files.key(sorted((path, asdict(each)) for path, each in points.items()))}"
    paths = frozenset(points)
    difference = Difference(paths, frozenset(), frozenset())
    return Watch(pin, change, key, dict(points), edits, used, difference)


def _watched(
    file: ChangedFile, edit: Edit, bits: Iterator[int], points: dict[str, Points]
) -> WatchedEdit:
    """Give an edit its points, and add them to those of its file."""
    start, lines, users = next(bits), [next(bits) for _ in edit.lines], next(bits)
    starts = [(edit.function, edit.start, start), *((*user, users) for user in edit.users)]
    for own in (points[path] for path in _places(file)):
        if file.deleted:
            own.read |= start
            continue
        for name, line, point in starts:
            place = f"{line} {name.rpartition('.')[2]}"
            own.starts[place] = own.starts.get(place, 0) | point
        for (first, last), point in zip(edit.lines, lines, strict=True):
            for number in map(str, range(first, last + 1)):
                own.lines[number] = own.lines.get(number, 0) | point
        if edit.function == MODULE:
            own.on_import = start | sum(lines)
    return WatchedEdit(file, edit, start, lines, users if edit.users else 0)


def _places(file: ChangedFile) -> list[str]:
    """Give the paths at which an attempt meets a change. A deleted file is missed in its folder."""
    return [posixpath.dirname(path) if file.deleted else path for path in file.installed]
