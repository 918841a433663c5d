"""Compute a pin's stability and pass rate from its cells' attempts."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from harness.results.record import Outcome, PinRecord, Result

_Z = 1.6449  # One-sided, 95%.


def with_stability(pin: PinRecord, results: Sequence[Result], repeat: int) -> PinRecord:
    """Fill in a pin's stability and pass rate. Skipped cells do not count."""
    cells = [result for result in results if result.outcome is not Outcome.SKIPPED]
    if not cells:
        return replace(pin, stability=None, pass_rate=None, pass_rate_low=None)
    # Each cell weighs the same, since failing ones are attempted more often.
    rate = sum(cell.passes / max(len(cell.attempts), 1) for cell in cells) / len(cells)
    return replace(
        pin,
        stability=sum(cell.outcome is Outcome.PASSED for cell in cells) / len(cells),
        pass_rate=rate,
        pass_rate_low=lower_bound(rate, len(cells) * repeat),
    )


def lower_bound(rate: float, trials: int) -> float:
    """Give Wilson's lower bound of a rate, which also holds at 1 and with few trials."""
    spread = _Z * math.sqrt(rate * (1 - rate) / trials + _Z**2 / (4 * trials**2))
    return max(0.0, (rate + _Z**2 / (2 * trials) - spread) / (1 + _Z**2 / trials))
