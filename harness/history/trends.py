"""Compute the history of the stored runs: trends, causes, flaky cells and working pairs."""

import heapq
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.version import InvalidVersion, Version

from harness.history.index import (
    CellFigures,
    Evidence,
    Pair,
    Run,
    RunSummary,
    read_index,
    summarise,
)
from harness.history.store import Store
from harness.results.record import CellId, Record

WINDOW = 30
Figure = Literal["lowering time", "program size", "planned memory", "latency"]
# A cell is named if it moved by this factor and this much. Below that, times are noise.
_NOTABLE: dict[Figure, tuple[float, float]] = {
    "lowering time": (1.5, 0.5),
    "program size": (1.02, 0),
    "planned memory": (1.02, 0),
    "latency": (1.5, 0),
}


class Point(Struct, frozen=True):
    """One pin's figures in one run. Those from `lowering_time` on are indexes that start at 1."""

    run: str
    started: str
    pair: Pair
    cells: int
    stability: float | None
    lowering_time: float | None
    program_size: float | None
    planned_memory: float | None = None
    latency: float | None = None


class Sighting(Struct, frozen=True):
    """One run in which a failure signature appeared, with its pairs and its number of cells."""

    run: str
    started: str
    pairs: list[Pair]
    cells: int


class CauseHistory(Struct, frozen=True):
    """The first and last runs in which a failure signature appeared, and how many had it."""

    signature: str
    first: Sighting
    last: Sighting
    runs: int


class Flake(Struct, frozen=True, kw_only=True):
    """A flaky cell, with how many of its runs and attempts failed. Cached runs do not count."""

    cell: CellId
    flaky_runs: int
    runs: int
    failed_attempts: int
    attempts: int


class Move(Struct, frozen=True):
    """A notable change in one cell's time, size or memory, from its first run to its latest."""

    cell: CellId
    figure: Figure
    first: float
    latest: float

    @property
    def factor(self) -> float:
        return max(self.latest / self.first, self.first / self.latest)


class Working(Struct, frozen=True):
    """The torch and executorch that passed a suite in past runs: most fully, then newest.

    `known` counts the listed failures, where no pair passes the whole suite. `lowered` are the
    further flows in which its cases were only lowered.
    """

    pair: Pair
    flows: list[str]
    known: int
    run: str
    started: str
    lowered: list[str] = []


class History(Struct, frozen=True, kw_only=True):
    """The trends over a project's stored runs, as `harness history` shows them.

    `pins`, `flaky` and `moves` are of the last `window` runs; the rest is of them all.
    """

    schema: int = 1
    window: int
    runs: list[Run]
    pins: dict[str, list[Point]]
    causes: list[CauseHistory]
    flaky: list[Flake]
    moves: list[Move] = field(name="drift")  # Its key in `history --json`.
    working: dict[str, Working | None]  # By suite.
    left_out: list[str]


Key = tuple[str, str, str]
"""A case, a flow, and whatever else two measurements must share to be compared."""


class Growth:
    """An index of how a figure moves over a pin's runs: the geometric mean of its cells' changes.

    It starts at 1. A cell that joins later enters at the level of its day, so it moves nothing by
    joining.
    """

    def __init__(self) -> None:
        self.first: dict[Key, float] = {}
        self.latest: dict[Key, float] = {}
        self._bases: dict[Key, float] = {}
        self._level = 1.0

    def add(self, figures: Mapping[Key, float]) -> float | None:
        """Add one run's figures, and give the index after it, or None if it measured nothing."""
        figures = {key: figure for key, figure in figures.items() if figure > 0}
        if not figures:
            return None
        if ratios := [v / self._bases[key] for key, v in figures.items() if key in self._bases]:
            self._level = statistics.geometric_mean(ratios)
        for key, figure in figures.items():
            self._bases.setdefault(key, figure / self._level)
            self.first.setdefault(key, figure)
        self.latest.update(figures)
        return self._level


def read_history(store: Store, window: int = WINDOW, up_to: Record | None = None) -> History:
    """Give the history of a store's runs, ending with `up_to`, which need not be in the store."""
    left_out: list[str] = []

    def runs() -> Iterator[RunSummary]:
        end = summarise(up_to) if up_to else None
        yield from (run for run in read_index(store, left_out) if not end or run.order < end.order)
        yield from [end] if end else []

    return replace(build_history(runs(), window), left_out=left_out)


def build_history(summaries: Iterable[RunSummary], window: int = WINDOW) -> History:
    """Compute the history of runs given in any order, holding only the window's cells in memory."""
    slim: dict[str, RunSummary] = {}
    newest: list[tuple[tuple[str, str], RunSummary]] = []
    for run in summaries:
        if run.id not in slim:  # A copy of a file is not a second run.
            slim[run.id] = replace(run, pins=[replace(pin, cells=[]) for pin in run.pins])
            heapq.heappush(newest, (run.order, run))
        if len(newest) > window:
            heapq.heappop(newest)
    runs = sorted(slim.values(), key=lambda run: run.order)
    recent = [run for _, run in sorted(newest)]
    pins, moves = _trends(recent)
    return History(
        window=len(recent),
        runs=[Run(run.id, run.started, run.command, run.headline) for run in runs],
        pins=pins,
        causes=_causes(runs),
        flaky=_flakes(recent),
        moves=moves,
        working=_working(runs),
        left_out=[],
    )


