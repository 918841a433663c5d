"""Judge a cell against the same case and flow on the baseline, by the order in `harm`."""

from typing import NamedTuple

from harness.probe.imports import IMPORTS, PARSE
from harness.results import chance, harm
from harness.results.budgets import NO_BUDGETS, Budgets, over_budget
from harness.results.drift import drifted
from harness.results.record import Outcome, Result, Verdict
from harness.results.wording import why_not_run

_IMPORT_ERRORS = ("ImportError", "ModuleNotFoundError")


class Judgement(NamedTuple):
    """A cell's verdict, and `why` it was given where the candidate's result does not say."""

    verdict: Verdict
    why: str | None = None


def judge(baseline: Result | None, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Verdict:
    """Give the verdict on a cell, by comparing its result with the baseline's."""
    if baseline is None:
        if _does_not_parse(candidate):
            return Verdict.REGRESSED
        return Verdict.UNKNOWN if candidate.outcome is Outcome.ERROR else Verdict.NEW
    return rule_for(baseline, candidate, budgets).verdict


def rule_for(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> Judgement:
    """Give the verdict with its reason. A cell has regressed if it does more harm than before."""
    if Outcome.ERROR in (baseline.outcome, candidate.outcome):
        return Judgement(Verdict.UNKNOWN)
    if drifted(baseline, candidate):
        return Judgement(Verdict.REGRESSED)
    if harm.no_longer_runs(baseline, candidate):
        lost = f"its program runs on the baseline, and here {why_not_run(candidate)}"
        return Judgement(Verdict.REGRESSED, lost)
    if baseline.succeeded:
        return _against_a_success(baseline, candidate, budgets)
    if why := _worse_import(baseline, candidate) or harm.worse_failure(baseline, candidate):
        return Judgement(Verdict.REGRESSED, why)
    found = [rule for scale in (_answers, _passes) if (rule := scale(baseline, candidate))]
    if found:
        return max(found, key=lambda rule: rule.verdict is Verdict.REGRESSED)
    return Judgement(_no_worse(baseline, candidate))


def differ(baseline: Result, candidate: Result, budgets: Budgets = NO_BUDGETS) -> bool:
    """Say whether two pins' results differ enough to attempt both again, as a regression does."""
    if (baseline.outcome, baseline.signature) != (candidate.outcome, candidate.signature):
        return True
    return judge(baseline, candidate, budgets) is Verdict.REGRESSED


def error_grew(baseline: Result, candidate: Result) -> bool:
    """Say whether both give a wrong answer, and the candidate's is much worse beyond doubt."""
    rule = _answers(baseline, candidate)
    return rule is not None and rule.verdict is Verdict.REGRESSED


def _against_a_success(baseline: Result, candidate: Result, budgets: Budgets) -> Judgement:
    before = "passes" if baseline.outcome is Outcome.PASSED else "is lowered"
    if candidate.outcome is Outcome.SKIPPED:
        return Judgement(Verdict.REGRESSED, f"it {before} on the baseline, and is skipped here")
    if not candidate.succeeded or over_budget(baseline, candidate, budgets):
        return Judgement(Verdict.REGRESSED)
    return Judgement(Verdict.SAME if candidate.outcome is baseline.outcome else Verdict.FIXED)


def _does_not_parse(result: Result) -> bool:
    return (result.flow, result.stage, result.outcome) == (IMPORTS, PARSE, Outcome.FAILED)


def _worse_import(baseline: Result, candidate: Result) -> str | None:
    """Say how a module that does not import on the baseline has a new fault of its own."""
    if _does_not_parse(candidate) and not _does_not_parse(baseline):
        return "its file compiles on the baseline, and not here"
    unmet = candidate.flow == IMPORTS and candidate.exception in _IMPORT_ERRORS
    if unmet and baseline.outcome is Outcome.SKIPPED:
        return "it is skipped on the baseline, and here a name that it imports is missing"
    return None


def _answers(baseline: Result, candidate: Result) -> Judgement | None:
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
        return Judgement(Verdict.UNKNOWN, why)
    return Judgement(Verdict.REGRESSED, worse[0]) if sure else None


def _passes(baseline: Result, candidate: Result) -> Judgement | None:
    """Compare how often the candidate and a flaky baseline pass."""
    if chance.passes_less_often(baseline, candidate):
        verdict, meaning = Verdict.REGRESSED, "a drop too large to be chance"
    elif chance.lost_its_passes(baseline, candidate):
        verdict, meaning = Verdict.UNKNOWN, "too few attempts to rule out chance"
    else:
        return None
    old, new = (f"{side.passes} of {len(side.attempts)}" for side in (baseline, candidate))
    return Judgement(verdict, f"it passed {old} attempts on the baseline and {new} here, {meaning}")


def _no_worse(baseline: Result, candidate: Result) -> Verdict:
    """Give the verdict on a cell that did not always pass on the baseline, and is no worse."""
    if baseline.outcome is Outcome.SKIPPED:
        return Verdict.SAME if candidate.outcome is Outcome.SKIPPED else Verdict.NEW
    if baseline.outcome is Outcome.FLAKY:
        return Verdict.FLAKY
    if candidate.outcome is Outcome.LOWERED and baseline.stage == "load":
        return Verdict.CHANGED  # Nothing shows that it would load now.
    if candidate.succeeded:
        return Verdict.FIXED
    alike = candidate.outcome is not Outcome.FLAKY and _signatures(candidate) <= _signatures(
        baseline
    )
    return Verdict.SAME if alike else Verdict.CHANGED


def _signatures(result: Result) -> set[str | None]:
    return {result.signature, *(a.signature for a in result.attempts if a.signature)}
