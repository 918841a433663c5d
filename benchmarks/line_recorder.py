"""Record which lines of executorch each attempt runs. A pin gets this file as `sitecustomize`.

Each process appends to a file of its own, in the folder that `VARIABLE` names. A line there is
`line FILE NUMBER`, `cell FLOW SUITE CASE` or `passed`. It needs Python 3.12.
"""

import os
import sys
import time
from types import CodeType
from typing import Any

VARIABLE = "HARNESS_SUITE_LINES"
COMPLETE = "complete"
"""Once the folder has a file of this name, nothing more is recorded."""
FOLDERS = ("exir", "backends/xnnpack", "backends/transforms")

_TOOL = 3
_PACKAGE = "/site-packages/executorch/"
_ATTEMPTS = {("run_case", "cell.py"), ("run_pack", "pack.py")}
_monitoring: Any = getattr(sys, "monitoring", None)
_path = ""
_file: int | None = None


def _write(text: str) -> None:
    global _file
    if not _path:
        return
    if _file is None:
        _file = os.open(f"{_path}/{os.getpid()}-{time.time_ns()}", os.O_WRONLY | os.O_CREAT)
    os.write(_file, f"{text}\n".encode())


def _on_start(code: CodeType, offset: int) -> Any:
    global _path
    file = code.co_filename.partition(_PACKAGE)[2]
    if file.startswith(FOLDERS) and file.endswith(".py"):  # FX names its code after a file too.
        _monitoring.set_local_events(_TOOL, code, _monitoring.events.LINE)
    elif (code.co_name, code.co_filename.rpartition("/probe/")[2]) in _ATTEMPTS:
        request = sys._getframe(1).f_locals["request"]
        for cell in getattr(request, "members", [request]):
            _write(f"cell {cell.flow} {os.path.basename(cell.suite)[:-3]} {cell.case}")
        _monitoring.set_local_events(_TOOL, code, _monitoring.events.PY_RETURN)
    elif code.co_filename.endswith("/probe/imports/jobs.py") and code.co_name != "<module>":
        _path = ""  # `builtin:imports` tests no line, and skips a module if a file is written.
    return _monitoring.DISABLE


def _on_line(code: CodeType, number: int) -> Any:
    _write(f"line {code.co_filename.partition(_PACKAGE)[2]} {number}")
    return _monitoring.DISABLE


def _after_fork() -> None:
    global _file
    _file = None
    _monitoring.restart_events()


def _start() -> None:
    events = _monitoring.events
    _monitoring.use_tool_id(_TOOL, "lines")
    _monitoring.register_callback(_TOOL, events.PY_START, _on_start)
    _monitoring.register_callback(_TOOL, events.LINE, _on_line)
    _monitoring.register_callback(_TOOL, events.PY_RETURN, lambda *_: _write("passed"))
    _monitoring.set_events(_TOOL, events.PY_START)
    os.register_at_fork(after_in_child=_after_fork)


if __name__ == "sitecustomize":
    _path = os.environ.get(VARIABLE, "")
    if _path and not os.path.exists(f"{_path}/{COMPLETE}"):
        _start()
