"""Tell a cell that has got worse from one that was only unlucky, by counting its attempts."""

import math

from harness.results.record import Outcome, Result

ROUNDS = (7, 14, 21)
"""The attempts that each side of an undecided pair has had after each further round."""
_CHANCE = 0.005
# Stray memory gives errors of any size, so it takes more to believe that those have grown.
_CHANCE_OF_A_LARGER_ERROR = 0.001


def lost_its_passes(baseline: Result, candidate: Result) -> bool:
    """Say whether the baseline passed at times, and the candidate in no attempt."""
    passed = candidate.outcome in (Outcome.PASSED, Outcome.FLAKY)
    return baseline.outcome is Outcome.FLAKY and not passed


def passes_less_often(baseline: Result, candidate: Result) -> bool:
    """Say whether the candidate passes less often than a flaky baseline, beyond luck."""
    return baseline.outcome is Outcome.FLAKY and (
        _chance(baseline.passes, len(baseline.attempts), candidate.passes, len(candidate.attempts))
        <= _CHANCE
    )


def worse_beyond_luck(worse: int, baseline: Result, candidate: Result) -> bool | None:
    """Say whether luck is ruled out, when `worse` attempts are worse than all of the baseline's.

    Give None where they are a third or more of the candidate's attempts, but too few to be sure.
    """
    attempts = len(candidate.attempts)
    if _chance(worse, attempts, 0, len(baseline.attempts)) <= _CHANCE_OF_A_LARGER_ERROR:
        return True
    return None if worse * 3 >= attempts else False


def _chance(hits: int, attempts: int, other_hits: int, other_attempts: int) -> float:
    """Give the chance that luck deals one side at least its `hits`, by Fisher's exact test."""
    total = hits + other_hits
    ways = sum(
        math.comb(attempts, own) * math.comb(other_attempts, total - own)
        for own in range(hits, total + 1)
    )
    return ways / math.comb(attempts + other_attempts, total)
