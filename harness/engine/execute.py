"""Get a result for every cell: from the cache, by an attempt, and by more where there is doubt."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from harness import files
from harness.engine.attempt import Job
from harness.engine.prepare import listing_key, preload_steps
from harness.engine.session import Session
from harness.errors import InputError
from harness.history.store import Store
from harness.plan.cells import Cell
from harness.plan.flows import choose_flows
from harness.results.attempts import fold, was_crowded_out
from harness.results.known import KnownFailures
from harness.results.record import CellId, Outcome, Result
from harness.results.verdicts import differ

Doubts = Callable[[dict[CellId, Result]], set[CellId]]
"""Given the first results, names the cells to attempt again."""


def differing(results: dict[CellId, Result], baseline: str) -> set[CellId]:
    """Both sides of each difference from the baseline, so that luck on either cannot decide."""
    found = set()
    for cell, result in results.items():
        before = results.get(replace(cell, pin=baseline))
        if before and Outcome.ERROR not in (before.outcome, result.outcome):
            found |= {cell, before.id} if differ(before, result) else set()
    return found


def execute(
    session: Session, cells: Sequence[Cell], known: KnownFailures, doubts: Doubts
) -> list[Result]:
    """Give the cells' results, in their order."""
    execution = _Execution(session, cells, known)
    try:
        return execution.run(doubts)
    finally:
        execution.forget_edited_files()


def make_job(session: Session, cell: Cell, repeat: int = 0) -> Job:
    assert cell.pin.live is not None
    flow = session.flow_specs[cell.id.flow]
    case = cell.id.case.partition("::")[2]
    if tests := cell.pin.collections.get(cell.suite):
        request, steps = tests.request_for(case), tests.steps
    else:
        request = {
            **flow.request,
            "function": "harness.probe.cell:run_cell",
            "suite": str(cell.suite.path),
            "root": str(cell.suite.root),
            "case": case,
            "flow": cell.id.flow,
            "seed": session.options.seed,
            "diagnose": repeat == 0,  # One search for the culprit is enough.
        }
        steps = (*flow.steps, *preload_steps(cell.suite))
    server = cell.pin.live.server_for(repeat)
    timeout = session.options.timeout or flow.timeout
    return Job(cell.id, server, steps, request, timeout, session.options.memory)


