"""What each budget judged in a record, and what it could not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.probe.measures import BUILT_IN, SIZES, TIMED
from harness.results.budgets import Budget, can_be_timed, figure, figures
from harness.results.record import BudgetUse, Outcome, Record, Result
from harness.results.wording import plural

Pair = tuple[Result, Result]


@dataclass(frozen=True)
class Moved:
    """One cell's figure on the baseline and on another pin. `move` is in its budget's terms."""

    result: Result
    before: float
    after: float
    move: float


def passing_pairs(record: Record) -> list[Pair]:
    passed = [result for result in record.results if result.outcome is Outcome.PASSED]
    baseline = {(r.case, r.flow): r for r in passed if r.pin == record.baseline}
    others = (r for r in passed if r.pin != record.baseline)
    return [(baseline[r.case, r.flow], r) for r in others if (r.case, r.flow) in baseline]


def moves(budget: Budget, pairs: Sequence[Pair]) -> list[Moved]:
    """Give the cells that have both figures, from the best move to the worst."""
    found = [
        Moved(new, *pair, budget.move(*pair))
        for old, new in pairs
        if (pair := figures(old, new, budget.measure))
    ]
    return sorted(found, key=lambda moved: moved.move * budget.sign)


def find_budget_use(record: Record) -> dict[str, BudgetUse]:
    """A run of one pin compares nothing, and so uses no budget."""
    budgets = record.settings.budgets if len(record.pins) > 1 else {}
    pairs = passing_pairs(record) if budgets else []
    return {name: _use(Budget(name, limit), pairs) for name, limit in budgets.items()}


def caveats(record: Record) -> Iterator[str]:
    """Say where a budget went unjudged. Budgets that share a gap share its words."""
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
    """A bump that a budget had cells to judge in, and judged none, has no evidence.

    A measure that no flow gives, although all of them ran whole, must be misnamed.
    """
    settings = record.settings
    whole = set(settings.flows) >= set(settings.project_flows)
    whole = whole and not (settings.select or settings.suite_options)
    for name, use in record.budgets.items():
        if record.not_run or use.judged:
            continue
        if record.command == "bump" and (use.unmeasured or use.noisy):
            yield f"no cell was judged by the budget for {name}"
        elif whole and name not in BUILT_IN and not any(name in r.metrics for r in record.results):
            yield f"no flow measures {name}, which has a budget"


def _use(budget: Budget, pairs: Sequence[Pair]) -> BudgetUse:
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
            unmeasured += can_be_timed(name, new.flow)
        elif figure(new, name) is not None:
            unmeasured += 1
        elif name in SIZES:  # Only a flow with this stage makes a program that has a size.
            unmeasured += new.packed and "program" in new.operators
    return BudgetUse(judged=judged, over=over, unmeasured=unmeasured, noisy=noisy)
