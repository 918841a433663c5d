"""What attempts say about the one failure that a search follows."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.probe.stages import AFTER_LOWERING
from harness.results.bisection import Side
from harness.results.record import Outcome, Result
from harness.results.verdicts import stops_earlier

MOST_ATTEMPTS = 100
# The chance that one step takes a flaky failure for a pass. Confirming squares it.
_RISK = 0.01


@dataclass(frozen=True)
class Question:
    """Where does `failure`, which the end `fails` has, come or go?

    `others` are the signatures of the other end, with None for a pass.
    """

    failure: Result
    fails: Side
    others: frozenset[str | None]

    @property
    def clear(self) -> Side:
        return "old" if self.fails == "new" else "new"

    @property
    def plain(self) -> bool:
        """Say whether the case exists at both ends, and passes at one."""
        return None in self.others and self.failure.exception != "absent"

    def hits(self, attempts: Iterable[Result]) -> int:
        return sum(attempt.signature == self.failure.signature for attempt in attempts)

    def misses(self, attempts: Iterable[Result]) -> int:
        """Count those that prove the failure absent. Another one that came first may hide it."""
        return sum(a.signature in self.others or self.got_past(a) for a in attempts)

    def got_past(self, attempt: Result) -> bool:
        if attempt.outcome is Outcome.PASSED:
            return True
        if attempt.flow != self.failure.flow:  # A trivial case, for a repository's own test.
            return attempt.stage in AFTER_LOWERING
        return stops_earlier(self.failure, attempt)


def ask(old: Sequence[Result], new: Sequence[Result]) -> Question | None:
    """Choose the failure that tells two ends apart: the earliest, since it hides any other."""
    ends: dict[Side, list[Result]] = {
        "new": [attempt for attempt in new if attempt.outcome is not Outcome.ERROR],
        "old": [attempt for attempt in old if attempt.outcome is not Outcome.ERROR],
    }
    found: Question | None = None
    for side, attempts in ends.items():
        others = frozenset(a.signature for a in ends["old" if side == "new" else "new"])
        for attempt in attempts:
            differs = others and attempt.signature and attempt.signature not in others
            if differs and (found is None or stops_earlier(attempt, found.failure)):
                found = Question(attempt, side, others)
    return found


def passes_needed(hits: int, misses: int) -> int:
    """Say how many attempts without the failure clear a point, given those where it is present."""
    if not misses:
        return 1
    rate = max(hits, 1) / (hits + misses + 1)  # A little low, since attempts stop at a failure.
    return min(math.ceil(math.log(_RISK) / math.log(1 - rate)), MOST_ATTEMPTS)
