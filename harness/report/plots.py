"""Where the points of a small line plot go. The page's template draws them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.history.trends import History, Point
from harness.report.text import percent
from harness.report.trends import change, when

LEFT, RIGHT, TOP, BOTTOM = 52, 292, 10, 62
# Each axis spans a least range, so that noise does not look like a cliff.
_COLUMNS: dict[str, tuple[str, Callable[[float], str], tuple[float, float]]] = {
    "Stability": ("stability", percent, (0.9, 1)),
    "Lowering time": ("lowering_time", change, (0.8, 1.2)),
    "Program size": ("program_size", change, (0.95, 1.05)),
    "Planned memory": ("planned_memory", change, (0.95, 1.05)),
    "Latency": ("latency", change, (0.8, 1.2)),
}


@dataclass(frozen=True)
class Dot:
    """`moved` marks a run in which the pin was another pair than in the one before."""

    x: float
    y: float
    label: str
    moved: bool


@dataclass(frozen=True)
class Plot:
    label: str
    dots: list[Dot]
    high: str
    low: str
    start: str
    end: str


def titles(history: History) -> list[str]:
    """Name the columns. Few projects measure latency, so a measure that no run has gets none."""
    points = [point for points in history.pins.values() for point in points]
    return [
        title
        for title, (field, *_) in _COLUMNS.items()
        if field == "stability" or any(getattr(point, field) is not None for point in points)
    ]


def plot(title: str, pin: str, points: Sequence[Point]) -> Plot | None:
    field, word, least = _COLUMNS[title]
    label = f"{title} {'of' if field == 'stability' else 'on'} {pin}"
    return _plot(label, points, [getattr(point, field) for point in points], word, least)


def _plot(
    title: str,
    points: Sequence[Point],
    values: Sequence[float | None],
    word: Callable[[float], str],
    least: tuple[float, float],
) -> Plot | None:
    measured = [(n, value) for n, value in enumerate(values) if value is not None]
    if not measured:
        return None
    low, high = min(least[0], *(v for _, v in measured)), max(least[1], *(v for _, v in measured))
    dots = [
        Dot(
            x=round(LEFT + (RIGHT - LEFT) * n / max(len(points) - 1, 1), 1),
            y=round(BOTTOM - (BOTTOM - TOP) * (value - low) / (high - low), 1),
            label=f"{word(value)} at {when(points[n].started)}, on {points[n].pair}, "
            f"{points[n].cells:,} cells",
            moved=n > 0 and points[n].pair != points[n - 1].pair,
        )
        for n, value in measured
    ]
    label = f"{title}: from {word(measured[0][1])} to {word(measured[-1][1])}"
    return Plot(label, dots, word(high), word(low), points[0].started[:10], points[-1].started[:10])
