"""The order of harm: when one result of a cell is worse than another.

Verdicts, the folding of attempts, known failures and waivers all decide by this order. Harm has
several scales, and a result is worse if it is worse on any of them, whatever it gains on another:

    ending   it ends normally < raises < hangs < crashes
    stage    it stops late < it stops early
    answer   none < wrong values < a wrong type or shape < NaN or infinity
    size     a wrong answer < a much larger error, or much more of the answer wrong
    running  its program runs, rightly or not < it is only lowered

One more scale, how often a cell passes, takes statistics and is in `chance`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum

from msgspec.structs import astuple

from harness.probe.stages import BUILDING, STAGES
from harness.results.record import Attempt, NumericError, Outcome, Result

ERROR_FACTOR = 10
# Of a wrong value, a lost share below the first is no news, and a rise by the second always is.
_LEAST_LOST, _LOST_STEP = 0.01, 0.25
_GROSS = 0.5
_WRONG_VALUES = ("values", "quantization", "judge")


class Harm(IntEnum):
    """How an attempt went wrong, from the least harmful. Silent faults rank above loud ones."""

    NONE = 0
    SKIP = 1
    EXCEPTION = 2
    HANG = 3
    CRASH = 4
    WRONG_VALUES = 5
    WRONG_FORM = 6
    NON_FINITE = 7


_ENDINGS = {
    Outcome.PASSED: Harm.NONE,
    Outcome.LOWERED: Harm.NONE,
    Outcome.ERROR: Harm.NONE,
    Outcome.SKIPPED: Harm.SKIP,
    Outcome.TIMEOUT: Harm.HANG,
    Outcome.CRASHED: Harm.CRASH,
}
_HERE = {
    Harm.HANG: "hangs",
    Harm.CRASH: "crashes",
    Harm.WRONG_VALUES: "gives wrong values",
    Harm.WRONG_FORM: "gives an answer of the wrong type or shape",
    Harm.NON_FINITE: "gives NaN or infinity",
}
_ON_THE_BASELINE = _HERE | {Harm.SKIP: "is skipped", Harm.EXCEPTION: "stops with an error"}


@dataclass(frozen=True)
class WrongAnswer:
    """A wrong answer. `error` is None where it was refused before its values were compared."""

    harm: Harm
    error: NumericError | None


def harm_of(result: Result) -> Harm:
    """Give the greatest harm among a cell's attempts. Reports list the greatest first."""
    return max(harm for _, harm in _attempts(result))


def gravity(result: Result) -> tuple[Harm, int]:
    """Give a sort key that grows with a result's harm, and then with how early it stopped.

    A timeout's stage is only where the clock ran out, so there the latest says the most.
    """
    stage = STAGES.index(result.stage) if result.stage in STAGES else len(result.times)
    return harm_of(result), stage if result.outcome is Outcome.TIMEOUT else -stage


def worse_failure(baseline: Result, candidate: Result) -> str | None:
    """Say how the candidate fails worse than a baseline that does not always pass, if it does.

    Two wrong answers are left to `worse_answer`.
    """
    old, new = ({harm for _, harm in _attempts(result)} for result in (baseline, candidate))
    if max(new) > Harm.CRASH >= max(old):
        return _contrast(max(old), max(new))
    for ending in (Harm.CRASH, Harm.HANG):
        if ending in old:
            break
        if ending in new:
            return _contrast(max(old), ending)
    if (stops := _stops(baseline)) and any(
        all(stops_earlier(attempt, stop) for stop in stops)
        for attempt, harm in _attempts(candidate)
        # Where the clock runs out depends on the machine's load, so two hangs are alike.
        if harm > Harm.SKIP and not (harm is Harm.HANG and harm in old)
    ):
        return "the baseline fails too, but at a later stage"
    return None


def no_longer_runs(baseline: Result, candidate: Result) -> bool:
    """Say whether the candidate only lowers a program that the baseline could run."""
    old, new = ([attempt for attempt, _ in _attempts(side)] for side in (baseline, candidate))
    ran = any(a.outcome is Outcome.PASSED or a.stage in ("run", "compare") for a in old)
    before, now = (any(a.outcome is Outcome.LOWERED for a in side) for side in (old, new))
    return ran and now and not before


def worse_answer(before: WrongAnswer, after: WrongAnswer) -> str | None:
    """Say how one wrong answer is much worse than another, if it is."""
    if after.harm > before.harm:
        return _contrast(before.harm, after.harm)
    old, new = before.error, after.error
    if not (old and new):
        how = gross(new) if new else None
    else:
        how = larger_error(old, new, after.harm >= before.harm)
    return how and f"the baseline is wrong too, but here {how}"


