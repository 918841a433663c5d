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


def in_a_run(
    results: Mapping[CellId, Result],
    baseline: str,
    known: KnownFailures,
    budgets: Budgets = NO_BUDGETS,
) -> set[CellId]:
    """Choose the cells that a run retries: unlisted failures, and both sides of a difference."""
    unlisted = {
        cell
        for cell, result in results.items()
        if result.failing and not known.reason(result, results.get(replace(cell, pin=baseline)))
    }
    differing = (pair for pair in _pairs(results, baseline) if differ(*pair, budgets))
    return unlisted | {side.id for pair in differing for side in pair}


def in_a_bump(
    results: Mapping[CellId, Result],
    baseline: str,
    known: KnownFailures,
    budgets: Budgets,
    blocks: Callable[[Result, Result], bool],
) -> set[CellId]:
    """Choose the cells that a bump retries: one pair for each cause, or all if that is flaky.

    Regressions that block are confirmed apart from waived ones, since a waived one says nothing of
    whether they are flakes.
    """
    causes: dict[tuple[Verdict, CauseKey, bool], list[tuple[Result, Result]]] = defaultdict(list)
    for old, new in (pair for pair in _pairs(results, baseline) if differ(*pair, budgets)):
        cause = judge(old, new, budgets), cause_key(old, new, budgets), blocks(old, new)
        causes[cause].append((old, new))
    chosen: set[CellId] = set()
    for pairs in causes.values():
        flaky = any(new.outcome is Outcome.FLAKY for _, new in pairs)
        most_tried = max(pairs, key=lambda pair: len(pair[1].attempts))
        chosen |= {side.id for pair in (pairs if flaky else [most_tried]) for side in pair}
    blocking = {new.id for (*_, blocked), pairs in causes.items() if blocked for _, new in pairs}
    # A failure that both pins share is no surprise, but a timeout or a kill may come from load.
    # One that blocks is confirmed by its cause, since timeouts are retried one at a time.
    return chosen | {
        cell
        for cell, result in results.items()
        if result.exception in ("timeout", KILLED) and not known.reason(result)
        if cell not in blocking
    }


def undecided(results: Mapping[CellId, Result], baseline: str) -> set[CellId]:
    """Name both sides of each pair whose verdict is `unknown` until it has more attempts.

    A pair with a timeout is left out, since many attempts at it would take too long.
    """
    return {
        side.id
        for old, new in _pairs(results, baseline)
        if judge(old, new) is Verdict.UNKNOWN
        if all(attempt.outcome is not Outcome.TIMEOUT for attempt in old.attempts + new.attempts)
        for side in (old, new)
    }


def _pairs(results: Mapping[CellId, Result], baseline: str) -> Iterator[tuple[Result, Result]]:
    """Yield the baseline's result and another pin's for each cell, unless one is an `error`."""
    for cell, new in results.items():
        old = results.get(replace(cell, pin=baseline)) if cell.pin != baseline else None
        if old and Outcome.ERROR not in (old.outcome, new.outcome):
            yield old, new
