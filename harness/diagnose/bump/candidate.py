"""Read the moves on the command line, and make the candidate pin."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import Version

from harness.engine.session import Session
from harness.envs.builder import Settled
from harness.envs.releases import latest_anywhere, latest_version
from harness.errors import InputError, MachineError, unknown
from harness.pins.lock import Frozen, read_lock
from harness.pins.model import (
    PACKAGES,
    Build,
    Commit,
    Pin,
    PinnedBy,
    Release,
    Source,
    WorkTree,
    binaries_of,
)
from harness.pins.packages import is_part_of_torch
from harness.pins.sources import as_version, is_revision, parse_source
from harness.results.record import PROJECT, PinRecord
from harness.tables import Value


@dataclass(frozen=True)
class Candidate:
    """A proposed move: `new` is `old` with the `moved` sources. `frozen` is `old`'s lock entry."""

    old: Pin
    new: Pin
    moved: dict[str, Source]
    frozen: dict[str, Frozen]
    notes: tuple[str, ...] = ()

    @property
    def held(self) -> Pin:
        """The candidate pin to run, in which each branch that does not move is at its lock."""
        locked = self.frozen.get(self.old.name) if self.moved else None
        held: dict[str, Source] = {
            package: replace(source, revision=locked.commits[package])
            for package, source in self.new.sources.items()
            if locked and package not in self.moved and isinstance(source, Commit)
        }
        return self.new.moved(self.new.name, held)

    def moves(self, before: PinRecord, after: PinRecord) -> dict[str, tuple[str, str]]:
        """Give what each package that moved was in the two pins, as they ran."""
        named = [*self.moved, *(_changed_by_project(before, after) if not self.moved else ())]
        return {
            package: (before.describe(package), after.describe(package))
            for package in dict.fromkeys([*PACKAGES, *named])
            if package in named or before.describe(package) != after.describe(package)
        }


def _changed_by_project(before: PinRecord, after: PinRecord) -> list[str]:
    """Name the packages that a project's own files have moved, and the project if it changed."""
    if not (before.frozen and after.frozen and before.project and after.project):
        return []
    old, new = before.frozen["packages"], after.frozen["packages"]
    moved = [package for package in new if old.get(package, new[package]) != new[package]]
    moved = [package for package in moved if not ("torch" in moved and is_part_of_torch(package))]
    was, now = before.project, after.project
    changed = was.code != now.code or (was.content != now.content and not moved)
    return [*moved, PROJECT] if changed else moved


def make_candidate(session: Session, moves: Sequence[str], start: str | None = None) -> Candidate:
    """Apply `moves`, each `PACKAGE=SOURCE`, to the pin `start` or else to the baseline."""
    project = session.project
    old = project.pin(start or project.baseline)
    if old.interpreter:
        raise InputError(
            f"pin {old.name} is an existing interpreter, which cannot be bumped; "
            "choose a pin that gives versions, with --from"
        )
    frozen = read_lock(project, [old])
    moved: dict[str, Source] = {}
    notes: list[str] = []
    for package, text in _split(moves).items():
        if package not in PACKAGES:
            settled = session.builder.settle(old, session.packages, frozen.get(old.name))
            moved[package] = release_of(session, settled, package, text)
            continue
        current = old.sources.get(package)
        if text == "latest" or current is None or isinstance(current, PinnedBy):
            settled = session.builder.settle(old, session.packages, frozen.get(old.name))
            current = settled.sources[package]
        moved[package] = (
            _latest(package, old, settled, notes)
            if text == "latest"
            else parse_target(package, text, current)
        )
    name = next(n for n in ("candidate", f"{old.name}-candidate") if n != old.name)
    new = moved_pin(session, old, frozen.get(old.name), name, moved)
    return Candidate(old, new, moved, frozen, tuple(notes))


def moved_pin(
    session: Session, old: Pin, frozen: Frozen | None, name: str, moved: dict[str, Source]
) -> Pin:
    """Give `old` with these moves. Its other packages stay, unless the moves force them along."""
    same_wheels = _same_wheels(old, moved)
    # A day that suited the old wheels may be before the new ones' dependencies existed.
    new = replace(old.moved(name, moved), as_of=old.as_of if same_wheels or old.manifest else None)
    if same_wheels and not frozen:
        return new  # It resolves as `old` does.
    try:
        return replace(new, kept=session.builder.settle(old, session.packages, frozen).kept)
    except MachineError:
        return new  # The run will say why the baseline cannot be set up.


