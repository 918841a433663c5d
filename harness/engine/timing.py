"""Measure latency and lowering time: the baseline and another pin in turn, with nothing beside.

No timing comes from the cache or from a pack, and none goes into the cache.
"""

import dataclasses
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from harness.engine.execute import attempt_job, job_for
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.probe.measures import TIMED
from harness.probe.protocol import RunCase, RunShipped, TimeCase
from harness.progress import Standing
from harness.results import chance
from harness.results.attempts import lost
from harness.results.budgets import Budget, can_be_timed
from harness.results.record import CellId, Result, Timing

_MOST_FAILURES = 3


def timed_attempt(session: Session, cell: Cell, measures: Collection[str]) -> Result:
    """Lower a cell once. The result has these measures among its metrics, if it passed."""
    job = job_for(session, cell)
    case = job.request.case if isinstance(job.request, RunShipped) else job.request
    if not isinstance(case, RunCase):
        return lost(cell.id, "a repository's own test has no lowering or program to time")
    job = dataclasses.replace(job, request=TimeCase(case, "latency" in measures))
    return attempt_job(session, job).result


def with_timings(
    session: Session, cells: Sequence[Cell], results: Sequence[Result], baseline: str
) -> tuple[list[Result], list[str]]:
    """Time those of `cells` that passed on both pins. Give all the results, and some notes."""
    limits, by_id = session.project.budgets, {result.id: result for result in results}
    ready = {c.id: c for c in cells if c.id in by_id and by_id[c.id].succeeded}
    groups = _groups(ready, baseline, alone={result.pin for result in results} == {baseline})

    def measures_of(group: tuple[Cell, ...]) -> list[str]:
        sides = [by_id[cell.id] for cell in group]
        return [name for name in TIMED if name in limits and can_be_timed(name, *sides)]

    if not (groups := list(filter(measures_of, groups))):
        return list(results), []
    passes, notes = defaultdict[CellId, list[Result]](list), []
    with session.progress.counting(Standing("timing", 0, len(groups))):
        for done, group in enumerate(groups, 1):
            if session.time_is_up:
                break
            first, last, names = group[0].id, group[-1].id, measures_of(group)
            made, failures = _in_turn(session, group, [Budget(n, limits[n]) for n in names])
            for cell, own in made.items():
                passes[cell] += own
                medians = {n: statistics.median(_seconds(passes[cell], n)) for n in names if own}
                by_id[cell] = replace(by_id[cell], metrics=by_id[cell].metrics | medians)
            old, new = made[first], made[last]
            if not (whole := min(len(old), len(new)) >= chance.FEWEST_ROUNDS):
                notes.append(f"{failures[-1].id} could not be timed: {failures[-1].message}")
            # A cell that fails whenever it is timed, and only on the other pin, has regressed.
            broken = not new and all(r.failing and r.pin != baseline for r in failures)
            if first != last and (whole or broken):
                timings = {name: Timing(_seconds(old, name), _seconds(new, name)) for name in names}
                by_id[last] = replace(by_id[last], timings=timings)
            session.progress.advance(Standing("timing", done, len(groups)))
    return [by_id[result.id] for result in results], notes


def _groups(ready: Mapping[CellId, Cell], baseline: str, alone: bool) -> list[tuple[Cell, ...]]:
    """Pair each cell with the baseline's. With one pin each is timed `alone`, for the history."""
    if alone:
        return [(cell,) for cell in ready.values()]
    return [
        (ready[old], cell)
        for cell in ready.values()
        if cell.id.pin != baseline and (old := replace(cell.id, pin=baseline)) in ready
    ]


def _in_turn(
    session: Session, group: tuple[Cell, ...], budgets: Sequence[Budget]
) -> tuple[dict[CellId, list[Result]], list[Result]]:
    """Time a group's cells in turn until their times settle. Give their passes, and failures."""
    session.keep_servers([cell.pin for cell in group])
    passes, failures = {cell.id: list[Result]() for cell in group}, list[Result]()
    old, new = passes[group[0].id], passes[group[-1].id]
    for number in range(chance.MOST_ROUNDS):
        # Each pin goes first in turn, so that a slow change of speed favours neither.
        for cell in reversed(group) if number % 2 else group:
            result = timed_attempt(session, cell, [budget.measure for budget in budgets])
            (passes[cell.id] if result.succeeded else failures).append(result)
        if len(failures) >= _MOST_FAILURES or all(_enough(old, new, each) for each in budgets):
            break
    return passes, failures


def _enough(old: list[Result], new: list[Result], budget: Budget) -> bool:
    if old is new:
        return len(old) >= chance.FEWEST_ROUNDS
    before, after = _seconds(old, budget.measure), _seconds(new, budget.measure)
    return chance.timed_enough(before, after, budget.exceeded)


def _seconds(attempts: Sequence[Result], measure: str) -> list[float]:
    return [float(f"{attempt.metrics[measure]:.4g}") for attempt in attempts]
