"""From two wheels and some requirements to the exact version of every package."""

import contextlib
import platform
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from harness import files
from harness.credentials import redact
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.kept import crossing, day_for, exactly_required, preferred, write_preferences
from harness.envs.own_index import Located, locate, resolve_around
from harness.envs.venv import OWN_PYTHON
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import PACKAGES, Binaries, Kept, Release
from harness.pins.packages import TRACKED
from harness.progress import Progress

_PYTHONS = (OWN_PYTHON, "3.12", "3.11", "3.13", "3.10")
# A release's own companions sometimes reach the index a few days after it.
_GRACE = timedelta(days=7)
# This one is left out of cache keys, so that the caches that were made on it stay valid.
_FIRST_PLATFORM = ("Linux", "x86_64")


class Resolution(msgspec.Struct, frozen=True):
    """`from_index` names the packages that come from the pin's own indexes."""

    python: str
    packages: dict[str, str]
    as_of: str | None
    notes: list[str]
    from_index: list[str] = []

    def __post_init__(self) -> None:
        """A damaged cache entry must fail to decode."""
        if not all(name in self.packages for name in PACKAGES):
            raise ValueError("a resolution lacks a tracked package")
        for version in (self.python, *self.packages.values()):
            Version(version)


@dataclass(frozen=True)
class Wanted:
    """What an environment must hold. `frozen` is the pin's entry in the lock."""

    binaries: dict[str, Binaries]
    requirements: tuple[str, ...] = ()
    python: str | None = None
    as_of: date | None = None
    frozen: Frozen | None = None
    kept: Kept | None = None

    @property
    def indexes(self) -> tuple[str, ...]:
        return tuple(s.index for s in self.binaries.values() if isinstance(s, Release) and s.index)

    def indexes_for(self, package: str) -> tuple[str, ...]:
        """A tracked package has its own index or none. Any other may come from either's."""
        if package not in self.binaries:
            return self.indexes
        return Wanted({package: self.binaries[package]}).indexes

    @property
    def companions(self) -> dict[str, str]:
        """The packages that must move with these binaries, and the highest version of each."""
        each = (TRACKED[name].companions(Version(s.version)) for name, s in self.binaries.items())
        return {name: highest for found in each for name, highest in found.items()}

    def line(self, package: str) -> str:
        """The requirement that asks for one of the two packages."""
        source = self.binaries[package]
        if isinstance(source, Release):
            return f"{package}=={source.version}"
        location = source.location
        return f"{package} @ {location.as_uri() if isinstance(location, Path) else location}"

    def origins(self) -> list[object]:
        """What, besides names and versions, decides the bytes that get installed."""
        found: list[object] = [uv.index_settings(), [redact(index) for index in self.indexes]]
        if self.indexes:
            found.append([name for name in self.binaries if self.indexes_for(name)])
        if (machine := (platform.system(), platform.machine())) != _FIRST_PLATFORM:
            found.append(machine)
        for source in self.binaries.values():
            if isinstance(source, Release):
                continue
            if isinstance(source.location, str):
                found.append(files.key(source.location))
            elif source.location.is_file():
                found.append(files.file_key(source.location))
            else:
                raise MachineError(f"there is no wheel at {source.location}")
        return found


def resolve(
    wanted: Wanted, cache: Cache, progress: Progress, label: str, refresh: bool = False
) -> Resolution:
    """Resolve once and keep the answer, so that a pin stays as it is and works offline."""
    versions = {name: source.version for name, source in wanted.binaries.items()}
    frozen = msgspec.to_builtins(wanted.frozen)
    python = python_for(wanted.python)
    key = files.key(versions, wanted.origins(), wanted.requirements, python, wanted.as_of, frozen)
    key = files.key(key, wanted.kept) if wanted.kept else key

    def make() -> Resolution:
        doing = " and ".join(f"{name} {version}" for name, version in versions.items())
        with progress.task(f"{label}: resolving {doing}"), tempfile.TemporaryDirectory() as scratch:
            return _resolve(wanted, Path(scratch))

    return cache.value("resolutions", key, Resolution, make, refresh)


def python_for(wanted: str | None) -> str:
    """The Python of a pin that is free to take any."""
    return wanted or _PYTHONS[0]


def _resolve(wanted: Wanted, scratch: Path) -> Resolution:
    """A pin may name a release of a package, such as torchao, that executorch rules out."""
    unbound = wanted.kept.unbound if wanted.kept else ()
    try:
        return _resolve_crossing(wanted, scratch, unbound)
    except uv.UnresolvableError as error:
        names = exactly_required(wanted.requirements)
        with contextlib.suppress(uv.UnresolvableError):
            if names and not wanted.frozen:  # What a lock holds has been accepted before.
                bare = _resolve_crossing(replace(wanted, requirements=()), scratch, ())
                names = [name for name in names if name in bare.packages]
            if names:
                found = _resolve_crossing(wanted, scratch, [*unbound, *names])
                note = f"it overrides what other packages require of {', '.join(names)}"
                return msgspec.structs.replace(found, notes=[*found.notes, note])
        raise error


