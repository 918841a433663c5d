"""Resolve two wheels and some requirements into the exact version of every package."""

import contextlib
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness import files
from harness.credentials import redact
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.kept import crossing, day_for, day_of, exactly_required, preferred
from harness.envs.manifest import Declared
from harness.envs.own_index import resolve_around
from harness.envs.pylock import Entries
from harness.envs.uv import OWN_PYTHON, Indexes, Located
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import PACKAGES, Binaries, Kept, Release, Wheel
from harness.pins.packages import TRACKED
from harness.progress import Progress

_PYTHONS = (OWN_PYTHON, "3.12", "3.11", "3.13", "3.10")
# This one is left out of cache keys, so that the caches that were made on it stay valid.
_FIRST_PLATFORM = ("Linux", "x86_64")

Hashes = dict[str, list[str]]
"""By package, the hashes of its files that suit this machine."""
Request = tuple[str, Indexes]
"""A requirement, and the extra indexes that may supply it."""


class Resolution(msgspec.Struct, frozen=True):
    """The exact packages of an environment.

    `from_index` names those that come from the pin's own indexes. `hashes` identifies the files of
    those that could be replaced under the same version. A project's pin has `entries` instead.
    """

    python: str
    packages: dict[str, str]
    as_of: str | None
    notes: list[str]
    from_index: list[str] = []
    hashes: Hashes = {}
    entries: Entries = {}

    def __post_init__(self) -> None:
        """Reject missing packages and bad versions, so that a damaged cache entry is rebuilt."""
        if not all(name in self.packages for name in PACKAGES):
            raise ValueError("a resolution lacks a tracked package")
        for version in (self.python, *self.packages.values()):
            Version(version)


@dataclass(frozen=True)
class Wanted:
    """The inputs of a resolution: the wheels, requirements and Python that a pin asks for.

    `frozen` is the pin's entry in the lock. `last_index` supplies requirements that no other index
    has. `stale` names the packages whose cached metadata uv must not trust. A project's pin
    starts from what is `declared`, which only the pin's `own` requirements may move.
    """

    binaries: dict[str, Binaries]
    requirements: tuple[str, ...] = ()
    python: str | None = None
    as_of: date | None = None
    frozen: Frozen | None = None
    kept: Kept | None = None
    last_index: str | None = None
    stale: tuple[str, ...] = ()
    declared: Declared | None = None
    own: tuple[str, ...] = ()
    apart: bool = False  # It is a flow's own environment, where a project's lock may give way.

    @property
    def stated_python(self) -> str | None:
        """The Python version that the lock, or else the pin, asks for."""
        if self.declared:
            return self.declared.reading.python
        return self.frozen.python if self.frozen else self.python

    @property
    def indexes(self) -> Indexes:
        """The URLs of the extra indexes that this pin names."""
        own = [source.index for source in self.binaries.values() if isinstance(source, Release)]
        return tuple(index for index in (*own, self.last_index) if index)

    def indexes_for(self, package: str) -> Indexes:
        """Give the extra indexes that may supply a package: a tracked one's own, or else all."""
        if package not in self.binaries:
            return self.indexes
        return Wanted({package: self.binaries[package]}).indexes

    @property
    def companions(self) -> dict[str, str]:
        """The packages that must move with these binaries, and the highest version of each."""
        each = (TRACKED[name].companions(Version(s.version)) for name, s in self.binaries.items())
        return {name: highest for found in each for name, highest in found.items()}

    def line(self, package: str) -> str:
        """Give the requirement line that asks for torch or executorch."""
        source = self.binaries[package]
        if isinstance(source, Release):
            return f"{package}=={source.version}"
        location = source.location
        return f"{package} @ {location.as_uri() if isinstance(location, Path) else location}"

    @property
    def requests(self) -> dict[str, Request]:
        """The request for each tracked package."""
        return {name: (self.line(name), self.indexes_for(name)) for name in self.binaries}

    def exact(self, package: str, resolution: Resolution) -> Request:
        """Give the requirement for a resolved package, and the extra indexes that supply it."""
        indexes = self.indexes_for(package) if package in resolution.from_index else ()
        if isinstance(self.binaries.get(package), Wheel):
            return self.line(package), indexes
        return f"{package}=={resolution.packages[package]}", indexes

    def origins(self) -> list[object]:
        """Give the cache-key parts for where packages come from: indexes, platform and wheels."""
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
                raise MachineError(f"there is no wheel at {source.location}; check its path")
        return found


