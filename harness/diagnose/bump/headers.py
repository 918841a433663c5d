"""List executorch's copies of torch headers that a bump of torch has to refresh."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from packaging.version import Version

from harness.diagnose.bisect.points import clone_at_hand
from harness.engine.session import Session
from harness.errors import MachineError
from harness.pins.model import Pin
from harness.results.record import PinRecord, Record

if TYPE_CHECKING:  # GitPython is slow to import.
    from harness.envs.trees import Tree

COPIES = "runtime/core/portable_type/c10"
"""Below this folder, each copy has the path that its original has in torch."""


def with_headers(session: Session, pin: Pin, record: Record) -> Record:
    """Fill in `bump.headers` for the candidate `pin`. They never change the verdict."""
    ran = record.pins[pin.name]
    if record.bump is None or "torch" not in record.bump.moves or ran.error:
        return record
    try:
        copies = _copies(session, pin, ran)
        originals = _originals(session, pin, ran, list(copies)) if copies else {}
    except (MachineError, OSError) as error:
        note = f"executorch's copies of torch headers were not checked: {error}"
        return replace(record, notes=[*record.notes, note])
    stale, gone = stale_headers(copies, originals)
    return replace(record, bump=replace(record.bump, headers=stale, headers_gone=gone))


def stale_headers(
    copies: dict[str, bytes], originals: dict[str, bytes]
) -> tuple[list[str], list[str]]:
    """Give the paths of the copies that are out of date, and of those of them that torch lacks."""

    def current(name: str) -> bool:
        # A wheel wraps some headers in further lines, so the copy need only be a part of one.
        return name in originals and _plain(copies[name]) in _plain(originals[name])

    stale = [name for name in sorted(copies) if not current(name)]
    gone = [name for name in stale if name not in originals]
    return [f"{COPIES}/{name}" for name in stale], [f"{COPIES}/{name}" for name in gone]


def _plain(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()


def _copies(session: Session, pin: Pin, ran: PinRecord) -> dict[str, bytes]:
    """Read them from the pin's tree, or else from its wheel, or else from the wheel's commit."""
    tree = _laid_tree(session, pin, ran, "executorch")
    if tree is None:
        shipped = Path(ran.paths["executorch"], "include/executorch", COPIES)
        if found := {p.relative_to(shipped).as_posix(): p for p in shipped.rglob("*.h")}:
            return {name: path.read_bytes() for name, path in found.items()}
        if not clone_at_hand(session.project, session.cache, "executorch"):
            return {}
        tree = _wheels_tree(session, pin, ran)
    headers = {n: f for n, f in tree.walk(COPIES, lambda n: n.endswith(".h")).items() if f}
    contents = tree.read(headers.values())
    return {name: contents[file.id] for name, file in headers.items()}


def _originals(session: Session, pin: Pin, ran: PinRecord, names: list[str]) -> dict[str, bytes]:
    if tree := _laid_tree(session, pin, ran, "torch"):
        found = {name: file for name in names if (file := tree.file(name))}
        contents = tree.read(found.values())
        return {name: contents[file.id] for name, file in found.items()}
    include = Path(ran.paths["torch"], "include")
    if not include.is_dir():
        raise MachineError(f"torch {ran.describe('torch')} has no headers")
    return {name: (include / name).read_bytes() for name in names if (include / name).is_file()}


def _laid_tree(session: Session, pin: Pin, ran: PinRecord, package: str) -> "Tree | None":
    laid = ran.overlays.get(package)
    return session.builder.tree(package, pin.sources[package], laid.commit) if laid else None


def _wheels_tree(session: Session, pin: Pin, ran: PinRecord) -> "Tree":
    clone, tag = session.builder.clone("executorch"), f"v{Version(ran.loaded['executorch']).public}"
    recorded = ran.wheel_commits.get("executorch")
    commit = (recorded and clone.find(recorded)) or clone.commit(tag)
    return session.builder.tree("executorch", pin.sources["executorch"], commit)
