"""Results and listings that need not be measured again."""

import contextlib
import functools
import os
from pathlib import Path
from typing import TypeVar

import msgspec

import harness
from harness import files
from harness.envs.cache import Cache
from harness.machine import cpu_key

T = TypeVar("T")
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


class ResultCache:
    """The part of the cache that belongs to one environment. Without its key, it holds nothing.

    A damaged or unwritable entry only costs a miss.
    """

    def __init__(self, cache: Cache, environment_key: str | None) -> None:
        self._folder = None
        if environment_key:
            self._folder = cache.entry("results", files.key(environment_key, _context()))

    def get(self, key: str | None, kind: type[T]) -> T | None:
        if path := self._path(key):
            with contextlib.suppress(OSError, ValueError):
                return msgspec.json.decode(path.read_bytes(), type=kind)
        return None

    def put(self, key: str | None, value: object) -> None:
        if path := self._path(key):
            with contextlib.suppress(OSError):
                files.write(path, msgspec.json.encode(value))

    def drop(self, key: str | None) -> None:
        if path := self._path(key):
            path.unlink(missing_ok=True)

    def _path(self, key: str | None) -> Path | None:
        return self._folder / f"{key}.json" if self._folder and key else None


@functools.cache
def _context() -> str:
    """Hash what every result depends on: our own code that measures it, the CPU, variables."""
    package = Path(harness.__file__).parent
    code = package.rglob("*.py")
    steering = {k: v for k, v in os.environ.items() if k.startswith(_STEERING)}
    return files.key([files.file_key(path) for path in sorted(code)], cpu_key(), steering)
