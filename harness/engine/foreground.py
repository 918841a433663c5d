"""Run a job in a process of its own, with the user's terminal and all of its output."""

import contextlib
import os
import pickle
import select
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil

from harness.credentials import redact
from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.engine.servers import BOOT
from harness.engine.supervise import IMPORT_SECONDS, READ_OUTPUT, resident
from harness.probe.protocol import Began, Order
from harness.probe.server.linux import die_with_parent

Show = Callable[[str, str], None]
"""Receives "stdout" or "stderr" with some output, or "stage" with the stage that has begun."""

_TICK_SECONDS = 0.1
_STACK_SECONDS = 2
_LONGEST_LINE = 2**16


def run_here(job: Job, workdir: Path, show: Show, debugging: bool = False) -> Ending:
    """The child warms up as a server would. In `debugging` it has the terminal, and no limit."""
    ours, theirs = socket.socketpair()
    with contextlib.ExitStack() as stack:
        stack.enter_context(ours)
        with theirs:
            child = subprocess.Popen(
                [job.server.python, BOOT, "foreground", str(theirs.fileno())],
                env=job.server.environment(),
                cwd=workdir,
                stdout=None if debugging else subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=not debugging,
                preexec_fn=die_with_parent,
            )
        stack.enter_context(child)
        stack.callback(_end, child)
        if debugging:
            stack.enter_context(_leaving_interrupts())
        with contextlib.suppress(ConnectionError):
            ours.sendall(pickle.dumps(Order(job.request, str(workdir), job.steps), protocol=4))
        pipes = {"channel": ours, "stdout": child.stdout, "stderr": child.stderr}
        output = _Output({pipe.fileno(): name for name, pipe in pipes.items() if pipe}, show)
        return _watch(job, child, output, debugging)


def _watch(job: Job, child: subprocess.Popen[bytes], output: "_Output", debugging: bool) -> Ending:
    ending, start = output.ending, time.monotonic()
    limit = start + job.timeout + IMPORT_SECONDS
    while child.poll() is None and not ending.stopped:
        began = bool(ending.replies)
        output.pump(_TICK_SECONDS)
        if ending.replies and not began:  # As in a run, importing torch is not the case's time.
            limit = time.monotonic() + job.timeout
        if not debugging and time.monotonic() > limit:
            ending.stopped = "timeout"
        elif job.memory and resident(child.pid) > job.memory:
            ending.stopped = "memory"
    if ending.stopped:
        child.send_signal(signal.SIGABRT)  # faulthandler then prints where it was.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_STACK_SECONDS)
    else:
        ending.exit_code = child.returncode
    _end(child)
    deadline = time.monotonic() + _STACK_SECONDS
    while output.pump(0) and time.monotonic() < deadline:
        pass
    ending.seconds = round(time.monotonic() - start, 4)
    ending.stdout, ending.stderr = output.tails["stdout"], output.tails["stderr"]
    return ending


class _Output:
    """Passes output on by whole lines where it can, so that no credential is split and missed."""

    def __init__(self, names: dict[int, str], show: Show) -> None:
        self._open, self._show = names, show
        self._pending = dict.fromkeys(names.values(), b"")
        self._stage = ""
        self.ending = Ending(started=time.time())
        self.tails = {"stdout": "", "stderr": ""}

    def pump(self, seconds: float) -> bool:
        ready = select.select(list(self._open), [], [], seconds)[0]
        for fd in ready:
            name, chunk = self._open[fd], b""
            with contextlib.suppress(ConnectionError):
                chunk = os.read(fd, 2**16)
            if not chunk:
                del self._open[fd]
            lines, end, rest = (self._pending[name] + chunk).rpartition(b"\n")
            self._pending[name] = rest
            self._pass_on(name, lines + end)
        for name in self.tails.keys() & self._pending.keys():
            if not ready or len(self._pending[name]) > _LONGEST_LINE:  # A prompt, perhaps.
                self._pass_on(name, self._pending[name])
                self._pending[name] = b""
        return bool(ready)

    def _pass_on(self, name: str, data: bytes) -> None:
        if name == "channel":
            earlier = len(self.ending.replies)
            self.ending.read(data)
            for reply in self.ending.replies[earlier:]:
                if isinstance(reply, Began) and reply.stage != self._stage:
                    self._stage = reply.stage
                    self._show("stage", self._stage)
        elif data:
            text = data.decode(errors="replace")
            self.tails[name] = (self.tails[name] + text)[-READ_OUTPUT:]
            self._show(name, redact(text))


@contextlib.contextmanager
def _leaving_interrupts() -> Iterator[None]:
    """Ctrl-C reaches the child too, and in a debugger it only abandons a line."""
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)


def _family(pid: int) -> list[psutil.Process]:
    try:
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    except psutil.Error:
        return []


def _end(child: subprocess.Popen[bytes]) -> None:
    for process in _family(child.pid) if child.poll() is None else []:
        with contextlib.suppress(psutil.Error):
            process.kill()
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, signal.SIGKILL)
    child.wait()
