"""See each pass begin and end, through Python's trace hook. Nothing is patched."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

from harness.probe.channel import Channel
from harness.probe.passes.frames import Pass, graph_in, may_be_pass, pass_in
from harness.probe.protocol import Began, Reply, Timed
from harness.probe.stages import BUILDING, RUNTIME

# Dynamo may run in these, and it would try to compile the hook.
_EXPORTS = ("export", "reexport")
_UNWATCHED = (*BUILDING, *_EXPORTS, *RUNTIME, "compare")


@dataclass(frozen=True)
class Sighting:
    """The graph module that a pass is given, or, once it has `ended`, the one that it leaves."""

    by: Pass
    ended: bool
    graph: Any
    frame: FrameType
    returned: Any = None


class Watching(Channel):
    """Passes replies on, and watches while they say that the case is being lowered.

    A pass that another one calls is a part of that one. A debugger that holds the hook keeps it.
    """

    def __init__(self, channel: Channel, see: Callable[[Sighting], None]) -> None:
        self._channel, self._see = channel, see
        self._running: tuple[Pass, Any] | None = None

    def send(self, reply: Reply) -> None:
        self._channel.send(reply)
        exported = isinstance(reply, Timed) and reply.stage in _EXPORTS
        if isinstance(reply, Began) and reply.stage in _UNWATCHED:
            self.stop()
        elif (exported or isinstance(reply, Began)) and sys.gettrace() is None:
            sys.settrace(self._called)

    def stop(self) -> None:
        if sys.gettrace() == self._called:
            sys.settrace(None)

    def _called(self, frame: FrameType, event: str, argument: Any) -> Any:
        if self._running or not may_be_pass(frame.f_code):
            return None
        self._running = pass_in(frame)
        if self._running is None:
            return None
        by, given = self._running
        self._see(Sighting(by, False, graph_in(given), frame))
        frame.f_trace_lines = False
        return self._inside

    def _inside(self, frame: FrameType, event: str, returned: Any) -> Any:
        if event == "return" and self._running:
            (by, given), self._running = self._running, None
            self._see(Sighting(by, True, graph_in(returned) or graph_in(given), frame, returned))
        return self._inside
