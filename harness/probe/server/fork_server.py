"""The fork server: import once, fork per attempt.

A pin's first server has imported nothing. For each warm-up step that a request names it forks a
copy of itself, which takes the step and then serves the rest of the request in the same way:

    bare -> flow:aten -> flow:portable -> flow:xnnpack

So a flow's children hold only what that flow imports. Where a step fails, crashes or hangs, its
copy is dropped and the children start without it: each then meets the fault itself, and reports
it at the right stage. Every server is single-threaded, and exits with its last client.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from harness.probe.server import child, warm_up, wire

WARM_UP_SECONDS = 300
# Only Linux has these controls. Elsewhere process groups must do, so on macOS, which is untried, a
# subprocess in a session of its own is not ended with its attempt. Passing open files between the
# processes is untried there too.
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if sys.platform == "linux" else lambda *_: 0


@dataclass
class _Copy:
    """A forked copy of the server, which takes one more warm-up step and then serves too."""

    pid: int
    link: socket.socket
    deadline: float | None  # None once it is ready.


class _Server:
    def __init__(self, client: socket.socket, listener: socket.socket | None, spawn: bool) -> None:
        self.clients = [client]
        self.listener = listener
        self.spawn = spawn
        self.copies: dict[str, _Copy] = {}
        self.failed_steps: set[str] = set()
        self.waiting: list[wire.Request] = []  # For a copy that is still warming up.
        self.controls: dict[int, int] = {}  # By the pid of a running child.
        self.wakeups = socket.socketpair()

    def serve(self) -> None:
        _adopt_orphans()
        self.wakeups[1].setblocking(False)
        signal.set_wakeup_fd(self.wakeups[1].fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        self.clients[0].send(wire.READY)
        while self.clients:
            handlers = self._handlers()
            poll = select.poll()
            for fd in handlers:
                poll.register(fd, select.POLLIN)
            # One event a turn: a handler may close descriptors that later events refer to.
            for fd, _ in poll.poll(1000)[:1]:
                handlers[fd]()
            for copy in self.copies.values():
                if copy.deadline is not None and time.monotonic() > copy.deadline:
                    _kill(copy.pid)
        self._shut_down()

    def _handlers(self) -> dict[int, Callable[[], object]]:
        handlers: dict[int, Callable[[], object]] = {self.wakeups[0].fileno(): self._reap}
        if self.listener:
            handlers[self.listener.fileno()] = partial(self._accept, self.listener)
        for client in self.clients:
            handlers[client.fileno()] = partial(self._read, client)
        for step, copy in self.copies.items():
            handlers[copy.link.fileno()] = partial(self._hear, step)
        for pid, control in self.controls.items():
            handlers[control] = partial(self._finish, pid)
        return handlers

    def _accept(self, listener: socket.socket) -> None:
        client, _ = listener.accept()
        self.clients.append(client)
        with contextlib.suppress(ConnectionError):
            client.send(wire.READY)

    def _read(self, client: socket.socket) -> None:
        if request := wire.receive(client):
            self._route(request)
        else:
            self.clients.remove(client)
            client.close()

    def _route(self, request: wire.Request) -> None:
        steps = [step for step in request.steps if step not in self.failed_steps]
        if self.spawn or not steps:
            self._start_child(request)
            return
        copy = self.copies.get(steps[0]) or self._start_copy(steps[0], request)
        if copy.deadline is not None:
            self.waiting.append(request)
            return
        with contextlib.suppress(ConnectionError):  # The client then sees its control close.
            replace(request, steps=steps[1:]).send(copy.link)
        _close(request.fds)

    def _hear(self, step: str) -> None:
        """Handle a message from the copy that takes `step`: it is ready, or else it has ended."""
        copy = self.copies[step]
        said = b""
        with contextlib.suppress(ConnectionError):
            said = copy.link.recv(1)
        if said != wire.READY:
            if copy.deadline is not None:
                self.failed_steps.add(step)
            del self.copies[step]
            copy.link.close()
            _end(copy.pid)
            self._end_orphans()
        copy.deadline = None
        for _ in range(len(self.waiting)):
            self._route(self.waiting.pop(0))

    def _start_copy(self, step: str, request: wire.Request) -> _Copy:
        ours, theirs = socket.socketpair()

        def become_copy() -> None:
            _close(request.fds)
            ours.close()
            warm_up.take(step)
            warm_up.check_threads(step)
            _Server(theirs, None, spawn=False).serve()

        self.copies[step] = _Copy(self._fork(become_copy), ours, time.monotonic() + WARM_UP_SECONDS)
        theirs.close()
        return self.copies[step]

    def _start_child(self, request: wire.Request) -> None:
        streams = [request.stdin, request.stdout, request.stderr]

        def become_child() -> None:
            _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)  # Die with the server.
            _adopt_orphans()
            for standard, fd in enumerate(streams):
                os.dup2(fd, standard)
            _close([request.control, *streams])
            if self.spawn:
                os.set_inheritable(request.channel, True)
                boot = str(Path(__file__).parents[1] / "boot.py")
                os.execv(sys.executable, [sys.executable, boot, "child", str(request.channel)])
            child.main(request.channel)

        pid = self._fork(become_child)
        _close([request.channel, *streams])
        self.controls[pid] = request.control
        _tell(request.control, pid)

    def _fork(self, body: Callable[[], None]) -> int:
        sys.stdout.flush()
        if pid := os.fork():
            return pid
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            # A descriptor left open here would hide its owner's end from the other side.
            links = [copy.link for copy in self.copies.values()]
            for held in filter(None, [self.listener, *self.clients, *self.wakeups, *links]):
                held.close()
            _close(list(self.controls.values()))
            _close([fd for request in self.waiting for fd in request.fds])
            body()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)

    def _reap(self) -> None:
        self.wakeups[0].recv(4096)
        for pid in list(self.controls):
            done, status = os.waitpid(pid, os.WNOHANG)
            if done:
                self._finish(pid, status)

    def _finish(self, pid: int, status: int | None = None) -> None:
        """Clean up after a child, and send its exit code to its client.

        Without a `status` the child is still running, and is killed because nobody waits for it.
        """
        if status is None:
            status = _end(pid)
        else:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        control = self.controls.pop(pid)
        self._end_orphans()
        _tell(control, os.waitstatus_to_exitcode(status))
        os.close(control)

    def _end_orphans(self) -> None:
        ours = {*self.controls, *(copy.pid for copy in self.copies.values())}
        while orphans := _children() - ours:
            for pid in orphans:
                _end(pid)

    def _shut_down(self) -> None:
        if self.listener:
            self.listener.close()
        for pid in list(self.controls):
            self._finish(pid)
        for copy in self.copies.values():
            copy.link.close()
            if copy.deadline is not None:
                _kill(copy.pid)
            os.waitpid(copy.pid, 0)
        self.copies.clear()
        self._end_orphans()


def _adopt_orphans() -> None:
    """Become the parent of any descendant whose own parent ends, so that none gets away."""
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _children() -> set[int]:
    """List the pids of this process's children. Only Linux shows them."""
    listing = Path(f"/proc/self/task/{os.getpid()}/children")
    return {int(pid) for pid in listing.read_text().split()} if listing.exists() else set()


def _kill(pid: int) -> None:
    for kill in (os.killpg, os.kill):  # Just after the fork it has no group of its own yet.
        with contextlib.suppress(ProcessLookupError, PermissionError):
            kill(pid, signal.SIGKILL)


def _end(pid: int) -> int:
    _kill(pid)
    return os.waitpid(pid, 0)[1]


def _tell(control: int, number: int) -> None:
    with contextlib.suppress(ConnectionError):
        os.write(control, b"%d\n" % number)


def _close(fds: list[int]) -> None:
    for fd in fds:
        os.close(fd)


def main(listener_fd: int, spawn: bool) -> None:
    listener = socket.socket(fileno=listener_fd)
    _Server(listener.accept()[0], listener, spawn).serve()
