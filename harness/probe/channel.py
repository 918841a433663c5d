"""A child's connection to the worker that supervises it."""

from __future__ import annotations

import copy
import os
import pickle
import socket

from harness.probe import reads
from harness.probe.protocol import Began, Failed, Order, Passed, Read, Reply, Skipped


class Channel:
    """Where an attempt sends its replies. This base class drops them, as a warm-up needs."""

    def send(self, reply: Reply) -> None:
        pass

    def about(self, member: str) -> Channel:
        """Give a channel whose replies are about one member of a pack."""
        return self


class SocketChannel(Channel):
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._socket = socket.socket(fileno=fd)
        self._pid = os.getpid()
        self._member: str | None = None
        self._sets: list[str] = []

    def order(self) -> Order | None:
        """Wait for the child's `Order`. Give None if the request only warmed up a server."""
        with self._socket.makefile("rb") as stream:
            return pickle.load(stream) if stream.peek(1) else None

    def send(self, reply: Reply) -> None:
        if os.getpid() != self._pid:  # A case that forks must not answer twice.
            return
        # The reads go ahead of each stage too, since a child that crashes gives no outcome.
        ahead = self._member is None and isinstance(reply, (Began, Failed, Passed, Skipped))
        if ahead and (sets := reads.sets()) != self._sets:
            self._sets = sets
            self.send(Read(sets))
        self._socket.sendall(reply.line(self._member))

    def about(self, member: str) -> Channel:
        channel = copy.copy(self)
        channel._member = member
        return channel