def resolve(
    wanted: Wanted, cache: Cache, progress: Progress, label: str, refresh: bool = False
) -> Resolution:
    """Give the exact versions for `wanted`, cached until `refresh` or until a wheel is replaced."""
    versions = {name: source.version for name, source in wanted.binaries.items()}
    frozen = msgspec.to_builtins(wanted.frozen)
    python = python_for(wanted.python)
    key = files.key(versions, wanted.origins(), wanted.requirements, python, wanted.as_of, frozen)
    key = files.key(key, wanted.kept) if wanted.kept else key

    made = []

    def hashes_of(found: Resolution) -> Hashes:
        names = {*PACKAGES, *(canonicalize_name(Requirement(r).name) for r in wanted.requirements)}
        names = {*found.from_index, *(names & found.packages.keys())}
        exact = {name: wanted.exact(name, found) for name in names}
        return current_hashes(wanted, found.python, cache, exact)

    def make(stale: tuple[str, ...] = ()) -> Resolution:
        doing = " and ".join(f"{name} {version}" for name, version in versions.items())
        with progress.task(f"{label}: resolving {doing}"):
            found = _resolve(replace(wanted, stale=stale))
            made.append(msgspec.structs.replace(found, hashes=hashes_of(found)))
        return made[-1]

    found = cache.value("resolutions", key, Resolution, make, refresh)
    # No hashes at all means that the source has never answered.
    if made or (hashes := hashes_of(found)) in ({}, found.hashes):
        return found
    # The new wheel may have other requirements.
    return cache.value("resolutions", key, Resolution, partial(make, tuple(hashes)), refresh=True)


def current_hashes(
    wanted: Wanted, python: str, cache: Cache, requests: Mapping[str, Request] | None = None
) -> Hashes:
    """Give today's file hashes of the requested packages, or else of the wanted binaries.

    PyPI never replaces a file, so it is not asked. If another source does not answer, its last
    answer stands, except for an unlocked pin whose own index or URL may have a newer wheel.
    """
    asked, must_answer = {}, []
    for name, (line, indexes) in sorted((requests or wanted.requests).items()):
        source = wanted.binaries.get(name)
        if isinstance(source, Wheel) and isinstance(source.location, Path):
            continue  # `origins` has its content.
        own = indexes or isinstance(source, Wheel)
        if own or uv.has_other_indexes():
            asked[name] = line, indexes
        if own and source and not Version(source.version).is_devrelease:  # Nightlies expire.
            must_answer.append(f"{name} {source.version}")
    if not asked:
        return {}

    def ask() -> Hashes:
        found = _locate_alone(asked, python, *uv.refreshing(asked))
        return {name: wheel.hashes for name, wheel in found.items() if wheel.hashes}

    key = files.key(list(by_indexes(asked).values()), wanted.origins(), python)
    try:
        return cache.value("wheel-hashes", key, Hashes, ask, refresh=True)
    except MachineError as error:
        if must_answer and not (wanted.frozen or uv.offline()):
            raise MachineError(
                f"cannot tell whether the wheel of {' or '.join(must_answer)} was replaced; to run "
                f"the cached one, set UV_OFFLINE=1 or use a pins.lock\n{error}"
            ) from None
        return cache.value("wheel-hashes", key, Hashes, dict)


def by_indexes(requests: Mapping[str, Request]) -> dict[Indexes, dict[str, str]]:
    """Group requirements by their extra indexes, so that an index supplies no other package."""
    groups: dict[Indexes, dict[str, str]] = {}
    for name, (line, indexes) in requests.items():
        groups.setdefault(indexes, {})[name] = line
    return groups


def _locate_alone(requests: Mapping[str, Request], python: str, *more: str) -> dict[str, Located]:
    """Find the wheel of each requested package, ignoring its dependencies."""
    options, found = ["--no-deps", f"--python-version={python}", *more], dict[str, Located]()
    for indexes, lines in by_indexes(requests).items():
        found |= uv.locate(lines.values(), options, indexes)
    return found


def python_for(wanted: str | None) -> str:
    """Give the wanted Python version, or else the harness's own."""
    return wanted or _PYTHONS[0]


