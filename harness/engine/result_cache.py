"""Results and listings that need not be measured again."""

import contextlib
import functools
import json
import os
import sys
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

import harness
from harness import files
from harness.envs.cache import Cache
from harness.machine import cpu_key
from harness.probe import reads

T = TypeVar("T")
# Variables that native code may read, which the probe cannot see, and those set aside for suites.
_STEERING = (
    "ATEN_",
    "CUDA_VISIBLE",
    "DNNL_",
    "ET_",
    "EXECUTORCH",
    "EXIR",
    "FLATC",
    "HARNESS_SUITE_",
    "LD_",
    "MKL_",
    "ONEDNN_",
    "OPENBLAS_",
    "PYTORCH",
    "TORCH",
    "XNN",
)
# A case cannot tell these apart from run to run: the harness sets them, or only a terminal does.
_OURS = {"COLUMNS", "LD_LIBRARY_PATH", "LINES", "PATH", "PWD", "TERM", "TMPDIR"}
# A larger file is known by its size and time, since hashing it would take too long.
_LARGEST_HASHED = 2**28
_VARIABLES = dict(os.environ)  # As the user set them: pytest adds its own while cells run.


class _Entry(msgspec.Struct):
    """A stored value. `reads` names the `_Reads` that it depends on besides its key."""

    value: msgspec.Raw
    checksum: int
    reads: list[str]


class _Reads(msgspec.Struct):
    """A set of reads, each as its kind and its name.

    Those `outside` the pin come with a digest of what was found. The environment's key vouches for
    those in the `pin`, whose names are relative to site-packages.
    """

    outside: list[tuple[str, str, str]]
    pin: list[tuple[str, str]]


class ResultCache:
    """The part of the cache that belongs to one environment. Without its key, it holds nothing.

    An entry counts only while all that its attempt read is unchanged. A damaged or unwritable entry
    only costs a miss.
    """

    def __init__(self, cache: Cache, environment_key: str | None, scratch: Path) -> None:
        self.folder, self._scratch = None, scratch
        self._root = (f"{cache.root}{os.sep}", f"{cache.root.resolve()}{os.sep}")
        if environment_key:
            self.folder = cache.entry("results", files.key(environment_key, _context()))
        self._stored: dict[str, str | None] = {}
        self._current: dict[str, bool] = {}

    def get(self, key: str | None, kind: type[T]) -> tuple[T, list[str]] | None:
        """Give a value with the names of its sets of reads."""
        if self.folder and key:
            path = self.folder / f"{key}.json"
            with contextlib.suppress(OSError, ValueError, RecursionError):
                entry = msgspec.json.decode(path.read_bytes(), type=_Entry)
                whole = entry.checksum == _checksum(key, bytes(entry.value), entry.reads)
                if whole and all(map(self.is_current, entry.reads)):
                    os.utime(path)  # `cache prune` goes by the last use.
                    return msgspec.json.decode(entry.value, type=kind), entry.reads
        return None

    def put(self, key: str | None, value: object, sets: Collection[str] = ()) -> None:
        """Store a value, unless something in its `sets` of reads has changed since it was read."""
        if self.folder and key and (names := self.keep_reads(sets)) is not None:
            encoded = msgspec.json.encode(value)
            entry = _Entry(msgspec.Raw(encoded), _checksum(key, encoded, names), names)
            with contextlib.suppress(OSError):
                files.write(self.folder / f"{key}.json", msgspec.json.encode(entry))

    def drop(self, key: str | None) -> None:
        if self.folder and key:
            (self.folder / f"{key}.json").unlink(missing_ok=True)

    def keep_reads(self, sets: Collection[str]) -> list[str] | None:
        """Copy sets of reads from the scratch folder, and give their names in the cache."""
        for name in sets:
            if name not in self._stored:
                self._stored[name] = name if self._current.get(name) else self._store(name)
        names = {self._stored[name] for name in sets}
        return None if None in names else sorted(filter(None, names))

    def is_current(self, name: str) -> bool:
        """Say whether all that a stored set has read is as it was."""
        if name not in self._current:
            self._current[name] = False
            with contextlib.suppress(OSError, ValueError):
                path = Path(str(self.folder), f"{name}.json")
                found = msgspec.json.decode(path.read_bytes(), type=_Reads)
                os.utime(path)
                self._current[name] = name == _name_of(found) and all(
                    _digest(kind, what) == digest for kind, what, digest in found.outside
                )
        return self._current[name]

    def _store(self, name: str) -> str | None:
        found = _Reads([], [])
        with contextlib.suppress(OSError, ValueError):
            for kind, what, stamp in json.loads((self._scratch / name).read_bytes()):
                if what.startswith(self._root):
                    _, installed, inside = what.partition("/site-packages/")
                    found.pin += [(kind, inside)] if installed else []
                elif kind == reads.VARIABLE or reads.stamp(kind, what) == stamp:
                    found.outside += [] if what in _OURS else [(kind, what, _digest(kind, what))]
                else:
                    return None
            files.write(
                Path(str(self.folder), f"{_name_of(found)}.json"), msgspec.json.encode(found)
            )
            return _name_of(found)
        return None