def _trends(runs: Sequence[RunSummary]) -> tuple[dict[str, list[Point]], list[Move]]:
    """Give each pin's figures run by run, and the cells whose figures moved notably."""
    points: dict[str, list[Point]] = defaultdict(list)
    growths: dict[tuple[str, Figure], Growth] = defaultdict(Growth)
    for run in runs:
        for pin in (pin for pin in run.pins if pin.permanent):
            levels = {}
            for figure in _NOTABLE:
                # A time is compared only with one from the same kind of processor.
                cpu = run.cpu if figure in ("lowering time", "latency") else ""
                name = figure.replace(" ", "_")  # Its field in a cell's figures and in a point.
                found = {(cell.case, cell.flow, cpu): getattr(cell, name) for cell in pin.cells}
                levels[name] = growths[pin.name, figure].add(found)
            point = Point(run.id, run.started, pin.pair, pin.total, pin.stability, **levels)
            points[pin.name].append(point)
    moves = []
    for (name, figure), growth in growths.items():
        factor, amount = _NOTABLE[figure]
        for key, latest in growth.latest.items():
            if abs(latest - growth.first[key]) > amount:
                move = Move(CellId(name, *key[:2]), figure, growth.first[key], latest)
                moves += [move] if move.factor > factor else []
    return dict(points), sorted(moves, key=lambda move: -move.factor)


def _causes(runs: Sequence[RunSummary]) -> list[CauseHistory]:
    """Give the history of each failure signature, the most recently seen first."""
    found: dict[str, CauseHistory] = {}
    for run in runs:
        for signature in dict.fromkeys(name for pin in run.pins for name in pin.failures):
            pins = [pin for pin in run.pins if signature in pin.failures]
            pairs = list(dict.fromkeys(pin.pair for pin in pins))
            now = Sighting(run.id, run.started, pairs, sum(p.failures[signature] for p in pins))
            before = found.get(signature, CauseHistory(signature, now, now, 0))
            found[signature] = replace(before, last=now, runs=before.runs + 1)
    place = {run.id: number for number, run in enumerate(runs)}
    return sorted(found.values(), key=lambda c: (-place[c.last.run], -place[c.first.run]))


def _flakes(runs: Sequence[RunSummary]) -> list[Flake]:
    """Give the cells that were flaky in these runs, the most often flaky first."""
    tried: dict[tuple[str, str, str], list[CellFigures]] = defaultdict(list)
    for pin in (pin for run in runs for pin in run.pins if pin.permanent):
        for cell in (cell for cell in pin.cells if not cell.cached):
            tried[pin.name, cell.case, cell.flow].append(cell)
    flakes = [
        Flake(
            cell=CellId(*key),
            flaky_runs=sum(cell.flakes > 0 for cell in cells),
            runs=len(cells),
            failed_attempts=sum(cell.flakes for cell in cells),
            attempts=sum(cell.attempts for cell in cells),
        )
        for key, cells in tried.items()
        if any(cell.flakes for cell in cells)
    ]
    return sorted(flakes, key=lambda f: (-f.flaky_runs, -f.failed_attempts / f.attempts, f.cell))


def _working(runs: Sequence[RunSummary]) -> dict[str, Working | None]:
    """Give each suite's best passing pair. A pair that has failed since it passed is left out."""
    latest: dict[tuple[str, Pair], dict[str, Evidence]] = defaultdict(dict)
    seen: dict[tuple[str, Pair], tuple[RunSummary, tuple[str, str]]] = {}
    for run in runs:
        for pin in run.pins:
            for evidence in pin.evidence:
                latest[evidence.suite, pin.pair][evidence.flow] = evidence
                seen[evidence.suite, pin.pair] = run, pin.versions
    ranked = defaultdict(list)
    for (suite, pair), flows in latest.items():
        passing = sorted(flow for flow, evidence in flows.items() if evidence.passed)
        if not passing or any(evidence.unlisted for evidence in flows.values()):
            continue
        run, versions = seen[suite, pair]
        known = sum(evidence.known for evidence in flows.values())
        # A pass in `aten` alone says nothing of executorch.
        every_flow = flows.keys() >= set(run.project_flows)
        as_released = pair == Pair(*versions)
        rank = (every_flow, not known, *map(_version, versions), as_released, run.order)
        lowered = sorted(flow for flow, each in flows.items() if each.lowered and not each.passed)
        ranked[suite].append((rank, Working(pair, passing, known, run.id, run.started, lowered)))
    return {
        suite: max(ranked[suite], key=lambda entry: entry[0])[1] if ranked[suite] else None
        for suite in sorted({suite for suite, _ in latest})
    }


def _version(text: str) -> Version:
    try:
        return Version(Version(text).public)
    except InvalidVersion:
        return Version("0")
