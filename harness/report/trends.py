"""History as tables of text, which the terminal and the HTML page both show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich.console import RenderableType

from harness.history.trends import History, Move, Point, Sighting
from harness.report.terminal import line, paragraphs, table
from harness.report.text import percent
from harness.results.budgets import spelt
from harness.results.wording import plural

_BARS = "▁▂▃▄▅▆▇█"
_MOST_ROWS = 10
_FIGURES = ("lowering_time", "program_size", "planned_memory", "latency")


@dataclass(frozen=True)
class TextTable:
    """A titled table of text. `empty` is what to say if it has no rows."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    empty: str = "none"


def when(started: str) -> str:
    return started[:16].replace("T", " ") or "unknown"


def change(index: float | None) -> str:
    return "-" if index is None else f"{index - 1:+z.1%}"


def findings(history: History) -> list[TextTable]:
    """Make the history's tables of causes, flaky cells, largest moves and working pairs."""
    recent = f"last {plural(history.window, 'run')}"
    causes = [
        [c.signature, f"{c.runs:,}", _sighting(c.first), _sighting(c.last)] for c in history.causes
    ]
    flakes = [
        [str(f.cell), f"{f.flaky_runs} of {f.runs}", f"{f.failed_attempts} of {f.attempts}"]
        for f in history.flaky
    ]
    moves = [[str(move.cell), move.figure, *_figures(move)] for move in history.moves]
    working = [
        [suite, "none known", "", "", ""]
        if found is None
        else [
            suite,
            found.pair.torch,
            found.pair.executorch,
            ", ".join(found.flows)
            + (f"; only lowered in {', '.join(found.lowered)}" if found.lowered else "")
            + (f"; {plural(found.known, 'known failure')}" if found.known else ""),
            when(found.started),
        ]
        for suite, found in history.working.items()
    ]
    return [
        TextTable("Causes", ["signature", "runs", "first seen", "last seen"], causes),
        TextTable(f"Flakiest cells, {recent}", ["cell", "flaky runs", "failed attempts"], flakes),
        TextTable(f"Largest moves, {recent}", ["cell", "figure", "from", "to", "change"], moves),
        TextTable(
            "Newest pair known to work",
            ["suite", "torch", "executorch", "flows", "last shown"],
            working,
            "no run has covered a whole suite yet",
        ),
    ]


def summary(history: History, everything: bool = False) -> RenderableType:
    runs = [[when(run.started), run.id, run.headline] for run in reversed(history.runs)]
    pins = [
        [
            name,
            str(points[-1].pair),
            "".join(map(_bar, points)),
            f"{percent(points[0].stability)} to {percent(points[-1].stability)}",
            *(change(_last(getattr(point, figure) for point in points)) for figure in _FIGURES),
        ]
        for name, points in history.pins.items()
    ]
    header = ["pin", "now", "stability", "", "lowering time", "size", "memory", "latency"]
    listings = [
        TextTable(f"{plural(len(runs), 'run')}, newest first", ["UTC", "id", "verdict"], runs),
        TextTable(f"Pins, last {plural(history.window, 'run')}", header, pins),
        *findings(history),
    ]
    return paragraphs(*(_shown(listing, everything) for listing in listings))


def _shown(listing: TextTable, everything: bool) -> Iterator[RenderableType]:
    yield line(listing.title, "bold") + line("" if listing.rows else f": {listing.empty}")
    rows = listing.rows if everything else listing.rows[:_MOST_ROWS]
    if rows:
        yield table((line(name, "dim") for name in listing.header), (map(line, r) for r in rows))
    if more := len(listing.rows) - len(rows):
        yield line(f"and {more:,} more (--verbose shows all)", "dim")


def _bar(point: Point) -> str:
    """Draw a run's stability as a bar, which only a clean run fills."""
    if point.stability is None:
        return " "
    return _BARS[int(min(max(point.stability, 0), 1) * (len(_BARS) - 1))]


def _last(indexes: Iterable[float | None]) -> float | None:
    """Give the latest of a trend's values, or None if there is no earlier one to compare."""
    measured = [index for index in indexes if index is not None]
    return measured[-1] if len(measured) > 1 else None


def _sighting(sighting: Sighting) -> str:
    return f"{when(sighting.started)} on {', '.join(map(str, sighting.pairs))}"


def _figures(move: Move) -> list[str]:
    ends = (spelt(move.figure.replace(" ", "_"), value) for value in (move.first, move.latest))
    return [*ends, change(move.latest / move.first)]
