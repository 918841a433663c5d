"""Compare the two ends of a bisect, and choose the cell and the difference to follow."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from harness.diagnose.bisect.attempts import Attempts, Point, Target, Wanted
from harness.diagnose.bisect.evidence import (
    DriftQuestion,
    MeasureQuestion,
    Question,
    ask,
    drift_as_failure,
    figures,
    median_figure,
)
from harness.probe.measures import TIMED
from harness.results import chance, drift
from harness.results.attempts import fold
from harness.results.budgets import Budget
from harness.results.names import BUDGET, Signature
from harness.results.record import Outcome, Result

# Before two passing ends are said to agree: further attempts in all, under each hash seed.
_SECOND_LOOK = {0: 12, 1: 4, 2: 4}
_TO_MEASURE_A_FLAKE = 12
# The steps of a search cannot tell a smaller difference in time from noise.
_LEAST_FACTOR = 1.1


@dataclass(frozen=True)
class Ends:
    """The old and the new end of a bisect, and the selected cells in which they may differ."""

    attempts: Attempts
    points: tuple[Point, Point]
    targets: Sequence[Target]

    def question(self) -> Question | None:
        """Choose the difference between the ends to search for, or give None if they agree."""
        if measure := self.attempts.measure:
            return self._moved_measure(measure)
        return self._failure() or self._drift() or self._rare_failure()

    def medians(self, target: Target) -> list[float | None]:
        """Give each end's median figure for the measure that is searched for."""
        return [median_figure(end, self.attempts.measure) for end in self._results(target)]

    def _failure(self) -> Question | None:
        """Find the first cell that passes at one end only, or else the first that differs."""
        count, first = self.attempts.session.options.repeat, None
        for target in self.targets:
            question = self._compare(target, tuple(range(count)), count)
            if question and question.plain:
                return question
            first = first or question
        return first

    def _drift(self) -> Question | None:
        """Find the first cell in which eager's answers have drifted."""
        options = self.attempts.session.options
        for target in self.targets:
            if drift.differences(*map(fold, self._results(target))):
                examined = self._bring_to(
                    1 + max(options.retries, 1), target._replace(examine=True)
                )
                old, new = map(fold, examined)
                old = replace(old, answers=old.answers and replace(old.answers, examined=True))
                if found := drift.drifted(old, new):
                    kind = found[0].kind
                    failure = drift_as_failure(old, kind, new)
                    return DriftQuestion(failure, "new", frozenset([None]), (0,), old, kind)
        return None

    def _rare_failure(self) -> Question | None:
        """Find a flaky failure that has passed by luck so far, or that needs another hash seed."""
        options = self.attempts.session.options
        for repeat, count in _SECOND_LOOK.items() if options.retries else ():
            share = max(count // len(self.targets), 2 - bool(repeat))
            for target in self.targets:
                old, new = self._results(target, range(options.repeat))
                doubtful = any(a.succeeded or a.outcome is Outcome.ERROR for a in old + new)
                if doubtful and (question := self._compare(target, (repeat,), share)):
                    return question
            self.attempts.keep_warm([])
        return None

    def _compare(self, target: Target, repeats: tuple[int, ...], count: int) -> Question | None:
        """Give the failure in which the ends differ after `count` attempts, and after retries."""

        def after(count: int) -> Question | None:
            old, new = self._bring_to(count, target, repeats)
            return ask(old, new, repeats)

        question = after(count) and after(1 + self.attempts.session.options.retries)
        flaky = any(len({a.signature for a in end}) > 1 for end in self._results(target, repeats))
        return after(_TO_MEASURE_A_FLAKE) if question and flaky else question

    def _moved_measure(self, measure: str) -> Question | None:
        """Find the first cell that moved beyond its budget, or else the one that moved furthest."""
        moved, budgets = list[tuple[float, Question]](), self.attempts.session.project.budgets
        budget = Budget(measure, budgets[measure]) if measure in budgets else None
        for target in self.targets:
            old, new = self._figures_to_compare(target, measure)
            if old is None or new is None or old == new:
                continue
            lower = self._results(target)[new < old][0]
            failure = replace(lower, signature=Signature.spell(BUDGET, measure))
            question = MeasureQuestion(
                failure, "new" if new < old else "old", frozenset(), (0,), measure, (old + new) / 2
            )
            if budget and (budget.exceeded(old, new) or budget.exceeded(new, old)):
                return question
            moved.append((abs(new - old) / max(abs(new), abs(old)), question))
        return max(moved, key=lambda pair: pair[0])[1] if moved else None

    def _figures_to_compare(self, target: Target, measure: str) -> Sequence[float | None]:
        """Measure both ends. For a time, give the fastest of each, or None if within the noise."""
        if measure not in TIMED:
            self._bring_to(1, target)
            return self.medians(target)
        for rounds in range(1, chance.MOST_ROUNDS + 1):
            for end in self.points if rounds % 2 else reversed(self.points):  # First in turn.
                self._bring_to(rounds, target, only=end)
            times = [figures(end, measure) for end in self._results(target)]
            if not all(times):
                return None, None
            fast, slow = sorted(times, key=statistics.median)
            if chance.timed_enough(fast, slow, _is_slower):
                break
        differ = chance.slower(fast, slow) and _is_slower(min(fast), min(slow))
        return [min(each) if differ else None for each in times]

    def _bring_to(
        self, count: int, target: Target, repeats: Sequence[int] = (0,), only: Point | None = None
    ) -> list[list[Result]]:
        """Make attempts until each end (or `only` one) has `count`, and give both ends' results."""

        def next_attempt(end: Point) -> Wanted | None:
            made = len(self.attempts.at(end, target, repeats))
            return Wanted(end, target, repeats[made % len(repeats)]) if made < count else None

        self.attempts.run(partial(next_attempt, end) for end in ([only] if only else self.points))
        return self._results(target, repeats)

    def _results(self, target: Target, repeats: Sequence[int] = (0,)) -> list[list[Result]]:
        return [[a.result for a in self.attempts.at(end, target, repeats)] for end in self.points]


def _is_slower(before: float, after: float) -> bool:
    return after > before * _LEAST_FACTOR
