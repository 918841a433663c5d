"""Hold a cell against the same case and flow on the baseline."""

from collections.abc import Callable
from typing import NamedTuple

from harness.probe.stages import BUILDING
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.flakes import stopped_passing
from harness.results.record import STAGES, Attempt, Outcome, Result, Verdict
from harness.results.severity import ERROR_FACTOR, error_grew

_PASSED, _SKIPPED, _FLAKY = Outcome.PASSED, Outcome.SKIPPED, Outcome.FLAKY


class Rule(NamedTuple):
    """`why` is for the regressions that the candidate's own result does not explain."""

    verdict: Verdict
    holds: Callable[[Result, Result], bool]
    why: str | None = None


RULES = (
    Rule(Verdict.UNKNOWN, lambda old, new: Outcome.ERROR in (old.outcome, new.outcome)),
    # The baseline passed.
    Rule(Verdict.SAME, lambda old, new: old.outcome is new.outcome is _PASSED),
    Rule(
        Verdict.REGRESSED,
        lambda old, new: old.outcome is _PASSED and new.outcome is _SKIPPED,
        "it passes on the baseline, and is skipped here",
    ),
    Rule(Verdict.REGRESSED, lambda old, new: old.outcome is _PASSED),
    # The baseline skipped it.
    Rule(
        Verdict.REGRESSED,
        lambda old, new: old.outcome is _SKIPPED and old.expected_to_fail and _crashes(new),
        "it is an expected failure on the baseline, and crashes here",
    ),
    Rule(Verdict.SAME, lambda old, new: old.outcome is new.outcome is _SKIPPED),
    Rule(Verdict.NEW, lambda old, new: old.outcome is _SKIPPED),
    # The baseline failed, always or at times.
    Rule(
        Verdict.REGRESSED,
        lambda old, new: _answers_wrongly(new) and not _answers_wrongly(old),
        "the baseline stops with an error, and this pin gives a wrong answer without one",
    ),
    Rule(
        Verdict.REGRESSED,
        error_grew,
        f"the baseline is wrong too, but the error is over {ERROR_FACTOR} times as large here, "
        "or is no longer finite",
    ),
    Rule(
        Verdict.REGRESSED,
        lambda old, new: old.outcome is _FLAKY and _never_passes(new) and _fails_anew(old, new),
        "it is flaky on the baseline, and here it never passes and fails in a new way",
    ),
    Rule(
        Verdict.REGRESSED,
        stopped_passing,
        "it is flaky on the baseline, and here it failed too many attempts in a row for luck",
    ),
    Rule(Verdict.FLAKY, lambda old, new: old.outcome is _FLAKY),
    # The baseline always failed.
    Rule(Verdict.FIXED, lambda old, new: new.outcome is _PASSED),
    Rule(Verdict.CHANGED, lambda old, new: new.outcome is _SKIPPED),
    Rule(
        Verdict.SAME,
        lambda old, new: _never_passes(new) and _signatures(new) <= _signatures(old),
    ),
    Rule(Verdict.CHANGED, lambda old, new: not _fails_anew(old, new)),
    Rule(
        Verdict.REGRESSED,
        lambda old, new: _crashes(new) and not _crashes(old),
        "the baseline fails too, but does not crash",
    ),
    Rule(
        Verdict.REGRESSED,
        lambda old, new: any(stops_earlier(way, old) for way in _new_failures(old, new)),
        "the baseline fails too, but at a later stage",
    ),
    Rule(Verdict.CHANGED, lambda old, new: True),
)
"""The first rule that holds of the baseline's result and the candidate's gives the verdict."""
_OVER_BUDGET = Rule(Verdict.REGRESSED, lambda old, new: True)


def judge(baseline: Result | None, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Verdict:
    """Say what a change of pin did to one case."""
    if baseline is None:
        return Verdict.UNKNOWN if candidate.outcome is Outcome.ERROR else Verdict.NEW
    return rule_for(baseline, candidate, budgets).verdict


def rule_for(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Rule:
    if over_budget(baseline, candidate, budgets):
        return _OVER_BUDGET
    return next(rule for rule in RULES if rule.holds(baseline, candidate))


def differ(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> bool:
    """Say whether two results are unlike enough to attempt both again. Every regression is."""
    if (baseline.outcome, baseline.signature) != (candidate.outcome, candidate.signature):
        return True
    return judge(baseline, candidate, budgets) is Verdict.REGRESSED


def stops_earlier(result: Result | Attempt, than: Result) -> bool:
    """Say whether `result` stopped at a stage that `than` got through."""
    if result.stage is None or result.stage == than.stage:
        return False
    if result.stage == "lower":  # A user's flow, before the first stage that it names.
        return than.stage not in BUILDING
    if result.stage in STAGES and than.stage in STAGES:
        return STAGES.index(result.stage) < STAGES.index(than.stage)
    return result.stage in than.times  # A flow may have stages of its own.


def _failures(result: Result) -> list[Result | Attempt]:
    """A result shows one attempt, and the others may have failed in other ways."""
    tries: list[Result | Attempt] = [*result.attempts] or [result]
    return [one for one in tries if one.outcome not in (_PASSED, _SKIPPED)]


def _new_failures(old: Result, new: Result) -> list[Result | Attempt]:
    """All timeouts are alike, since where the clock runs out depends on the machine's load."""
    seen = _signatures(old)
    timed_out = any(one.outcome is Outcome.TIMEOUT for one in _failures(old))
    return [
        one
        for one in _failures(new)
        if one.signature not in seen and not (timed_out and one.outcome is Outcome.TIMEOUT)
    ]


def _fails_anew(old: Result, new: Result) -> bool:
    return bool(_new_failures(old, new))


def _never_passes(result: Result) -> bool:
    return result.failing and result.outcome is not _FLAKY


def _answers_wrongly(result: Result) -> bool:
    return any(
        one.stage == "compare" and one.outcome in (Outcome.FAILED, _FLAKY)
        for one in _failures(result)
    )


def _signatures(result: Result) -> set[str | None]:
    return {result.signature, *(a.signature for a in result.attempts if a.signature)}


def _crashes(result: Result) -> bool:
    return Outcome.CRASHED in (result.outcome, *(attempt.outcome for attempt in result.attempts))
