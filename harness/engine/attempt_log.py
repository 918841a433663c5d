"""The append-only log of a command's attempts, from which a stopped command resumes.

Every decision follows from the attempts so far. So a command resumes by starting again, and taking
each attempt that it asks for from the log, for as long as the log has one.
"""

import contextlib
import fcntl
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO

import msgspec
from msgspec.structs import replace

from harness import files
from harness.engine.jobs import Attempted
from harness.engine.read_sets import ReadSets
from harness.errors import InputError
from harness.probe.reads import UNKNOWN
from harness.results.record import Outcome

_KEPT_SECONDS = 14 * 24 * 3600


class _Line(msgspec.Struct, omit_defaults=True):
    """The attempts of one task, by key, or the hashes of `inputs` that they rest on."""

    attempts: dict[str, Attempted] = {}
    inputs: dict[str, str] = {}


class AttemptLog:
    """Holds nothing until a command opens it by `kept_in`. Threads may use it at once."""

    def __init__(self, reads: ReadSets) -> None:
        self._reads, self._writing = reads, threading.Lock()
        self._file: IO[bytes] | None = None
        self._earlier: dict[str, list[Attempted]] = defaultdict(list)
        self._inputs: dict[str, str] = {}

    @contextlib.contextmanager
    def kept_in(self, project_folder: Path, command: str, resume: bool) -> Iterator[int]:
        """Log to the file of `command` until that has finished, and count its earlier attempts.

        A command does without a log in a read-only project, or beside the same command.
        """
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(OSError):
                path = files.own_folder(project_folder) / "attempts" / f"{command}.jsonl"
                path.parent.mkdir(exist_ok=True)
                for old in path.parent.iterdir():
                    if old != path and old.stat().st_mtime < time.time() - _KEPT_SECONDS:
                        old.unlink()
                file = stack.enter_context(path.open("a+b", buffering=0))
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                file.truncate(self._load(path) if resume else 0)
                self._file = file
                stack.callback(self._close)
            yield sum(map(len, self._earlier.values()))
            if self._file:
                path.unlink(missing_ok=True)

    def require_same(self, inputs: Mapping[str, str]) -> None:
        """Record the hashes of pins or suites, and refuse if the stopped command had others."""
        for what, content in inputs.items():
            if self._inputs.setdefault(what, content) != content:
                raise InputError(
                    f"--resume: {what} has changed since the command was stopped; "
                    "run it again without --resume"
                )
        self._write(_Line(inputs=dict(inputs)))

    def has(self, key: str) -> bool:
        return bool(self._earlier.get(key))

    def take(self, key: str) -> Attempted | None:
        """Give the next attempt that the stopped command made under a key, if one is left."""
        return self._earlier[key].pop(0) if self.has(key) else None

    def append(self, attempts: Mapping[str, Attempted]) -> None:
        """Log attempts, all or none. An `error` is left out: the stop itself may have caused it."""
        if self._file and attempts:
            kept = {
                key: replace(each, reads=self._reads.keep(each.reads))
                for key, each in attempts.items()
                if each.result.outcome is not Outcome.ERROR
            }
            self._write(_Line(attempts=kept))

    def _write(self, line: _Line) -> None:
        with self._writing, contextlib.suppress(OSError):
            if self._file:
                self._file.write(msgspec.json.encode(line) + b"\n")

    def _close(self) -> None:
        with self._writing:
            self._file = None

    def _load(self, path: Path) -> int:
        """Read the lines that are whole, and give their size. A kill may have cut the last short.

        An attempt whose files or variables have changed since is dropped, and so made again.
        """
        size = 0
        with contextlib.suppress(ValueError):
            for text in path.read_bytes().split(b"\n")[:-1]:
                line = msgspec.json.decode(text, type=_Line)
                self._inputs |= line.inputs
                for key, each in line.attempts.items():
                    if all(name == UNKNOWN or self._reads.is_current(name) for name in each.reads):
                        self._earlier[key].append(each)
                size += len(text) + 1
        return size
