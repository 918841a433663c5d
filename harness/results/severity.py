"""Record how bad an accepted failure is, and check that it has not become much worse since."""

from typing import Any

from harness.probe.measures import TIMED
from harness.results import budgets, harm
from harness.results.names import DRIFT, Signature
from harness.results.record import Drift, NumericError, Result, Size
from harness.results.verdicts import error_grew

# A drift or a budget's figure is the same every time, so an accepted one needs little room.
_MOVE_FACTOR = 1.25


def size_of(result: Result, signature: str) -> dict[str, Any]:
    """Give the fields of `Size` that describe a cell's failure of this signature."""
    if moved := _drift(result, signature):
        return {"max_error": float(f"{moved.error:.3g}"), "non_finite": moved.non_finite}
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
    return largest | counts | {"lost": float(f"{error.lost:.3g}")}


def has_size(accepted: Size) -> bool:
    """Say whether an entry records a limit on how wrong an answer may be."""
    return accepted.max_error is not None or bool(accepted.non_finite) or accepted.any_error


def within(accepted: Size, signature: str, result: Result, baseline: Result | None) -> bool:
    """Say whether a cell's failure is no worse than the size that an entry accepted."""
    if accepted.snr_db is not None:
        return accepted.snr_db - budgets.snr_db(result) <= budgets.SNR_DROP_DB
    if accepted.figure is not None:
        measure = str(Signature.parse(signature).measure)
        if not (pair := baseline and budgets.figures(baseline, result, measure)):
            return False
        return abs(pair[1] - pair[0]) <= abs(accepted.figure - pair[0]) * _MOVE_FACTOR
    if excess(accepted, signature, result):
        return False
    unbounded = not has_size(accepted) and _error(result, signature)
    return not (unbounded and baseline and error_grew(baseline, result))


def excess(accepted: Size, signature: str, result: Result) -> str | None:
    """Say how a wrong answer goes beyond what an entry excuses, if it does."""
    if accepted.any_error:
        return None
    if moved := _drift(result, signature):
        return _excess_drift(accepted, moved)
    if not (error := _error(result, signature)):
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


def _excess_drift(accepted: Size, drift: Drift) -> str | None:
    """Say how eager's answers have moved further than an entry excuses, if they have."""
    if drift.non_finite > accepted.non_finite:
        return f"records {accepted.non_finite:,} NaN or infinite elements, not {drift.non_finite:,}"
    if accepted.max_error is None:
        gross = f"has no max_error, so it excuses only a moderate drift, and not {drift.error:.3g}"
        return gross if drift.gross else None
    smaller = f"records a drift of {accepted.max_error:.3g}, but it is now {drift.error:.3g}"
    return smaller if drift.error > accepted.max_error * _MOVE_FACTOR else None


def _drift(result: Result, signature: str) -> Drift | None:
    """Give a cell's drift of values, if the signature names that. No other drift has a size."""
    sized = result.drift if signature == Signature.spell(DRIFT, "values") else []
    return next((drift for drift in sized if drift.kind == "values"), None)


def _error(result: Result, signature: str) -> NumericError | None:
    found = harm.answers(result, signature)
    return harm.worst(found).error if found else None
