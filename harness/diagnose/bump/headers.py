"""List the copies of torch headers that a bump of torch makes stale in an executorch tree."""

from collections.abc import Collection
from pathlib import Path

from msgspec.structs import replace

from harness.diagnose.bump.candidate import Candidate
from harness.diagnose.bump.native import baseline_ids
from harness.engine.session import Session
from harness.envs.trees import Tree, blob_id
from harness.errors import MachineError
from harness.pins.model import Pin
from harness.results.record import PinRecord, Record

COPIES = "runtime/core/portable_type/c10"
"""Below this folder, each copy has the path that its original has in torch."""


def with_headers(session: Session, candidate: Candidate, record: Record) -> Record:
    """Fill in `bump.headers`, if executorch is a commit or a tree. The verdict ignores them."""
    before, after = record.pins[candidate.old.name], record.pins[candidate.new.name]
    if record.bump is None or "torch" not in record.bump.moves or before.error or after.error:
        return record
    try:
        tree = _laid_tree(session, candidate.new, after, "executorch")
        if tree is None or not (copies := _copies(tree)):
            return record
        originals = _originals(session, candidate.new, after, copies)
        changed = _changed(session, candidate, record, copies, originals)
    except (MachineError, OSError) as error:
        note = f"executorch's copies of torch headers were not checked: {error}"
        return replace(record, notes=[*record.notes, note])
    stale, gone = stale_headers({name: copies[name] for name in changed}, originals)
    return replace(record, bump=replace(record.bump, headers=stale, headers_gone=gone))


def stale_headers(
    copies: dict[str, bytes], originals: dict[str, bytes]
) -> tuple[list[str], list[str]]:
    """Give the paths of the copies that are out of date, and of those of them that torch lacks."""
    gone = sorted(copies.keys() - originals.keys())
    stale = [n for n in sorted(copies) if n in gone or not _wraps(originals[n], copies[n])]
    return [f"{COPIES}/{name}" for name in stale], [f"{COPIES}/{name}" for name in gone]


def _changed(
    session: Session,
    candidate: Candidate,
    record: Record,
    names: Collection[str],
    new: dict[str, bytes],
) -> list[str]:
    """Name the headers that the candidate's torch has changed or removed."""

    before, after = record.pins[candidate.old.name], record.pins[candidate.new.name]
    is_tree = "torch" in after.overlays
    ids = None
    if is_tree and "torch" in candidate.moved:
        ids = baseline_ids(session, candidate, "torch", before)
    if ids is not None:
        return [n for n in names if ids.get(n) != (blob_id(new[n]) if n in new else None)]
    old = _originals(session, candidate.old, before, names)
    if is_tree == ("torch" in before.overlays):
        return [name for name in names if old.get(name) != new.get(name)]
    if is_tree:  # A wheel also has generated headers, so one that a tree lacks need not be gone.
        return [name for name in new if not _wraps(old.get(name, b""), new[name])]
    return [name for name in old if not _wraps(new.get(name, b""), old[name])]


def _wraps(shipped: bytes, header: bytes) -> bool:
    """Say whether `shipped` is this header. A wheel puts further lines around some of them."""
    return _plain(header) in _plain(shipped)


def _plain(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()


def _copies(tree: Tree) -> dict[str, bytes]:
    headers = {n: f for n, f in tree.walk(COPIES, lambda n: n.endswith(".h")).items() if f}
    contents = tree.read(headers.values())
    return {name: contents[file.id] for name, file in headers.items()}


def _originals(
    session: Session, pin: Pin, ran: PinRecord, names: Collection[str]
) -> dict[str, bytes]:
    """Read those of the named headers that a pin's torch has, from its tree or else its wheel."""
    if tree := _laid_tree(session, pin, ran, "torch"):
        found = {name: file for name in names if (file := tree.file(name))}
        contents = tree.read(found.values())
        return {name: contents[file.id] for name, file in found.items()}
    include = Path(ran.paths["torch"], "include").expanduser()
    if not include.is_dir():
        raise MachineError(f"torch {ran.describe('torch')} has no headers")
    return {name: (include / name).read_bytes() for name in names if (include / name).is_file()}


def _laid_tree(session: Session, pin: Pin, ran: PinRecord, package: str) -> Tree | None:
    laid = ran.overlays.get(package)
    return session.builder.tree(package, pin.sources[package], laid.commit) if laid else None
