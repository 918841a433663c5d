"""Run one job in a child of a server, and watch its replies, output, time and memory."""

import contextlib
import os
import pickle
import select
import shutil
import signal
import socket
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from harness.credentials import redact
from harness.engine import opened_files, reach
from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.engine.long_cells import StageFile
from harness.engine.servers import Lease
from harness.errors import MachineError
from harness.probe.protocol import Began, Order, Passed, Read, Reply
from harness.probe.server import wire

Show = Callable[[str, str], None]
"""Receives "stdout" or "stderr" with some output, or "stage" with the stage that has begun."""

IMPORT_SECONDS = 300
_TICK_SECONDS = 0.1
_STACK_SECONDS = 2
_GRACE_SECONDS = 10
# More than a result keeps, so that a secret which straddles that cut is still whole here.
_READ_OUTPUT = 2**17
# With less room than this, any failure may be the disk's.
_LEAST_FREE_BYTES = 2**20


@dataclass(frozen=True)
class Foreground:
    """Makes a job work in `folder`, and show all its output as it comes.

    In `debugging` it has the user's terminal, and no time limit.
    """

    folder: Path
    show: Show = lambda kind, text: None
    debugging: bool = False


def supervise(
    job: Job, lease: Lease, cancelled: Callable[[], bool], foreground: Foreground | None = None
) -> Ending:
    """Run a job to its end, by default in an empty working directory of its own."""
    scratch, opened = Path(lease.server.address).parent, list[str]()
    with contextlib.ExitStack() as stack:
        # A spawned child inherits nothing, but a case may rely on what its suite preloads.
        steps = job.steps if foreground else [s for s in job.steps if s.startswith("import:")]
        temporary = tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True)
        empty = stack.enter_context(temporary)
        workdir = str(foreground.folder) if foreground else empty
        order = Order(job.request, workdir, (*steps,) if lease.server.isolation == "spawn" else ())
        with opened_files.watching(job.watched, str(scratch), opened):
            ending = reach.watched(
                job,
                order,
                lambda order: _Child(job, lease, foreground, stack).watch(order, cancelled),
            )
        ending.replies.append(Read(opened))
        if cancelled():  # Then it was we who ended the child, which says nothing of the cell.
            raise KeyboardInterrupt
        if not ending.last(Passed) and shutil.disk_usage(scratch).free < _LEAST_FREE_BYTES:
            raise MachineError(f"the disk that holds {scratch.parent} is full")
    return ending


@dataclass
class _Stream:
    """Our end of a pipe from a child or its server. `data` is the last `keep` bytes, or all."""

    fd: int
    keep: int | None = None
    data: bytearray = field(default_factory=bytearray)
    unseen: int = 0
    open: bool = True

    def read(self) -> None:
        chunk = b""
        with contextlib.suppress(ConnectionError):
            chunk = os.read(self.fd, 2**16)
        self.open = bool(chunk)
        self.data += chunk
        self.unseen += len(chunk)
        if self.keep:
            del self.data[: -self.keep]

    def take(self, whole_lines: bool = True) -> bytes:
        """Give what has come since the last call."""
        start = max(len(self.data) - self.unseen, 0)
        end = max(self.data.rfind(b"\n", start) + 1, start) if whole_lines else len(self.data)
        self.unseen = len(self.data) - end
        return bytes(self.data[start:end])


