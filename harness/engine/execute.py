"""Get a result for every cell: from the cache, by an attempt, and by more where there is doubt."""

from collections.abc import Sequence

from harness.engine import cell_cache, failed_packs, waves
from harness.engine.cell_results import CellResults
from harness.engine.jobs import Attempted, Task, make_job
from harness.engine.policy import Policy
from harness.engine.retries import Retries
from harness.engine.session import Session
from harness.engine.tracker import Tracker
from harness.plan.cells import Cell
from harness.probe.protocol import Search
from harness.results.record import CellId, Outcome, Result


def run_cells(session: Session, cells: Sequence[Cell], policy: Policy) -> list[Result]:
    """Give the cells' results in their order, less those that `policy.maxfail` left out.

    A pack that failed although its members pass is run as a case on each pin, and comes last.
    """
    execution = _Execution(session, cells, policy)
    try:
        return execution.run()
    finally:
        if execution.has_attempted:
            cell_cache.forget_edited(session, execution.runnable)


class _Execution:
    def __init__(self, session: Session, cells: Sequence[Cell], policy: Policy) -> None:
        self._session, self._options, self._policy = session, session.options, policy
        self.runnable = [cell for cell in cells if not cell.settled]
        self.has_attempted = False
        self._so_far = so_far = CellResults(session, cells, policy)
        self._cells, self._results = so_far.cells, so_far.results
        self._tracker = Tracker(session, policy, so_far.results, so_far.other_pins)
        self._retries = Retries(session, policy, so_far, self._tracker, self._attempt_alone)

    def run(self) -> list[Result]:
        for cell in self.runnable:
            self._so_far.recall(cell)
        self._run_missing(self.runnable)
        passing = self._run_failed_packs()
        missing = self._cells.keys() - self._results.keys()
        # A result says nothing without the baseline's, if that was left out.
        return [
            self._results[cell]
            for cell in self._cells
            if cell not in passing and missing.isdisjoint([cell, self._so_far.on_baseline(cell)])
        ]

    def _run_missing(self, cells: Sequence[Cell]) -> None:
        """Retries may show that fewer cells block than it seemed, and then it goes on."""
        while cells:
            self._tracker.expect([cell for cell in cells if cell.id not in self._results])
            for wave in waves.waves(self._session, self._policy, cells):
                if not self._so_far.has_enough:
                    self._first_attempt([cell for cell in wave if cell.id not in self._results])
                self._retries.confirm_early()
            self._tracker.expect([])
            self._retries.confirm()
            if self._so_far.has_enough or all(cell.id in self._results for cell in cells):
                return

    def _first_attempt(self, cells: Sequence[Cell]) -> None:
        if cells:
            session, workers = self._session, self._options.workers
            packs = list(waves.packs(session, self._policy, cells, self._results, session.last_run))
            tasks = [self._task(pack, n) for n in range(self._options.repeat) for pack in packs]
            self._retries.sharing = min(workers, self._retries.sharing + len(tasks))
            self._attempt("running", tasks, workers, may_stop=True)

    def _attempt_alone(self, doing: str, cells: Sequence[tuple[CellId, int]], workers: int) -> None:
        tasks = [self._task([self._cells[cell]], repeat) for cell, repeat in cells]
        self._attempt(doing, tasks, workers)

    def _run_failed_packs(self) -> set[CellId]:
        """Run each pack that failed as a case. Give the cells of those that now pass everywhere."""
        if self._so_far.has_enough or not self._options.pack:
            return set()
        failed = failed_packs.among(self.runnable, self._so_far.attempts)
        packs = failed_packs.cells_for(failed, self.runnable)
        self._cells |= {cell.id: cell for cell in packs}
        self._run_missing(packs)
        # A pack that fails and then passes may have a fault that shows only now and then.
        wavering = {c.id for c in packs if c.id in failed and not self._is_failing(c.id)}
        if wavering and not self._so_far.has_enough:
            self._retries.look_again(wavering)
        failing = {(c.id.case, c.id.flow) for c in packs if self._is_failing(c.id)}
        passing = {cell.id for cell in packs if (cell.id.case, cell.id.flow) not in failing}
        self._session.notes += map(failed_packs.note, sorted(wavering & passing))
        return passing

    def _task(self, cells: Sequence[Cell], repeat: int) -> Task:
        server = self._session.server(cells[0].pin, repeat)
        return tuple(make_job(self._session, cell, server, self._search(cell)) for cell in cells)

    def _search(self, cell: Cell) -> Search:
        """A search costs several attempts. A packed suite has too many old failures for that."""
        if (earlier := self._results.get(cell.id)) and not earlier.packed:
            return "never"
        baseline = self._results.get(self._so_far.on_baseline(cell.id))
        if not cell.suite.packed or (baseline and baseline.outcome is Outcome.PASSED):
            return "always"
        return "never" if self._policy.comparing else "wrong answers"

    def _attempt(self, doing: str, tasks: list[Task], workers: int, may_stop: bool = False) -> None:
        if not tasks:
            return
        from harness.engine.schedule import run_locally  # pytest is slow to import.

        session, so_far, self.has_attempted = self._session, self._so_far, True
        servers = {server: n for n, server in enumerate(dict.fromkeys(t[0].server for t in tasks))}

        # One server after another, and on each the flows that are ready soonest. Long tasks go
        # first, so that no worker is left alone with one at the end.
        def place(task: Task) -> tuple[int, ...]:
            cell = task[0].cell
            last = session.last_run.get(cell) or session.last_run.get(so_far.on_baseline(cell))
            seconds = int(last.attempts[0].seconds) if last and last.attempts else 0
            return servers[task[0].server], len(task[0].steps), -len(task), -seconds

        def receive(attempted: Attempted) -> bool:
            so_far.add(attempted)
            result = attempted.result
            self._tracker.attempted(result, result.failing and so_far.is_expected(result))
            return not (may_stop and so_far.has_enough)

        tasks.sort(key=place)
        with self._tracker.batch(doing, [job.cell for task in tasks for job in task], may_stop):
            if session.on_hosts:
                pins = {task[0].cell.pin: self._cells[task[0].cell].pin for task in tasks}
                session.on_hosts(pins, tasks, workers, receive)
            else:
                run_locally(session, tasks, workers, receive)

    def _is_failing(self, cell: CellId) -> bool:
        return cell not in self._results or self._results[cell].outcome is not Outcome.PASSED
