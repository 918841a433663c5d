"""Record how bad an accepted failure is, and check that it has not become much worse since."""

from typing import Any

from harness.probe.measures import TIMED
from harness.results import budgets, drift, harm
from harness.results.names import Signature
from harness.results.record import KnownFailure, NumericError, Result, WaivedCell
from harness.results.verdicts import error_grew as error_grew

SIZES = ("max_error", "non_finite", "wrong_values", "lost", "any_error", "snr_db", "figure")
"""The keys in which a known failure or a waiver records how bad a cell is."""
_MOVE_FACTOR = 1.25


def size_of(result: Result, signature: str) -> dict[str, Any]:
    """Give the values of `SIZES` that describe a cell's failure of this signature."""
    if Signature.parse(signature).is_drift:
        return drift.size_of(result, signature)
    if (measure := Signature.parse(signature).measure) == "snr_db":
        return {"snr_db": budgets.snr_db(result)}
    if measure and measure in result.over_budget:
        # A time from one machine says nothing on another.
        figure = None if measure in TIMED else budgets.figure(result, measure)
        return {} if figure is None else {"figure": figure}
    if not (error := _error(result, signature)):
        return {}
    largest = {"max_error": float(f"{error.max_abs:.3g}")}
    if harm.is_unsteady(result):
        return {"any_error": True} if harm.gross(error) else largest
    counts = {"non_finite": error.non_finite, "wrong_values": error.wrong_values}
    others = counts | {"lost": float(f"{error.lost:.3g}")}
    return largest | {key: value for key, value in others.items() if value}


def has_size(accepted: KnownFailure | WaivedCell) -> bool:
    """Say whether an entry says how wrong an answer may be."""
    return accepted.max_error is not None or bool(accepted.non_finite) or accepted.any_error


def within(
    accepted: KnownFailure | WaivedCell, signature: str, result: Result, baseline: Result | None
) -> bool:
    """Say whether a cell is not much worse than what was accepted."""
    if accepted.snr_db is not None:
        return accepted.snr_db - budgets.snr_db(result) <= budgets.SNR_DROP_DB
    if accepted.figure is not None:
        pair = baseline and budgets.figures(
            baseline, result, str(Signature.parse(signature).measure)
        )
        return bool(
            pair and abs(pair[1] - pair[0]) <= abs(accepted.figure - pair[0]) * _MOVE_FACTOR
        )
    if excess(accepted, signature, result):
        return False
    unbounded = not has_size(accepted) and _error(result, signature)
    return not (unbounded and baseline and error_grew(baseline, result))


def excess(accepted: KnownFailure | WaivedCell, signature: str, result: Result) -> str | None:
    """Say how a wrong answer goes beyond what an entry excuses, if it does."""
    if Signature.parse(signature).is_drift:
        return drift.excess(accepted, signature, result)
    error = _error(result, signature)
    if error is None or accepted.any_error:
        return None
    if not has_size(accepted):
        how = harm.gross(error)
        return how and f"has no max_error, so it excuses only a moderate error, but {how}"
    recorded = NumericError(
        max_abs=accepted.max_error or 0.0,
        max_rel=0.0,
        atol=0.0,
        rtol=0.0,
        non_finite=accepted.non_finite,
        wrong_values=accepted.wrong_values,
        lost=accepted.lost,
    )
    how = harm.larger_error(recorded, error)
    return how and f"records a much smaller error: {how}"


def _error(result: Result, signature: str) -> NumericError | None:
    found = harm.answers(result, signature)
    return harm.worst(found).error if found else None
