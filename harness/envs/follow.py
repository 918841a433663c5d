"""`pinned_by`: choose one package's source from the pin files of the other."""

from collections.abc import Callable
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.version import Version

from harness import files
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.releases import releases_from_newest
from harness.envs.resolve import python_for
from harness.envs.wheels import wheel_facts
from harness.errors import MachineError
from harness.pins import upstream
from harness.pins.model import Binaries, Commit, Release, Source, other
from harness.pins.packages import TRACKED
from harness.progress import Progress

_MOST_WHEELS_READ = 5


@dataclass(frozen=True)
class Followed:
    """`unreleased` is the source to take where `source` turns out to be on no index yet."""

    source: Source
    notes: tuple[str, ...] = ()
    unreleased: Source | None = None


def follow(leader: str, read: upstream.Reader, wheel: Callable[[], Binaries]) -> Followed:
    """`wheel` gives the binaries to lay a commit over, and is called only if one is named."""
    if not TRACKED[leader].release_pins:
        return Followed(Commit(upstream.pinned_commit(leader, read), wheel()))
    release, notes = upstream.pinned_release(leader, read)
    early = release.index is None and upstream.uses_candidate_index(leader, read)
    candidate = Release(release.version, upstream.CANDIDATE_INDEX) if early else None
    return Followed(release, tuple(notes), candidate)


def paired_release(
    package: str,
    leader: Version,
    python: str | None,
    cache: Cache,
    progress: Progress,
    refresh: bool = False,
) -> Release:
    """Give the newest release of `package` that was built against no later version of the other.

    Several past releases do not say what they were built against, so a table comes first.
    """
    series = (leader.major, leader.minor)
    if known := TRACKED[package].built_against.get(series):
        return Release(known)

    def search() -> str:
        for version in releases_from_newest(package, python, _MOST_WHEELS_READ):
            facts = wheel_facts(package, Release(version), python, cache, progress)
            lowest = _lowest(other(package), facts.requires)
            if lowest and (lowest.major, lowest.minor) <= series:
                return version
        raise MachineError(
            f'no {package} wheel is known to suit {other(package)} {leader}; add binaries = "..."'
        )

    key = files.key(package, series, python_for(python), uv.index_settings())
    return Release(cache.value("pairings", key, str, search, refresh))


def _lowest(package: str, requirements: list[str]) -> Version | None:
    bounds = [
        Version(specifier.version.removesuffix(".*"))
        for requirement in map(Requirement, requirements)
        if requirement.name == package
        for specifier in requirement.specifier
        if specifier.operator in ("==", ">=", "~=")
    ]
    return min(bounds, default=None)
