"""Find whose change caused each regression, from pins in which only one package moved.

First each package that the bump names moves alone, with whatever it forces along. Where such a
move is at fault, those others are tried on the baseline without it: together, and then by halves.
A project's own code counts as one package, and so do the many that an update of its lock moves.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from harness.diagnose.bump.candidate import moved_pin
from harness.diagnose.drift import with_examined_answers
from harness.engine.execute import run_cells
from harness.engine.ledger import Policy
from harness.engine.prepare import prepare
from harness.engine.session import Session
from harness.engine.timing import with_timings
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import PACKAGES, Pin, Release, Source
from harness.pins.packages import is_part_of_torch
from harness.plan.cells import cells_for
from harness.probe.measures import TIMED
from harness.results.blame import Crossing
from harness.results.causes import cause_by_cell
from harness.results.culprits import cause_signature
from harness.results.record import (
    PROJECT,
    Bump,
    CellId,
    Outcome,
    PinRecord,
    Record,
    Result,
    Verdict,
)
from harness.results.replays import is_replayed

# One fix would repair all the cells of a cause, so a few of them can speak for the rest.
_CELLS_OF_A_CAUSE = 4
# Each pin is an install. With more packages than this, halving needs fewer.
_MOST_ALONE = 4
_LOCK = "lock"


def blame(session: Session, record: Record, old: Pin, new: Pin, findings: Bump) -> Bump:
    """Run the crossed pairs that a bump's regressions need, and add them to `findings`.

    `assess` works out the blame from them. If none could run, the one package that moved gets the
    blame, or else it is unknown.
    """
    regressed = [r for before, r in record.pairs() if before and r.verdict is Verdict.REGRESSED]
    moved = [
        package
        for package, (was, now) in findings.moves.items()
        if was != now or package == PROJECT or _has_other_source(package, old, new)
    ]
    sole = moved[0] if len(moved) == 1 else "unknown"
    uncrossed = replace(findings, blame={cause_signature(result): sole for result in regressed})
    if not (regressed and moved) or (session.time_is_up and len(moved) > 1):
        return uncrossed
    try:
        crossed = _CrossedRuns(session, record, old, findings).cross(new, moved, sample(record))
    except MachineError as error:  # The verdict stands without the blame.
        session.progress.say(f"could not set up the pins that show whose move is at fault: {error}")
        return uncrossed
    return crossed if crossed.crossed else uncrossed


def _has_other_source(package: str, old: Pin, new: Pin) -> bool:
    """Say whether two pins name different sources. A project's files name none."""
    return package in old.sources and old.sources[package] != new.sources.get(package)


