"""Decide whether one pin is slower than another, and when enough rounds have been timed."""

import math
import statistics
from collections.abc import Callable, Sequence

FEWEST_ROUNDS, MOST_ROUNDS = 2, 15
_ROUNDS_FOR_A_MEDIAN = 5
# Two pins that are alike reach this score once in a thousand. It takes seven rounds at least.
_SCORE = statistics.NormalDist().inv_cdf(0.999)

Exceeds = Callable[[float, float], bool]
"""Says whether the move from one figure to another is over the budget."""


def slower(before: Sequence[float], after: Sequence[float]) -> bool:
    """Say whether `after` takes longer beyond the noise, by a one-sided Mann-Whitney test."""
    pairs = len(before) * len(after)
    wins = sum((new > old) + (new == old) / 2 for old in before for new in after)
    deviation = math.sqrt(pairs * (len(before) + len(after) + 1) / 12)
    return pairs > 0 and wins - pairs / 2 >= _SCORE * deviation


def settled(before: Sequence[float], after: Sequence[float], exceeds: Exceeds) -> bool:
    """Say whether enough rounds have been timed. Most cells are within budget after two."""
    rounds = min(len(before), len(after))
    if rounds < FEWEST_ROUNDS:
        return False
    if not exceeds(min(before), max(after)):
        return True
    moves = [exceeds(typical(before), typical(after)) for typical in (min, statistics.median)]
    if not any(moves):
        return rounds >= _ROUNDS_FOR_A_MEDIAN
    return all(moves) and slower(before, after)
