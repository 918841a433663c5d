"""Read many files of a clone that may be partial, and do without those that cannot be had."""

import contextlib
import os
from collections.abc import Iterable

from harness.envs.clones import Clone
from harness.errors import MachineError

SUBMODULE = "160000"


def entries(clone: Clone, tree: str) -> dict[str, tuple[str, str]]:
    """Give the mode and the object id of each path."""
    found = {}
    for line in os.fsdecode(clone.git("ls-tree", "-r", "-z", tree)).split("\0")[:-1]:
        about, _, path = line.partition("\t")
        mode, _, object_id = about.split()
        found[path] = mode, object_id
    return found


def files_of(clone: Clone, tree: str) -> dict[str, str]:
    """Give the object id of each file, or the commit of each submodule."""
    return {path: object_id for path, (_, object_id) in entries(clone, tree).items()}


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
