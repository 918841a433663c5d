"""Whose change is in the way of a bump that moves several packages."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from harness.results.budgets import over_budget
from harness.results.culprits import cause_signature, culprit_key
from harness.results.culprits import native_code_fails as native_code_fails
from harness.results.record import Blame, Bump, Outcome, Result, Verdict
from harness.results.severity import error_grew
from harness.results.verdicts import judge, stops_earlier

Crossed = Mapping[str, Mapping[tuple[str, str], Result]]
"""By the package that moved alone, then by case and flow."""


def crossed_in(bump: Bump) -> Crossed:
    """The pin in which a package moved alone is named `only-PACKAGE`."""
    return {
        name.removeprefix("only-"): {
            (r.case, r.flow): r for r in bump.crossed_results if r.pin == name
        }
        for name in bump.crossed
    }


def blame_causes(regressed: Sequence[Result], crossed: Crossed) -> dict[str, Blame]:
    """Blame each signature."""
    return by_signature((cause_signature(r), blame_cell(r, crossed)) for r in regressed)


def by_signature(blames: Iterable[tuple[str, Blame]]) -> dict[str, Blame]:
    found: dict[str, list[Blame]] = defaultdict(list)
    for signature, blame in blames:
        found[signature].append(blame)
    return {signature: joint_blame(each) for signature, each in found.items()}


def joint_blame(blames: Iterable[Blame]) -> Blame:
    """Cells that cannot tell leave it to those that can."""
    told = set(blames) - {"unknown"}
    return "both" if len(told) > 1 else next(iter(told), "unknown")


def blame_cell(regressed: Result, crossed: Crossed, baseline: Result | None = None) -> Blame:
    """`both` is where several changes each break it alone, or where it takes them together."""
    shown = {
        package: _shows(regressed, results.get((regressed.case, regressed.flow)), baseline)
        for package, results in crossed.items()
    }
    if None in shown.values():
        return "unknown"
    guilty = [package for package, shows in shown.items() if shows]
    return guilty[0] if len(guilty) == 1 else "both"


def lands_first(baseline: Sequence[Result], crossed: Crossed) -> list[str]:
    """Name the packages whose move alone regresses none of these cells."""
    return [
        package
        for package, results in crossed.items()
        if all(
            (after := results.get((before.case, before.flow)))
            and judge(before, after) not in (Verdict.REGRESSED, Verdict.UNKNOWN)
            for before in baseline
        )
    ]


def _shows(regressed: Result, crossed: Result | None, baseline: Result | None) -> bool | None:
    """Say whether a crossed pair shows this regression, or None where it never got the chance."""
    if crossed is None or crossed.outcome is Outcome.ERROR:
        return None
    if native_code_fails(crossed):
        return False if stops_earlier(regressed, crossed) else None
    if baseline and judge(baseline, crossed) is Verdict.SAME:
        return False
    if regressed.outcome is Outcome.PASSED:  # It went over a budget.
        if crossed.outcome is not Outcome.PASSED:
            return None
        if baseline:
            return not over_budget(baseline, crossed).keys().isdisjoint(regressed.over_budget)
        return not over_budget(crossed, regressed)
    if cause_signature(crossed) == cause_signature(regressed):
        if len({culprit_key(crossed), culprit_key(regressed)} - {None}) > 1:
            return None  # Another fault is in the way.
        # Without the baseline, only a much smaller error tells that the pair is as before.
        return bool(baseline) or not error_grew(crossed, regressed)
    if crossed.outcome is Outcome.PASSED or stops_earlier(regressed, crossed):
        return False
    return None
