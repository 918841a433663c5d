"""Make attempts on the pin with one package moved to each point of a search."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec

from harness.engine.execute import attempt
from harness.engine.jobs import Attempted
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.engine.timing import timed_attempt
from harness.errors import InputError, MachineError
from harness.parallel import parallel_map
from harness.pins.lock import read_lock
from harness.pins.model import PACKAGES, Build, Commit, Pin, Release, binaries_of
from harness.plan.cells import Cell, ListedPin, cells_for, in_its_environment, plan
from harness.plan.flows import choose_flows
from harness.plan.suites import BUILTIN, Suite
from harness.probe.measures import TIMED
from harness.results.attempts import lost
from harness.results.bisection import step_name
from harness.results.record import WHOLE_SUITE, CellId

Point = Release | Commit
"""A release or a commit of the package that is searched."""

TRIVIAL_CASES = ("_trivial::double", "_trivial::linear")
_TRIVIAL = Suite(BUILTIN / "_trivial.py", BUILTIN)


class Target(NamedTuple):
    """A case and a flow to run at any point. With `examine` only eager runs, to find drift."""

    case: str
    flow: str
    examine: bool = False


class Wanted(NamedTuple):
    """An attempt to make. `repeat` chooses the server, and so the hash seed."""

    point: Point
    target: Target
    repeat: int = 0


NextAttempt = Callable[[], Wanted | None]
"""A rule that reads the attempts so far and gives the next one, or None. It changes nothing."""


def revision_of(point: Point) -> str:
    return point.version if isinstance(point, Release) else point.revision


def wheel_of(point: Point) -> str | None:
    """Give the version of the wheel under a commit, "build" if it is compiled, or else None."""
    if isinstance(point, Release):
        return None
    return "build" if isinstance(point.binaries, Build) else point.binaries.version


def is_overlay(point: Point) -> bool:
    return wheel_of(point) not in (None, "build")


def name_of(point: Point) -> str:
    return step_name(revision_of(point), wheel_of(point))


class Attempts:
    """Makes and stores all attempts of one bisect. Only `package` moves in the pin."""

    def __init__(self, session: Session, pin: Pin, package: str, measure: str | None) -> None:
        if pin.interpreter:
            raise InputError(
                f"pin {pin.name} is an existing interpreter, which is never modified; "
                "choose a pin of versions with --pin"
            )
        self.session, self.package, self.measure = session, package, measure
        self._frozen = read_lock(session.project, [pin]).get(pin.name)
        self.settled = session.builder.settle(pin, session.packages, self._frozen)
        self.pin = pin.moved(pin.name, self.settled.sources)
        self._listed: dict[Point, ListedPin] = {}
        self._suites: dict[str, Suite] = {}
        self.made: dict[Point, dict[Wanted, list[Attempted]]] = {}

    def set_up_ends(self, ends: Sequence[Point]) -> list[Target]:
        """Install both ends, and give the selected cases and flows, cheapest flow first."""
        session, select = self.session, self.session.options.select or ""
        prefix, exact, _ = select.lower().partition("::")
        if exact and " " not in select:  # No other suite need even be listed.
            named = [suite for suite in session.suites if suite.name.lower().endswith(prefix)]
            session = self.session = replace(session, suites=named or session.suites)
        self._at_each(ends, self.listed)
        pins = [self.listed(end) for end in ends]
        for pin in pins:
            if pin.record.error:
                raise MachineError(
                    f"{self.package} {pin.name} cannot be set up: {pin.record.error}"
                )
        cells = plan(pins, pins[0].name, session.suites, session.flows, select or None)
        self._suites = {c.id.case: c.suite for c in cells if not c.id.case.endswith(WHOLE_SUITE)}
        if not self._suites:
            failure = next(cell.settled for cell in cells if cell.settled)
            raise MachineError(f"neither end has a case to run: {failure.message}")
        targets = [Target(c.id.case, c.id.flow) for c in cells if c.id.case in self._suites]
        return sorted(dict.fromkeys(targets), key=lambda each: len(session.flow(each.flow).steps))

    def focus(self, target: Target) -> None:
        """List only this target's suite at the points that are set up from now on."""
        self.session = replace(self.session, suites=[self._suites[target.case]])

    def at(self, point: Point, target: Target, repeats: Iterable[int] = (0,)) -> list[Attempted]:
        """Give the attempts so far at a point and a target, on the servers of these repeats."""
        made = self.made.get(point, {})
        return [each for n in repeats for each in made.get(Wanted(point, target, n), [])]

    def run(self, rules: Iterable[NextAttempt], announce: bool = False) -> list[Point]:
        """Make the attempts that the rules ask for, and give the points that needed any.

        The rules are followed in parallel, so no two of them may ask for the same point.
        """
        due = {wanted.point: rule for rule in rules if (wanted := rule())}

        def follow(point: Point) -> None:
            task = self.session.progress.task(f"{name_of(point)}: testing")
            with task if announce else contextlib.nullcontext():
                while wanted := due[point]():
                    made = self._attempt(wanted)
                    self.made.setdefault(wanted.point, {}).setdefault(wanted, []).append(made)

        self._at_each(list(due), follow)
        return list(due)

    def keep_warm(self, points: Collection[Point]) -> None:
        """End the servers of all points but these."""
        self.session.keep_servers([self._listed[p] for p in points if p in self._listed])

    def listed(self, point: Point) -> ListedPin:
        """Give the pin at a point, with its cases. It is installed when first asked for."""
        if point not in self._listed:
            pin, locked = self.pin.moved(name_of(point), {self.package: point}), {}
            # The pin's day and lock suit its own wheels, and may not suit others.
            if self.package not in PACKAGES:
                kept = replace(self.settled.kept, unbound=(self.package,))
                pin = replace(pin, as_of=None, kept=kept)
            elif binaries_of(point) != binaries_of(self.pin.sources[self.package]):
                pin = replace(pin, as_of=None)
            elif self._frozen and wheel_of(point) != "build":
                locked = {pin.name: msgspec.structs.replace(self._frozen, commits={})}
            (self._listed[point],) = prepare(self.session, [pin], locked)
        return self._listed[point]

    def _at_each(self, points: Sequence[Point], work: Callable[[Point], object]) -> None:
        """Work on several points at once, as far as there are cores."""
        compiling = any(wheel_of(point) == "build" for point in points)  # It takes every core.
        at_once = 1 if compiling else self.session.options.workers
        parallel_map(work, points, at_once, self.session.cancelled)

    def _attempt(self, wanted: Wanted) -> Attempted:
        session, pin, (case, flow, examine) = self.session, self.listed(wanted.point), wanted.target
        cell_id = CellId(pin.name, case, flow)
        if pin.record.error:
            return Attempted(lost(cell_id, pin.record.error, "pin not set up"))
        if case in TRIVIAL_CASES:
            session = replace(session, flow_specs=choose_flows(session.project, (flow,)))
            cell = in_its_environment(Cell(cell_id, _TRIVIAL, pin))
        else:
            # Where the case is not listed, its child says why: it is absent, or its file is broken.
            (cell,) = cells_for([pin], [self._suites[case]], [(case, flow)])
        if cell.settled:
            return Attempted(cell.settled)
        if self.measure in TIMED:
            return Attempted(timed_attempt(session, cell, [self.measure]))
        made = self.made.get(wanted.point, {})
        earlier = [each for key in made if key.target == wanted.target for each in made[key]]
        attempt(session, replace(cell, examine=examine), wanted.repeat, earlier)
        return earlier[-1]
