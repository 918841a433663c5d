"""Detect damage to an environment. A lost or edited file would change a pin's results unseen.

uv hard-links files from its cache, so an edit in any other environment on the machine can reach a
pin. Each file is hashed once, at installation, and again only if its metadata suggests a write.
"""

import base64
import contextlib
import csv
import hashlib
import os
import subprocess
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from harness import files
from harness.envs.cache import read_json
from harness.envs.venv import python_of, site_packages

_MANIFEST, _STAMPS, _BYTECODE = "manifest.json", "stamps.json", "bytecode.json"
_LARGE = 2**20  # Files above this size hold nearly all of an environment's bytes.
# Only the Python that wrote bytecode can read it. A 16-byte header comes before the code.
_DELETE_UNREADABLE = """
import marshal, os, sys
for path in sys.stdin.buffer.read().split(b"\\0"):
    try:
        with open(path, "rb") as file:
            marshal.loads(file.read()[16:])
    except (EOFError, TypeError, ValueError):
        os.unlink(path)
    except OSError:
        pass
"""


class Stamp(NamedTuple):
    """A file's hash, in the form of a wheel's RECORD, with its size, times and link count then."""

    digest: str
    size: int
    modified: int
    changed: int
    links: int


Stamps = dict[str, Stamp]
"""The stamps of an environment's files, by their paths within it."""


def stamp_files(folder: Path, known: Mapping[str, Stamp]) -> Stamps:
    """Stamp an environment's installed files except bytecode, reusing the hashes in `known`."""
    paths = [f"{folder}/pyvenv.cfg"]
    # The links in bin/ lead to the machine's Python, which may be upgraded in place.
    paths += [str(path) for path in (folder / "bin").iterdir() if not path.is_symlink()]
    for parent, folders, names in os.walk(site_packages(folder)):
        folders[:] = [name for name in folders if name != "__pycache__"]
        paths += [f"{parent}/{name}" for name in names]
    return _stamp(folder, [path.removeprefix(f"{folder}/") for path in paths], known)


def read_stamps(folder: Path) -> Stamps:
    """Give the stamps that were recorded for an environment's files."""
    return read_json(folder / _STAMPS, Stamps) or {}


def shared_stamps(folder: Path) -> Stamps:
    """Give the stamps that other environments have of large files hard-linked into this one."""
    found = Stamps()
    for other in folder.parent.glob(f"*/{_STAMPS}"):
        for name, stamp in read_stamps(other.parent).items():
            if stamp.size > _LARGE:
                with contextlib.suppress(OSError):
                    if os.path.samefile(f"{folder}/{name}", f"{other.parent}/{name}"):
                        found[name] = stamp
    return found


def write_manifest(folder: Path, stamps: Stamps) -> None:
    """Record `stamps` as the correct content of the environment in `folder`."""
    files.write(folder / _STAMPS, msgspec.json.encode(stamps))
    sizes = {name: stamp.size for name, stamp in stamps.items()}
    files.write(folder / _MANIFEST, msgspec.json.encode(sizes))


def intact(folder: Path) -> bool:
    """Say whether an environment's files are as installed. Damaged bytecode is just deleted."""
    sizes = read_json(folder / _MANIFEST, dict[str, int])
    if not sizes or not python_of(folder).exists():
        return False
    before = read_stamps(folder)
    now = _stamp(folder, sizes, before)
    if {name: stamp.size for name, stamp in now.items()} != sizes:
        return False
    if now != before:
        # Without earlier hashes, the wheels' own lists of hashes decide.
        if _differing(before, now) if before else damaged_packages(folder, now, {}):
            return False
        with contextlib.suppress(OSError):  # On a full disk they are hashed again next time.
            files.write(folder / _STAMPS, msgspec.json.encode(now))
    sources = {name.rpartition("/")[0] for name in sizes if name.endswith(".py")}
    return _repair_bytecode(folder, sources)


def edited(folder: Path) -> Stamps:
    """Give the original stamps of an environment's files whose content has changed."""
    before = read_stamps(folder)
    return {name: before[name] for name in _differing(before, _stamp(folder, before, before))}


def damaged_packages(folder: Path, stamps: Stamps, expected: Stamps) -> list[str]:
    """Name the packages with a file that differs from its wheel's RECORD, or from `expected`."""
    site, owners, right = site_packages(folder), dict[str, str](), set[str]()
    for record in site.glob("*.dist-info/RECORD"):
        rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
        for path, digest, size in (row for row in rows if len(row) == 3):
            name = os.path.normpath(f"{site}/{path}").removeprefix(f"{folder}/")
            if stamp := stamps.get(name):
                owners[name] = record.parent.name.partition("-")[0]
                if digest.startswith("sha256="):
                    agrees = digest.rstrip("=") == stamp.digest
                else:
                    agrees = not size.isdigit() or int(size) == stamp.size
                if agrees:  # Two packages may ship one path, and either may have won.
                    right.add(name)
    right -= _differing(expected, stamps)
    return sorted({owner for name, owner in owners.items() if name not in right})


def _differing(before: Stamps, now: Stamps) -> set[str]:
    return {name for name in before.keys() & now.keys() if before[name].digest != now[name].digest}


def _stamp(folder: Path, names: Collection[str], known: Mapping[str, Stamp]) -> Stamps:
    """Stamp the files that exist. The hashes in `known` are reused where they still hold."""
    found, large = Stamps(), []

    def read(name: str, stamp: Stamp) -> None:
        with contextlib.suppress(OSError), open(f"{folder}/{name}", "rb") as file:
            small = stamp.size <= _LARGE
            hashed = hashlib.sha256(file.read()) if small else hashlib.file_digest(file, "sha256")
            digest = base64.urlsafe_b64encode(hashed.digest()).decode().rstrip("=")
            found[name] = stamp._replace(digest=f"sha256={digest}")

    for name in names:
        try:
            status = os.stat(f"{folder}/{name}")
        except OSError:
            continue
        metadata = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink
        before = known.get(name)
        stamp = Stamp(before.digest if before else "", *metadata)
        if before and (stamp == before or _only_linked(before, stamp)):
            found[name] = stamp
        elif stamp.size > _LARGE:
            large.append((name, stamp))
        else:
            read(name, stamp)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(lambda pair: read(*pair), large))
    return found


def _only_linked(before: Stamp, now: Stamp) -> bool:
    """Say whether a hard link that came or went explains a large file's new change time.

    Each new environment links torch's libraries, and must not make the others hash them again.
    """
    unwritten = (before.size, before.modified) == (now.size, now.modified)
    return now.size > _LARGE and unwritten and before.links != now.links


def _repair_bytecode(folder: Path, source_folders: set[str]) -> bool:
    """Delete bytecode that is cut short, which Python would trust and then fail to import."""
    stamps = {}
    for name in source_folders:
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(f"{folder}/{name}/__pycache__"):
                if entry.name.endswith(".pyc"):
                    status = entry.stat()
                    stamps[f"{name}/__pycache__/{entry.name}"] = status.st_mtime_ns + status.st_size
    checked = read_json(folder / _BYTECODE, dict[str, int]) or {}
    if new := [f"{folder}/{name}" for name, stamp in stamps.items() if checked.get(name) != stamp]:
        command = [str(python_of(folder)), "-I", "-S", "-c", _DELETE_UNREADABLE]
        listed = os.fsencode("\0".join(new))
        if subprocess.run(command, input=listed, capture_output=True).returncode:
            return False
        with contextlib.suppress(OSError):  # On a full disk they are checked again next time.
            files.write(folder / _BYTECODE, msgspec.json.encode(stamps))
    return True
