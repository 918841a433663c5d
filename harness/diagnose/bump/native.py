"""Find what a bump to an overlay did not run: an overlay takes its native code from a wheel."""

from dataclasses import dataclass

from msgspec.structs import replace
from packaging.version import Version

from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.envs import venv
from harness.envs.clones import Clone
from harness.envs.layout import package_files
from harness.envs.native_files import is_native, is_read_at_run_time, is_shipped
from harness.envs.trees import blob_id
from harness.errors import MachineError
from harness.pins.model import Build, Commit, Source, WorkTree
from harness.results.record import PinRecord, Record


@dataclass(frozen=True)
class _Difference:
    """How one package differs between the pins. `native` counts files, or is None if unknown."""

    python: bool
    native: int | None = 0


def with_untested_code(session: Session, candidate: Candidate, record: Record) -> Record:
    """Fill in `bump.native_untested` and `bump.same_code`."""
    before, after = record.pins[candidate.old.name], record.pins[candidate.new.name]
    if record.bump is None or before.error or after.error:
        return record
    changes, notes = [], list(record.notes)
    for package, (was, now) in record.bump.moves.items():
        source = candidate.moved.get(package)
        if isinstance(source, Commit | WorkTree) and not isinstance(source.binaries, Build):
            changes.append(_compare(session, candidate, package, before, after, notes))
        else:
            rebuilt = source is not None and source != candidate.old.sources.get(package, source)
            changes.append(_Difference(python=was != now or rebuilt))
    # A change to documents alone runs the same code too, but leaves nothing untested.
    same_code = not any(c.python for c in changes) and any(c.native != 0 for c in changes)
    untested = sum(change.native or 0 for change in changes)
    findings = replace(record.bump, native_untested=untested, same_code=same_code)
    return replace(record, bump=findings, notes=notes)


def _compare(
    session: Session,
    candidate: Candidate,
    package: str,
    before: PinRecord,
    after: PinRecord,
    notes: list[str],
) -> _Difference:
    source = candidate.moved[package]
    tree = session.builder.tree(package, source, after.overlays[package].commit)
    laid = {
        installed: file
        for installed, file in package_files(package, tree, ()).items()
        if file and is_shipped(file.path) and is_read_at_run_time(file.path)
    }
    old, new = baseline_ids(session, candidate, package, before), tree.ids()
    if old is not None:
        changed = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        deleted = {p for p in old.keys() - new.keys() if p.endswith(".py")}
        python = {file.path for file in laid.values()} | deleted
        return _Difference(
            python=any(map(is_shipped, changed & python)),
            native=sum(is_native(package, path) for path in changed),
        )

    notes.append(
        f"changes to the native code of {package} did not run, and could not be counted: the "
        f"commit of {package} {before.describe(package)} is not in the repository"
    )
    locked = candidate.frozen.get(candidate.old.name)
    baseline = session.builder.build(candidate.old, session.packages, locked)
    site = venv.site_packages(baseline.python.parents[1])
    # A wheel leaves out some of its tree's files, so one that it lacks is no sign of a change.
    shared = {site / name: file for name, file in laid.items() if (site / name).is_file()}
    return _Difference(any(blob_id(p.read_bytes()) != file.id for p, file in shared.items()), None)


def baseline_ids(
    session: Session, candidate: Candidate, package: str, before: PinRecord
) -> dict[str, str] | None:
    """Give the git id of each of the baseline's files, or None if its commit is unknown."""
    if laid := before.overlays.get(package):
        return session.builder.tree(package, candidate.old.sources[package], laid.commit).ids()
    revisions = [before.wheel_commits.get(package), f"v{Version(before.loaded[package]).public}"]
    return _ids_at(session, package, candidate.moved[package], [r for r in revisions if r])


def _ids_at(
    session: Session, package: str, source: Source, revisions: list[str]
) -> dict[str, str] | None:

    try:
        # A work tree has its own history, so judging it never has to clone the repository.
        clone = (
            Clone(source.path, session.cache, session.progress)
            if isinstance(source, WorkTree)
            else session.builder.clone(package)
        )
    except MachineError:  # The folder is not a git repository.
        return None
    commit = next(filter(None, map(clone.find, revisions)), None)
    return clone.ids(commit) if commit else None
