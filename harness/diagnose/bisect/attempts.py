"""Make attempts on the pin with one package moved to each point of a search."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace as replace_field

from msgspec.structs import replace

from harness.engine.execute import attempt
from harness.engine.jobs import Attempted
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.engine.timing import timed_attempt
from harness.errors import InputError, MachineError
from harness.parallel import parallel_map
from harness.pins.lock import read_lock
from harness.pins.model import PACKAGES, Build, Commit, Pin, Release, Source, binaries_of
from harness.plan.cells import Cell, ListedPin, cells_for, plan
from harness.plan.flows import choose_flows
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import BUILTIN, Suite
from harness.probe.measures import TIMED
from harness.results.attempts import lost
from harness.results.record import WHOLE_SUITE, CellId, PinRecord, Result

Point = Release | Commit
Target = tuple[str, str]
"""A case and a flow."""

TRIVIAL_CASES = ("_trivial::double", "_trivial::linear")
_TRIVIAL = Suite(BUILTIN / "_trivial.py", BUILTIN)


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
        self.package, self._session = package, session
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
        self._made: dict[Point, dict[tuple[Target, bool], list[Attempted]]] = defaultdict(
            lambda: defaultdict(list)
        )
        self._attempts: dict[Point, dict[str, list[Result]]] = defaultdict(dict)

    def open(self, old: Point, new: Point) -> list[Target]:
        """Set up both ends, and give the selected cells."""
        session, select = self._session, self._session.options.select or ""
        prefix, exact, _ = select.lower().partition("::")
        if exact and " " not in select:  # No other suite need even be listed.
            named = [suite for suite in session.suites if suite.name.lower().endswith(prefix)]
            session = self._session = replace_field(session, suites=named or session.suites)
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
        targets = dict.fromkeys((c.id.case, c.id.flow) for c in cells if c.id.case in self._suites)
        return sorted(targets, key=lambda target: len(session.flow(target[1]).steps))

    def resumed(self, point: Point) -> bool:
        """Say whether any attempt at a point comes from a search that was interrupted."""
        return any(each.resumed for made in self._made[point].values() for each in made)

    def focus(self, target: Target) -> None:
        """From now on, list no suite but this cell's."""
        self._session = replace_field(self._session, suites=[self._suites[target[0]]])

    def trivial_flow(self, flow: str) -> str:
        if flow != PYTEST.name:
            return flow
        return "aten" if self.package == "torch" else "portable"

    def record(self, point: Point) -> PinRecord:
        return self._prepare(point).record

    def seen(self, point: Point, target: Target, repeats: Iterable[int]) -> list[Result]:
        if attempts := self._attempts[point]:
            self.tested.setdefault(point)
        keys = [self._key_of(target, repeat) for repeat in repeats]
        return [self.reading(attempt) for key in keys for attempt in attempts.get(key, [])]

    def attempt(self, point: Point, target: Target, repeat: int) -> None:
        """`repeat` chooses the server, and so the hash seed."""
        result = self._run(point, target, repeat)
        self._attempts[point].setdefault(self._key_of(target, repeat), []).append(result)

    def each(self, points: Sequence[Point], work: Callable[[Point], object]) -> None:
        """Work on several points at once, as far as there are cores."""
        compiling = any(wheel_of(point) == "build" for point in points)  # It takes every core.
        at_once = 1 if compiling else self._session.options.workers
        parallel_map(work, points, at_once, self._session.cancelled)

    def keep_warm(self, points: Collection[Point]) -> None:
        """Let every other point's servers end."""
        self._session.keep_servers([self._prepared[p] for p in points if p in self._prepared])

    def _key_of(self, target: Target, repeat: int) -> str:
        return f"{target}{repeat}{' examined' * self.examining}"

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
            session = replace_field(session, flow_specs=choose_flows(session.project, (flow,)))
            cell = Cell(wanted, _TRIVIAL, listed)
        else:
            # Where the case is not listed, its child says why: it is absent, or its file is broken.
            (cell,) = cells_for([listed], [self._suites[case]], [target])
        if self.measure in TIMED and not cell.settled:
            return timed_attempt(session, cell, [self.measure])
        cell = replace_field(cell, examine=self.examining)
        return attempt(session, cell, repeat, self._made[point][target, self.examining])
