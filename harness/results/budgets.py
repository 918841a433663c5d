"""How far a measure of a passing cell may move against the baseline."""

from collections.abc import Callable

from harness.results.record import Outcome, Result

PREFIX = "budget: "
SNR_DROP_DB = 6
# Noise this far below the signal is within float32's tolerance, so all such ratios count as equal.
_EXACT_DB = 80.0


def over_budget(baseline: Result, candidate: Result) -> dict[str, str]:
    """Give the measures that moved too far in a cell that passes on both pins, and say how."""
    if not baseline.outcome is candidate.outcome is Outcome.PASSED:
        return {}
    return {name: how for name, check in _BUDGETS.items() if (how := check(baseline, candidate))}


def snr_db(result: Result) -> float:
    """A result whose outputs are exact has no `snr_db`, since JSON cannot hold infinity."""
    return min(result.metrics.get("snr_db", _EXACT_DB), _EXACT_DB)


def _nothing_delegated(baseline: Result, candidate: Result) -> str | None:
    if baseline.delegated and candidate.delegated == 0:
        return f"the delegate takes no operator, where it took {baseline.delegated:,}"
    return None


def _noisier(baseline: Result, candidate: Result) -> str | None:
    if snr_db(baseline) - snr_db(candidate) <= SNR_DROP_DB:
        return None
    before = baseline.metrics.get("snr_db", float("inf"))
    return f"the signal-to-noise ratio fell from {before:g} dB to {snr_db(candidate):g} dB"


_BUDGETS: dict[str, Callable[[Result, Result], str | None]] = {
    "delegated": _nothing_delegated,
    "snr_db": _noisier,
}