def larger_error(old: NumericError, new: NumericError, same_form: bool = True) -> str | None:
    """Say how the `new` error is much larger than the `old` one, if it is."""
    if new.non_finite > old.non_finite * ERROR_FACTOR:
        return f"NaN or infinite elements went from {old.non_finite:,} to {new.non_finite:,}"
    # What was NaN or of another form had no distance, so once it is a number it may have any.
    comparable = same_form and new.non_finite >= old.non_finite
    if comparable and new.max_abs > max(old.max_abs, new.atol) * ERROR_FACTOR:
        return f"the largest error went from {old.max_abs:.3g} to {new.max_abs:.3g}"
    if not (count := old.wrong_values):  # Earlier releases did not measure the rest.
        return None
    if new.wrong_values > count:
        return f"the number of wrong outputs went from {count:,} to {new.wrong_values:,}"
    before, after = old.lost / count, new.lost / count
    if after > min(max(before * ERROR_FACTOR, _LEAST_LOST), before + _LOST_STEP):
        return f"the share of the answer that is lost went from {before:.1%} to {after:.1%}"
    return None


def gross(error: NumericError) -> str | None:
    """Say why an error is too large to be mere inaccuracy, or give None if it is not."""
    if error.non_finite:
        return "the answer has NaN or infinity"
    if error.relative > _GROSS:
        return f"the error is over half the size of the right answer ({error.relative:.3g} times)"
    return None


def answers(result: Result, signature: str | None = None) -> list[WrongAnswer]:
    """List a cell's wrong answers, one for each attempt that gave one, or those of a signature."""
    return [
        WrongAnswer(harm, _error(result, attempt))
        for attempt, harm in _attempts(result)
        if harm > Harm.CRASH and signature in (None, attempt.signature)
    ]


def worst(found: Iterable[WrongAnswer]) -> WrongAnswer:
    """Combine wrong answers into one that has the greatest harm and error of any of them."""
    found = list(found)
    errors = [astuple(answer.error) for answer in found if answer.error]
    error = NumericError(*map(max, zip(*errors, strict=True))) if errors else None
    return WrongAnswer(max(answer.harm for answer in found), error)


def is_unsteady(result: Result) -> bool:
    """Say whether a cell's wrong answer differs between attempts, as stray memory does."""
    if result.outcome is Outcome.FLAKY:  # Its passes alone make its outputs vary.
        return len(set(answers(result))) > 1
    return "outputs" in result.varies


def stops_earlier(result: Result | Attempt, than: Result | Attempt) -> bool:
    """Say whether `result` stopped at a stage that `than` got through."""
    if result.stage is None or result.stage == than.stage:
        return False
    if result.stage == "lower":  # A user's flow, before the first stage that it names.
        return than.stage not in BUILDING
    if result.stage in STAGES and than.stage in STAGES:
        return STAGES.index(result.stage) < STAGES.index(than.stage)
    if result.stage == "quantize" and than.stage in STAGES:  # A case's own lowering times no step.
        return STAGES.index(than.stage) >= STAGES.index("edge")
    return result.stage in than.times  # A flow may have stages of its own.


def _attempts(result: Result) -> list[tuple[Result | Attempt, Harm]]:
    """Pair each attempt with its harm. A result that lists no attempt stands for one."""
    attempts: list[Result | Attempt] = [*result.attempts] or [result]
    return [(attempt, _harm(attempt, _error(result, attempt))) for attempt in attempts]


def _harm(attempt: Result | Attempt, error: NumericError | None) -> Harm:
    if attempt.outcome in _ENDINGS:
        return _ENDINGS[attempt.outcome]
    if attempt.stage != "compare":
        return Harm.EXCEPTION
    if error and error.non_finite:
        return Harm.NON_FINITE
    in_values = str(attempt.signature).endswith(_WRONG_VALUES)
    return Harm.WRONG_VALUES if in_values else Harm.WRONG_FORM


def _error(result: Result, attempt: Result | Attempt) -> NumericError | None:
    return attempt.error or (result.error if attempt.signature == result.signature else None)


def _stops(result: Result) -> list[Result | Attempt]:
    """List a cell's failed attempts, keeping of its timeouts only the one that got furthest."""
    failed = [attempt for attempt, harm in _attempts(result) if harm > Harm.SKIP]
    hangs = [attempt for attempt in failed if attempt.outcome is Outcome.TIMEOUT]
    return [
        result if attempt.signature == result.signature else attempt
        for attempt in failed
        if not (attempt in hangs and any(stops_earlier(attempt, other) for other in hangs))
    ]


def _contrast(before: Harm, after: Harm) -> str:
    return f"it {_HERE[after]} here, and on the baseline it {_ON_THE_BASELINE[before]}"