class _Execution:
    def __init__(self, session: Session, cells: Sequence[Cell], known: KnownFailures) -> None:
        self._session, self._options, self._known = session, session.options, known
        self._cells = {cell.id: cell for cell in cells}
        self._runnable = [cell for cell in cells if not cell.settled]
        self._caching = self._options.cache and self._options.repeat == 1
        self._attempts: dict[CellId, list[Result]] = defaultdict(list)

    def run(self, doubts: Doubts) -> list[Result]:
        options = self._options
        missing = [cell for cell in self._runnable if not self._recall(cell)]
        first = [(cell, repeat) for repeat in range(options.repeat) for cell in missing]
        self._attempt("running", first, options.workers)

        results = self._results()
        doubted = doubts(results)
        timed_out, again = [], []
        for cell in self._runnable if options.retries else []:
            result = results[cell.id]
            if cell.id not in doubted and result.outcome is not Outcome.ERROR:
                if self._caching and result.failing and self._cacheable(result, confirmed=True):
                    again += [(cell, options.repeat)] * (2 - len(result.attempts))
                continue
            if any(attempt.outcome is Outcome.TIMEOUT for attempt in result.attempts):
                timed_out.append((cell, options.repeat))
            else:
                wanted = max(1 + options.retries, options.repeat)
                again += [(cell, options.repeat)] * (wanted - len(result.attempts))
        self._attempt("confirming", again, options.workers)
        self._attempt("retrying timeouts alone", timed_out, 1)
        for cell, _ in timed_out:
            *earlier, alone = self._attempts[cell.id]
            self._attempts[cell.id] = [
                result
                for result in earlier
                if result.outcome is not Outcome.TIMEOUT
                or not was_crowded_out(result, alone, min(options.workers, len(first)))
            ] + [alone]
        return list(self._results().values())

    def forget_edited_files(self) -> None:
        """A suite or flow saved during the run gave results that its old key does not stand for."""
        if all(attempts[-1].cached for attempts in self._attempts.values() if attempts):
            return
        session = self._session
        before, now = session.suite_keys, session.hash_suites()
        own = tuple(name for name, flow in session.flow_specs.items() if flow.inputs)
        rehashed = choose_flows(session.project, own) if own else {}
        flows = {name: flow.key for name, flow in rehashed.items()}
        for cell in self._runnable:
            key = session.flow_specs[cell.id.flow].key
            edited = before.get(cell.suite) != now.get(cell.suite)
            if cell.pin.live and (edited or flows.get(cell.id.flow, key) != key):
                cell.pin.live.results.drop(self._key(cell))
                cell.pin.live.results.drop(listing_key(session, cell.suite))

    def _results(self) -> dict[CellId, Result]:
        return {id: cell.settled or self._folded(id) for id, cell in self._cells.items()}

    def _folded(self, cell: CellId) -> Result:
        """A pass with fewer attempts than `--repeat` asked for has not been measured."""
        result = fold(self._attempts[cell])
        errors = [lost for lost in self._attempts[cell] if lost.outcome is Outcome.ERROR]
        short = result.outcome is Outcome.PASSED and len(result.attempts) < self._options.repeat
        return replace(errors[-1], attempts=result.attempts) if errors and short else result

    def _attempt(self, doing: str, wanted: list[tuple[Cell, int]], workers: int) -> None:
        if not wanted:
            return
        from harness.engine.schedule import schedule  # pytest is slow to import.

        jobs = [make_job(self._session, cell, repeat) for cell, repeat in wanted]
        # One server after another; on each the flows that are ready soonest; in each long cells
        # first, so that no worker is left alone with one at the end.
        servers = {server: n for n, server in enumerate(dict.fromkeys(j.server for j in jobs))}
        took = self._last_seconds
        jobs.sort(
            key=lambda j: (
                servers[j.server],
                len(j.steps),
                -took.get((j.cell.case, j.cell.flow), 0),
            )
        )
        session = self._session
        with session.progress.counting(doing, len(jobs)):
            pins = {cell.id.pin: cell.pin for cell, _ in wanted}
            schedule(session, pins, jobs, workers, self._receive)

    @functools.cached_property
    def _last_seconds(self) -> dict[tuple[str, str], int]:
        """Whole seconds by case and flow in the last run, so that short cells keep their order."""
        try:
            results = Store(self._session.project.folder).last().results
        except InputError:
            return {}
        return {(r.case, r.flow): int(r.attempts[0].seconds) for r in results if r.attempts}

    def _receive(self, result: Result) -> None:
        """The cache is kept up to date attempt by attempt, so that an interrupted run resumes."""
        cell, attempts = self._cells[result.id], self._attempts[result.id]
        attempts.append(result)
        so_far = fold(attempts)
        assert cell.pin.live is not None
        if not self._cacheable(so_far):
            if so_far.outcome is not Outcome.ERROR:
                cell.pin.live.results.drop(self._key(cell))
        elif self._caching:
            cell.pin.live.results.put(self._key(cell), so_far)
        self._session.progress.advance(str(result.id), result.outcome)

    def _recall(self, cell: Cell) -> bool:
        assert cell.pin.live is not None
        found = cell.pin.live.results.get(self._key(cell), Result) if self._caching else None
        timeout = make_job(self._session, cell).timeout
        if found is None or any(attempt.seconds > timeout for attempt in found.attempts):
            return False
        result = replace(found, pin=cell.id.pin, cached=True)
        if not self._cacheable(result):
            return False
        self._attempts[cell.id].append(result)
        return True

    def _cacheable(self, result: Result, confirmed: bool = False) -> bool:
        """A pass, or a known failure seen twice, of a cell that is not listed as flaky."""
        if any(entry.flaky for entry in self._known.listing(result.id).values()):
            return False
        confirmed = confirmed or len(result.attempts) > 1
        steady = confirmed and result.outcome in (Outcome.FAILED, Outcome.CRASHED)
        return result.outcome is Outcome.PASSED or (steady and bool(self._known.reason(result)))

    def _key(self, cell: Cell) -> str | None:
        """Tolerances are in the suite or the probe; the environment names the cache's folder."""
        tests, options = cell.pin.collections.get(cell.suite), self._options
        suite = tests.key if tests else self._session.suite_keys[cell.suite]
        flow = self._session.flow_specs[cell.id.flow]
        settings = (flow.key, options.seed, options.memory, options.isolation)
        return suite and files.key(suite, cell.id.case, cell.id.flow, settings)