def sample(record: Record) -> list[Result]:
    """Choose a few regressed cells of each cause, spread over its flows, the quickest first."""
    causes = cause_by_cell(record)
    groups: dict[CellId, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    paired = [result for before, result in record.pairs() if before]  # A new file has no pair.
    for result in sorted(paired, key=lambda r: (r.outcome is Outcome.FLAKY, _seconds(r))):
        if result.verdict is Verdict.REGRESSED and not is_replayed(result.flow):
            groups[causes[result.id].example][result.flow].append(result)
    chosen = []
    for flows in groups.values():
        ranked = [pair for results in flows.values() for pair in enumerate(results)]
        chosen += [r for _, r in sorted(ranked, key=lambda pair: pair[0])[:_CELLS_OF_A_CAUSE]]
    return chosen


def _seconds(result: Result) -> float:
    return result.attempts[0].seconds if result.attempts else 0.0


class _CrossedRuns:
    """The runs of a bump's regressed cells on pins in which only some of its packages moved."""

    def __init__(self, session: Session, record: Record, old: Pin, findings: Bump) -> None:
        self._session, self._record, self._old, self._found = session, record, old, findings
        self._before = {result.id: before for before, result in record.pairs() if before}
        self._frozen = _frozen_of(record.pins[old.name])

    def cross(self, new: Pin, moved: list[str], regressed: list[Result]) -> Bump:
        """Move each package alone, and then narrow down what the guilty moves forced along."""
        groups = {package: [package] for package in moved}
        others = [package for package in moved if package not in (*PACKAGES, PROJECT)]
        if new.at != self._old.at and len(others) > _MOST_ALONE:
            groups = {p: group for p, group in groups.items() if p not in others} | {_LOCK: others}
        pins = dict.fromkeys(groups, self._record.pins[new.name])
        if len(groups) > 1:
            self._run([self._alone(new, name, groups) for name in groups], regressed)
            pins = {name: self._found.crossed[f"only-{name}"] for name in groups}
        forced = {name: self._forced(pin, list(groups)) for name, pin in pins.items()}
        self._found = replace(self._found, forced={p: list(each) for p, each in forced.items()})
        at_fault = [self._crossing.movers_at_fault(r, self._before[r.id]) or [] for r in regressed]
        for package, versions in forced.items():
            cells = [r for r, movers in zip(regressed, at_fault, strict=True) if package in movers]
            self._narrow(versions, cells)
        first = self._crossing.lands_first([self._before[r.id] for r in regressed])
        breaking = {replay.package for replay in self._record.replays if replay.regressed}
        return replace(self._found, lands_first=[p for p in first if p not in breaking])

    def _alone(self, new: Pin, name: str, groups: Mapping[str, Sequence[str]]) -> Pin:
        """Give the pin in which only one group of packages has moved, or only the project."""
        if name != PROJECT:
            return dataclasses.replace(self._pin(self._of(new, groups[name])), name=f"only-{name}")
        # The new code keeps the packages that it has added.
        rest = [package for other, group in groups.items() if other != name for package in group]
        ran, back = _frozen_of(self._record.pins[new.name]), self._of(self._old, rest)
        start = new.moved(new.name, self._exact(new))
        return moved_pin(self._session, start, ran, f"only-{name}", back)

    def _of(self, pin: Pin, packages: Sequence[str]) -> dict[str, Source]:
        """Give the source that a pin ran of each of these packages."""
        versions, exact = _frozen_of(self._record.pins[pin.name]).packages, self._exact(pin)
        return {package: exact.get(package) or Release(versions[package]) for package in packages}

    def _narrow(self, versions: Mapping[str, str], regressed: list[Result]) -> None:
        """Run the cells with only these versions moved, and then with each half of them."""
        if not (versions and regressed):
            return
        pin = self._pin({package: Release(version) for package, version in versions.items()})
        if pin.kept:  # The baseline's own packages may rule these versions out.
            pin = dataclasses.replace(pin, kept=dataclasses.replace(pin.kept, unbound=(*versions,)))
        # Two moves may force one package, and a pin has each cell once.
        tried = {(r.case, r.flow) for r in self._found.crossed_results if r.pin == pin.name}
        self._run([pin], [r for r in regressed if (r.case, r.flow) not in tried])
        names, crossing = list(versions), self._crossing
        shown = [r for r in regressed if crossing.shows("+".join(names), r, self._before[r.id])]
        if middle := len(names) // 2:
            for half in (names[:middle], names[middle:]):
                self._narrow({package: versions[package] for package in half}, shown)

    def _forced(self, pin: PinRecord, moved: Sequence[str]) -> dict[str, str]:
        """Give the new version of each package that a move took along."""
        before, after = self._frozen.packages, _frozen_of(pin).packages if pin.frozen else {}
        return {
            package: version
            for package, version in after.items()
            if before.get(package, version) != version
            if package not in (*PACKAGES, *moved) and not is_part_of_torch(package)
        }

    def _pin(self, moves: dict[str, Source]) -> Pin:
        old = self._old.moved(self._old.name, self._exact(self._old))
        return moved_pin(self._session, old, self._frozen, f"only-{'+'.join(moves)}", moves)

    def _exact(self, pin: Pin) -> dict[str, Source]:
        """Give the sources that a pin ran, so that no branch or pin file is followed again."""
        ran = self._record.pins[pin.name]
        return self._session.builder.settle(pin, self._session.packages, _frozen_of(ran)).sources

    def _run(self, pins: list[Pin], regressed: list[Result]) -> None:
        """Set up crossed pins, run the regressed cells on them, and keep the results."""
        session, old, found = self._session, self._old, self._found
        listed = prepare(session, pins, {})
        cells = cells_for(listed, session.suites, [(r.case, r.flow) for r in regressed])
        # A flake may pass once by luck, which would clear the guilty side. One that the baseline
        # has too may fail once by luck, which would accuse the other.
        before = [self._before[r.id] for r in regressed]
        flaky = {(r.case, r.flow) for r in regressed + before if r.outcome is Outcome.FLAKY}
        policy = Policy(
            doubts=lambda first: {cell for cell in first if (cell.case, cell.flow) in flaky},
            alone={cell.id for cell in cells},
        )
        results = run_cells(session, cells, policy)
        results = with_examined_answers(session, cells, [*before, *results], [old.name])
        if slow := [(r.case, r.flow) for r in regressed if set(r.over_budget) & set(TIMED)]:
            listed_old = prepare(session, [old], {old.name: self._frozen})
            timed = cells_for([*listed_old, *listed], session.suites, slow)
            results, _ = with_timings(session, timed, results, old.name)
        self._found = replace(
            found,
            crossed=found.crossed | {pin.name: pin.record for pin in listed},
            crossed_results=[*found.crossed_results, *results[len(before) :]],
        )

    @property
    def _crossing(self) -> Crossing:
        return Crossing.of(self._found, self._record.settings.budgets)


def _frozen_of(pin: PinRecord) -> Frozen:
    return msgspec.convert(pin.frozen, Frozen)
