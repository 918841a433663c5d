"""From two wheels and some requirements to the exact version of every package."""

import sys
import tempfile
from dataclasses import dataclass
from datetime import date, timedelta
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from harness import files
from harness.credentials import redact
from harness.envs import uv
from harness.envs.cache import COMPLETE, Cache
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.pins.model import PACKAGES, Binaries, Release
from harness.progress import Progress

_PYTHONS = (f"{sys.version_info.major}.{sys.version_info.minor}", "3.12", "3.11", "3.13", "3.10")
# A release's own companions sometimes reach the index a few days after it.
_GRACE = timedelta(days=7)
# These are chosen by version, never by date: an index of CPU or nightly builds may give no dates.
_BY_VERSION = (*PACKAGES, "torchvision", "torchaudio")


class Resolution(msgspec.Struct, frozen=True):
    python: str
    packages: dict[str, str]
    as_of: str | None
    notes: list[str]


@dataclass(frozen=True)
class Wanted:
    """What an environment must hold. `frozen` is the pin's entry in the lock."""

    binaries: dict[str, Binaries]
    requirements: tuple[str, ...] = ()
    python: str | None = None
    as_of: date | None = None
    frozen: Frozen | None = None

    @property
    def indexes(self) -> tuple[str, ...]:
        return tuple(s.index for s in self.binaries.values() if isinstance(s, Release) and s.index)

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

    def build(folder: Path) -> None:
        with progress.task(f"{label}: resolving"), tempfile.TemporaryDirectory() as scratch:
            resolution = _resolve(wanted, Path(scratch))
        files.write(folder / "resolution.json", msgspec.json.encode(resolution))

    def read(folder: Path) -> Resolution | None:
        try:
            return msgspec.json.decode((folder / "resolution.json").read_bytes(), type=Resolution)
        except (OSError, msgspec.DecodeError):
            return None

    cached = (cache.root / "resolutions" / key / COMPLETE).exists()
    folder = cache.entry("resolutions", key, build, lambda f: bool(read(f)))
    if refresh and cached:  # Over the old answer, which must survive an unreachable index.
        build(folder)
    found = read(folder)
    assert found is not None
    return found


def python_for(wanted: str | None) -> str:
    """The Python of a pin that is free to take any."""
    return wanted or _PYTHONS[0]


def _resolve(wanted: Wanted, scratch: Path) -> Resolution:
    python, released = _python_and_day(wanted, scratch)
    stated = wanted.as_of
    if wanted.frozen:
        stated = date.fromisoformat(wanted.frozen.as_of) if wanted.frozen.as_of else None
    # Old pins rot when their neighbours move on, so they get the packages of their day.
    as_of = stated if stated or wanted.frozen else released and released + _GRACE

    def attempt(as_of: date | None, requirements: tuple[str, ...]) -> dict[str, str]:
        options = [f"--python-version={python}", "--overrides", _overrides(wanted, scratch)]
        if wanted.frozen:
            locked = [f"{name}=={version}" for name, version in wanted.frozen.packages.items()]
            options += ["--constraints", uv.listing(scratch / "locked.txt", locked)]
        if as_of:
            options.append(f"--exclude-newer={as_of.isoformat()}T23:59:59Z")
            options += [f"--exclude-newer-package={name}=false" for name in _BY_VERSION]
        lines = [*map(wanted.line, PACKAGES), *_undeclared(wanted), *requirements]
        return {
            p["name"]: p["version"]
            for p in uv.compile_requirements(scratch, lines, options, wanted.indexes)
        }

    try:
        packages = attempt(as_of, wanted.requirements)
        return Resolution(python, packages, as_of.isoformat() if as_of else None, [])
    except uv.UnresolvableError:
        if as_of is None or wanted.as_of:
            raise
    # The day was our own choice, and something asked for is newer or undated. uv prefers the
    # versions in its output file, so resolving the bare pin first moves only what must move.
    try:
        attempt(as_of, ())
    except MachineError:
        note = f"its packages could not be resolved as of {as_of}, so they are today's"
    else:
        note = f"its extra requirements could not be met as of {as_of}, so they are today's"
    return Resolution(python, attempt(None, wanted.requirements), None, [note])


def _python_and_day(wanted: Wanted, scratch: Path) -> tuple[str, date | None]:
    """Find a Python that both packages have wheels for, and the day the later one came out."""
    chosen = wanted.frozen.python if wanted.frozen else wanted.python
    lines = [wanted.line(package) for package in PACKAGES]
    errors = []
    for python in dict.fromkeys([chosen] if chosen else _PYTHONS):
        options = ["--no-deps", "--only-binary=:all:", f"--python-version={python}"]
        try:
            found = uv.compile_requirements(scratch / python, lines, options, wanted.indexes)
        except uv.UnresolvableError as error:
            errors.append(error)
            continue
        uploads = [[w.get("upload-time") for w in p.get("wheels", [])] for p in found]
        days = [min(times).date() for times in uploads if times and all(times)]
        # A build newer than any release, such as a nightly, belongs with today's packages.
        unreleased = any(Version(s.version).is_prerelease for s in wanted.binaries.values())
        return python, max(days) if days and not unreleased else None
    raise errors[0]


def _overrides(wanted: Wanted, scratch: Path) -> str:
    """Cross executorch's own requirement on torch, and take torch's companions along."""
    torch = Version(wanted.binaries["torch"].version)
    lines = [wanted.line(package) for package in PACKAGES]
    # torchaudio shares torch's number, and torchvision's is 15 ahead (2.7.0 and 0.22.0). Both
    # stopped following at some point, and their last release then serves every later torch.
    stage = torch.public.removeprefix(torch.base_version)
    companions = {"torchaudio": torch.public}
    if torch.major == 2:
        companions["torchvision"] = f"0.{torch.minor + 15}.{torch.micro}{stage}"
    for name, highest in companions.items():
        # An override replaces every other requirement, so the user's own has to go into it.
        asked = [r.specifier for r in map(Requirement, wanted.requirements) if r.name == name]
        ranges = [str(specifier) for specifier in asked if specifier]
        exact = any(text.startswith("==") for text in ranges)
        lines.append(name + ",".join(ranges if exact else [*ranges, f"<={highest}"]))
    return uv.listing(scratch / "overrides.txt", lines)


def _undeclared(wanted: Wanted) -> list[str]:
    """Before 1.0 executorch imports pkg_resources without asking for it; setuptools dropped it."""
    version = Version(wanted.binaries["executorch"].version)
    return ["setuptools<81"] if version.major == 0 else []
