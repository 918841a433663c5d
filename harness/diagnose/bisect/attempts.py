"""Ask for attempts on the pin with one package moved, and keep them so that a search can resume."""

import copy
import queue
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import asdict
from dataclasses import replace as replace_field

from msgspec.structs import replace

from harness import files
from harness.engine.prepare import prepare
from harness.engine.result_cache import ResultCache
from harness.engine.session import Session
from harness.engine.single import SingleAttempts, keep_servers
from harness.engine.timing import timed_attempt
from harness.errors import InputError, MachineError
from harness.pins.lock import read_lock
from harness.pins.model import PACKAGES, Build, Commit, Pin, Release, Source, binaries_of
from harness.plan.cells import Cell, cells_for, plan
from harness.plan.flows import choose_flows
from harness.plan.listed import ListedPin
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import BUILTIN, Suite
from harness.probe.measures import TIMED
from harness.results.attempts import lost
from harness.results.record import WHOLE_SUITE, CellId, Outcome, PinRecord, Result

Point = Release | Commit
Target = tuple[str, str]
"""A case and a flow."""

TRIVIAL_CASES = ("_trivial::double", "_trivial::linear")
_TRIVIAL = Suite(BUILTIN / "_trivial.py", BUILTIN)
_KEPT_STDERR = 2000  # Native code says last what went wrong, which points to its file.


def revision_of(point: Point) -> str:
    return point.version if isinstance(point, Release) else point.revision


def wheel_of(point: Point) -> str | None:
    if isinstance(point, Release):
        return None
    return "build" if isinstance(point.binaries, Build) else point.binaries.version


def name_of(point: Point) -> str:
    if isinstance(point, Release):
        return point.version
    how = "built" if isinstance(point.binaries, Build) else f"over {point.binaries.version}"
    return f"{point.revision[:10]} {how}"


