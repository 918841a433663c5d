"""Where the points of a small line plot go. The page's template draws them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.history.trends import Point
from harness.report.text import percent
from harness.report.trends import change, when

LEFT, RIGHT, TOP, BOTTOM = 52, 292, 10, 62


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


def plots(pin: str, points: Sequence[Point]) -> list[Plot | None]:
    """Each axis spans a least range, so that noise does not look like a cliff."""
    return [
        _plot(f"Stability of {pin}", points, [p.stability for p in points], percent, (0.9, 1)),
        _plot(
            f"Lowering time on {pin}", points, [p.lowering_time for p in points], change, (0.8, 1.2)
        ),
        _plot(
            f"Program size on {pin}", points, [p.program_size for p in points], change, (0.95, 1.05)
        ),
    ]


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
