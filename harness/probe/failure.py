"""Turn an exception into a reply."""

from __future__ import annotations

import errno
import os
import sys
import traceback
from pathlib import Path
from types import FrameType

from harness.credentials import redact
from harness.probe.protocol import Failed, Frame

_LONGEST = 16_000
_MACHINE_FAULTS = [os.strerror(code) for code in (errno.ENOSPC, errno.EDQUOT)]
_MACHINE_FAULTS.append("No working C++ compiler found")  # Inductor's words.


class Mismatch(Exception):
    """A failure that the harness found, such as a wrong answer. `kind` goes into the signature."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


def of_call(number: int) -> str:
    """Give the words that name a call in a message, such as " of call 2". The first needs none."""
    return f" of call {number + 1}" if number else ""


class Relayed(Exception):
    """An exception that carries a ready `Failed` reply, such as one from another process."""

    def __init__(self, failed: Failed) -> None:
        super().__init__(failed.traceback or failed.message)
        self.failed = failed


def chain_of(error: BaseException) -> list[BaseException]:
    """List an exception and its causes, the root last."""
    chain = [error]
    while chain[-1].__cause__ is not None and chain[-1].__cause__ not in chain:
        chain.append(chain[-1].__cause__)
    return chain


def describe(error: BaseException) -> Failed:
    """Turn an exception into a `Failed` reply, named after its root cause and free of secrets."""
    if isinstance(error, Relayed):
        return error.failed
    chain = chain_of(error)
    root = chain[-1]
    message = "\n\nwhich led to: ".join(str(link).strip() for link in reversed(chain))
    by_machine = any(fault in message for fault in _MACHINE_FAULTS)
    message = redact(message or type(root).__name__)[:_LONGEST]
    if isinstance(root, Mismatch):
        return Failed(root.kind, message, by_machine=by_machine)
    stack = redact("".join(traceback.format_exception(error)))[-_LONGEST:]
    return Failed(type(root).__name__, message, stack, _origin(root), by_machine)


def frames_of(error: BaseException) -> list[FrameType]:
    """Give every frame that an exception or its causes passed through."""
    return [frame for link in chain_of(error) for frame, _ in traceback.walk_tb(link.__traceback__)]


def _origin(error: BaseException) -> Frame | None:
    """Find the innermost frame outside the standard library, and the package that it is in."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = str(frame.f_globals.get("__name__", "")).partition(".")[0]
        path = Path(frame.f_code.co_filename)
        if not package or package in sys.stdlib_module_names or path.suffix != ".py":
            continue
        installed = package in path.parts[:-1] and not package.startswith("_")
        start = len(path.parts) - 1 - path.parts[::-1].index(package) if installed else -1
        file = "/".join(path.parts[start:])
        return Frame(package if installed else "suite", file, line, frame.f_code.co_name)
    return None
