"""Follow a measure in the place of a failure: where does it cross the middle between the ends?"""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.diagnose.bisect.attempts import Attempts, Point, Target
from harness.diagnose.bisect.ends import Subject
from harness.diagnose.bisect.evidence import Question
from harness.probe.measures import TIMED
from harness.results import noise
from harness.results.budgets import Budget, Budgets, figure, snr_db
from harness.results.names import BUDGET, Signature
from harness.results.record import Outcome, Result

# The steps of a search cannot tell a smaller difference in time from noise.
_LEAST_FACTOR = 1.1


@dataclass(frozen=True)
class MeasureQuestion(Question):
    """A hit is a figure below `middle`, whichever end is the better one.

    Noise can make a fast step slow but not a slow one fast, as a flaky failure can pass by luck.
    """

    measure: str
    middle: float

    def hits(self, attempts: Iterable[Result]) -> int:
        return sum(value < self.middle for value in values(attempts, self.measure))

    def misses(self, attempts: Iterable[Result]) -> int:
        return sum(value >= self.middle for value in values(attempts, self.measure))

    def got_past(self, attempt: Result) -> bool:
        return bool(values([attempt], self.measure))


def values(attempts: Iterable[Result], measure: str) -> list[float]:
    """A figure counts even where a later stage failed, as it may on an overlay."""
    if measure == "snr_db":
        return [snr_db(a) for a in attempts if a.outcome is Outcome.PASSED or measure in a.metrics]
    return [value for attempt in attempts if (value := figure(attempt, measure)) is not None]


def typical(attempts: Iterable[Result], measure: str | None) -> float | None:
    found = values(attempts, measure) if measure else []
    return statistics.median(found) if found else None


def choose_measured(
    attempts: Attempts,
    ends: Sequence[Point],
    targets: Sequence[Target],
    measure: str,
    budgets: Budgets,
) -> Subject | None:
    """Take the first cell that moved beyond its budget, or else the one that moved furthest."""
    moved: list[tuple[float, Subject]] = []
    for target in targets:
        sides = (_timed if measure in TIMED else _counted)(attempts, ends, target, measure)
        if sides is None:
            continue
        old, new = sides
        seen = attempts.seen(ends[new < old], target, [0])[0]
        failure = replace(seen, signature=Signature.spell(BUDGET, measure))
        question = MeasureQuestion(
            failure, "new" if new < old else "old", frozenset(), measure, (old + new) / 2
        )
        subject = Subject(target, question, (0,))
        budget = Budget(measure, budgets[measure]) if measure in budgets else None
        if budget and (budget.exceeded(old, new) or budget.exceeded(new, old)):
            return subject
        moved.append((abs(new - old) / max(abs(new), abs(old)), subject))
    return max(moved, key=lambda pair: pair[0])[1] if moved else None


def _counted(
    attempts: Attempts, ends: Sequence[Point], target: Target, measure: str
) -> tuple[float, float] | None:
    def attempt(point: Point) -> None:
        if not attempts.seen(point, target, [0]):
            attempts.attempt(point, target, 0)

    attempts.each(ends, attempt)
    old, new = (typical(attempts.seen(end, target, [0]), measure) for end in ends)
    return None if old is None or new is None or old == new else (old, new)


def _timed(
    attempts: Attempts, ends: Sequence[Point], target: Target, measure: str
) -> tuple[float, float] | None:
    """Time the ends in turn. Give the fastest time of each, if they differ beyond the noise."""

    def exceeds(before: float, after: float) -> bool:
        return after > before * _LEAST_FACTOR

    for number in range(noise.MOST_ROUNDS):
        for end in reversed(ends) if number % 2 else ends:
            attempts.attempt(end, target, 0)
        old, new = (values(attempts.seen(end, target, [0]), measure) for end in ends)
        if not (old and new):
            return None
        fast, slow = sorted([old, new], key=statistics.median)
        if noise.settled(fast, slow, exceeds):
            break
    return (
        (min(old), min(new)) if noise.slower(fast, slow) and exceeds(min(fast), min(slow)) else None
    )
