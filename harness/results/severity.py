"""How bad a wrong answer is, and when one is much worse than another."""

from typing import Any

from harness.probe.measures import TIMED
from harness.results import budgets
from harness.results.record import KnownFailure, NumericError, Outcome, Result, WaivedCell

ERROR_FACTOR = 10
_MOVE_FACTOR = 1.25


def error_grew(baseline: Result, candidate: Result) -> bool:
    """Say whether both give a wrong answer of one kind, and the candidate's is much worse."""
    before = _steady_error(baseline)
    if not (before and candidate.error and baseline.signature == candidate.signature):
        return False
    return _exceeds(candidate.error, before.max_abs, before.non_finite)


def size_of(result: Result, signature: str) -> dict[str, Any]:
    """Give the fields in which a known failure or a waiver records how bad a cell is."""
    if signature == f"{budgets.PREFIX}snr_db":
        return {"snr_db": budgets.snr_db(result)}
    if (measure := signature.removeprefix(budgets.PREFIX)) in result.over_budget:
        # A time from one machine says nothing on another.
        figure = None if measure in TIMED else budgets.figure(result, measure)
        return {} if figure is None else {"figure": figure}
    error = _steady_error(result)
    if not (error and signature == result.signature and signature.endswith("values")):
        return {}
    return {"max_error": float(f"{error.max_abs:.3g}"), "non_finite": error.non_finite}


def within(
    accepted: KnownFailure | WaivedCell, signature: str, result: Result, baseline: Result | None
) -> bool:
    """Say whether a cell is not much worse than what was accepted.

    An entry that records no size is held to the error of the same cell on the baseline.
    """
    if accepted.snr_db is not None:
        return accepted.snr_db - budgets.snr_db(result) <= budgets.SNR_DROP_DB
    if accepted.figure is not None:
        pair = baseline and budgets.figures(
            baseline, result, signature.removeprefix(budgets.PREFIX)
        )
        return bool(
            pair and abs(pair[1] - pair[0]) <= abs(accepted.figure - pair[0]) * _MOVE_FACTOR
        )
    if accepted.max_error is None and not accepted.non_finite:
        return not (baseline and error_grew(baseline, result))
    return not (
        result.error and _exceeds(result.error, accepted.max_error or 0.0, accepted.non_finite)
    )


def _steady_error(result: Result) -> NumericError | None:
    """Outputs that differ from one attempt to the next, as stray memory does, have no one size."""
    wrong = result.stage == "compare" and result.outcome in (Outcome.FAILED, Outcome.FLAKY)
    unsteady = result.outcome is Outcome.FAILED and "outputs" in result.varies
    return result.error if wrong and not unsteady else None


def _exceeds(error: NumericError, max_abs: float, non_finite: int) -> bool:
    if error.non_finite > non_finite * ERROR_FACTOR:
        return True
    # An element that was NaN had no distance, so one that has become finite may have any.
    comparable = error.non_finite >= non_finite
    return comparable and error.max_abs > max(max_abs, error.atol) * ERROR_FACTOR
