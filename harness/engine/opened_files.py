"""See which of a project's files are opened for reading, by any process.

An attempt records what Python reads. This adds what native code and subprocesses open, as
safetensors does with weights. inotify does not say who opened a file, so an attempt may be charged
with its neighbour's files, which only costs a miss in the cache.
"""

import contextlib
import ctypes
import functools
import os
import struct
import sys
from collections.abc import Iterator

from harness.probe import reads

_IN_CLOSE_NOWRITE, _IN_OVERFLOW, _IN_FOLDER = 0x10, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
# The kernel limits each user's watches, and a project may be a whole checkout of pytorch.
_MOST_FOLDERS = 2000


@contextlib.contextmanager
def watching(folders: tuple[str, ...], scratch: str, sets: list[str]) -> Iterator[None]:
    """Add to `sets` the files below `folders` that are opened meanwhile."""
    if not folders or sys.platform != "linux":
        yield
        return
    watcher = _watcher(folders)
    watcher.opened()
    yield
    if (paths := watcher.opened()) is None:
        sets.append(reads.UNKNOWN)
    elif paths:
        stamps = {(reads.FILE, path): reads.stamp(reads.FILE, path) for path in paths}
        sets.append(reads.write_set(scratch, stamps))


class _Watcher:
    """An inotify instance on some folders and those below them, the nearest first."""

    def __init__(self, tops: tuple[str, ...]) -> None:
        libc, waiting = ctypes.CDLL(None), list(tops)
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._folders: dict[int, str] = {}
        for folder in waiting:
            number = libc.inotify_add_watch(self._fd, os.fsencode(folder), _IN_CLOSE_NOWRITE)
            if number >= 0 and number not in self._folders:
                self._folders[number] = folder
                waiting += _subfolders(folder)[: max(_MOST_FOLDERS - len(waiting), 0)]

    def opened(self) -> set[str] | None:
        """List the files opened since the last call, or give None if the kernel lost count."""
        paths, whole = set(), bool(self._folders)
        with contextlib.suppress(OSError):
            while events := os.read(self._fd, 2**16):
                while events:
                    number, mask, _, size = _EVENT.unpack_from(events)
                    name, events = events[_EVENT.size :][:size], events[_EVENT.size + size :]
                    whole = whole and not mask & _IN_OVERFLOW
                    if size and not mask & _IN_FOLDER:
                        paths.add(f"{self._folders[number]}/{os.fsdecode(name.rstrip(bytes(1)))}")
        return paths if whole else None


_watcher = functools.cache(_Watcher)


def _subfolders(folder: str) -> list[str]:
    """List the folders in one that may hold a suite's inputs: not hidden ones, nor environments."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [
            entry.path
            for entry in entries
            if entry.is_dir() and not entry.name.startswith((".", "__pycache__"))
            if not os.path.exists(f"{entry.path}/pyvenv.cfg")
        ]
    return []