class _Child:
    """One child of a server, from the request for it until its pipes have closed."""

    def __init__(
        self, job: Job, lease: Lease, foreground: Foreground | None, stack: contextlib.ExitStack
    ) -> None:
        self._job, self._foreground, self._ending = job, foreground, Ending(started=time.time())
        self._debugging, self._stage = bool(foreground and foreground.debugging), ""
        self._stage_file = StageFile(job)
        stack.callback(self._stage_file.remove)
        pairs = [tuple(end.detach() for end in socket.socketpair()) for _ in range(2)]
        pairs += [os.pipe(), os.pipe()]
        for ours, _ in pairs:
            stack.callback(os.close, ours)
        with contextlib.ExitStack() as theirs:
            control, channel, stdout, stderr = [end for _, end in pairs]
            for fd in (control, channel, stdout, stderr, stdin := os.open(os.devnull, os.O_RDONLY)):
                theirs.callback(os.close, fd)
            terminal = (0, 1) if self._debugging else (stdin, stdout)
            lease.request(wire.Request(job.steps, control, channel, *terminal, stderr))
        self._control, self._channel = (_Stream(ours) for ours, _ in pairs[:2])
        self._stdout, self._stderr = (_Stream(ours, _READ_OUTPUT) for ours, _ in pairs[2:])
        self._streams = [self._control, self._channel, self._stdout, self._stderr]
        if self._debugging:  # In a debugger, Ctrl-C only abandons a line.
            usual = signal.signal(signal.SIGINT, lambda *_: self._signal(signal.SIGINT))
            stack.callback(signal.signal, signal.SIGINT, usual)

    def watch(self, order: Order, cancelled: Callable[[], bool]) -> Ending:
        """Send the order, and wait for the end. The child's time starts once torch is imported."""
        ending, control = self._ending, self._control
        with contextlib.suppress(ConnectionError):
            os.write(self._channel.fd, pickle.dumps(order, protocol=4))
        start: float | None = None
        checked, importing = time.monotonic(), True
        while control.open and not ending.stopped:
            self._pump()
            now = time.monotonic()
            if (start is None and control.data) or (importing and ending.replies):
                start, ending.started, importing = now, time.time(), not ending.replies
            if now - checked >= _TICK_SECONDS:
                checked = now
                if cancelled():
                    raise KeyboardInterrupt
                if start and control.open:
                    self._check_limits(now - start, importing)
                    if not self._foreground:
                        self._stage_file.update(int(control.data.split()[0]), now - start, ending)
        ending.seconds = round(time.monotonic() - start, 4) if start else 0.0
        if ending.stopped and self._foreground:
            self._signal(signal.SIGABRT)  # faulthandler then prints where it was.
            self._drain(_STACK_SECONDS)
        if ending.stopped:
            with contextlib.suppress(ConnectionError):  # It may have ended this very moment.
                os.write(control.fd, b"kill")
        self._drain(_GRACE_SECONDS if ending.stopped else 1)
        if len(numbers := control.data.split()) == 2 and not ending.stopped:
            ending.exit_code = int(numbers[1])
        ending.stdout = self._stdout.data.decode(errors="replace")
        ending.stderr = self._stderr.data.decode(errors="replace")
        return ending

    def _check_limits(self, seconds: float, importing: bool) -> None:
        timeout, memory = self._job.timeout, self._job.memory
        if not self._debugging and seconds > max(timeout, IMPORT_SECONDS * importing):
            self._ending.stopped = "timeout"
        elif memory and _resident(int(self._control.data.split()[0])) > memory:
            self._ending.stopped = "memory"

    def _signal(self, number: int) -> None:
        if len(told := self._control.data.split()) == 1:  # It has started, and has not ended.
            with contextlib.suppress(ProcessLookupError):
                os.kill(int(told[0]), number)

    def _drain(self, seconds: float) -> None:
        """Take what is still in the pipes. They close once the server has ended all descendants."""
        deadline = time.monotonic() + seconds
        while any(stream.open for stream in self._streams) and time.monotonic() < deadline:
            self._pump()

    def _pump(self) -> None:
        waiting, poll = {s.fd: s for s in self._streams if s.open}, select.poll()
        for fd in waiting:
            poll.register(fd, select.POLLIN)
        for fd, _ in (ready := poll.poll(_TICK_SECONDS * 1000)):
            waiting[fd].read()
        earlier = len(self._ending.replies)
        self._ending.read(self._channel.take())
        if self._foreground:
            self._show(self._foreground.show, self._ending.replies[earlier:], idle=not ready)

    def _show(self, show: Show, replies: list[Reply], idle: bool) -> None:
        """Pass output on by lines, so that no secret is split. A prompt follows after a pause."""
        for reply in replies:
            if isinstance(reply, Began) and reply.stage != self._stage:
                self._stage = reply.stage
                show("stage", reply.stage)
        for name, stream in {"stdout": self._stdout, "stderr": self._stderr}.items():
            whole_lines = stream.open and not idle and stream.unseen < _READ_OUTPUT // 2
            if text := stream.take(whole_lines).decode(errors="replace"):
                show(name, redact(text))


def _resident(pid: int) -> int:
    """Count what a child and its descendants hold, with the pages that it shares with its server.

    A resource limit would not do: it shows as an ordinary RuntimeError, and passes for a failure.
    """
    try:
        child = psutil.Process(pid)
        return sum(p.memory_info().rss for p in [child, *child.children(recursive=True)])
    except psutil.Error:
        return 0
