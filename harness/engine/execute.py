"""Get a result for every cell: from the cache, by an attempt, and by more where there is doubt."""

import functools
from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from harness.engine import cell_cache, waves
from harness.engine.jobs import Attempted, Task, make_job
from harness.engine.policy import Policy
from harness.engine.session import Session
from harness.engine.tracker import Tracker
from harness.errors import InputError
from harness.history.store import Store
from harness.plan.cells import Cell
from harness.probe.packs.names import tag, tags_in
from harness.probe.protocol import Search
from harness.results import doubts, flakes
from harness.results.attempts import fold, was_crowded_out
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
        self._cells = {cell.id: cell for cell in cells}
        self.runnable = [cell for cell in cells if not cell.settled]
        self.has_attempted = False
        self._attempts: dict[CellId, list[Attempted]] = defaultdict(list)
        self._results = {cell.id: cell.settled for cell in cells if cell.settled}
        self._others = {cell.id.pin for cell in cells} - {policy.baseline}
        self._blocking: set[CellId] = set()
        self._retried: set[CellId] = set()
        self._unpacked: set[CellId] = set()
        self._seconded: set[CellId] = set()
        self._first_attempts = 0
        self._tracker = Tracker(session, policy, self._results, self._others)

    def run(self) -> list[Result]:
        for cell in self.runnable:
            self._recall(cell)
        self._run_missing(self.runnable)
        packs = [] if self._has_enough else self._failed_packs()
        self._cells |= {cell.id: cell for cell in packs}
        self._run_missing(packs)
        failing = {(c.id.case, c.id.flow) for c in packs if self._is_failing(c.id)}
        passing = {cell.id for cell in packs if (cell.id.case, cell.id.flow) not in failing}
        missing = self._cells.keys() - self._results.keys()
        # A result says nothing without the baseline's, if that was left out.
        return [
            self._results[cell]
            for cell in self._cells
            if cell not in passing and missing.isdisjoint([cell, self._on_baseline(cell)])
        ]

    def _run_missing(self, cells: Sequence[Cell]) -> None:
        """Retries may show that fewer cells block than it seemed, and then it goes on."""
        while cells:
            self._tracker.expect([cell for cell in cells if cell.id not in self._results])
            for wave in waves.waves(self._session, self._policy, cells):
                if not self._has_enough:
                    self._first_attempt([cell for cell in wave if cell.id not in self._results])
                if not self._has_enough and (early := self._tracker.worth_confirming()):
                    self._retry(self._retriable(early), [])
            self._tracker.expect([])
            self._confirm()
            self._settle_flakes()
            if self._has_enough or all(cell.id in self._results for cell in cells):
                return

    def _first_attempt(self, cells: Sequence[Cell]) -> None:
        if cells:
            packs = list(waves.packs(self._session, self._policy, cells, self._results, self._last))
            tasks = [self._task(pack, n) for n in range(self._options.repeat) for pack in packs]
            self._first_attempts += len(tasks)
            self._attempt("running", tasks, self._options.workers, may_stop=True)

    def _confirm(self) -> None:
        doubted = self._doubted()
        once, packed = self._seen_once() - doubted, set[CellId]()
        while True:
            self._seconded |= once
            self._unpacked |= packed
            self._retry(doubted, [self._cells[cell] for cell in sorted(once | packed)])
            doubted = self._doubted()
            once, packed = self._seen_once() - doubted, self._blocking_from_packs() - doubted
            if not (doubted or once or packed):
                return

    def _settle_flakes(self) -> None:
        """Forks share a hash seed and a memory layout, so each attempt has a server of its own."""
        baseline = self._policy.baseline
        if not (baseline and self._policy.comparing and self._options.retries):
            return
        for attempts in flakes.ROUNDS:
            cells = set() if self._has_enough else doubts.undecided(self._results, baseline)
            tasks = [
                self._task([self._cells[cell]], repeat)
                for cell in sorted(cells)
                for repeat in range(len(self._results[cell].attempts), attempts)
                if not self._cells[cell].settled
            ]
            self._attempt("confirming", tasks, self._options.workers)
            self._tracker.retried(cells)

    def _blocking_from_packs(self) -> set[CellId]:
        """A pack may hide that a case fails alone, so a regression needs both sides run alone.

        A bump that has stopped is refused whatever the baseline's further cells do.
        """
        sides = set(self._blocking)
        if not self._has_enough:
            sides |= set(map(self._on_baseline, self._blocking))
        return {cell for cell in sides - self._unpacked if self._results[cell].packed}

    def _retry(self, doubted: set[CellId], once_more: list[Cell]) -> None:
        options, again, timed_out = self._options, list(once_more), []
        self._retried |= doubted
        for cell in (cell for cell in self._cells.values() if cell.id in doubted):
            result = self._results[cell.id]
            if options.retries and any(a.outcome is Outcome.TIMEOUT for a in result.attempts):
                timed_out.append(cell)
            elif options.retries or result.packed:
                made = 0 if result.packed else len(result.attempts)
                again += [cell] * (max(1 + options.retries, options.repeat) - made)
        tasks = [self._task([cell], options.repeat) for cell in again]
        self._attempt("confirming", tasks, options.workers)
        self._retry_timeouts(timed_out)
        self._tracker.retried(doubted)

    def _doubted(self) -> set[CellId]:
        errors = [cell for cell, result in self._results.items() if result.outcome is Outcome.ERROR]
        return self._retriable({*self._policy.doubts(self._results), *errors})

    def _retriable(self, cells: set[CellId]) -> set[CellId]:
        named = cells - self._retried
        return {cell for cell in named if cell in self._results and not self._cells[cell].settled}

    def _seen_once(self) -> set[CellId]:
        """An expected failure that has come only once may be a flake, which would hide a fault."""
        policy = self._policy
        useful = cell_cache.is_on(self._session) or policy.comparing
        return {
            cell
            for cell, result in self._results.items()
            if useful and self._options.retries and not self._has_enough
            if len(result.attempts) == 1 and cell_cache.is_steady(result, attempts=1)
            if self._is_expected(result) or (policy.comparing and cell.pin == policy.baseline)
            if not (self._cells[cell].settled or cell in self._seconded)
        }

    def _retry_timeouts(self, cells: Sequence[Cell]) -> None:
        tasks = [self._task([cell], self._options.repeat) for cell in cells]
        self._attempt("retrying timeouts alone", tasks, 1)
        sharing = min(self._options.workers, self._first_attempts)
        for cell in cells:
            *earlier, alone = self._attempts[cell.id]
            self._attempts[cell.id] = [
                each
                for each in earlier
                if each.result.outcome is not Outcome.TIMEOUT
                or not was_crowded_out(each.result, alone.result, sharing)
            ] + [alone]
            self._update(cell.id)

    def _failed_packs(self) -> list[Cell]:
        """Give a cell on every pin to each pack that failed, if all its members are selected."""
        found = {
            (cell.suite.name, cell.id.flow, each.failed_pack)
            for cell in self.runnable
            for each in self._attempts[cell.id]
            if each.failed_pack
        }
        selected: dict[tuple[str, str, str], dict[str, Cell]] = defaultdict(dict)
        for cell in self.runnable if found else []:
            suite, _, case = cell.id.case.partition("::")
            selected[suite, cell.id.flow, cell.id.pin][tag(case)] = cell
        return [
            Cell(CellId(pin, f"{suite}::{name}", flow), member.suite, member.pin)
            for suite, flow, name in sorted(found)
            for (*where, pin), cells in selected.items()
            if where == [suite, flow] and cells.keys() >= set(tags_in(name))
            for member in [cells[tags_in(name)[0]]]
        ]

    def _task(self, cells: Sequence[Cell], repeat: int) -> Task:
        server = self._session.server(cells[0].pin, repeat)
        return tuple(make_job(self._session, cell, server, self._search(cell)) for cell in cells)

    def _search(self, cell: Cell) -> Search:
        """A search costs several attempts. A packed suite has too many old failures for that."""
        if (earlier := self._results.get(cell.id)) and not earlier.packed:
            return "never"
        baseline = self._results.get(self._on_baseline(cell.id))
        if not cell.suite.packed or (baseline and baseline.outcome is Outcome.PASSED):
            return "always"
        return "never" if self._policy.comparing else "wrong answers"

    def _attempt(self, doing: str, tasks: list[Task], workers: int, may_stop: bool = False) -> None:
        if not tasks:
            return
        from harness.engine.schedule import run_locally  # pytest is slow to import.

        session, self.has_attempted = self._session, True
        servers = {server: n for n, server in enumerate(dict.fromkeys(t[0].server for t in tasks))}

        # One server after another, and on each the flows that are ready soonest. Long tasks go
        # first, so that no worker is left alone with one at the end.
        def place(task: Task) -> tuple[int, ...]:
            last = self._last.get(task[0].cell) or self._last.get(self._on_baseline(task[0].cell))
            seconds = int(last.attempts[0].seconds) if last and last.attempts else 0
            return servers[task[0].server], len(task[0].steps), -len(task), -seconds

        def receive(attempted: Attempted) -> bool:
            self._receive(attempted)
            return not (may_stop and self._has_enough)

        tasks.sort(key=place)
        with self._tracker.batch(doing, [job.cell for task in tasks for job in task], may_stop):
            if session.on_hosts:
                pins = {task[0].cell.pin: self._cells[task[0].cell].pin for task in tasks}
                session.on_hosts(pins, tasks, workers, receive)
            else:
                run_locally(session, tasks, workers, receive)

    def _receive(self, attempted: Attempted) -> None:
        """The cache is kept up to date attempt by attempt, so that an interrupted run resumes."""
        result = attempted.result
        cell, attempts = self._cells[result.id], self._attempts[result.id]
        if result.outcome is not Outcome.ERROR and (
            packed := [a for a in attempts if a.result.packed]
        ):
            attempts.remove(packed[0])  # What a cell does alone is what counts.
            attempted = replace(attempted, failed_pack=packed[0].failed_pack)
        attempts.append(attempted)
        self._update(cell.id)
        if not self._is_listed_flaky(cell.id):
            expected = result.failing and self._is_expected(self._results[cell.id])
            cell_cache.remember(self._session, cell, attempts, expected)
        self._tracker.attempted(result, result.failing and self._is_expected(result))

    def _recall(self, cell: Cell) -> None:
        found = cell_cache.recall(self._session, cell)
        if found is None or self._is_listed_flaky(cell.id):
            return
        if found.result.packed and not waves.packable(self._session, self._policy, cell):
            return
        if found.result.outcome is Outcome.PASSED or self._is_expected(found.result):
            self._attempts[cell.id].append(found)
            self._update(cell.id)

    def _update(self, cell: CellId) -> None:
        attempts = [each.result for each in self._attempts[cell]]
        result = attempts[0] if attempts[0].cached and len(attempts) == 1 else fold(attempts)
        errors = [lost for lost in attempts if lost.outcome is Outcome.ERROR]
        # A pass with fewer attempts than `--repeat` asked for has not been measured.
        short = result.outcome is Outcome.PASSED and len(result.attempts) < self._options.repeat
        self._results[cell] = (
            replace(errors[-1], attempts=result.attempts) if errors and short else result
        )
        for pin in self._others if self._policy.comparing else ():
            other = replace(cell, pin=pin)
            before, after = self._results.get(self._on_baseline(cell)), self._results.get(other)
            self._blocking.discard(other)
            if before and after and self._policy.blocks(before, after):
                self._blocking.add(other)

    def _is_expected(self, failure: Result) -> bool:
        policy = self._policy
        if self._is_listed_flaky(failure.id):
            return False
        if policy.comparing:
            return failure.pin == policy.baseline
        baseline = self._results.get(self._on_baseline(failure.id))
        return bool(policy.known and policy.known.reason(failure, baseline))

    def _is_listed_flaky(self, cell: CellId) -> bool:
        known = self._policy.known
        return bool(known and any(entry.flaky for entry in known.listing(cell).values()))

    def _is_failing(self, cell: CellId) -> bool:
        return cell not in self._results or self._results[cell].outcome is not Outcome.PASSED

    def _on_baseline(self, cell: CellId) -> CellId:
        return replace(cell, pin=self._policy.baseline or cell.pin)

    @property
    def _has_enough(self) -> bool:
        return 0 < self._policy.maxfail <= len(self._blocking)

    @functools.cached_property
    def _last(self) -> dict[CellId, Result]:
        """The project's last run says which cells are long, and which are likely to fail."""
        try:
            return {
                result.id: result for result in Store(self._session.project.folder).last().results
            }
        except InputError:
            return {}
