"""Give a bump a baseline that lacks the change: `--against`, and the check that asks for it."""

import contextlib
import re
from dataclasses import replace

import msgspec

from harness import files
from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.envs.copies import work_tree_of
from harness.envs.git import merge_base, state_of
from harness.envs.layout import package_files
from harness.errors import InputError, MachineError, NoSuchCommitError
from harness.pins.file import parse_project
from harness.pins.lock import Frozen, lock_path, read_lock
from harness.pins.model import Commit, Pin, PinnedBy, Wheel, WorkTree
from harness.tables import Value


def against(session: Session, candidate: Candidate, revision: str) -> Candidate:
    """Make the baseline the change's merge base with `revision`, over the change's own wheel."""
    if not candidate.moved:
        return _project_against(session, candidate, revision)
    trees = [name for name, s in candidate.moved.items() if isinstance(s, WorkTree)]
    changes = trees or [name for name, s in candidate.moved.items() if isinstance(s, Commit)]
    if len(changes) != 1:
        raise InputError(
            f"--against {revision} needs one package to move to a work tree or a git revision, "
            "as in `harness bump executorch=./tree`"
        )
    package, change = changes[0], candidate.moved[changes[0]]
    if isinstance(change, WorkTree):
        start = Commit(merge_base(change.path, revision), change.binaries)
        session.builder.use_repository(package, change.path)  # It may never have been pushed.
        what = "the work tree's merge base with"
    else:
        assert isinstance(change, Commit)
        start = replace(change, revision=_merge_base(session, package, change.revision, revision))
        what = f"the merge base of {change.revision} and"
    base, old = start.revision, candidate.old.moved(candidate.old.name, {package: start})
    frozen = {
        name: msgspec.structs.replace(locked, commits={**locked.commits, package: base})
        for name, locked in candidate.frozen.items()
    }
    if frozen and any(isinstance(source, PinnedBy) for source in old.sources.values()):
        # That commit may pin another version than the lock has, so the lock is only a preference.
        old, frozen = replace(old, kept=candidate.new.kept), {}
    note = f"{package} of {old.name} is {base[:10]}, {what} {revision}"
    return replace(candidate, old=old, frozen=frozen, notes=(*candidate.notes, note))


def _project_against(session: Session, candidate: Candidate, revision: str) -> Candidate:
    """Compare the user's own project as it is with its files at the merge base."""
    pin, frozen = candidate.old, candidate.frozen
    if not pin.home:
        raise InputError(
            f"--against {revision} with no package judges a project's own files, but pin "
            f'{pin.name} has none; give it project = "." or requirements = "FILE", or name a '
            "package, as in `harness bump executorch=./tree`"
        )
    if not (top := pin.home.is_dir() and work_tree_of(pin.home.resolve())):
        raise InputError(f"--against {revision}: {pin.home} is not in a git work tree")
    base = merge_base(top, revision)
    old, new = replace(pin, at=base), replace(pin, name=candidate.new.name, at=None)
    frozen = {name: locked for locked in frozen.values() for name in (old.name, new.name)}
    if then := _pin_at(session, old):
        old, frozen = then[0], {n: f for n, f in frozen.items() if n != old.name} | then[1]
    with contextlib.suppress(MachineError):  # The run will say why the baseline cannot be set up.
        settled = session.builder.settle(old, session.packages, frozen.get(old.name))
        # What suites add stays as it is. Without a lock, the work tree gets what a user would.
        if (declared := settled.wanted.declared) and declared.reading.lock:
            new = replace(new, kept=settled.kept)
    note = f"the project of {old.name} is {base[:10]}, the work tree's merge base with {revision}"
    return replace(candidate, old=old, new=new, frozen=frozen, notes=(*candidate.notes, note))


def _pin_at(session: Session, pin: Pin) -> tuple[Pin, dict[str, Frozen]] | None:
    """Give a pin and its lock as its commit had them, since the change may be to those files.

    Give None where that commit had no such pin of the project.
    """
    assert pin.home
    file, copy = session.project.file, session.builder.copies.take(pin, pin.home)
    with contextlib.suppress(InputError, ValueError):  # The pins file may lie outside the copy.
        project = parse_project(Value(files.read_toml(copy.of(file)), file))
        if (then := project.pin(pin.name)).home:
            frozen = read_lock(project, [then], copy.of(lock_path(project)))
            return replace(then, at=pin.at), frozen
    return None


def check_baseline_lacks_the_change(session: Session, candidate: Candidate) -> None:
    """Refuse a move to what the pin already follows: a work tree, a branch or a wheel file.

    Both sides would have the change, so whatever it broke would count as already failing.
    A release, a tag, a hash or a locked commit holds still, and may be run against itself.
    """
    old = candidate.old
    for package, new in candidate.moved.items():
        source = old.sources.get(package)
        if isinstance(source, Wheel) and isinstance(new, Wheel) and _same_wheel(source, new):
            raise MachineError(
                f"pin {old.name} already has this wheel of {package}, so nothing would be "
                "compared; pin the wheel from before the change, or judge its work tree with "
                f"`harness bump {package}=./tree --against REV`"
            )
        if not (isinstance(source, Commit | WorkTree) and isinstance(new, Commit | WorkTree)):
            continue
        try:
            same = _follows(session, candidate, package) and _same_code(
                session, package, source, new
            )
        except MachineError:
            continue  # The run will say which pin cannot be set up.
        if same:
            followed = "work tree" if isinstance(source, WorkTree) else "unlocked branch"
            raise MachineError(
                f"pin {old.name} follows its {followed} of {package}, and so already has this "
                "very code: whatever it breaks would count as already failing; add --against REV "
                "to compare it with the commit that the change started from"
            )


def _merge_base(session: Session, package: str, change: str, revision: str) -> str:
    clone = session.builder.clone(package)
    ours = clone.commit(change)
    try:
        theirs = clone.commit(revision)
    except NoSuchCommitError as error:
        raise InputError(f"--against {revision}: {error}") from None
    try:
        return clone.git("merge-base", ours, theirs).decode().strip()
    except MachineError:
        raise InputError(f"--against {revision}: {change} shares no history with it") from None


def _same_wheel(old: Wheel, new: Wheel) -> bool:
    paths = [w.location for w in (old, new) if not isinstance(w.location, str)]
    readable = len(paths) == 2 and all(path.is_file() for path in paths)
    return readable and files.file_key(paths[0]) == files.file_key(paths[1])


def _follows(session: Session, candidate: Candidate, package: str) -> bool:
    """Say whether the baseline's code of a package can change without an edit to the pin."""
    source = candidate.old.sources[package]
    if not isinstance(source, Commit):
        return True
    name = re.split(r"[~^@]", source.revision)[0]
    if candidate.frozen or re.fullmatch(r"[0-9a-f]{7,40}", name):
        return False
    return not session.builder.clone(package).find(f"refs/tags/{name.removeprefix('refs/tags/')}")


def _same_code(session: Session, package: str, *sources: Commit | WorkTree) -> bool:
    """Say whether two sources are one folder, or are at one commit and have the same Python."""

    folders = [source.path.resolve() for source in sources if isinstance(source, WorkTree)]
    if len(folders) == 2 and folders[0] == folders[1]:
        return True
    commits = [
        state_of(source.path, ())[0]
        if isinstance(source, WorkTree)
        else session.builder.clone(package).commit(source.revision)
        for source in sources
    ]
    if commits[0] != commits[1]:
        return False
    old, new = (
        package_files(package, session.builder.tree(package, source, commits[0]), ())
        for source in sources
    )
    return old == new
