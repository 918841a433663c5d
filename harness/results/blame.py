"""Work out which package's move caused a regression, in a bump that moves several."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from harness.probe.measures import TIMED
from harness.results import drift
from harness.results.budgets import Budgets, comparable, figures, over_budget
from harness.results.chance import lost_its_passes
from harness.results.culprits import cause_signature, culprit_key, native_code_fails
from harness.results.harm import stops_earlier
from harness.results.record import Blame, Bump, Outcome, Result, Verdict
from harness.results.verdicts import error_grew, judge

_TRACKED = ("torch", "executorch")
Crossed = Mapping[str, Mapping[tuple[str, str], Result]]
"""By the package that moved alone, or several joined by "+", and then by case and flow."""


@dataclass(frozen=True)
class Crossing:
    """The results of a bump's crossed pairs, which are pins in which only one package moved.

    `forced` lists the packages that each move took along. Where the bump moved only one package,
    that has no pair of its own, because the candidate is that pair.
    """

    pairs: Crossed
    forced: Mapping[str, Sequence[str]] = field(default_factory=dict)
    budgets: Budgets = field(default_factory=dict)

    @staticmethod
    def of(bump: Bump, budgets: Budgets) -> "Crossing":
        """Read the crossed pairs from a bump's record, where they are named `only-PACKAGE`."""
        pairs: dict[str, dict[tuple[str, str], Result]] = {name: {} for name in bump.crossed}
        for result in bump.crossed_results:
            pairs.setdefault(result.pin, {})[result.case, result.flow] = result
        by_package = {name.removeprefix("only-"): results for name, results in pairs.items()}
        return Crossing(by_package, bump.forced, budgets)

    def blame(self, regressed: Result, baseline: Result) -> Blame:
        """Name the package at fault for a regressed cell, or give "unknown" or "both".

        "both" means that several moves each break it alone, or that it takes them together.
        """
        if (movers := self.movers_at_fault(regressed, baseline)) is None:
            return "unknown"
        guilty: set[str] = set()
        for package in movers:
            along = self.forced.get(package, ())
            guilty.update([p for p in along if self.shows(p, regressed, baseline)] or [package])
        return guilty.pop() if len(guilty) == 1 else "both"

    def movers_at_fault(self, regressed: Result, baseline: Result) -> list[str] | None:
        """Name the moves that bring the regression, or give None where the pairs cannot tell."""
        if not self._movers:
            tried = any((regressed.case, regressed.flow) in pair for pair in self.pairs.values())
            return list(self.forced) if tried or not self.pairs else None
        shown = {package: self.shows(package, regressed, baseline) for package in self._movers}
        guilty = [package for package, shows in shown.items() if shows]
        untold = [package for package, shows in shown.items() if shows is None]
        # torch and executorch often do not load apart, which is no excuse for a third package.
        if not untold or (guilty and set(guilty).isdisjoint(_TRACKED)):
            return guilty
        # On older wheels one fault may raise another error. It counts if all others are cleared.
        if len(untold) == 1 and not guilty and self._breaks_alike(untold[0], regressed, baseline):
            return untold
        return None

    def shows(self, package: str, regressed: Result, baseline: Result) -> bool | None:
        """Say whether moving `package` alone shows this regression, or None if that is unknown."""
        crossed = self.pairs.get(package, {}).get((regressed.case, regressed.flow))
        return _shows(regressed, crossed, baseline, self.budgets)

    def lands_first(self, baseline: Sequence[Result]) -> list[str]:
        """Name the packages whose move alone regresses none of these cells."""
        return [
            package
            for package in self._movers
            if all(
                (after := self.pairs[package].get((before.case, before.flow)))
                and judge(before, after, self.budgets) not in (Verdict.REGRESSED, Verdict.UNKNOWN)
                and not lost_its_passes(before, after)
                for before in baseline
            )
        ]

    @property
    def _movers(self) -> list[str]:
        along = {package for packages in self.forced.values() for package in packages}
        return [name for name in self.pairs if along.isdisjoint(name.split("+"))]

    def _breaks_alike(self, package: str, regressed: Result, baseline: Result) -> bool:
        """Say whether moving this third package alone makes the cell fail at the same stage."""
        crossed = self.pairs[package].get((regressed.case, regressed.flow))
        return bool(
            not regressed.only_drift
            and baseline.succeeded
            and crossed
            and crossed.failing
            and crossed.stage == regressed.stage
            and package not in _TRACKED
        )


def by_signature(blames: Iterable[tuple[str, Blame]]) -> dict[str, Blame]:
    """Combine pairs of a signature and a blame into one blame for each signature."""
    found: dict[str, list[Blame]] = defaultdict(list)
    for signature, blame in blames:
        found[signature].append(blame)
    return {signature: joint_blame(each) for signature, each in found.items()}


def joint_blame(blames: Iterable[Blame]) -> Blame:
    """Combine several cells' blames into one. "unknown" counts only if there is no other."""
    told = set(blames) - {"unknown"}
    return "both" if len(told) > 1 else next(iter(told), "unknown")


def _shows(
    regressed: Result, crossed: Result | None, baseline: Result, budgets: Budgets
) -> bool | None:
    """Say whether a crossed pair shows this regression, or None where it never got the chance."""
    if crossed is None or crossed.outcome is Outcome.ERROR:
        return None
    if regressed.only_drift:
        return _drifts_alike(regressed, crossed, baseline)
    crossed = replace(crossed, answers=None)  # Its drift says nothing of another regression.
    if native_code_fails(crossed):
        return False if stops_earlier(regressed, crossed) else None
    if judge(baseline, crossed, budgets) is Verdict.SAME:
        timed = [name for name in regressed.over_budget if name in TIMED]
        return False if all(figures(baseline, crossed, name) for name in timed) else None
    if (
        lost_its_passes(baseline, regressed)
        and (crossed.outcome, crossed.signature) == (Outcome.FLAKY, baseline.signature)
        and not error_grew(baseline, crossed)
    ):
        return False  # It is as flaky as it was.
    if comparable(baseline, regressed):  # It went over a budget.
        if not comparable(baseline, crossed):
            return None
        return bool(over_budget(baseline, crossed, budgets).keys() & regressed.over_budget)
    if cause_signature(crossed) == cause_signature(regressed):
        another_fault = len({culprit_key(crossed), culprit_key(regressed)} - {None}) > 1
        return None if another_fault else True
    if crossed.outcome is Outcome.PASSED or stops_earlier(regressed, crossed):
        return False
    return None


def _drifts_alike(regressed: Result, crossed: Result, baseline: Result) -> bool | None:
    """Say whether a crossed pair shows the same kind of drift, or None if that is unknown.

    Eager needs no runtime, so even a pair that fails later can tell.
    """
    if not crossed.answers:
        return None
    kinds = {each.kind for each in drift.drifted(baseline, crossed)}
    if regressed.drift[0].kind in kinds:
        return True
    return None if drift.excuses(baseline, crossed) else False
