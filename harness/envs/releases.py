"""Ask an index which releases a package has, and read what a wheel records about itself."""

import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.version import Version

from harness import files
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.resolve import Wanted, current_hashes, python_for
from harness.envs.venv import recorded_commit
from harness.errors import MachineError
from harness.pins.model import Release, other
from harness.pins.packages import TRACKED
from harness.progress import Progress

_OLDEST_PYTHON = "3.10"
_MOST_WHEELS_READ = 5


class WheelFacts(msgspec.Struct, frozen=True):
    """The commit that a wheel was built from, and the requirements that it declares."""

    commit: str | None
    requires: list[str]


def releases_between(
    package: str,
    low: str,
    high: str,
    python: str | None,
    index: str | None = None,
    project: Path | None = None,
) -> list[str]:
    """Give the releases above `low` and below `high` that have a wheel for this machine.

    uv has no command that lists versions, so it is asked for the lowest one again and again. That
    way the answer obeys its settings for indexes, and leaves out what was yanked.
    """
    early = Version(low).is_prerelease or Version(high).is_prerelease
    options = ["--resolution=lowest-direct", f"--python-version={python_for(python)}"]
    options += [f"--prerelease={'allow' if early else 'disallow'}"]
    found = [Version(low).public]
    while True:
        # Not `<`, which would leave out the nightlies that led up to `high`.
        try:
            version = _choose(
                f"{package}>{found[-1]},<={Version(high).public}", options, index, project
            )
        except uv.UnresolvableError:
            return found[1:]
        if version == Version(high).public:
            return found[1:]
        found.append(version)


def releases_after(package: str, version: str, python: str | None) -> list[str]:
    """Give the final releases above `version` that have a wheel for this machine, oldest first."""
    latest = latest_version(package, python)
    if Version(latest) <= Version(version):
        return []
    found = [*releases_between(package, version, latest, python), latest]
    return [release for release in found if not Version(release).is_prerelease]


def latest_version(package: str, python: str | None, index: str | None = None) -> str:
    """Give a package's newest release that has a wheel for this Python on this machine."""
    return _latest(package, [f"--python-version={python_for(python)}"], index)


def latest_anywhere(package: str, index: str | None = None) -> str:
    """Give a package's newest release, whichever Python and platform it is for."""
    options = ["--universal", "--fork-strategy=requires-python"]
    return _latest(package, [*options, f"--python-version={_OLDEST_PYTHON}"], index)


def _choose(
    requirement: str, options: list[str], index: str | None, project: Path | None = None
) -> str:
    """Give the version that uv picks for one requirement, among those that have a wheel."""
    options = ["--no-deps", "--only-binary=:all:", *options]
    options += ["--index-strategy=first-index"] if index else []
    (found,) = uv.locate([requirement], options, (index,) if index else (), None, project).values()
    return Version(found.version).public


def _latest(package: str, options: list[str], index: str | None) -> str:
    options = [*options, "--refresh"]  # uv's own cache may be stale.
    return _choose(package, [*options, "--prerelease=allow"] if index else options, index)


def wheel_facts(wanted: Wanted, cache: Cache, progress: Progress) -> WheelFacts:
    """Read the commit and requirements of the one wheel in `wanted`, without installing a pin.

    The wheel stays in uv's cache for a later install.
    """
    ((package, binaries),), python = wanted.binaries.items(), python_for(wanted.stated_python)
    hashes = current_hashes(wanted, python, cache)

    def read() -> WheelFacts:
        doing = f"reading the wheel of {package} {binaries.version}"
        with progress.task(doing), tempfile.TemporaryDirectory() as site:
            options = ["--no-deps", f"--target={site}", f"--python-version={python}"]
            options += [f"--python={sys.executable}", *uv.refreshing(hashes)]
            uv.install([wanted.line(package)], options, wanted.indexes)
            (wheel,) = distributions(path=[site])
            return WheelFacts(recorded_commit(package, Path(site)), wheel.requires or [])

    key = files.key(package, binaries.version, wanted.origins(), python, *hashes.values())
    return cache.value("wheel-facts", key, WheelFacts, read)


def paired_release(
    package: str,
    leader: Version,
    python: str | None,
    cache: Cache,
    progress: Progress,
    refresh: bool = False,
) -> Release:
    """Give the newest release of `package` that suits version `leader` of the other package.

    It suits if it was built against that version or an earlier one. Several past releases do not
    say what they were built against, so a table comes first.
    """
    series = (leader.major, leader.minor)
    if known := TRACKED[package].built_against.get(series):
        return Release(known)

    def search() -> str:
        options, below = [f"--python-version={python_for(python)}"], ""
        for _ in range(_MOST_WHEELS_READ):
            try:
                version = _choose(package + below, options, None)
            except uv.UnresolvableError:
                break
            facts = wheel_facts(Wanted({package: Release(version)}, python=python), cache, progress)
            lowest = _lowest(other(package), facts.requires)
            if lowest and (lowest.major, lowest.minor) <= series:
                return version
            below = f"<{version}"
        raise MachineError(
            f'no {package} wheel is known to suit {other(package)} {leader}; add binaries = "..."'
        )

    key = files.key(package, series, python_for(python), uv.index_settings())
    return Release(cache.value("pairings", key, str, search, refresh))


def _lowest(package: str, requirements: list[str]) -> Version | None:
    """Give the lowest version of `package` that these requirements name as a bound."""
    bounds = [
        Version(specifier.version.removesuffix(".*"))
        for requirement in map(Requirement, requirements)
        if requirement.name == package
        for specifier in requirement.specifier
        if specifier.operator in ("==", ">=", "~=")
    ]
    return min(bounds, default=None)
