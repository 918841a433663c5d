"""What a search follows (a failure, a drift or a measure), and what attempts say about it."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.probe.stages import AFTER_LOWERING
from harness.results import drift
from harness.results.bisection import Side
from harness.results.budgets import figure, snr_db
from harness.results.harm import stops_earlier
from harness.results.names import DRIFT, Signature
from harness.results.record import Outcome, Result

MOST_ATTEMPTS = 100
# The chance that one step takes a flaky failure for a pass. Confirming squares it.
_RISK = 0.01


@dataclass(frozen=True)
class Question:
    """A failure that only the end `fails` has. A search finds where it appears or disappears.

    `others` are the signatures of the other end, with None for a pass and "lowered" for a program
    that was not run. `repeats` are the servers, and so the hash seeds, under which the ends differ.
    """

    failure: Result
    fails: Side
    others: frozenset[str | None]
    repeats: tuple[int, ...]

    @property
    def clear(self) -> Side:
        """The end that does not have the failure."""
        return "old" if self.fails == "new" else "new"

    @property
    def plain(self) -> bool:
        """Whether the case exists at both ends, and passes or lowers at one."""
        succeeds = not self.others.isdisjoint([None, Outcome.LOWERED])
        return succeeds and self.failure.exception != "absent"

    def read(self, attempt: Result) -> Result:
        """Give an attempt as the search is to judge and show it."""
        return attempt

    def hits(self, attempts: Iterable[Result]) -> int:
        """Count the attempts that have the failure."""
        return sum(_ending(attempt) == self.failure.signature for attempt in attempts)

    def misses(self, attempts: Iterable[Result]) -> int:
        """Count the attempts that prove the failure absent. An earlier failure may only hide it."""
        return sum(_ending(a) in self.others or self.got_past(a) for a in attempts)

    def got_past(self, attempt: Result) -> bool:
        """Say whether an attempt completed the stage in which the failure occurs."""
        if attempt.outcome is Outcome.PASSED:
            return True
        if attempt.outcome is Outcome.LOWERED:
            return self.failure.stage not in AFTER_LOWERING
        if attempt.flow != self.failure.flow:  # A trivial case, for a repository's own test.
            return attempt.stage in AFTER_LOWERING
        return stops_earlier(self.failure, attempt)


@dataclass(frozen=True)
class DriftQuestion(Question):
    """A search for where eager's answers drift from those of the `old` end, in one `kind`."""

    old: Result
    kind: str

    def read(self, attempt: Result) -> Result:
        return drift_as_failure(self.old, self.kind, attempt)


@dataclass(frozen=True)
class MeasureQuestion(Question):
    """A search for where a measure crosses `middle`, which is half way between the ends.

    The lower figure counts as the failure, whichever end is better. Noise can make a fast step
    slow but not a slow one fast, just as a flaky failure can pass by luck.
    """

    measure: str
    middle: float

    def hits(self, attempts: Iterable[Result]) -> int:
        return sum(value < self.middle for value in figures(attempts, self.measure))

    def misses(self, attempts: Iterable[Result]) -> int:
        return sum(value >= self.middle for value in figures(attempts, self.measure))

    def got_past(self, attempt: Result) -> bool:
        return bool(figures([attempt], self.measure))


def ask(
    old: Sequence[Result], new: Sequence[Result], repeats: tuple[int, ...] = (0,)
) -> Question | None:
    """Choose the failure that tells two ends apart: the earliest, since it hides any other."""
    ends: dict[Side, Sequence[Result]] = {"new": new, "old": old}
    found: Question | None = None
    for side, attempts in ends.items():
        others = frozenset(map(_ending, _ran(old if side == "new" else new)))
        for attempt in _ran(attempts):
            if attempt.outcome is Outcome.LOWERED:  # It stops where the other end may go on.
                attempt = replace(attempt, stage="load", signature=_ending(attempt))
            differs = others and attempt.signature and attempt.signature not in others
            if differs and (found is None or stops_earlier(attempt, found.failure)):
                found = Question(attempt, side, others, repeats)
    return found


def passes_needed(hits: int, misses: int) -> int:
    """Say how many passes show a failure to be absent, given how often it shows where present."""
    if not misses:
        return 1
    rate = max(hits, 1) / (hits + misses + 1)  # A little low, since attempts stop at a failure.
    return min(math.ceil(math.log(_RISK) / math.log(1 - rate)), MOST_ATTEMPTS)


def drift_as_failure(old: Result, kind: str, attempt: Result) -> Result:
    """Make an attempt fail in `eager` if its answers have drifted from the old end's, or else pass.

    Where other random numbers or a varying answer hide whether they have, that is another failure.
    """
    if not attempt.answers:
        return attempt
    found = [each for each in drift.drifted(old, attempt) if each.kind == kind]
    message = found[0].message if found else next(iter(drift.excuses(old, attempt)), None)
    signature = message and Signature.spell(DRIFT, kind if found else "unknown")
    outcome, stage = (Outcome.FAILED, "eager") if message else (Outcome.PASSED, None)
    return replace(attempt, outcome=outcome, stage=stage, signature=signature, message=message)


def figures(attempts: Iterable[Result], measure: str) -> list[float]:
    """Give the attempts' figures for a measure, even where a later stage failed."""
    if measure == "snr_db":
        return [snr_db(a) for a in attempts if a.outcome is Outcome.PASSED or measure in a.metrics]
    return [value for attempt in attempts if (value := figure(attempt, measure)) is not None]


def median_figure(attempts: Iterable[Result], measure: str | None) -> float | None:
    found = figures(attempts, measure) if measure else []
    return statistics.median(found) if found else None


def _ending(attempt: Result) -> str | None:
    """Give an attempt's signature, or else "lowered" if its program was not run."""
    return Outcome.LOWERED.value if attempt.outcome is Outcome.LOWERED else attempt.signature


def _ran(attempts: Iterable[Result]) -> list[Result]:
    return [attempt for attempt in attempts if attempt.outcome is not Outcome.ERROR]
