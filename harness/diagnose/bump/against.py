"""`bump --against`: hold a work tree against the commit that its change started from."""

from dataclasses import replace

import msgspec

from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.errors import InputError
from harness.pins.model import Commit, PinnedBy, WorkTree


def against(session: Session, candidate: Candidate, revision: str) -> Candidate:
    """Make the baseline the tree's merge base with `revision`, over the same wheel as the tree."""
    from harness.envs.work_tree import merge_base  # GitPython is slow to import.

    trees = [(name, s) for name, s in candidate.moved.items() if isinstance(s, WorkTree)]
    if len(trees) != 1:
        raise InputError(
            f"--against {revision} needs one package to move to a work tree, "
            "as in `harness bump executorch=./tree`"
        )
    ((package, tree),) = trees
    base = merge_base(tree.path, revision)
    session.builder.use_repository(package, tree.path)  # It may never have been pushed.
    old = candidate.old.moved(candidate.old.name, {package: Commit(base, tree.binaries)})
    frozen = {
        name: msgspec.structs.replace(locked, commits={**locked.commits, package: base})
        for name, locked in candidate.frozen.items()
    }
    if frozen and any(isinstance(source, PinnedBy) for source in old.sources.values()):
        # That commit may pin another version than the lock has, so the lock is only a preference.
        old, frozen = replace(old, kept=candidate.new.kept), {}
    note = f"{package} of {old.name} is {base[:10]}, the work tree's merge base with {revision}"
    return replace(candidate, old=old, frozen=frozen, notes=(*candidate.notes, note))
