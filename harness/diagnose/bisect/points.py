"""From the two ends on the command line to releases or commits."""

from packaging.version import Version

from harness import files
from harness.credentials import redact
from harness.diagnose.bisect.attempts import Attempts, Point
from harness.diagnose.bisect.history import on_main
from harness.diagnose.other_packages import release_of
from harness.engine.session import Session
from harness.envs.cache import COMPLETE, Cache
from harness.envs.releases import latest_version, releases_between
from harness.errors import InputError, NoSuchCommitError
from harness.pins.model import Build, Commit, Project, Release, binaries_of
from harness.pins.sources import as_version, is_revision


def read_end(text: str) -> Release | str:
    """Give a release, or else a revision. A leading v makes it a tag, and a hash has no dot."""
    if text == "latest":
        return Release(text)
    if text[:1].isdigit() and "." in text and (version := as_version(text)):
        return Release(version)
    if not is_revision(revision := text.removeprefix("git:")):
        raise InputError(
            f"{text!r} is neither a version, such as 2.6.0, nor a git revision, such as v2.6.0"
        )
    return revision


def other_releases(session: Session, attempts: Attempts, old: str, new: str) -> tuple[Point, Point]:
    """Read the ends for a package that has releases only."""
    first, last = (release_of(session, attempts.settled, attempts.package, e) for e in (old, new))
    return first, last


def to_points(
    session: Session, attempts: Attempts, ends: list[Release | str], build: bool
) -> tuple[Point, Point]:
    """Beside a revision, a version stands for the commit that its wheel was built from."""
    source = attempts.pin.sources[attempts.package]
    indexed = _on_their_own_index(session.project, attempts.package)
    ends = [
        indexed.get(end.version) or _on_index(attempts, end) if isinstance(end, Release) else end
        for end in ends
    ]
    old, new = ends
    if isinstance(old, Release) and isinstance(new, Release):
        return old, new

    clone = session.builder.clone(attempts.package)
    points = []
    for end in ends:
        try:
            commit = (
                clone.commit(end) if isinstance(end, str) else commit_of(session, attempts, end)
            )
        except NoSuchCommitError as error:
            raise InputError(str(error)) from None
        patches = source.patches if isinstance(source, Commit) else ()
        points.append(Commit(commit, Build() if build else binaries_of(source), patches))
    return points[0], points[1]


def commit_of(session: Session, attempts: Attempts, release: Release) -> str:
    """Give the commit that a wheel records, or else that of its tag."""
    clone = session.builder.clone(attempts.package)
    recorded = attempts.record(release).wheel_commits.get(attempts.package)
    tag = f"v{Version(release.version).public}"
    if recorded and (clone.find(recorded) or not clone.find(tag)):
        return on_main(clone, clone.commit(recorded))
    return clone.commit(tag)


def releases(attempts: Attempts, old: Release, new: Release) -> list[Release]:
    """Give every release from `old` to `new`, which may be the earlier one."""
    low, high = sorted([old, new], key=lambda release: Version(release.version))
    index, versions = low.index or high.index, set[str]()
    for python in {attempts.record(end).python or "" for end in (old, new)}:
        minor = ".".join(python.split(".")[:2])
        versions.update(releases_between(attempts.package, low.version, high.version, minor, index))
    between = [_on_index(attempts, Release(version)) for version in sorted(versions, key=Version)]
    return [old, *(between if low == old else reversed(between)), new]


def clone_at_hand(project: Project, cache: Cache, package: str) -> bool:
    """A search over versions does not clone gigabytes that nobody asked for."""
    cached = cache.root / "clones" / files.key(redact(str(project.repos[package]))) / COMPLETE
    return package in files.read_toml(project.file).get("repos", {}) or cached.exists()


def _on_their_own_index(project: Project, package: str) -> dict[str, Release]:
    """A nightly that some pin names is to be had only from that pin's index."""
    sources = [pin.sources.get(package) for pin in project.pins.values()]
    nightlies = [s for s in sources if isinstance(s, Release) and Version(s.version).is_prerelease]
    return {Version(nightly.version).public: nightly for nightly in nightlies if nightly.index}


def _on_index(attempts: Attempts, release: Release) -> Release:
    """A pin's own index is for its own wheel and for nightlies."""
    if attempts.package not in attempts.pin.sources:
        return release
    wheel = binaries_of(attempts.pin.sources[attempts.package])
    index = wheel.index if isinstance(wheel, Release) else None
    if release.version == "latest":
        return Release(latest_version(attempts.package, attempts.pin.python, index), index)
    version = Version(release.version)
    if isinstance(wheel, Release) and release.version == Version(wheel.version).public:
        return wheel
    return Release(release.version, index if version.is_prerelease or version.local else None)
