"""Results and listings that need not be measured again."""

import contextlib
import functools
import os
import sys
import time
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

import harness
from harness import files
from harness.envs.cache import Cache
from harness.machine import cpu_key

T = TypeVar("T")
_STARTED = time.time()
# Variables that steer torch, executorch or their kernels, and those set aside for suites.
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


class _Entry(msgspec.Struct):
    """`imported` has the hash of each file that the value depends on besides its key."""

    value: msgspec.Raw
    checksum: int
    imported: dict[str, str]


class ResultCache:
    """The part of the cache that belongs to one environment. Without its key, it holds nothing.

    A damaged or unwritable entry only costs a miss.
    """

    def __init__(self, cache: Cache, environment_key: str | None) -> None:
        self.folder = None
        if environment_key:
            self.folder = cache.entry("results", files.key(environment_key, _context()))

    def get(self, key: str | None, kind: type[T]) -> T | None:
        if path := self._path(key):
            with contextlib.suppress(OSError, ValueError, RecursionError):
                entry = msgspec.json.decode(path.read_bytes(), type=_Entry)
                whole = entry.checksum == zlib.crc32(bytes(entry.value) + path.name.encode())
                if whole and entry.imported == _hashes(entry.imported):
                    return msgspec.json.decode(entry.value, type=kind)
        return None

    def put(self, key: str | None, value: object, imported: Collection[str] = ()) -> None:
        if path := self._path(key):
            with contextlib.suppress(OSError):
                # A file that was saved while this command ran may not be the one that was imported.
                if all(os.stat(file).st_mtime < _STARTED for file in imported):
                    encoded = msgspec.json.encode(value)
                    checksum = zlib.crc32(encoded + path.name.encode())
                    entry = _Entry(msgspec.Raw(encoded), checksum, _hashes(imported))
                    files.write(path, msgspec.json.encode(entry))

    def drop(self, key: str | None) -> None:
        if path := self._path(key):
            path.unlink(missing_ok=True)

    def _path(self, key: str | None) -> Path | None:
        return self.folder / f"{key}.json" if self.folder and key else None


def is_whole(kept: Path) -> bool:
    """A kept file is named by the hash of its content."""
    try:
        return _hash(str(kept), os.stat(kept).st_mtime_ns) == kept.name
    except OSError:
        return False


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


def _hashes(paths: Collection[str]) -> dict[str, str]:
    return {path: _hash(path, os.stat(path).st_mtime_ns) for path in paths}


@functools.cache
def _hash(path: str, modified: int) -> str:
    return files.file_key(Path(path))
