"""Read many files of a clone that may be partial, and do without those that cannot be had."""

import contextlib
from collections.abc import Iterable

from harness.envs.clones import Clone
from harness.errors import MachineError

SUBMODULE = "160000"


def fetch(clone: Clone, tree: str) -> set[str]:
    """Fetch the files of `tree` that the clone lacks, all at once. Give the ids still lacking."""
    if not (missing := _missing(clone, tree)):
        return missing
    with contextlib.suppress(MachineError):
        clone.blobs(missing, tree)
    return _missing(clone, tree)


def texts(clone: Clone, ids: Iterable[str]) -> dict[str, str]:
    """Read files of any commits by their ids, leaving out those that cannot be had."""
    if not (wanted := set(ids)):
        return {}
    # A tree of just these files lets git say which it lacks, without fetching them one by one.
    listing = "".join(f"100644 blob {object_id}\t{object_id}\n" for object_id in wanted)
    tree = clone.git("mktree", "--missing", stdin=listing.encode()).decode().strip()
    contents = clone.blobs(wanted - fetch(clone, tree), tree)
    return {object_id: content.decode(errors="replace") for object_id, content in contents.items()}


def _missing(clone: Clone, tree: str) -> set[str]:
    listing = clone.git("rev-list", "--objects", "--no-walk", "--missing=print", tree)
    return {line[1:].decode() for line in listing.splitlines() if line.startswith(b"?")}
