"""Watch which parts of a change a process runs. The code itself is neither rewritten nor patched.

Each part is a point, and a set of points is a number with a bit for each. A child appends what it
learns to a file at once, so that its forks add to it and a crash loses nothing.

Before Python 3.12 this takes a trace function, which slows all Python down. So one is set only
while a file that has been loaded has a point that is still to be seen.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from harness.probe import reads
from harness.probe.edits import MODULE

VARIABLE = "HARNESS_POINTS"
"""Names the file that has the `Points` of each installed path, in the servers that watch."""
RAN, UNWATCHED, TRACED = "ran", "unwatched", "traced"
"""A line of a child's file is one of these words, and a set of points in hexadecimal."""

_monitoring: Any = getattr(sys, "monitoring", None)
_TOOL = 4  # Python reserves the lower numbers for debuggers, coverage and profilers.


@dataclass
class Points:
    """The points of one installed path. `read` are those that are reached by looking at it.

    `starts` go by a function's first line and name, as in "12 forward". `lines` go by a line's
    number. Those that can only run `on_import` are not waited for afterwards.
    """

    read: int = 0
    starts: dict[str, int] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    on_import: int = 0

    @property
    def code(self) -> int:
        found = 0
        for points in (*self.starts.values(), *self.lines.values()):
            found |= points
        return found


_points: dict[str, Points] = {}  # By the path in site-packages.
_loaded: dict[str, Points] = {}  # By the whole path.
_functions: dict[CodeType, tuple[Points, int, int]] = {}  # The file, the start and the lines.
_ran = _pending = _skipped = 0
_file: int | None = None


def watch() -> None:
    """Begin to watch in this process and its forks, if it is the server of a change."""
    if path := os.environ.get(VARIABLE):
        with open(path, "rb") as file:
            _points.update({name: Points(**each) for name, each in json.load(file).items()})
        reads.listeners.append(_read)


def begin_attempt(file: str | None, skipped: int) -> None:
    """Report to `file` what this child's servers ran, and watch for all but the `skipped` points.

    Without a file, stop watching.
    """
    global _file, _skipped, _pending
    if file is None:
        _points.clear()
        _pending = 0
    else:
        _file, _skipped = os.open(file, os.O_WRONLY | os.O_APPEND | os.O_CREAT), skipped
        _tell(RAN, _ran)
        _tell(UNWATCHED, _pending & skipped)
        _pending &= ~skipped
    if _loaded:
        _switch()


def _tell(word: str, points: int) -> None:
    if _file is not None and points:
        try:  # noqa: SIM105  # Dynamo may look at each function that is called from here.
            os.write(_file, f"{word} {points:x}\n".encode())
        except OSError:  # A case may close every descriptor.
            pass


def _read(path: str) -> None:
    global _pending
    if points := _points.get(os.path.normpath(path).partition("/site-packages/")[2]):
        _reached(points.read)
        if code := points.code & ~_ran:
            _loaded[path] = points
            _tell(UNWATCHED, code & _skipped)
            _pending |= code & ~_skipped
            _switch()


def _reached(points: int, over: int = 0) -> None:
    """Note that these points ran, and that it is too late for those that are `over`."""
    global _ran, _pending
    _tell(RAN, points & ~_ran)
    was_pending, _ran, _pending = _pending, _ran | points, _pending & ~(points | over)
    if was_pending and not _pending:
        _switch()


def _switch() -> None:
    """Start or stop watching, by whether any point is pending."""
    if _monitoring:
        if _monitoring.get_tool(_TOOL) is None:
            _monitoring.use_tool_id(_TOOL, "harness")
            _monitoring.register_callback(_TOOL, _monitoring.events.PY_START, _on_start)
            _monitoring.register_callback(_TOOL, _monitoring.events.LINE, _on_line)
        _monitoring.set_events(_TOOL, _monitoring.events.PY_START if _pending else 0)
    elif sys.gettrace() in (None, _trace_call):  # A test may trace too.
        _tell(TRACED, _pending)
        tracer: Any = _trace_call if _pending else None
        sys.settrace(tracer)
        threading.settrace(tracer)


def _started(code: CodeType, points: Points) -> bool:
    """Note that a function has begun, and say whether one of its lines is pending."""
    if (known := _functions.get(code)) is None or known[0] is not points:
        lines = 0
        for _, _, line in code.co_lines():
            lines |= points.lines.get(str(line), 0)
        start = points.starts.get(f"{code.co_firstlineno} {code.co_name}", 0)
        known = _functions[code] = points, start, lines
    if known[1] & ~_ran:
        _reached(known[1])
    return bool(known[2] & _pending) or code.co_name == MODULE


def _on_start(code: CodeType, offset: int) -> Any:
    if (points := _loaded.get(code.co_filename)) and _started(code, points):
        _monitoring.set_local_events(_TOOL, code, _monitoring.events.LINE)
    return _monitoring.DISABLE


def _on_line(code: CodeType, line: int) -> Any:
    _reached(_loaded[code.co_filename].lines.get(str(line), 0))
    return _monitoring.DISABLE


def _trace_call(frame: FrameType, event: str, _: object) -> Callable[..., Any] | None:
    # This runs for every call. To read `f_code` is an audit event, which `reads` would then hear.
    if frame.f_globals.get("__file__") not in _loaded:
        return None
    points = _loaded.get((code := frame.f_code).co_filename)
    return _trace_line if points and _started(code, points) else None


def _trace_line(frame: FrameType, event: str, _: object) -> Callable[..., Any]:
    points = _loaded[frame.f_code.co_filename]
    if event == "line":
        _reached(points.lines.get(str(frame.f_lineno), 0))
    elif event == "return" and frame.f_code.co_name == MODULE:
        _reached(0, over=points.on_import)
    return _trace_line
