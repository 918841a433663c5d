"""Compute the points of the HTML page's plots: a pin's trends, and each budget's moves."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from harness.history.trends import History, Point
from harness.report.text import percent
from harness.report.trends import change, when
from harness.results import budget_use
from harness.results.record import Record

_MOST_DOTS = 200
# By title, the field that a trend plots, its format, and the least range of its axis. That range
# keeps noise from looking like a cliff.
_TRENDS: dict[str, tuple[str, Callable[[float], str], tuple[float, float]]] = {
    "Stability": ("stability", percent, (0.9, 1)),
    "Lowering time": ("lowering_time", change, (0.8, 1.2)),
    "Program size": ("program_size", change, (0.95, 1.05)),
    "Planned memory": ("planned_memory", change, (0.95, 1.05)),
    "Latency": ("latency", change, (0.8, 1.2)),
}


@dataclass(frozen=True)
class Plot:
    """One plot's dots and labelled levels. `height` scales a value from 0 (bottom) to 1.

    Each dot is its place across from 0 to 1, its value, its label, and whether it stands out.
    """

    label: str
    dots: list[tuple[float, float, str, bool]]
    levels: dict[str, float]
    spell: Callable[[float], str]

    def height(self, value: float) -> float:
        low, high = self.levels["low"], self.levels["high"]
        return (min(max(value, low), high) - low) / (high - low) if high > low else 0.5


def trend_titles(history: History) -> list[str]:
    """Name the trends to plot. A measure that no run has, as latency often is, gets no plot."""
    points = [point for points in history.pins.values() for point in points]
    return [
        title
        for title, (field, *_) in _TRENDS.items()
        if field == "stability" or any(getattr(point, field) is not None for point in points)
    ]


def trend(title: str, pin: str, points: Sequence[Point]) -> Plot | None:
    """Plot one figure of a pin's runs. A dot stands out where the pin became another pair."""
    field, spell, least = _TRENDS[title]
    dots = [
        (
            n / max(len(points) - 1, 1),
            value,
            f"{spell(value)} at {when(point.started)}, on {point.pair}, {point.cells:,} cells",
            n > 0 and point.pair != points[n - 1].pair,
        )
        for n, point in enumerate(points)
        if (value := getattr(point, field)) is not None
    ]
    if not (values := [dot[1] for dot in dots]):
        return None
    label = f"{title} on {pin}: from {spell(values[0])} to {spell(values[-1])}"
    return Plot(label, dots, {"high": max(*least, *values), "low": min(*least, *values)}, spell)


def budgets(record: Record) -> Iterator[Plot]:
    """Plot each budget's cells from the best move to the worst. Those over it stand out."""
    for budget, moved in budget_use.moves(record).items():
        limit = abs(budget.amount) * budget.sign
        span = [0, limit, *(each.move for each in moved if math.isfinite(each.move))]
        # Of many cells, every so many stand for the rest. The worst are all drawn.
        worst, step = len(moved) - _MOST_DOTS // 4, math.ceil(len(moved) / _MOST_DOTS)
        dots = [
            ((n + 0.5) / len(moved), each.move, each.label, each.over)
            for n, each in enumerate(moved)
            if n >= worst or n % step == 0
        ]
        levels = {"limit": limit, "zero": 0, "high": max(span), "low": min(span)}
        spell = ("{:+z.1%}" if budget.relative else "{:+z.3g}").format
        yield Plot(budget_use.summary(record, budget, moved), dots, levels, spell)
