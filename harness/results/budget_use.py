"""Count and describe the cells that each budget judged, and those that it could not."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from harness.probe.measures import BUILT_IN, SIZES, TIMED, UNREACHED
from harness.results.budgets import Budget, can_be_timed, comparable, figure, figures, spelt_move
from harness.results.record import BudgetUse, Record, Result
from harness.results.wording import plural

Pair = tuple[Result, Result]


class CellMove(NamedTuple):
    """How far one cell moved from the baseline, in its budget's terms, and whether that is over."""

    move: float
    label: str
    over: bool


def _passing_pairs(record: Record) -> list[Pair]:
    return [(old, new) for old, new in record.pairs() if old and comparable(old, new)]


def moves(record: Record) -> dict[Budget, list[CellMove]]:
    """Give each budget's cells that have a figure on both pins, from the best move to the worst."""
    found, pairs = {}, _passing_pairs(record) if record.budgets else []
    for name in record.budgets:
        budget = Budget(name, record.settings.budgets[name])
        cells = [
            CellMove(
                budget.move(*pair), f"{new.id} {spelt_move(name, *pair)}", name in new.over_budget
            )
            for old, new in pairs
            if (pair := figures(old, new, name))
        ]
        found[budget] = sorted(cells, key=lambda each: each.move * budget.sign)
    return found


def summary(record: Record, budget: Budget, moved: list[CellMove]) -> str:
    """Describe in one line how many cells are over a budget, given its `moves`."""
    use = record.budgets[budget.measure]
    parts = [f"{use.over:,} of {plural(use.judged, 'cell')} over its budget of {budget}"]
    if moved and moved[-1].move * budget.sign > 0:
        parts.append(f"worst: {moved[-1].label}")
    if use.noisy:
        parts.append(f"{use.noisy:,} too noisy to judge")
    if use.unmeasured:
        parts.append(
            f"{use.unmeasured:,} not measured (add --no-pack to measure every packed case)"
        )
    return f"{budget.measure}: {'; '.join(parts)}"


def find_budget_use(record: Record) -> dict[str, BudgetUse]:
    """Count the cells that each budget judged. A run of one pin compares nothing, so has none."""
    budgets = record.settings.budgets if len(record.pins) > 1 else {}
    budgets = {name: limit for name, limit in budgets.items() if name != UNREACHED}
    pairs = _passing_pairs(record) if budgets else []
    return {name: _use(Budget(name, limit), pairs) for name, limit in budgets.items()}


def caveats(record: Record) -> Iterator[str]:
    """Say where a budget went unjudged. Budgets with the same gap share a line."""
    gaps: dict[str, list[str]] = {}
    for name, use in record.budgets.items():
        if not (use.judged or use.unmeasured or use.noisy):
            gaps.setdefault("measured in no cell", []).append(name)
        if use.unmeasured:
            gaps.setdefault(f"not measured in {plural(use.unmeasured, 'cell')}", []).append(name)
        if use.noisy:
            gaps.setdefault(f"too noisy to judge in {plural(use.noisy, 'cell')}", []).append(name)
    return (f"{' and '.join(names)} {gap}" for gap, names in gaps.items())


def doubts(record: Record) -> Iterator[str]:
    """Name the budgets that judged no cell although they should have.

    That is a bump's budget that had cells to judge, or a budget whose measure no flow gave in a
    whole run, which must be misnamed.
    """
    settings = record.settings
    whole = set(settings.flows) >= set(settings.project_flows)
    whole = whole and not (settings.select or settings.suite_options)
    for name, use in record.budgets.items():
        if record.stopped or use.judged:
            continue
        if record.command == "bump" and (use.unmeasured or use.noisy):
            yield f"no cell was judged by the budget for {name}"
        elif whole and name not in BUILT_IN and not any(name in r.metrics for r in record.results):
            yield f"no flow measures {name}, which has a budget"


def _use(budget: Budget, pairs: Sequence[Pair]) -> BudgetUse:
    """Count the passing pairs that one budget judged, found over, or could not judge."""
    name = budget.measure
    judged = over = unmeasured = noisy = 0
    for old, new in pairs:
        pair = figures(old, new, name)
        if name in new.over_budget:
            judged, over = judged + 1, over + 1
        elif pair and budget.exceeded(*pair):
            noisy += 1
        elif pair:
            judged += 1
        elif name in TIMED:
            unmeasured += can_be_timed(name, old, new)
        elif figure(new, name) is not None:
            unmeasured += 1
        elif name in SIZES:  # Only a flow with this stage makes a program that has a size.
            unmeasured += new.packed and "program" in new.operators
    return BudgetUse(judged=judged, over=over, unmeasured=unmeasured, noisy=noisy)