def _resolve_crossing(wanted: Wanted, scratch: Path, unbound: Sequence[str]) -> Resolution:
    python, wheels = _choose_python(wanted, scratch)
    stated = wanted.as_of
    if wanted.frozen:
        stated = date.fromisoformat(wanted.frozen.as_of) if wanted.frozen.as_of else None
    # Old pins rot when their neighbours move on, so they get the packages of their day.
    as_of = stated if stated or wanted.frozen else day_for(_day_of(wanted, wheels), wanted.kept)
    keeping = preferred(wanted.kept, wanted.binaries)
    own = {name: wheel for name, wheel in wheels.items() if wanted.indexes_for(name)}
    companions = Wanted({name: wanted.binaries[name] for name in own}).companions

    def attempt(
        as_of: date | None, requirements: tuple[str, ...], prefer: dict[str, str]
    ) -> Resolution:
        options = [f"--python-version={python}"]
        if wanted.frozen:
            locked = [f"{name}=={version}" for name, version in wanted.frozen.packages.items()]
            options += ["--constraints", uv.listing(scratch / "locked.txt", locked)]
        if as_of:
            options.append(f"--exclude-newer={as_of.isoformat()}T23:59:59Z")
            # These go by version alone: an index of CPU or nightly builds may give no dates.
            by_version = (*PACKAGES, *wanted.companions)
            options += [f"--exclude-newer-package={name}=false" for name in by_version]
        lines = [*map(wanted.line, PACKAGES), *_undeclared(wanted), *requirements]

        def solve(fixed: dict[str, Located], indexes: tuple[str, ...]) -> dict[str, Located]:
            overrides = crossing(requirements, unbound) | _overrides(wanted)
            overrides |= {n: f"{n} @ {w.url}" for n, w in fixed.items()}
            listed = uv.listing(scratch / "overrides.txt", list(overrides.values()))
            write_preferences(scratch, prefer)
            return locate(scratch, lines, [*options, "--overrides", listed], indexes)

        found, taken = resolve_around(own, wanted.indexes, companions, solve)
        versions = {name: wheel.version for name, wheel in found.items()}
        return Resolution(python, versions, as_of.isoformat() if as_of else None, [], taken)

    try:
        return attempt(as_of, wanted.requirements, keeping)
    except uv.UnresolvableError:
        if as_of is None or wanted.as_of:
            raise
    # The day was our own choice, and something asked for is newer or undated. Resolving the bare
    # pin first moves only what must move.
    try:
        bare = attempt(as_of, (), keeping).packages
    except MachineError:
        bare, note = {}, f"its packages could not be resolved as of {as_of}, so they are today's"
    else:
        note = f"its extra requirements could not be met as of {as_of}, so they are today's"
    found = attempt(None, wanted.requirements, keeping if wanted.indexes else bare | keeping)
    return found if wanted.kept else msgspec.structs.replace(found, notes=[note])


def _choose_python(wanted: Wanted, scratch: Path) -> tuple[str, dict[str, Located]]:
    """Find a Python that both packages have wheels for, and those wheels."""
    chosen = wanted.frozen.python if wanted.frozen else wanted.python
    by_indexes: dict[tuple[str, ...], list[str]] = {}
    for package in PACKAGES:
        by_indexes.setdefault(wanted.indexes_for(package), []).append(wanted.line(package))
    errors = []
    for python in dict.fromkeys([chosen] if chosen else _PYTHONS):
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}"]
        wheels: dict[str, Located] = {}
        try:
            for indexes, lines in by_indexes.items():
                wheels |= locate(scratch / python, lines, options, indexes)
        except uv.UnresolvableError as error:
            errors.append(error)
        else:
            return python, wheels
    raise errors[0]


def _day_of(wanted: Wanted, wheels: dict[str, Located]) -> date | None:
    """A build newer than any release, such as a nightly, belongs with today's packages."""
    days = [wheel.day for wheel in wheels.values() if wheel.day]
    unreleased = any(Version(s.version).is_prerelease for s in wanted.binaries.values())
    return max(days) + _GRACE if days and not unreleased else None


def _overrides(wanted: Wanted) -> dict[str, str]:
    """Cross executorch's own requirement on torch, and take torch's companions along."""
    lines = {package: wanted.line(package) for package in PACKAGES}
    for name, highest in wanted.companions.items():
        # An override replaces every other requirement, so the user's own has to go into it.
        asked = [r.specifier for r in map(Requirement, wanted.requirements) if r.name == name]
        ranges = [str(specifier) for specifier in asked if specifier]
        exact = any(text.startswith("==") for text in ranges)
        lines[name] = name + ",".join(ranges if exact else [*ranges, f"<={highest}"])
    return lines


def _undeclared(wanted: Wanted) -> list[str]:
    each = (TRACKED[name].undeclared(Version(s.version)) for name, s in wanted.binaries.items())
    return [requirement for found in each for requirement in found]
