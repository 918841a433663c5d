"""Watch one child: its facts, its output, its time and its memory."""

import contextlib
import json
import os
import select
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import psutil

from harness.engine.servers import Lease
from harness.probe.server import wire

KEPT_OUTPUT = 8_000
_TICK_SECONDS = 0.1
_GRACE_SECONDS = 10
_IMPORT_SECONDS = 300


@dataclass
class Ending:
    """`exit_code` is negative for a signal. It is None if the child was `stopped`, or its server
    was lost."""

    facts: dict[str, Any] = field(default_factory=dict)
    stdout: str = ""
    stderr: str = ""
    started: float = 0.0
    seconds: float = 0.0
    exit_code: int | None = None
    stopped: Literal["timeout", "memory"] | None = None


def supervise(
    lease: Lease,
    steps: Sequence[str],
    job: dict[str, Any],
    timeout: float,
    memory: int | None = None,
    cancelled: Callable[[], bool] = lambda: False,
) -> Ending:
    """Run `job` in a new child. Its time starts with its first word, once torch is imported."""
    ending = Ending(started=time.time())
    with contextlib.ExitStack() as stack:
        control, channel, stdout, stderr = streams = _open(lease, steps, stack)
        with contextlib.suppress(ConnectionError):
            os.write(channel.fd, json.dumps(job).encode() + b"\n")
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
            if now - start > (max(timeout, _IMPORT_SECONDS) if importing else timeout):
                ending.stopped = "timeout"
            elif memory and _resident(int(control.data.split()[0])) > memory:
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
    ending.facts = merge_facts(bytes(channel.data))
    ending.stdout, ending.stderr = (s.data.decode(errors="replace") for s in (stdout, stderr))
    return ending


def merge_facts(lines: bytes) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    for line in lines.split(b"\n")[:-1]:  # A crash may cut the last one short.
        for name, value in json.loads(line).items():
            both = isinstance(value, dict) and isinstance(facts.get(name), dict)
            facts[name] = facts[name] | value if both else value
    return facts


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
    keeps = (None, None, KEPT_OUTPUT, KEPT_OUTPUT)
    return [_Stream(ours, keep) for (ours, _), keep in zip(pairs, keeps, strict=True)]


def _pump(streams: list[_Stream], seconds: float) -> None:
    waiting = {stream.fd: stream for stream in streams if stream.open}
    poll = select.poll()
    for fd in waiting:
        poll.register(fd, select.POLLIN)
    for fd, _ in poll.poll(seconds * 1000):
        waiting[fd].read()


def _resident(pid: int) -> int:
    """Count what a child and its descendants hold, with the pages that it shares with its server.

    A resource limit would not do: it shows as an ordinary RuntimeError, and passes for a failure.
    """
    try:
        child = psutil.Process(pid)
        return sum(p.memory_info().rss for p in [child, *child.children(recursive=True)])
    except psutil.Error:
        return 0
