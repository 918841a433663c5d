"""Find the newest pair of releases to which a pin can move.

Pairs are taken from the newest down, by executorch and then by torch. Each is resolved, and only
one that installs is bumped to. A pair that fails says nothing of any other, so none is passed over.
"""

import dataclasses
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from msgspec import Struct, field
from msgspec.structs import replace
from packaging.version import Version

from harness.diagnose.bump.candidate import Candidate, make_candidate
from harness.diagnose.bump.main import bump
from harness.engine.attempt_log import AttemptLog
from harness.engine.session import Session
from harness.envs import uv
from harness.envs.builder import Settled
from harness.envs.installable import strict_versions
from harness.envs.kept import preferred
from harness.envs.releases import latest_anywhere, releases_after
from harness.errors import InputError, MachineError
from harness.pins.lock import read_lock
from harness.pins.model import PACKAGES, Kept, Pin, Release
from harness.results.assess import assess
from harness.results.causes import blocks
from harness.results.record import Record

_MOST_CAUSES = 3
PairVerdict = Literal["can land", "cannot land", "could not tell", "does not install"]
_BY_EXIT_CODE: dict[int, PairVerdict] = {0: "can land", 1: "cannot land", 3: "could not tell"}


class Tried(Struct, frozen=True):
    """What became of one pair. `run` is the id of its bump, if it got as far as one."""

    torch: str
    executorch: str
    verdict: PairVerdict
    reason: str
    run: str | None = None


class Newest(Struct, kw_only=True):
    """The result of the search, as `newest --json` writes it."""

    schema: int = 1
    newest: dict[str, str] | None = None
    tried: list[Tried] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Search:
    """A search from one pin, whose packages are `settled`."""

    session: Session
    pin: Pin
    settled: Settled

    @classmethod
    def starting_at(cls, session: Session, name: str | None) -> "Search":
        project = session.project
        pin = project.pin(name or project.baseline)
        if pin.interpreter or not all(isinstance(s, Release) for s in pin.sources.values()):
            raise InputError(
                f"pin {pin.name} is not a pair of releases, so no release is newer than it; "
                "choose a pin that gives two versions, with --from"
            )
        frozen = read_lock(project, [pin]).get(pin.name)
        return cls(session, pin, session.builder.settle(pin, session.packages, frozen))

    @property
    def start(self) -> dict[str, str]:
        return {package: self.settled.frozen.packages[package] for package in PACKAGES}

    def run(
        self, found: Newest, keep: Callable[[Record], Record]
    ) -> tuple[Candidate, Record] | None:
        """Enter each pair in `found` until one can land, and give that one's bump.

        `keep` stores the record of each bump that is refused.
        """
        pairs, progress = list(self._pairs(found.notes)), self.session.progress
        for number, pair in enumerate(pairs, 1):
            label = f"pair {number} of at most {len(pairs)}, {spelt(pair)}"
            try:
                with progress.task(f"{label}: resolving"):
                    candidate = self._candidate(pair)
            except uv.UnresolvableError as error:
                verdict: PairVerdict = "does not install"
                found.tried.append(Tried(**pair, verdict=verdict, reason=_in_one_line(error)))
            else:
                progress.say(f"{label}: it installs, so the bump runs")
                record = self._bump(candidate)
                found.tried.append(_judged(pair, record))
                if found.tried[-1].verdict == "can land":
                    found.newest = pair
                    return candidate, record
                if error_of_pin := keep(record).pins[record.baseline].error:
                    raise MachineError(f"pin {self.pin.name} could not be set up: {error_of_pin}")
            progress.say(f"{label}: {found.tried[-1].verdict}")
        return None

    def _pairs(self, notes: list[str]) -> Iterator[dict[str, str]]:
        """Yield the pairs in which neither package is older than the pin's, the newest first."""
        python, releases = self.settled.resolution.python, {}
        for package, version in self.start.items():
            with self.session.progress.task(f"listing the releases of {package}"):
                releases[package] = [version, *releases_after(package, version, python)][::-1]
                if Version(latest := latest_anywhere(package)) > Version(releases[package][0]):
                    notes.append(f"{package} {latest} has no wheel for Python {python} here")
        for executorch in releases["executorch"]:
            for torch in releases["torch"]:
                if (pair := {"torch": torch, "executorch": executorch}) != self.start:
                    yield pair

    def _candidate(self, pair: dict[str, str]) -> Candidate:
        """Make the bump to a pair, with the other packages at versions that suit it, or raise."""
        session, pin, before = self.session, self.pin, self.settled
        releases = {package: Release(version) for package, version in pair.items()}
        strict = strict_versions(before, pair, preferred(before.kept, releases))
        moves = [f"{p}=={v}" for p, v in pair.items() if v != self.start[p]]
        candidate = make_candidate(session, moves, pin.name)
        # With torch overridden, a bump may keep a package that has to move with it.
        loose = session.builder.settle(candidate.held, session.packages)
        chosen = loose.frozen.packages
        if any(chosen.get(name, version) != version for name, version in strict.items()):
            strict = strict_versions(before, pair, chosen)
        forced = {name: v for name, v in strict.items() if chosen.get(name, v) != v}
        if not forced:
            return candidate
        if pin.manifest:
            return make_candidate(session, [*moves, *map("=".join, forced.items())], pin.name)
        kept = Kept(tuple(sorted((chosen | strict).items())))
        return dataclasses.replace(candidate, new=dataclasses.replace(candidate.new, kept=kept))

    def _bump(self, candidate: Candidate) -> Record:
        """Run one bump, with nothing left over from the one before."""
        session = dataclasses.replace(self.session, notes=[], log=AttemptLog(self.session.reads))
        try:
            record = bump(session, candidate)
        finally:
            session.leases.keep_only([])
        if not (record.bump and (frozen := record.pins[candidate.new.name].frozen)):
            return record
        # The project's own code requires the old pair, which is what the move is to change.
        theirs = [each for each in record.bump.overrides if each.package in frozen["packages"]]
        return assess(replace(record, bump=replace(record.bump, overrides=theirs)))


def spelt(pair: dict[str, str]) -> str:
    return " + ".join(f"{package} {pair[package]}" for package in PACKAGES)


def _judged(pair: dict[str, str], record: Record) -> Tried:
    """Give a bump's verdict, with the first causes that stand in its way."""
    assert record.bump
    verdict, reasons = _BY_EXIT_CODE[record.exit_code], [record.headline.partition(": ")[2]]
    for cause in [c for c in record.causes if blocks(record, c.status)][:_MOST_CAUSES]:
        blame = f", blame: {cause.blame}" if cause.blame else ""
        reasons.append(f"{cause.signature} ({cause.example.case}{blame})")
    reasons += filter(None, [record.pins[record.bump.candidate].error])
    if record.bump.overrides and verdict == "can land":
        verdict = "does not install"
        reasons = [
            f"{o.package} {o.version} requires {o.requirement}" for o in record.bump.overrides
        ]
    return Tried(**pair, verdict=verdict, reason="; ".join(reasons), run=record.id)


def _in_one_line(error: uv.UnresolvableError) -> str:
    """Give uv's reason without its heading and its frame."""
    reason = re.split(r"No solution found[^\n]*\n(?:\s*cause:)?", str(error))[-1]
    return " ".join(re.sub(r"[│├╰─▶]", "", reason).split())
