"""Choose the cells whose results might be luck, and so need further attempts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping

from msgspec.structs import replace

from harness.results.attempts import KILLED
from harness.results.budgets import NO_BUDGETS, Budgets
from harness.results.culprits import CauseKey, cause_key
from harness.results.known import KnownFailures
from harness.results.record import CellId, Outcome, Result, Verdict
from harness.results.verdicts import differ, judge

# Up to this many differences, confirming them all costs a bump little.
_FEW = 12


def in_a_run(
    results: Mapping[CellId, Result],
    baseline: str,
    known: KnownFailures,
    budgets: Budgets = NO_BUDGETS,
) -> set[CellId]:
    """Name each unlisted failure, and both sides of each difference from the baseline."""
    unlisted = {
        cell
        for cell, result in results.items()
        if result.failing and not known.reason(result, results.get(replace(cell, pin=baseline)))
    }
    return unlisted | {
        side.id for pair in _differences(results, baseline, budgets) for side in pair
    }


class InABump:
    """Chooses the cells that a bump attempts again: both sides of one difference of each cause.

    If that one is flaky, the cause's other cells follow. Regressions that block are confirmed
    apart from waived ones, since a waived one says nothing of whether they are flakes.
    """

    def __init__(
        self,
        baseline: str,
        known: KnownFailures,
        budgets: Budgets,
        blocks: Callable[[Result, Result], bool],
    ) -> None:
        self._baseline, self._known, self._budgets = baseline, known, budgets
        self._blocks = blocks
        self._named: set[CellId] = set()

    def __call__(self, results: Mapping[CellId, Result]) -> set[CellId]:
        differences = list(_differences(results, self._baseline, self._budgets))
        causes: dict[tuple[Verdict, CauseKey, bool], list[tuple[Result, Result]]] = defaultdict(
            list
        )
        blocking = {new.id for old, new in differences if self._blocks(old, new)}
        for old, new in differences:
            verdict, cause = judge(old, new, self._budgets), cause_key(old, new, self._budgets)
            causes[verdict, cause, new.id in blocking].append((old, new))
        chosen = []
        for pairs in causes.values():
            tried = [new for _, new in pairs if new.id in self._named]
            fresh = [pair for pair in pairs if pair[1].id not in self._named]
            if len(differences) <= _FEW or any(new.outcome is Outcome.FLAKY for new in tried):
                chosen += fresh
            elif not tried:
                chosen += fresh[:1]
        self._named |= {side.id for pair in chosen for side in pair}
        # A failure that both pins share is no surprise, but a timeout or a kill may come from load.
        # One that blocks is confirmed by its cause, since timeouts are retried one at a time.
        return self._named | {
            cell
            for cell, result in results.items()
            if result.exception in ("timeout", KILLED) and not self._known.reason(result)
            if cell not in blocking
        }


def undecided(results: Mapping[CellId, Result], baseline: str) -> set[CellId]:
    """Name both sides of each pair whose verdict is `unknown` until it has more attempts.

    A pair with a timeout is left out, since many attempts at it would take too long.
    """
    return {
        side.id
        for cell, new in results.items()
        if cell.pin != baseline and (old := results.get(replace(cell, pin=baseline)))
        if Outcome.ERROR not in (old.outcome, new.outcome) and judge(old, new) is Verdict.UNKNOWN
        if all(attempt.outcome is not Outcome.TIMEOUT for attempt in old.attempts + new.attempts)
        for side in (old, new)
    }


def _differences(
    results: Mapping[CellId, Result], baseline: str, budgets: Budgets
) -> Iterator[tuple[Result, Result]]:
    for cell, new in results.items():
        old = results.get(replace(cell, pin=baseline)) if cell.pin != baseline else None
        if old and Outcome.ERROR not in (old.outcome, new.outcome) and differ(old, new, budgets):
            yield old, new
