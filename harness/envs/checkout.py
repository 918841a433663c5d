"""Check out the files of a pin's repository, so that the repository's own tests can run."""

import contextlib
import os
import posixpath
from dataclasses import dataclass
from pathlib import Path

import msgspec
from packaging.version import Version

from harness import files
from harness.envs.builder import Builder, Environment
from harness.envs.cache import read_json
from harness.envs.clones import EXECUTABLE, LINK, SUBMODULE, Clone
from harness.errors import MachineError
from harness.pins.model import Pin
from harness.probe.protocol import PinDescribed

_STAMPS = "stamps.json"
_BLOBS_AT_ONCE = 4000
# The result cache distrusts a file that was written while the command ran, so ours are dated 2000.
_WRITTEN = 946_684_800


@dataclass(frozen=True)
class Checkout:
    """A folder with a repository's files, at the version that a pin runs.

    `key` is a hash of its content, or None for a user's work tree, which is used where it is.
    """

    root: Path
    key: str | None = None
    notes: tuple[str, ...] = ()


def check_out(
    package: str, pin: Pin, environment: Environment, about: PinDescribed, builder: Builder
) -> Checkout:
    """Give a checkout of the source that the pin's `package` came from."""
    laid = environment.overlays.get(package)
    if laid and laid.path:
        return Checkout(Path(laid.path).resolve())
    if pin.interpreter and (work_tree := _editable_tree(Path(about.paths[package]))):
        return Checkout(work_tree)

    clone, notes = builder.clone(package), list[str]()
    commit = environment.frozen.commits.get(package) if environment.frozen else None
    commit = commit or _wheel_commit(package, about, clone, notes)
    tree = clone.patched(commit, getattr(pin.sources.get(package), "patches", ()))
    tree = clone.git("rev-parse", f"{tree}^{{tree}}").decode().strip()
    entries = {p: e for p, e in clone.entries(tree).items() if e[0] != SUBMODULE}
    # Only a user's own partial clone may be unable to fetch a file.
    missing = clone.unavailable(tree) if isinstance(clone.location, Path) else set()
    if lacking := sorted(path for path, (_, id_) in entries.items() if id_ in missing):
        vital = [path for path in lacking if path.endswith((".py", ".ini", ".toml", ".cfg"))]
        said = f"{clone.name} lacks {len(lacking)} of the files of {commit[:10]}"
        if vital:
            raise MachineError(f"{said}, such as {vital[0]}; fetch them there")
        notes.append(f"{said}, such as {lacking[0]}; its tests run without them")
    wanted = {path: entry for path, entry in entries.items() if path not in lacking}
    key = files.key(tree, lacking)
    folder = builder.cache.entry(
        "checkouts", key, lambda f: _write(f, clone, tree, wanted), _intact
    )
    return Checkout((folder / "checkout").resolve(), key, tuple(notes))


def own_checkout(folder: Path, pin: Pin, builder: Builder) -> Checkout:
    """Give a folder of the user's own, in the copy from which the pin imports their code."""
    copy = builder.copies.take(pin, folder)
    if not copy.of(folder).is_dir():
        raise MachineError(f"commit {str(copy.commit)[:10]} has no folder {folder.resolve()}")
    return Checkout(copy.of(folder), files.key(copy.of(folder)))


def _editable_tree(package: Path) -> Path | None:
    """Give the git work tree that an editable install imports this package folder from, if any."""
    above = package.parent.parent if package.parent.name == "src" else package.parent
    return next((tree.resolve() for tree in (above, package) if (tree / ".git").exists()), None)


def _wheel_commit(package: str, about: PinDescribed, clone: Clone, notes: list[str]) -> str:
    """Find a wheel's commit: the one that it records, or else its release's tag, with a note."""
    version, recorded = about.loaded[package], about.wheel_commits.get(package)
    with contextlib.suppress(MachineError):
        if recorded and recorded.isalnum():
            return clone.commit(recorded)
    tag, why = f"v{Version(version).public}", "its wheel records no commit"
    if recorded:
        why = f"its wheel's commit {recorded[:10]} is not in the repository"
    try:
        commit = clone.release(Version(version).public)
    except MachineError as error:
        raise MachineError(
            f"the tests of {package} {version} need the tag {tag}, since {why}: {error}"
        ) from None
    notes.append(f"the tests of {package} are those of the tag {tag}, since {why}")
    return commit


def _write(folder: Path, clone: Clone, tree: str, entries: dict[str, tuple[str, str]]) -> None:
    """Write a tree's files below `folder`, and record their sizes and times for `_intact`."""
    root, paths, links, stamps = folder / "checkout", list(entries), {}, {}
    for parent in {"", *map(posixpath.dirname, paths)}:
        (root / parent).mkdir(parents=True, exist_ok=True)
    for start in range(0, len(paths), _BLOBS_AT_ONCE):
        some = paths[start : start + _BLOBS_AT_ONCE]
        contents = clone.blobs((entries[path][1] for path in some), tree)
        for path in some:
            mode, object_id = entries[path]
            if mode == LINK:
                links[path] = os.fsdecode(contents[object_id])
                continue
            (root / path).write_bytes(contents[object_id])
            if mode == EXECUTABLE:
                (root / path).chmod(0o755)
            os.utime(root / path, (_WRITTEN, _WRITTEN))
            stamps[os.fsencode(path).hex()] = _stamp(root / path)
    for path, target in links.items():  # Last, so that nothing is written through one.
        (root / path).symlink_to(target)
    # Where a repository has no configuration, pytest would go on looking above the cache.
    (folder / "pytest.ini").write_text("[pytest]\n")
    files.write(folder / _STAMPS, msgspec.json.encode(stamps))


def _intact(folder: Path) -> bool:
    """Say whether a cached checkout is as it was written. A test may have edited its files."""
    stamps = read_json(folder / _STAMPS, dict[str, str]) or {}
    try:
        root = os.fsencode(folder / "checkout") + b"/"
        unchanged = (_stamp(root + bytes.fromhex(path)) == was for path, was in stamps.items())
        return bool(stamps) and all(unchanged)
    except (OSError, ValueError):
        return False


def _stamp(path: Path | bytes) -> str:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}"