def _resolve(wanted: Wanted) -> Resolution:
    """Resolve a pin. If that fails, let its exact requirements override other packages' ranges."""
    unbound = wanted.kept.unbound if wanted.kept else ()
    try:
        return _resolve_crossing(wanted, unbound)
    except uv.UnresolvableError as error:
        names = exactly_required(wanted.requirements)
        with contextlib.suppress(uv.UnresolvableError):
            if names and not wanted.frozen:  # What a lock holds has been accepted before.
                bare = _resolve_crossing(replace(wanted, requirements=()), ())
                names = [name for name in names if name in bare.packages]
            if names:
                found = _resolve_crossing(wanted, [*unbound, *names])
                note = f"it overrides what other packages require of {', '.join(names)}"
                return msgspec.structs.replace(found, notes=[*found.notes, note])
        raise error


def _resolve_crossing(wanted: Wanted, unbound: Sequence[str]) -> Resolution:
    """Resolve a pin as of its date, overriding what others require of the `unbound` packages."""
    python, wheels = _choose_python(wanted)
    stated = wanted.as_of
    if wanted.frozen:
        stated = date.fromisoformat(wanted.frozen.as_of) if wanted.frozen.as_of else None
    # Old pins rot when their neighbours move on, so they get the packages of their day.
    day = day_of((s.version for s in wanted.binaries.values()), (w.day for w in wheels.values()))
    as_of = stated if stated or wanted.frozen else day_for(day, wanted.kept)
    keeping = preferred(wanted.kept, wanted.binaries)
    locked = [f"{n}=={v}" for n, v in wanted.frozen.packages.items()] if wanted.frozen else []
    own = {name: wheel for name, wheel in wheels.items() if wanted.indexes_for(name)}
    companions = Wanted({name: wanted.binaries[name] for name in own}).companions

    def attempt(
        as_of: date | None, requirements: tuple[str, ...], prefer: dict[str, str]
    ) -> Resolution:
        options = [f"--python-version={python}", *uv.refreshing(wanted.stale)]
        # These go by version alone: an index of CPU or nightly builds may give no dates.
        options += uv.as_of(as_of, (*PACKAGES, *wanted.companions))
        lines = [*map(wanted.line, PACKAGES), *_undeclared(wanted), *requirements]

        def solve(fixed: dict[str, Located], indexes: Indexes) -> dict[str, Located]:
            overrides = crossing(requirements, unbound) | _overrides(wanted)
            overrides |= {n: f"{n} @ {w.url}" for n, w in fixed.items()}
            listed = overrides.values()
            return uv.locate(lines, options, indexes, prefer, constraints=locked, overrides=listed)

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
        bare, note = {}, f"its packages could not be resolved as of {as_of}, so the newest are used"
    else:
        note = f"its extra requirements could not be met as of {as_of}, so the newest are used"
    found = attempt(None, wanted.requirements, keeping if wanted.indexes else bare | keeping)
    return found if wanted.kept else msgspec.structs.replace(found, notes=[note])


def _choose_python(wanted: Wanted) -> tuple[str, dict[str, Located]]:
    """Find a Python that both packages have wheels for, and those wheels."""
    errors = []
    for python in [wanted.stated_python] if wanted.stated_python else dict.fromkeys(_PYTHONS):
        try:
            return python, _locate_alone(wanted.requests, python, "--only-binary=:all:")
        except uv.UnresolvableError as error:
            errors.append(error)
    raise errors[0]


def _overrides(wanted: Wanted) -> dict[str, str]:
    """Override executorch's torch requirement, and move torchvision and torchaudio with torch."""
    lines = {package: wanted.line(package) for package in PACKAGES}
    for name, highest in wanted.companions.items():
        # An override replaces every other requirement, so the user's own has to go into it.
        asked = [r.specifier for r in map(Requirement, wanted.requirements) if r.name == name]
        ranges = [str(specifier) for specifier in asked if specifier]
        exact = any(text.startswith("==") for text in ranges)
        lines[name] = name + ",".join(ranges if exact else [*ranges, f"<={highest}"])
    return lines


def _undeclared(wanted: Wanted) -> list[str]:
    """Give the requirements that the wanted binaries import but do not declare."""
    each = (TRACKED[name].undeclared(Version(s.version)) for name, s in wanted.binaries.items())
    return [requirement for found in each for requirement in found]
