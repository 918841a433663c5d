"""What each budget found, in words, and as a plot of every cell's move."""

import math
from dataclasses import dataclass

from harness.results.budget_use import Moved, moves, passing_pairs
from harness.results.budgets import Budget, spelt_move
from harness.results.record import BudgetUse, Record
from harness.results.wording import plural

LEFT, RIGHT, TOP, BOTTOM = 60, 590, 12, 112
_MOST_DOTS = 200


@dataclass(frozen=True)
class Dot:
    x: float
    y: float
    label: str
    over: bool


@dataclass(frozen=True)
class MovePlot:
    """The cells go from the best move to the worst. Each of `levels` is a height and its label."""

    measure: str
    summary: str
    dots: list[Dot]
    levels: dict[str, tuple[float, str]]


def summaries(record: Record) -> list[str]:
    return [plot.summary for plot in plots(record)]


def plots(record: Record) -> list[MovePlot]:
    pairs = passing_pairs(record) if record.budgets else []
    budgets = [Budget(name, limit) for name, limit in record.settings.budgets.items()]
    return [
        _plot(budget, record.budgets[budget.measure], moves(budget, pairs))
        for budget in budgets
        if budget.measure in record.budgets
    ]


def _summary(budget: Budget, use: BudgetUse, moved: list[Moved]) -> str:
    parts = [f"{use.over:,} of {plural(use.judged, 'cell')} over its budget of {budget}"]
    if moved and moved[-1].move * budget.sign > 0:
        parts.append(f"worst: {_label(budget, moved[-1])}")
    if use.noisy:
        parts.append(f"{use.noisy:,} too noisy to judge")
    if use.unmeasured:
        parts.append(
            f"{use.unmeasured:,} not measured (--no-pack measures a generated suite whole)"
        )
    return f"{budget.measure}: {'; '.join(parts)}"


def _plot(budget: Budget, use: BudgetUse, moved: list[Moved]) -> MovePlot:
    limit = abs(budget.amount) * budget.sign
    span = [0, limit, *(each.move for each in moved if math.isfinite(each.move))]
    low, high = min(span), max(span)

    def height(move: float) -> float:
        share = (min(max(move, low), high) - low) / (high - low) if high > low else 0.5
        return round(BOTTOM - (BOTTOM - TOP) * share, 1)

    # Of many cells, every so many stand for the rest. The worst are all drawn.
    worst = len(moved) - _MOST_DOTS // 4
    step = math.ceil(len(moved) / _MOST_DOTS)
    dots = [
        Dot(
            x=round(LEFT + (RIGHT - LEFT) * (number + 0.5) / len(moved), 1),
            y=height(each.move),
            label=_label(budget, each),
            over=budget.measure in each.result.over_budget,
        )
        for number, each in enumerate(moved)
        if number >= worst or number % step == 0
    ]
    levels: dict[str, tuple[float, str]] = {}
    for name, move in {"limit": limit, "zero": 0, "high": high, "low": low}.items():
        crowded = any(abs(height(move) - y) < 10 for y, label in levels.values() if label)
        label = f"{move:+z.1%}" if budget.relative else f"{move:+z.3g}"
        levels[name] = height(move), "" if crowded else label
    return MovePlot(budget.measure, _summary(budget, use, moved), dots, levels)


def _label(budget: Budget, moved: Moved) -> str:
    return f"{moved.result.id} {spelt_move(budget.measure, moved.before, moved.after)}"
