"""Run one job in a child of a server, and watch its replies, output, time and memory."""

import contextlib
import os
import pickle
import select
import shutil
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from harness.engine import opened_files
from harness.engine.ending import Ending
from harness.engine.jobs import Job
from harness.engine.servers import Lease
from harness.errors import MachineError
from harness.probe.protocol import Order, Passed, Read
from harness.probe.server import wire

# More than a result keeps, so that a secret which straddles that cut is still whole here.
READ_OUTPUT = 2**17
_TICK_SECONDS = 0.1
_GRACE_SECONDS = 10
IMPORT_SECONDS = 300
# With less room than this, any failure may be the disk's.
_LEAST_FREE_BYTES = 2**20


def run_job(job: Job, lease: Lease, cancelled: Callable[[], bool] = lambda: False) -> Ending:
    """Run a job in an empty working directory of its own."""
    scratch = Path(job.server.address).parent
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as workdir:
        # A spawned child inherits nothing, but a case may rely on what its suite preloads.
        imports = [step for step in job.steps if step.startswith("import:")]
        order = Order(job.request, workdir, (*imports,) if job.server.isolation == "spawn" else ())
        opened: list[str] = []
        with opened_files.watching(job.watched, str(scratch), opened):
            ending = _supervise(job, order, lease, cancelled)
        ending.replies.append(Read(opened))
        if cancelled():  # Then it was we who ended the child, which says nothing of the cell.
            raise KeyboardInterrupt
        if not ending.last(Passed) and shutil.disk_usage(scratch).free < _LEAST_FREE_BYTES:
            raise MachineError(f"the disk that holds {scratch.parent} is full")
    return ending


def _supervise(job: Job, order: Order, lease: Lease, cancelled: Callable[[], bool]) -> Ending:
    """The child's time starts with its first reply, once torch is imported."""
    ending, timeout, memory = Ending(started=time.time()), job.timeout, job.memory
    with contextlib.ExitStack() as stack:
        control, channel, stdout, stderr = streams = _open(lease, job.steps, stack)
        with contextlib.suppress(ConnectionError):
            os.write(channel.fd, pickle.dumps(order, protocol=4))
        start: float | None = None
        checked, importing = time.monotonic(), True
        while control.open:
            _pump(streams, _TICK_SECONDS)
            now = time.monotonic()
            if (start is None and control.data) or (importing and channel.data):
                start, ending.started, importing = now, time.time(), not channel.data
            if now - checked < _TICK_SECONDS:
                continue
            checked = now
            if cancelled():
                raise KeyboardInterrupt
            if start is None or not control.open:
                continue
            if now - start > (max(timeout, IMPORT_SECONDS) if importing else timeout):
                ending.stopped = "timeout"
            elif memory and resident(int(control.data.split()[0])) > memory:
                ending.stopped = "memory"
            if ending.stopped:
                break
        ending.seconds = round(time.monotonic() - start, 4) if start else 0.0
        if ending.stopped:
            with contextlib.suppress(ConnectionError):  # It may have ended this very moment.
                os.write(control.fd, b"kill")
        # Take what is still in the pipes. They close once the server has ended all descendants.
        deadline = time.monotonic() + (_GRACE_SECONDS if ending.stopped else 1)
        while any(stream.open for stream in streams) and time.monotonic() < deadline:
            _pump(streams, _TICK_SECONDS)

    numbers = control.data.split()
    if len(numbers) == 2 and not ending.stopped:
        ending.exit_code = int(numbers[1])
    ending.read(bytes(channel.data))
    ending.stdout, ending.stderr = (s.data.decode(errors="replace") for s in (stdout, stderr))
    return ending


@dataclass
class _Stream:
    fd: int
    keep: int | None
    data: bytearray = field(default_factory=bytearray)
    open: bool = True

    def read(self) -> None:
        try:
            chunk = os.read(self.fd, 2**16)
        except ConnectionError:
            chunk = b""
        self.open = bool(chunk)
        self.data += chunk
        if self.keep:
            del self.data[: -self.keep]


def _open(lease: Lease, steps: Sequence[str], stack: contextlib.ExitStack) -> list[_Stream]:
    pairs = [tuple(end.detach() for end in socket.socketpair()) for _ in range(2)]
    pairs += [os.pipe(), os.pipe()]
    for ours, _ in pairs:
        stack.callback(os.close, ours)
    try:
        lease.request(wire.Request(steps, *(theirs for _, theirs in pairs)))
    finally:
        for _, theirs in pairs:
            os.close(theirs)
    keeps = (None, None, READ_OUTPUT, READ_OUTPUT)
    return [_Stream(ours, keep) for (ours, _), keep in zip(pairs, keeps, strict=True)]


def _pump(streams: list[_Stream], seconds: float) -> None:
    waiting = {stream.fd: stream for stream in streams if stream.open}
    poll = select.poll()
    for fd in waiting:
        poll.register(fd, select.POLLIN)
    for fd, _ in poll.poll(seconds * 1000):
        waiting[fd].read()


def resident(pid: int) -> int:
    """Count what a child and its descendants hold, with the pages that it shares with its server.

    A resource limit would not do: it shows as an ordinary RuntimeError, and passes for a failure.
    """
    try:
        child = psutil.Process(pid)
        return sum(p.memory_info().rss for p in [child, *child.children(recursive=True)])
    except psutil.Error:
        return 0
