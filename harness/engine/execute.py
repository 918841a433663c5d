"""Make attempts at cells. Each comes from the log of a stopped command, the cache, or a child."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from msgspec.structs import replace

from harness import files
from harness.engine import cell_cache
from harness.engine.ending import Ending, to_attempted
from harness.engine.jobs import Attempted, Job, Task, make_job
from harness.engine.ledger import Ledger, Policy, Results, result_of
from harness.engine.next_attempts import Batch, next_batch
from harness.engine.packs import dealing
from harness.engine.result_cache import context_key
from harness.engine.servers import FIRST_HASH_SEED
from harness.engine.session import Receive, Session
from harness.engine.supervise import Foreground, supervise
from harness.engine.tracker import Tracker
from harness.errors import InputError, MachineError
from harness.history.store import Store
from harness.plan.cells import Cell
from harness.plan.hints import is_likely_to_fail
from harness.probe.protocol import Search
from harness.results.attempts import lost
from harness.results.record import Result
from harness.results.wording import plural


@contextlib.contextmanager
def resumable(session: Session, *command: object, unasked: bool = False) -> Iterator[None]:
    """Log the attempts of the command that these values and the options identify.

    With `--resume`, take up the log that it left when it was stopped. A command that resumes
    `unasked` starts afresh where its code has changed, and any other refuses.
    """
    options, code = session.options, session.code_keys()
    settings = asdict(options) | {"workers": None, "resume": None}
    key = files.key(session.project.file, command, settings, unasked and code)
    resume = options.cache if unasked else options.resume
    with session.log.kept_in(session.project.folder, key, resume) as earlier:
        session.log.require_same(code)
        if earlier:
            afresh = "; --no-cache starts afresh" if unasked else ""
            session.progress.say(f"resuming after {plural(earlier, 'attempt')}{afresh}")
        elif options.resume:
            session.progress.say("--resume: this command was not stopped before, so it starts anew")
        yield


def job_for(session: Session, cell: Cell, repeat: int = 0, search: Search = "never") -> Job:
    job = make_job(session, cell, session.server(cell.pin, repeat), search)
    wanted = session.watch and session.watch.wanted
    return dataclasses.replace(job, skipped=~wanted) if wanted else job


def run_job(session: Session, job: Job, foreground: Foreground | None = None) -> Ending:
    """Run a job from this thread. Its server stays warm until it is released."""
    server = job.server.spawning() if foreground else job.server
    return supervise(job, session.leases.get(server), session.cancelled.is_set, foreground)


def attempt_job(session: Session, job: Job) -> Attempted:
    """Run a job from this thread. A fault of the machine gives an `error` result."""
    try:
        return to_attempted(job, run_job(session, job))
    except (MachineError, OSError) as error:
        return Attempted(lost(job.cell, str(error)))


def attempt(session: Session, cell: Cell, repeat: int, earlier: list[Attempted]) -> Result:
    """Make one attempt at a cell now, for a search, and append it to the cell's `earlier` ones.

    Each attempt of a cached pass stands in for one new attempt with the same hash seed.
    """
    if cell.settled:
        return cell.settled
    key, seed = _log_key(session, cell, repeat), FIRST_HASH_SEED + repeat
    if found := session.log.take(key):
        earlier.append(replace(found, resumed=True))
        return found.result
    made = sum(one.hash_seed == seed for each in earlier for one in each.result.attempts)
    cached = cell_cache.recall(session, cell)
    if cached and cached.result.succeeded and not cached.result.packed:
        for unused in [one for one in cached.result.attempts if one.hash_seed == seed][made:]:
            earlier.append(replace(cached, result=replace(cached.result, attempts=[unused])))
            return earlier[-1].result
    job = job_for(session, cell, repeat)
    earlier.append(attempt_job(session, job))
    if repeat and session.options.repeat > 1:  # Each server holds half a gigabyte.
        session.leases.release(job.server)
    session.log.append({key: earlier[-1]})
    cell_cache.remember(session, cell, result_of(earlier), earlier)
    return earlier[-1].result


def run_cells(session: Session, cells: Sequence[Cell], policy: Policy) -> list[Result]:
    """Give the cells' results in their order, less those that `maxfail` or a hurry left out.

    A pack that failed although its members pass is run as a case on each pin, and comes last.
    """
    run = _Run(session, Ledger(cells, policy, session.options.repeat, session.options.pack))
    ledger = run.ledger
    run.recall([cell for cell in cells if not cell.settled])
    while batch := next_batch(ledger, session, run.last_run if ledger.waiting else {}):
        run.carry_out(batch)

    if session.watch:
        session.watch.enter(ledger.cells, ledger.attempts)
    results, planned = ledger.results, {cell.id for cell in cells}
    packs = sorted(ledger.cells.keys() - planned, key=lambda cell: (cell.case, cell.flow))
    not_passed = (c for c in packs if c in results and not results[c].succeeded)
    failing = {(cell.case, cell.flow) for cell in not_passed}
    session.notes.extend(
        f"a pack failed once on {pack.pin} in {pack.flow}, and then passed, as did each of its "
        f"members: {pack.case}"
        for pack in sorted(ledger.failed_packs & results.keys())
        if (pack.case, pack.flow) not in failing
    )
    settled = results.keys() - {result.id for result in ledger.unsettled}
    shown = [*(cell.id for cell in cells), *(c for c in packs if (c.case, c.flow) in failing)]
    return [results[cell] for cell in shown if cell in settled]


class _Run:
    """Carries out the batches of one `run_cells`, and enters their attempts in its ledger."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session, self.ledger, self._policy = session, ledger, ledger.policy
        self._tracker = Tracker(session, ledger)
        # The changed functions that no attempt has begun yet, as points of the watch.
        self._unreached = sum(each.start for each in session.watch.edits) if session.watch else 0

    @functools.cached_property
    def last_run(self) -> Results:
        """The project's last results, which say what is slow and what is likely to fail."""
        try:
            return {r.id: r for r in Store(self._session.project.folder).last().results}
        except InputError:
            return {}

    def recall(self, cells: Sequence[Cell]) -> None:
        """Enter the cached results that may stand. A resumed command takes those that it had."""
        session, policy, recalled = self._session, self._policy, {}
        for cell in (cell for cell in cells if cell.id not in self.ledger.results):
            key = _log_key(session, cell, "cached")
            if found := session.log.take(key):
                self.ledger.add(found)
            elif session.log.has(_log_key(session, cell, 0)) or policy.lists_as_flaky(cell.id):
                continue
            elif (found := cell_cache.recall(session, cell)) and self._may_stand(cell, found):
                self.ledger.add(found)
                self._note_reach(found)
                recalled[key] = found
            self._pass_on(cell)
        session.log.append(recalled)

    def carry_out(self, batch: Batch) -> None:
        session, ledger, tracker = self._session, self.ledger, self._tracker
        tasks = []
        for cells, repeat in batch.tasks:
            jobs = []
            for cell in cells:
                if found := session.log.take(_log_key(session, cell, repeat)):
                    self._enter(found)
                else:
                    job = job_for(session, cell, repeat, self._search(cell))
                    jobs.append(dataclasses.replace(job, hurried=bool(self._policy.hurry)))
            tasks += [tuple(jobs)] if jobs else []
        workers = 1 if batch.solo else min(session.options.workers, len(tasks))

        def receive(task: Task, attempts: list[Attempted]) -> bool:
            attempts = [replace(each, workers=workers, solo=batch.solo) for each in attempts]
            cells, repeat = ledger.cells, task[0].server.repeat
            session.log.append({_log_key(session, cells[a.result.id], repeat): a for a in attempts})
            ledger.handed_back |= {job.cell for job in task} - {a.result.id for a in attempts}
            for each in attempts:
                self._enter(each)
                tracker.attempted(each.result)
            return not (self._stops(batch) or any(map(self._needs_its_baseline, attempts)))

        if tasks and not (batch.first and ledger.has_enough):
            if self._policy.hurry and batch.first:
                self._warm_baseline(self._in_order(tasks)[0][0])
            with tracker.batch(batch, [job.cell for task in tasks for job in task]):
                self._dispatch(self._in_order(tasks), workers, receive)

    def _stops(self, batch: Batch) -> bool:
        """Say whether the rest of a batch is left out, because there is enough or no time."""
        ledger, was_late = self.ledger, self.ledger.out_of_time
        if hurry := self._policy.hurry:
            near = hurry.deadline.is_near(bool(ledger.blocking), bool(self._unreached))
            ledger.out_of_time = was_late or near
        return batch.first and (ledger.has_enough or (ledger.out_of_time and not was_late))

    def _needs_its_baseline(self, attempted: Attempted) -> bool:
        """Say whether, in a hurry, a failure is too likely a regression to wait for its round."""
        ledger, result = self.ledger, attempted.result
        before = self._policy.on_baseline(result.id)
        unknown = before in ledger.cells and before not in ledger.results
        suspect = result.failing and not is_likely_to_fail(ledger.cells[result.id])
        return bool(self._policy.hurry) and unknown and suspect and not ledger.out_of_time

    def _warm_baseline(self, job: Job) -> None:
        """Have the baseline take a job's warm-up too. Otherwise a core idles while that is done."""
        cell = self.ledger.cells.get(self._policy.on_baseline(job.cell))
        if cell and not (cell.settled or self._session.on_hosts or self.ledger.attempts):
            with contextlib.suppress(MachineError, OSError):  # Its cells will say so.
                self._session.leases.get(self._session.server(cell.pin)).warm(job.steps)

    def _note_reach(self, attempted: Attempted) -> None:
        if (watch := self._session.watch) and attempted.result.succeeded:
            for report in watch.own(attempted.ran):
                self._unreached &= ~int(report.ran, 16)

    def _may_stand(self, cell: Cell, found: Attempted) -> bool:
        if (watch := self._session.watch) and not watch.may_stand(cell, found, self._session.reads):
            return False
        if (cached := found.result).packed and not dealing.packable(
            self._session, self._policy, cell
        ):
            return False
        return not cached.failing or self._policy.expects(cached, self.ledger.results)

    def _enter(self, attempted: Attempted) -> None:
        ledger, cell = self.ledger, self.ledger.cells[attempted.result.id]
        first = ledger.cells.get(self._policy.on_baseline(cell.id))
        # In a hurry the candidate went first. If it met no change, it has measured the baseline.
        if first and cell.id not in ledger.results and self._reuses(cell, first, attempted):
            cell, attempted = first, _on_pin_of(first, attempted)
        ledger.add(attempted)
        self._note_reach(attempted)
        if not self._policy.lists_as_flaky(cell.id):
            result = ledger.results[cell.id]
            expected = self._policy.expects(result, ledger.results)
            cell_cache.remember(self._session, cell, result, ledger.attempts[cell.id], expected)
        self._pass_on(cell)

    def _pass_on(self, cell: Cell) -> None:
        """Give a result of the baseline to the other pins, where it is sure to be theirs too."""
        ledger = self.ledger
        if cell.id.pin != self._policy.baseline or cell.id not in ledger.results:
            return
        reads = [name for each in ledger.attempts[cell.id] for name in each.reads]
        found = Attempted(replace(ledger.results[cell.id], cached=True, reused=True), reads)
        for pin in ledger.other_pins:
            other = ledger.cells.get(replace(cell.id, pin=pin))
            if other and self._reuses(cell, other, found):
                ledger.add(_on_pin_of(other, found))

    def _reuses(self, source: Cell, target: Cell, found: Attempted) -> bool:
        session, policy = self._session, self._policy
        return (
            policy.reusing
            and target.id not in self.ledger.results
            and not (policy.lists_as_flaky(source.id) or policy.lists_as_flaky(target.id))
            and (not found.result.packed or dealing.packable(session, policy, target))
            and cell_cache.carries_over(session, source, target, found)
        )

    def _search(self, cell: Cell) -> Search:
        """Choose when to look for a culprit. A packed suite has too many old failures for that."""
        results = self.ledger.results
        if (earlier := results.get(cell.id)) and not earlier.packed:
            return "never"
        baseline = results.get(self._policy.on_baseline(cell.id))
        if not cell.suite.packed or (baseline and baseline.succeeded):
            return "always"
        return "never" if self._policy.comparing else "wrong answers"

    def _in_order(self, tasks: list[Task]) -> list[Task]:
        """Sort tasks by server, and on each by the flows that are ready soonest.

        Long tasks go first, so that no worker is left alone with one at the end. In a hurry, the
        baseline's go first, and then the most telling.
        """
        if (policy := self._policy).hurry:
            ranks = {task[0].cell: min(policy.rank(job.cell) for job in task) for task in tasks}
            return sorted(tasks, key=lambda t: (t[0].cell.pin != policy.baseline, ranks[t[0].cell]))
        servers = {server: n for n, server in enumerate(dict.fromkeys(t[0].server for t in tasks))}

        def place(task: Task) -> tuple[int, ...]:
            cell = task[0].cell
            last = self.last_run.get(cell) or self.last_run.get(self._policy.on_baseline(cell))
            seconds = int(last.attempts[0].seconds) if last and last.attempts else 0
            return servers[task[0].server], len(task[0].steps), -len(task), -seconds

        return sorted(tasks, key=place)

    def _dispatch(self, tasks: list[Task], workers: int, receive: Receive) -> None:
        from harness.engine.scheduler import run_locally  # pytest is slow to import.

        if on_hosts := self._session.on_hosts:
            pins = {task[0].cell.pin: self.ledger.cells[task[0].cell].pin for task in tasks}
            on_hosts(pins, tasks, workers, receive)
        else:
            run_locally(self._session, tasks, workers, receive)


def _on_pin_of(cell: Cell, attempted: Attempted) -> Attempted:
    return replace(attempted, result=replace(attempted.result, pin=cell.id.pin))


def _log_key(session: Session, cell: Cell, attempt: int | str) -> str:
    """Name a cell's attempts on the server of a repeat, or its result from the cache."""
    environment = cell.pin.environment and cell.pin.environment.key
    asked = cell_cache.key(session, cell)
    return files.key(context_key(), environment, cell.id.pin, asked, attempt)
