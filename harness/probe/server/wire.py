"""How a request for a child reaches a server. The controller uses this side too."""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass

READY = b"+"
_SIZE = 2048


@dataclass(frozen=True)
class Request:
    """A request to a fork server for a child that has taken the warm-up `steps`.

    The server writes two lines to `control`: the child's pid, and later its exit code (negative
    for a signal). When the other end of `control` writes or closes, the server kills the child.
    """

    steps: Sequence[str]
    control: int
    channel: int
    stdin: int
    stdout: int
    stderr: int

    @property
    def fds(self) -> list[int]:
        return [self.control, self.channel, self.stdin, self.stdout, self.stderr]

    def send(self, connection: socket.socket) -> None:
        message = json.dumps(list(self.steps)).encode()
        if len(message) > _SIZE:
            raise ValueError(f"the warm-up steps take more than {_SIZE} bytes")
        socket.send_fds(connection, [message.ljust(_SIZE)], self.fds)


def receive(connection: socket.socket) -> Request | None:
    """Read one `Request` from a connection. Give None if the other end has closed it."""
    try:
        message, fds, _, _ = socket.recv_fds(connection, _SIZE, 5)
    except ConnectionError:
        return None
    return Request(json.loads(message), *fds) if message else None
