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
from harness.envs.trees import Tree, blob_id
from harness.errors import MachineError
from harness.pins.model import Build, Commit, WorkTree
from harness.results.record import Bump, PinRecord


@dataclass(frozen=True)
class ComparedPins:
    """A bump's two pins as they ran, `before` and `after` the move. `notes` collects remarks."""

    session: Session
    candidate: Candidate
    before: PinRecord
    after: PinRecord
    notes: list[str]

    def tree(self, package: str, of_baseline: bool = False) -> Tree | None:
        """Give the source tree that a pin laid over its wheel of a package, if it has one."""
        pin = self.candidate.old if of_baseline else self.candidate.new
        laid = (self.before if of_baseline else self.after).overlays.get(package)
        return (
            self.session.builder.tree(package, pin.sources[package], laid.commit) if laid else None
        )

    def baseline_ids(self, package: str) -> dict[str, str] | None:
        """Give the git id of each of the baseline's files, or None if its commit is unknown."""
        if tree := self.tree(package, of_baseline=True):
            return tree.ids()
        session, source = self.session, self.candidate.moved[package]
        try:
            # A work tree has its own history, so judging it never has to clone the repository.
            clone = (
                Clone(source.path, session.cache, session.progress)
                if isinstance(source, WorkTree)
                else session.builder.clone(package)
            )
        except MachineError:  # The folder is not a git repository.
            return None
        tag = f"v{Version(self.before.loaded[package]).public}"
        revisions = filter(None, [self.before.wheel_commits.get(package), tag])
        commit = next(filter(None, map(clone.find, revisions)), None)
        return clone.ids(commit) if commit else None


@dataclass(frozen=True)
class _Difference:
    """How one package differs between the pins. `native` counts files, or is None if unknown."""

    python: bool
    native: int | None = 0


def with_untested_code(pins: ComparedPins, bump: Bump) -> Bump:
    """Count the native files that changed but did not run, and note if nothing else changed."""
    changes, candidate = [], pins.candidate
    for package, (was, now) in bump.moves.items():
        source = candidate.moved.get(package)
        if isinstance(source, Commit | WorkTree) and not isinstance(source.binaries, Build):
            changes.append(_compare(pins, package))
        else:
            rebuilt = source is not None and source != candidate.old.sources.get(package, source)
            changes.append(_Difference(python=was != now or rebuilt))
    # A change to documents alone runs the same code too, but leaves nothing untested.
    same_code = not any(c.python for c in changes) and any(c.native != 0 for c in changes)
    untested = sum(change.native or 0 for change in changes)
    return replace(bump, native_untested=untested, same_code=same_code)


def _compare(pins: ComparedPins, package: str) -> _Difference:
    """Compare the files of the candidate's overlay of a package with those of the baseline."""
    session, candidate, tree = pins.session, pins.candidate, pins.tree(package)
    assert tree is not None
    laid = {
        installed: file
        for installed, file in package_files(package, tree, ()).items()
        if file and is_shipped(file.path) and is_read_at_run_time(file.path)
    }
    old, new = pins.baseline_ids(package), tree.ids()
    if old is not None:
        changed = {path for path in old.keys() | new.keys() if old.get(path) != new.get(path)}
        deleted = {p for p in old.keys() - new.keys() if p.endswith(".py")}
        python = {file.path for file in laid.values()} | deleted
        return _Difference(
            python=any(map(is_shipped, changed & python)),
            native=sum(is_native(package, path) for path in changed),
        )

    pins.notes.append(
        f"changes to the native code of {package} did not run, and could not be counted: the "
        f"commit of {package} {pins.before.describe(package)} is not in the repository"
    )
    locked = candidate.frozen.get(candidate.old.name)
    baseline = session.builder.build(candidate.old, session.packages, locked)
    site = venv.site_packages(baseline.python.parents[1])
    # A wheel leaves out some of its tree's files, so one that it lacks is no sign of a change.
    shared = {site / name: file for name, file in laid.items() if (site / name).is_file()}
    return _Difference(any(blob_id(p.read_bytes()) != file.id for p, file in shared.items()), None)