@functools.cache
def is_outdated(stored: Path) -> bool:
    """Say whether a file of the cache rests on a read of some file that has changed or gone.

    Variables do not count, since the next command may have other ones than this.
    """
    try:
        if stored.name.startswith("reads-"):
            outside = msgspec.json.decode(stored.read_bytes(), type=_Reads).outside
            return any(k != reads.VARIABLE and _digest(k, what) != was for k, what, was in outside)
        names = msgspec.json.decode(stored.read_bytes(), type=_Entry).reads
    except (OSError, ValueError, RecursionError):
        return True
    return any(is_outdated(stored.with_name(f"{name}.json")) for name in names)


def _name_of(found: _Reads) -> str:
    return f"reads-{files.key(found.outside, found.pin)}"


def _checksum(key: str, value: bytes, names: list[str]) -> int:
    return zlib.crc32(value + " ".join([key, *names]).encode())


def _digest(kind: str, name: str) -> str:
    """Hash what a read would find now."""
    if kind == reads.VARIABLE:
        return files.key(_VARIABLES if name == reads.EVERY_VARIABLE else _VARIABLES.get(name))
    stamp = reads.stamp(kind, name)
    small = kind == reads.FILE and stamp[0].isdigit() and int(stamp.split()[0]) <= _LARGEST_HASHED
    return _hash(name, stamp) if small and os.access(name, os.R_OK) else stamp


def is_whole(kept: Path) -> bool:
    """Say whether a kept file still has the hash that it is named by."""
    return kept.is_file() and _hash(str(kept), reads.stamp(reads.FILE, str(kept))) == kept.name


def code_key(*more: Path) -> str:
    """Hash every module of the harness, so that no move of a file can drop it from a key."""
    tops = (Path(harness.__file__).parent, *more)
    return files.key([files.file_key(path) for top in tops for path in sorted(top.rglob("*.py"))])


@functools.cache
def _context() -> str:
    """Hash what every result depends on: our own code, the CPU, and variables."""
    return files.key(code_key(), cpu_key(), steering(os.environ))


def steering(variables: Mapping[str, str]) -> dict[str, str]:
    """Give the variables that can change a result."""
    found = {name: value for name, value in variables.items() if name.startswith(_STEERING)}
    # CI adds its Python's own folder, whose name changes with each patch release.
    pythons = [top for top in (sys.base_prefix, variables.get("RUNNER_TOOL_CACHE")) if top]
    folders = [
        str(folder)
        for folder in dict.fromkeys(map(Path, found.pop("LD_LIBRARY_PATH", "").split(os.pathsep)))
        if folder.parts and os.path.isdir(folder) and not any(map(folder.is_relative_to, pythons))
    ]
    return found | ({"LD_LIBRARY_PATH": os.pathsep.join(folders)} if folders else {})


@functools.cache
def _hash(path: str, stamp: str) -> str:
    return files.file_key(Path(path))
