"""Tell a cell that has stopped passing from one that is as flaky as it was on the baseline."""

import math

from harness.results.record import Outcome, Result

ROUNDS = (7, 14, 21)
"""The attempts that each side of an undecided pair has had after each further round."""
_CHANCE = 0.005


def lost_its_passes(baseline: Result, candidate: Result) -> bool:
    """Say whether the baseline passed at times, and the candidate in no attempt."""
    never_passed = candidate.failing and candidate.outcome is not Outcome.FLAKY
    return baseline.outcome is Outcome.FLAKY and never_passed


def stopped_passing(baseline: Result, candidate: Result) -> bool:
    """Say whether luck would hardly give every pass to the baseline, by Fisher's exact test."""
    if not lost_its_passes(baseline, candidate):
        return False
    passes, own = baseline.passes, len(baseline.attempts)
    return math.comb(own, passes) / math.comb(own + len(candidate.attempts), passes) <= _CHANCE
