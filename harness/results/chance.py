"""The statistics that tell a change from chance: flaky cells, noisy timings and pass rates."""

import math
import statistics
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from harness.results.record import Outcome, PinRecord, Result

FLAKE_ROUNDS = (7, 14, 21)
"""The attempts that each side of an undecided pair has had after each further round."""
_CHANCE = 0.005
# Stray memory gives errors of any size, so it takes more to believe that those have grown.
_CHANCE_OF_A_LARGER_ERROR = 0.001

FEWEST_ROUNDS, MOST_ROUNDS = 2, 15
"""The rounds in which two pins are timed in turn."""
_ROUNDS_FOR_A_MEDIAN = 5
# Two pins that are alike reach this score once in a thousand. It takes seven rounds at least.
_SCORE = statistics.NormalDist().inv_cdf(0.999)

Exceeds = Callable[[float, float], bool]
"""Says whether the move from one figure to another is over the budget."""

_Z = 1.6449  # One-sided, 95%.


def lost_its_passes(baseline: Result, candidate: Result) -> bool:
    """Say whether a cell is flaky on the baseline, and passed no attempt on the candidate."""
    passed = candidate.succeeded or candidate.outcome is Outcome.FLAKY
    return baseline.outcome is Outcome.FLAKY and not passed


def passes_less_often(baseline: Result, candidate: Result) -> bool:
    """Say whether the candidate passes less often than a flaky baseline, beyond luck."""
    return baseline.outcome is Outcome.FLAKY and (
        _fisher(baseline.passes, len(baseline.attempts), candidate.passes, len(candidate.attempts))
        <= _CHANCE
    )


def worse_beyond_luck(worse: int, baseline: Result, candidate: Result) -> bool | None:
    """Say whether so many of the candidate's attempts are worse that luck is ruled out.

    `worse` counts the attempts that are worse than all of the baseline's. The answer is None where
    they are a third or more of the candidate's attempts, but too few to be sure.
    """
    attempts = len(candidate.attempts)
    if _fisher(worse, attempts, 0, len(baseline.attempts)) <= _CHANCE_OF_A_LARGER_ERROR:
        return True
    return None if worse * 3 >= attempts else False


def _fisher(hits: int, attempts: int, other_hits: int, other_attempts: int) -> float:
    """Give the chance that one side gets at least its `hits` by luck (Fisher's exact test)."""
    total = hits + other_hits
    ways = sum(
        math.comb(attempts, own) * math.comb(other_attempts, total - own)
        for own in range(hits, total + 1)
    )
    return ways / math.comb(attempts + other_attempts, total)


def slower(before: Sequence[float], after: Sequence[float]) -> bool:
    """Say whether `after` takes longer beyond the noise, by a one-sided Mann-Whitney test."""
    pairs = len(before) * len(after)
    wins = sum((new > old) + (new == old) / 2 for old in before for new in after)
    deviation = math.sqrt(pairs * (len(before) + len(after) + 1) / 12)
    return pairs > 0 and wins - pairs / 2 >= _SCORE * deviation


def timed_enough(before: Sequence[float], after: Sequence[float], exceeds: Exceeds) -> bool:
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


def with_stability(pin: PinRecord, results: Sequence[Result], repeat: int) -> PinRecord:
    """Fill in a pin's stability and pass rate. Lowered cells count, and skipped ones do not."""
    cells = [result for result in results if result.outcome is not Outcome.SKIPPED]
    if not cells:
        return replace(pin, stability=None, pass_rate=None, pass_rate_low=None)
    # Each cell weighs the same, since failing ones are attempted more often.
    rate = sum(cell.passes / max(len(cell.attempts), 1) for cell in cells) / len(cells)
    return replace(
        pin,
        stability=sum(cell.succeeded for cell in cells) / len(cells),
        pass_rate=rate,
        pass_rate_low=lower_bound(rate, len(cells) * repeat),
    )


def lower_bound(rate: float, trials: int) -> float:
    """Give Wilson's lower bound of a rate, which also holds at 1 and with few trials."""
    spread = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2))
    return max(0.0, (rate + _Z**2 / (2 * trials) - spread) / (1 + _Z**2 / trials))