class Attempts:
    """One thread at a time may work on a point. The other package never moves."""

    def __init__(
        self, session: Session, pin: Pin, package: str, measure: str | None = None
    ) -> None:
        if pin.interpreter:
            raise InputError(
                f"pin {pin.name} is an existing interpreter, which is never modified; "
                "choose a pin of versions with --pin"
            )
        self.package, self._session = package, copy.copy(session)
        self.measure = measure
        self._frozen = read_lock(session.project, [pin]).get(pin.name)
        settled = self.settled = session.builder.settle(pin, session.packages, self._frozen)
        exact: dict[str, Source] = {
            name: replace_field(s, revision=settled.commits[name]) if isinstance(s, Commit) else s
            for name, s in settled.sources.items()
        }
        self.pin = pin.moved(pin.name, exact)
        self.examining = False  # Attempts run only eager, as `diagnose/drift.py` has them do.
        self.reading: Callable[[Result], Result] = lambda attempt: attempt
        self.tested: dict[Point, None] = {}
        self._prepared: dict[Point, ListedPin] = {}
        self._ends: list[ListedPin] = []
        self._suites: dict[str, Suite] = {}
        self._engines = {False: SingleAttempts(), True: SingleAttempts()}  # By `examining`.
        self._attempts: dict[Point, dict[str, list[Result]]] = {}
        self._saved: dict[str, dict[str, list[Result]]] = {}
        self._journal, self._key = ResultCache(session.cache, None, session.scratch), ""
        self._writing = threading.Lock()
        self._resumed: set[str] = set()

    def open(self, old: Point, new: Point) -> list[Target]:
        """Set up both ends, take up an interrupted search, and give the selected cells."""
        session, select = self._session, self._session.options.select or ""
        prefix, exact, _ = select.lower().partition("::")
        if exact and " " not in select:  # No other suite need even be listed.
            named = [suite for suite in session.suites if suite.name.lower().endswith(prefix)]
            session.suites = named or session.suites
        self.each([old, new], self._prepare)
        self._ends = [self._prepared[old], self._prepared[new]]
        for end in self._ends:
            if end.record.error:
                raise MachineError(
                    f"{self.package} {end.name} cannot be set up: {end.record.error}"
                )
        cells = plan(self._ends, self._ends[0].name, session.suites, session.flows, select or None)
        self._suites = {c.id.case: c.suite for c in cells if not c.id.case.endswith(WHOLE_SUITE)}
        if not self._suites:
            failure = next(cell.settled for cell in cells if cell.settled)
            raise MachineError(f"neither end has a case to run: {failure.message}")
        self._resume(old, new)
        targets = dict.fromkeys((c.id.case, c.id.flow) for c in cells if c.id.case in self._suites)
        return sorted(targets, key=lambda target: len(session.flow_specs[target[1]].steps))

    def resumed(self, point: Point) -> bool:
        return files.key(point) in self._resumed

    def focus(self, target: Target) -> None:
        """From now on, list no suite but this cell's."""
        self._session.suites = [self._suites[target[0]]]

    def trivial_flow(self, flow: str) -> str:
        if flow != PYTEST.name:
            return flow
        return "aten" if self.package == "torch" else "portable"

    def record(self, point: Point) -> PinRecord:
        return self._prepare(point).record

    def seen(self, point: Point, target: Target, repeats: Iterable[int]) -> list[Result]:
        if point not in self._attempts:
            self._attempts[point] = self._saved.get(files.key(point), {})
        if attempts := self._attempts[point]:
            self.tested.setdefault(point)
        keys = [self._key_of(target, repeat) for repeat in repeats]
        return [self.reading(attempt) for key in keys for attempt in attempts.get(key, [])]

    def attempt(self, point: Point, target: Target, repeat: int) -> None:
        """`repeat` chooses the server, and so the hash seed."""
        self.seen(point, target, ())
        result = self._run(point, target, repeat)
        result = replace(result, graphs={}, stdout="", stderr=result.stderr[-_KEPT_STDERR:])
        with self._writing:
            attempts = self._saved[files.key(point)] = self._attempts[point]
            attempts.setdefault(self._key_of(target, repeat), []).append(result)
            self._journal.put(self._key, self._saved)

    def each(self, points: Sequence[Point], work: Callable[[Point], object]) -> None:
        """Work on several points at once, as far as there are cores."""
        done: queue.Queue[BaseException | None] = queue.Queue()
        compiling = any(wheel_of(point) == "build" for point in points)  # It takes every core.
        slots = threading.Semaphore(1 if compiling else self._session.options.workers)

        def run(point: Point) -> None:
            try:
                with slots:
                    if not self._session.cancelled.is_set():
                        work(point)
                done.put(None)
            except BaseException as error:
                done.put(error)

        try:
            for point in points:  # Daemons, so that an interrupt need not wait for a build.
                threading.Thread(target=run, args=(point,), daemon=True).start()
            for _ in points:
                if error := done.get():
                    raise error
        except BaseException:
            self._session.cancelled.set()
            raise

    def keep_warm(self, points: Collection[Point]) -> None:
        """Let every other point's servers end."""
        keep_servers(self._session, [self._prepared[p] for p in points if p in self._prepared])

    def finish(self) -> None:
        """Only an interrupted search is kept: a failure may have been the machine's."""
        self.keep_warm([])
        self._journal.drop(self._key)

    def _key_of(self, target: Target, repeat: int) -> str:
        return f"{target}{repeat}{' examined' * self.examining}"

    def _resume(self, old: Point, new: Point) -> None:
        session = self._session
        suites = [key for suite, key in session.suite_keys.items() if suite in session.suites]
        suites += [tests.key for end in self._ends for tests in end.collections.values()]
        if not (session.options.cache and all(suites)) or self.measure in TIMED:
            return
        options = {**asdict(session.options), "workers": None, "measure": self.measure}
        flows = [flow.key for flow in session.flow_specs.values()]
        environments = [end.environment and end.environment.key for end in self._ends]
        self._journal = session.results(self._ends[0])
        self._key = files.key("bisect", old, new, environments, suites, flows, options)
        saved, _ = self._journal.get(self._key, dict[str, dict[str, list[Result]]]) or ({}, [])
        for point, attempts in saved.items():
            self._saved[point] = {
                key: [r for r in results if r.outcome is not Outcome.ERROR]
                for key, results in attempts.items()
            }
        self._resumed = {point for point, kept in self._saved.items() if any(kept.values())}
        if saved:
            session.progress.say("resuming an interrupted search; --no-cache starts afresh")

    def _prepare(self, point: Point) -> ListedPin:
        if point not in self._prepared and self.package not in PACKAGES:
            kept = replace_field(self.settled.kept, unbound=(self.package,))
            pin = self.pin.moved(name_of(point), {self.package: point})
            (self._prepared[point],) = prepare(
                self._session, [replace_field(pin, as_of=None, kept=kept)], {}
            )
        if point not in self._prepared:
            wheel = binaries_of(point)
            # The pin's day and lock suit its own wheels, and may not suit others.
            same = wheel == binaries_of(self.pin.sources[self.package])
            pin = self.pin.moved(name_of(point), {self.package: point})
            pin = replace_field(pin, as_of=pin.as_of if same else None)
            frozen = self._frozen if same and not isinstance(wheel, Build) else None
            locked = {pin.name: replace(frozen, commits={})} if frozen else {}
            (self._prepared[point],) = prepare(self._session, [pin], locked)
        return self._prepared[point]

    def _run(self, point: Point, target: Target, repeat: int) -> Result:
        session, listed, (case, flow) = self._session, self._prepare(point), target
        wanted = CellId(listed.name, case, flow)
        if listed.record.error:
            return lost(wanted, listed.record.error, "pin not set up")
        if case in TRIVIAL_CASES:
            session = copy.copy(session)
            session.flow_specs = choose_flows(session.project, (flow,))
            cell = Cell(wanted, _TRIVIAL, listed)
        else:
            # Where the case is not listed, its child says why: it is absent, or its file is broken.
            (cell,) = cells_for([listed], [self._suites[case]], [target])
        if self.measure in TIMED and not cell.settled:
            return timed_attempt(session, cell, [self.measure])
        cell = replace_field(cell, examine=self.examining)
        return self._engines[self.examining].attempt(session, cell, repeat)
