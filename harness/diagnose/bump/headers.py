"""List the copies of torch headers that a bump of torch makes stale in an executorch tree."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from harness.diagnose.bump.changed import ComparedPins, folder_of, version_of
from harness.envs import venv
from harness.envs.builder import Environment
from harness.envs.trees import File, Tree, blob_id
from harness.errors import MachineError
from harness.results.record import Bump

COPIES = "runtime/core/portable_type/c10"
"""Below this folder, each copy has the path that its original has in torch."""


def with_headers(pins: ComparedPins, bump: Bump, notes: list[str]) -> Bump:
    """List the stale copies of torch headers, if executorch is a commit or a work tree.

    The verdict ignores them.
    """
    try:
        tree = pins.tree("executorch") if "torch" in bump.moves else None
        copies = tree and _read(tree, tree.walk(COPIES, lambda name: name.endswith(".h")))
        if not copies:
            return bump
        originals = _originals(pins.tree("torch"), pins.after, copies)
        changed = _changed(pins, copies, originals)
    except (MachineError, OSError) as error:
        notes.append(f"executorch's copies of torch headers were not checked: {error}")
        return bump
    stale, gone = stale_headers({name: copies[name] for name in changed}, originals)
    return replace(bump, headers=stale, headers_gone=gone)


def stale_headers(
    copies: dict[str, bytes], originals: dict[str, bytes]
) -> tuple[list[str], list[str]]:
    """Give the paths of the copies that are out of date, and of those of them that torch lacks."""
    gone = sorted(copies.keys() - originals.keys())
    stale = [n for n in sorted(copies) if n in gone or not _wraps(originals[n], copies[n])]
    return [f"{COPIES}/{name}" for name in stale], [f"{COPIES}/{name}" for name in gone]


def _changed(pins: ComparedPins, names: Collection[str], new: dict[str, bytes]) -> list[str]:
    """Name the headers that the candidate's torch has changed or removed."""
    is_tree = "torch" in pins.after.overlays
    ids = pins.baseline_ids("torch") if is_tree and "torch" in pins.candidate.moved else None
    if ids is not None:
        return [n for n in names if ids.get(n) != (blob_id(new[n]) if n in new else None)]
    old = _originals(pins.tree("torch", of_baseline=True), pins.before, names)
    if is_tree == ("torch" in pins.before.overlays):
        return [name for name in names if old.get(name) != new.get(name)]
    if is_tree:  # A wheel also has generated headers, so one that a tree lacks need not be gone.
        return [name for name in new if not _wraps(old.get(name, b""), new[name])]
    return [name for name in old if not _wraps(new.get(name, b""), old[name])]


def _wraps(shipped: bytes, header: bytes) -> bool:
    """Say whether `shipped` contains this header. A wheel puts further lines around some."""
    return _plain(header) in _plain(shipped)


def _plain(content: bytes) -> bytes:
    return content.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n").strip()


def _read(tree: Tree, files: Mapping[str, File | None]) -> dict[str, bytes]:
    """Read the contents of these files of a tree, by name. Those that are None are left out."""
    contents = tree.read(filter(None, files.values()))
    return {name: contents[file.id] for name, file in files.items() if file}


def _originals(tree: Tree | None, ran: Environment, names: Collection[str]) -> dict[str, bytes]:
    """Read those of the named headers that a pin's torch has, from its tree or else its wheel."""
    if tree:
        return _read(tree, {name: tree.file(name) for name in names})
    include = venv.site_packages(folder_of(ran)) / "torch" / "include"
    if not include.is_dir():
        raise MachineError(f"torch {version_of(ran, 'torch')} has no headers")
    return {name: (include / name).read_bytes() for name in names if (include / name).is_file()}