def parse_target(package: str, text: str, current: Source) -> Source:
    """Read what follows `PACKAGE=`: a version, VERSION@INDEX, a wheel, a folder or a revision."""
    binaries = binaries_of(current)
    index = binaries.index if isinstance(binaries, Release) else None
    # A hash may be all digits, or look like 1234567b0; a version has a dot.
    if (version := as_version(text)) and "." in text:
        unreleased = Version(version).is_prerelease or Version(version).local
        return Release(version, index if unreleased else None)
    number, _, url = text.partition("@")
    if as_version(number) and "://" in url:
        table = {"version": number, "index": url}
        return parse_source(package, Value(table, Path.cwd() / "bump", package))
    if text.endswith(".whl") or "://" in text:
        return parse_source(package, Value({"wheel": text}, Path.cwd() / "bump", package))
    if text.startswith((".", "/", "~")):
        if isinstance(binaries, Build):
            raise InputError(
                f"{package}={text}: a folder takes its native code from a wheel, but this pin "
                f"builds {package} from source; give a git revision instead"
            )
        return WorkTree(Path(os.path.abspath(os.path.expanduser(text))), binaries)
    revision = text.removeprefix("git:")
    if not is_revision(revision):
        raise InputError(
            f"{package}={text}: give a version, latest, a git revision, a wheel or a ./folder"
        )
    return Commit(revision, binaries, current.patches if isinstance(current, Commit) else ())


def _split(moves: Sequence[str]) -> dict[str, str]:
    """Parse `PACKAGE=SOURCE` arguments into the source's text for each package."""
    targets = {}
    for move in moves:
        name, _, text = move.partition("=")
        if not (package := package_name(name.strip())):
            raise InputError(f"{move!r} is not a move; write PACKAGE=SOURCE, e.g. torch=2.16.0")
        if package in targets:
            raise InputError(f"{package} is named twice; give each package one move")
        targets[package] = text.lstrip("= ")
    return targets


def _latest(package: str, old: Pin, settled: Settled, notes: list[str]) -> Release:
    """Give the newest release that the pin can install, and say so where a newer one exists."""
    binaries, python = binaries_of(settled.sources[package]), settled.resolution.python
    index = binaries.index if isinstance(binaries, Release) else None
    usable, newest = latest_version(package, python, index), latest_anywhere(package, index)
    if Version(newest) <= Version(usable):
        return Release(usable, index)
    why = f"{package} {newest} has no wheel for Python {python} on this platform"
    if Version(usable) <= Version(settled.frozen.packages[package]):
        remedy = (
            f"change python in [pins.{old.name}]"
            if old.python
            else f"write {package}={newest} to let the pin choose another Python"
        )
        raise MachineError(f"{package}=latest has nothing newer to test: {why}; {remedy}")
    notes.append(f"{package}=latest took {usable}, because {why}")
    return Release(usable, index)


def _same_wheels(old: Pin, sources: dict[str, Source]) -> bool:
    """Say whether these moves leave the pin's wheels as they are, and change only overlays."""
    return all(
        package in PACKAGES
        and not isinstance(current := old.sources.get(package), PinnedBy | None)
        and binaries_of(current) == binaries_of(source)
        for package, source in sources.items()
    )


def package_name(text: str) -> str | None:
    """Give a package's name as an index spells it, or None if `text` is not a valid name."""
    try:
        return canonicalize_name(text, validate=True)
    except InvalidName:
        return None


def release_of(session: Session, settled: Settled, package: str, text: str) -> Release:
    """Read a version, or `latest`, of an installed package other than torch and executorch."""
    present = settled.resolution.packages
    if package not in present:
        problem = unknown("package", package, dict.fromkeys([*PACKAGES, *present]))
        raise InputError(f"{problem}\nTo add a package to the pin, name it in the pin's `with`")
    python = settled.resolution.python
    version = latest_version(package, python) if text == "latest" else as_version(text)
    if not version:
        raise InputError(
            f"{package} {text!r}: give a version or latest; only torch and executorch can be "
            "a git revision, a wheel or a folder"
        )
    for need in map(Requirement, session.packages):
        ours = canonicalize_name(need.name) == package and not need.marker
        if ours and not need.specifier.contains(version, prereleases=True):
            raise InputError(
                f"{package} {version}: a suite or flow needs {need}; widen that, or move it into "
                "the pin's `with`"
            )
    return Release(version)
