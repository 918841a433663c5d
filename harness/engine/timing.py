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
from harness.results.record import CellId, Outcome, Result, Timing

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
    limits = session.project.budgets
    timer = _Timer(session, [Budget(name, limits[name]) for name in TIMED if name in limits])
    passed = {result.id for result in results if result.outcome is Outcome.PASSED}
    ready = {c.id: c for c in cells if c.id in passed}
    groups = _groups(ready, baseline, alone={result.pin for result in results} == {baseline})
    groups = [group for group in groups if timer.measures_of(group[0].id)]
    if not groups:
        return list(results), []
    with session.progress.counting(Standing("timing", 0, len(groups))):
        for done, group in enumerate(groups, 1):
            timer.measure(group)
            session.progress.advance(Standing("timing", done, len(groups)))
    return [timer.filled_in(result) for result in results], timer.notes


def _groups(ready: Mapping[CellId, Cell], baseline: str, alone: bool) -> list[tuple[Cell, ...]]:
    """Pair each cell with the baseline's. With one pin each is timed `alone`, for the history."""
    if alone:
        return [(cell,) for cell in ready.values()]
    return [
        (ready[old], cell)
        for cell in ready.values()
        if cell.id.pin != baseline and (old := replace(cell.id, pin=baseline)) in ready
    ]


class _Timer:
    def __init__(self, session: Session, budgets: list[Budget]) -> None:
        self._session, self._budgets = session, {budget.measure: budget for budget in budgets}
        self._all: dict[CellId, list[Result]] = defaultdict(list)
        self._timings: dict[CellId, dict[str, Timing]] = {}
        self.notes: list[str] = []

    def measures_of(self, cell: CellId) -> list[str]:
        return [name for name in self._budgets if can_be_timed(name, cell.flow)]

    def measure(self, group: tuple[Cell, ...]) -> None:
        """Time the baseline's cell, and in turn the cell that is compared with it, if any."""
        self._session.keep_servers([cell.pin for cell in group])
        passes: dict[CellId, list[Result]] = {cell.id: [] for cell in group}
        failures: list[Result] = []
        names = self.measures_of(group[0].id)
        old, new = passes[group[0].id], passes[group[-1].id]
        for number in range(chance.MOST_ROUNDS):
            # Each pin goes first in turn, so that a slow change of speed favours neither.
            for cell in reversed(group) if number % 2 else group:
                result = timed_attempt(self._session, cell, names)
                (passes[cell.id] if result.outcome is Outcome.PASSED else failures).append(result)
            if len(failures) >= _MOST_FAILURES or self._enough(old, new, names):
                break
        for cell_id, made in passes.items():
            self._all[cell_id] += made
        whole = min(len(old), len(new)) >= chance.FEWEST_ROUNDS
        if not whole:
            self.notes.append(f"{failures[-1].id} could not be timed: {failures[-1].message}")
        # A cell that fails whenever it is timed, and only on the other pin, has regressed.
        broken = not new and all(r.failing and r.pin != group[0].id.pin for r in failures)
        if len(group) > 1 and (whole or broken):
            self._timings[group[-1].id] = {
                name: Timing(_seconds(old, name), _seconds(new, name)) for name in names
            }

    def filled_in(self, result: Result) -> Result:
        if not (self._all.get(result.id) or result.id in self._timings):
            return result
        made, names = self._all[result.id], self.measures_of(result.id)
        medians = {name: statistics.median(_seconds(made, name)) for name in names if made}
        timings = self._timings.get(result.id, {})
        return replace(result, metrics=result.metrics | medians, timings=timings)

    def _enough(self, old: list[Result], new: list[Result], names: list[str]) -> bool:
        if old is new:
            return len(old) >= chance.FEWEST_ROUNDS
        return all(
            chance.timed_enough(
                _seconds(old, name), _seconds(new, name), self._budgets[name].exceeded
            )
            for name in names
        )


def _seconds(attempts: Sequence[Result], measure: str) -> list[float]:
    return [float(f"{attempt.metrics[measure]:.4g}") for attempt in attempts]
