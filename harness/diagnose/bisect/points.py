"""Turn the two ends on the command line into releases or commits."""

from packaging.version import Version

from harness import files
from harness.credentials import redact
from harness.diagnose.bisect.attempts import Attempts, Point
from harness.diagnose.bisect.history import on_main
from harness.envs.cache import COMPLETE, Cache
from harness.envs.releases import latest_version, releases_between
from harness.errors import InputError, NoSuchCommitError
from harness.pins.model import Build, Commit, Project, Release, binaries_of
from harness.pins.sources import as_version, is_revision


def read_end(text: str) -> Release | str:
    """Read an end as a release or as a git revision. A version has a dot and no leading v."""
    if text == "latest":
        return Release(text)
    if text[:1].isdigit() and "." in text and (version := as_version(text)):
        return Release(version)
    if not is_revision(revision := text.removeprefix("git:")):
        raise InputError(
            f"{text!r} is neither a version, such as 2.6.0, nor a git revision, such as v2.6.0"
        )
    return revision


def to_points(attempts: Attempts, given: list[Release | str], build: bool) -> list[Point]:
    """Resolve the two ends to two releases, or to two commits if either is a revision.

    Beside a revision, a version stands for the commit that its wheel was built from.
    """
    session, source = attempts.session, attempts.pin.sources[attempts.package]
    indexed = _pinned_nightlies(session.project, attempts.package)
    old, new = (
        indexed.get(end.version) or _on_index(attempts, end) if isinstance(end, Release) else end
        for end in given
    )
    if isinstance(old, Release) and isinstance(new, Release):
        return [old, new]
    binaries, patches = binaries_of(source), source.patches if isinstance(source, Commit) else ()
    if build and not isinstance(binaries, Build):  # A pin that is built keeps its own settings.
        binaries = Build()
    try:
        return [Commit(commit_of(attempts, end), binaries, patches) for end in (old, new)]
    except NoSuchCommitError as error:
        raise InputError(str(error)) from None


def commit_of(attempts: Attempts, end: Release | str) -> str:
    """Give the commit of a revision. For a release, give the one its wheel records, or its tag."""
    clone = attempts.session.builder.clone(attempts.package)
    if isinstance(end, Release):
        recorded = attempts.listed(end).record.wheel_commits.get(attempts.package)
        tag = f"v{Version(end.version).public}"
        end = recorded if recorded and (clone.find(recorded) or not clone.find(tag)) else tag
    return on_main(clone, clone.commit(end))


def releases(attempts: Attempts, old: Release, new: Release) -> list[Release]:
    """Give every release from `old` to `new`, which may be the earlier one."""
    low, high = sorted([old, new], key=lambda release: Version(release.version))
    index, versions = low.index or high.index, set[str]()
    project = None
    if declared := attempts.settled.wanted.declared:
        index, project = index or declared.index_of(attempts.package), declared.folder
    for python in {attempts.listed(end).record.python or "" for end in (old, new)}:
        minor = ".".join(python.split(".")[:2])
        versions.update(
            releases_between(attempts.package, low.version, high.version, minor, index, project)
        )
    between = [_on_index(attempts, Release(version)) for version in sorted(versions, key=Version)]
    return [old, *(between if low == old else reversed(between)), new]


def clone_at_hand(project: Project, cache: Cache, package: str) -> bool:
    """Say whether the package's repository is named under `[repos]`, or is already in the cache.

    A search over versions does not clone gigabytes that nobody asked for.
    """
    cached = cache.root / "clones" / files.key(redact(str(project.repos[package]))) / COMPLETE
    return package in files.read_toml(project.file).get("repos", {}) or cached.exists()


def _pinned_nightlies(project: Project, package: str) -> dict[str, Release]:
    """Give the nightlies that pins name with an index, by version. Only that index has them."""
    sources = [pin.sources.get(package) for pin in project.pins.values()]
    nightlies = [s for s in sources if isinstance(s, Release) and Version(s.version).is_prerelease]
    return {Version(nightly.version).public: nightly for nightly in nightlies if nightly.index}


def _on_index(attempts: Attempts, release: Release) -> Release:
    """Resolve `latest`, and use the pin's own index for the pin's wheel and for nightlies."""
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
