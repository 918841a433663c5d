"""Judge a cell against the same case and flow on the baseline, by the order in `harm`."""

from typing import NamedTuple

from harness.results import chance, harm
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.drift import drifted
from harness.results.record import Outcome, Result, Verdict


class Rule(NamedTuple):
    """A verdict. `why` explains it where the candidate's own result does not."""

    verdict: Verdict
    why: str | None = None


def judge(baseline: Result | None, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Verdict:
    """Say what a change of pin did to one case."""
    if baseline is None:
        return Verdict.UNKNOWN if candidate.outcome is Outcome.ERROR else Verdict.NEW
    return rule_for(baseline, candidate, budgets).verdict


def rule_for(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Rule:
    """Give the verdict with its reason. A cell has regressed if it does more harm than before."""
    if Outcome.ERROR in (baseline.outcome, candidate.outcome):
        return Rule(Verdict.UNKNOWN)
    if drifted(baseline, candidate):
        return Rule(Verdict.REGRESSED)
    if baseline.outcome is Outcome.PASSED:
        return _against_a_pass(baseline, candidate, budgets)
    if why := harm.worse_failure(baseline, candidate):
        return Rule(Verdict.REGRESSED, why)
    found = [rule for scale in (_answers, _passes) if (rule := scale(baseline, candidate))]
    if found:
        return max(found, key=lambda rule: rule.verdict is Verdict.REGRESSED)
    return Rule(_no_worse(baseline, candidate))


def differ(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> bool:
    """Say whether two results are unlike enough to attempt both again. Every regression is."""
    if (baseline.outcome, baseline.signature) != (candidate.outcome, candidate.signature):
        return True
    return judge(baseline, candidate, budgets) is Verdict.REGRESSED


def error_grew(baseline: Result, candidate: Result) -> bool:
    """Say whether both give a wrong answer, and the candidate's is much worse beyond doubt."""
    rule = _answers(baseline, candidate)
    return rule is not None and rule.verdict is Verdict.REGRESSED


def _against_a_pass(baseline: Result, candidate: Result, budgets: Budgets) -> Rule:
    if candidate.outcome is Outcome.SKIPPED:
        return Rule(Verdict.REGRESSED, "it passes on the baseline, and is skipped here")
    if candidate.outcome is not Outcome.PASSED or over_budget(baseline, candidate, budgets):
        return Rule(Verdict.REGRESSED)
    return Rule(Verdict.SAME)


def _answers(baseline: Result, candidate: Result) -> Rule | None:
    """Compare each wrong answer of the candidate with the baseline's worst."""
    if not (old := harm.answers(baseline)):
        return None
    before = harm.worst(old)
    worse = [why for new in harm.answers(candidate) if (why := harm.worse_answer(before, new))]
    if not worse:
        return None
    # One wrong answer among passes does not show whether the next would be like it.
    by_luck = harm.is_unsteady(baseline) or (baseline.outcome is Outcome.FLAKY and len(old) == 1)
    sure = chance.worse_beyond_luck(len(worse), baseline, candidate) if by_luck else True
    if sure is None:
        why = "its wrong answer varies on the baseline; too few attempts show that it is worse here"
        return Rule(Verdict.UNKNOWN, why)
    return Rule(Verdict.REGRESSED, worse[0]) if sure else None


def _passes(baseline: Result, candidate: Result) -> Rule | None:
    """Compare how often the candidate and a flaky baseline pass."""
    if chance.passes_less_often(baseline, candidate):
        verdict, meaning = Verdict.REGRESSED, "which is too few for luck"
    elif chance.lost_its_passes(baseline, candidate):
        verdict, meaning = Verdict.UNKNOWN, "which may or may not be luck"
    else:
        return None
    old, new = (f"{side.passes} of {len(side.attempts)}" for side in (baseline, candidate))
    return Rule(verdict, f"it passed {old} attempts on the baseline and {new} here, {meaning}")


def _no_worse(baseline: Result, candidate: Result) -> Verdict:
    """Name the difference from a baseline that did not always pass, where it does no harm."""
    if baseline.outcome is Outcome.SKIPPED:
        return Verdict.SAME if candidate.outcome is Outcome.SKIPPED else Verdict.NEW
    if baseline.outcome is Outcome.FLAKY:
        return Verdict.FLAKY
    if candidate.outcome is Outcome.PASSED:
        return Verdict.FIXED
    alike = candidate.outcome is not Outcome.FLAKY and _ways(candidate) <= _ways(baseline)
    return Verdict.SAME if alike else Verdict.CHANGED


def _ways(result: Result) -> set[str | None]:
    return {result.signature, *(a.signature for a in result.attempts if a.signature)}
