"""Notice damage to an environment. A file that is lost or cut short would pass for a regression."""

import contextlib
import csv
import os
import subprocess
from pathlib import Path

import msgspec

from harness import files
from harness.envs.venv import python_of, site_packages

_MANIFEST, _BYTECODE = "manifest.json", "bytecode.json"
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


def write_manifest(folder: Path) -> None:
    """Note the size of each installed file. Bytecode comes later, as modules are imported."""
    paths = [f"{folder}/pyvenv.cfg"]
    # The links in bin/ lead to the machine's Python, which may be upgraded in place.
    paths += [str(path) for path in (folder / "bin").iterdir() if not path.is_symlink()]
    for parent, folders, names in os.walk(site_packages(folder)):
        folders[:] = [name for name in folders if name != "__pycache__"]
        paths += [f"{parent}/{name}" for name in names]
    sizes = {path.removeprefix(f"{folder}/"): os.stat(path).st_size for path in paths}
    files.write(folder / _MANIFEST, msgspec.json.encode(sizes))


def intact(folder: Path) -> bool:
    """Say whether an environment can be used. Damaged bytecode is deleted, which mends it."""
    sizes = _read(folder / _MANIFEST)
    if not sizes or not python_of(folder).exists():
        return False
    if any(_size(f"{folder}/{name}") != size for name, size in sizes.items()):
        return False
    return _mend_bytecode(folder, {name.rpartition("/")[0] for name in sizes if name[-3:] == ".py"})


def resized(folder: Path) -> dict[str, int]:
    """Give the files that are still there but have another size, and the sizes that they had."""
    sizes = _read(folder / _MANIFEST)
    return {n: size for n, size in sizes.items() if _size(f"{folder}/{n}") not in (size, None)}


def damaged_packages(folder: Path, expected: dict[str, int]) -> list[str]:
    """Name the packages with a file that is shorter than its wheel says, or not as `expected`."""
    site, stated, owners = site_packages(folder), dict[str, int](), {}
    for record in site.glob("*.dist-info/RECORD"):
        rows = csv.reader(record.read_text("utf-8", "replace").splitlines())
        for name, _, size in (row for row in rows if len(row) == 3):
            path = os.path.normpath(f"{site}/{name}")
            owners[path] = record.parent.name.partition("-")[0]
            if size.isdigit():  # Two packages may ship one path, and either may have won.
                stated[path] = min(int(size), stated.get(path, int(size)))
    short = [p for p, size in stated.items() if (now := _size(p)) is not None and now < size]
    short += [f"{folder}/{n}" for n, size in expected.items() if _size(f"{folder}/{n}") != size]
    return sorted({owners[path] for path in short if path in owners})


def _mend_bytecode(folder: Path, source_folders: set[str]) -> bool:
    """Python trusts bytecode whose header is right, and raises EOFError where the rest is lost."""
    stamps = {}
    for name in source_folders:
        with contextlib.suppress(FileNotFoundError):
            for entry in os.scandir(f"{folder}/{name}/__pycache__"):
                if entry.name.endswith(".pyc"):
                    status = entry.stat()
                    stamps[f"{name}/__pycache__/{entry.name}"] = status.st_mtime_ns + status.st_size
    checked = _read(folder / _BYTECODE)
    if new := [f"{folder}/{name}" for name, stamp in stamps.items() if checked.get(name) != stamp]:
        command = [str(python_of(folder)), "-I", "-S", "-c", _DELETE_UNREADABLE]
        listed = os.fsencode("\0".join(new))
        if subprocess.run(command, input=listed, capture_output=True).returncode:
            return False
        with contextlib.suppress(OSError):  # On a full disk they are checked again next time.
            files.write(folder / _BYTECODE, msgspec.json.encode(stamps))
    return True


def _read(path: Path) -> dict[str, int]:
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, int])
    except (OSError, ValueError):
        return {}


def _size(path: str) -> int | None:
    try:
        return os.stat(path).st_size
    except OSError:
        return None
