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
import threading
from collections.abc import Iterator

from harness.probe import reads

_IN_CLOSE_NOWRITE, _IN_OVERFLOW, _IN_FOLDER = 0x10, 0x4000, 0x40000000
_EVENT = struct.Struct("iIII")
# The kernel limits each user's watches, and a project may be a whole checkout of pytorch.
_MOST_WATCHES = 2000
_NO_INPUTS = (".git", ".harness", "__pycache__")
_MARKS_OF_TOOLS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


@contextlib.contextmanager
def watching(folders: tuple[str, ...], scratch: str, sets: list[str]) -> Iterator[None]:
    """Add to `sets` the files below `folders` that are opened meanwhile."""
    if not folders or sys.platform != "linux":
        yield
        return
    with _watcher(folders).listening() as paths:
        yield
    if reads.UNKNOWN in paths:
        sets.append(reads.UNKNOWN)
    elif paths:
        stamps = {(reads.FILE, path): reads.stamp(reads.FILE, path) for path in paths}
        sets.append(reads.write_set(scratch, stamps))


class _Watcher:
    """An inotify instance on some folders in turn, each with those below it, the nearest first."""

    def __init__(self, tops: tuple[str, ...]) -> None:
        libc = ctypes.CDLL(None)
        self._fd: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._paths: dict[int, str] = {}
        self._listeners: dict[int, set[str]] = {}
        self._reading = threading.Lock()
        for waiting in ([top] for top in tops):
            for path in waiting:
                number = libc.inotify_add_watch(self._fd, os.fsencode(path), _IN_CLOSE_NOWRITE)
                if number >= 0 and number not in self._paths:
                    self._paths[number] = path
                    waiting += _to_watch_in(path)
                if len(self._paths) >= _MOST_WATCHES:
                    break

    @contextlib.contextmanager
    def listening(self) -> Iterator[set[str]]:
        """Gather the files that are opened meanwhile. Several threads may listen at once."""
        paths: set[str] = set()
        with self._reading:
            self._hand_out()
            self._listeners[id(paths)] = paths
        try:
            yield paths
        finally:
            with self._reading:
                self._hand_out()
                del self._listeners[id(paths)]

    def _hand_out(self) -> None:
        """Give each listener the files opened since the last call, or `UNKNOWN` for lost ones."""
        paths, whole = set(), bool(self._paths)
        with contextlib.suppress(OSError):
            while events := os.read(self._fd, 2**16):
                while events:
                    number, mask, _, size = _EVENT.unpack_from(events)
                    name, events = events[_EVENT.size :][:size], events[_EVENT.size + size :]
                    whole = whole and not mask & _IN_OVERFLOW
                    if mask & _IN_CLOSE_NOWRITE and not mask & _IN_FOLDER:
                        below = f"/{os.fsdecode(name.rstrip(bytes(1)))}" if size else ""
                        paths.add(self._paths[number] + below)
        for listener in self._listeners.values():
            listener |= paths if whole else {reads.UNKNOWN}


_watcher = functools.cache(_Watcher)


def _to_watch_in(folder: str) -> list[str]:
    """List the folders in one that may hold a suite's inputs, and its links to files.

    A linked file needs a watch of its own, since its events go to the folder that it lies in.
    """
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        return [
            entry.path
            for entry in entries
            if entry.is_dir() or (entry.is_symlink() and entry.is_file())
            if entry.name not in _NO_INPUTS
            if not any(os.path.exists(f"{entry.path}/{mark}") for mark in _MARKS_OF_TOOLS)
        ]
    return []
