"""See each pass begin and end, through Python's trace hook. Nothing is patched."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

from harness.probe.channel import Channel
from harness.probe.checks import graphs
from harness.probe.passes.frames import graph_in, may_be_pass, partition_of, pass_in, program_for
from harness.probe.passes.guilt import Pass
from harness.probe.protocol import Began, Reply, Timed
from harness.probe.stages import BUILDING, RUNTIME

# Dynamo may run in these, and it would try to compile the hook.
_EXPORTS = ("export", "reexport")
_UNWATCHED = (*BUILDING, *_EXPORTS, *RUNTIME, "compare")
_NO_SIGNATURE = SimpleNamespace(input_specs=[], output_specs=[])


@dataclass(frozen=True)
class PassEvent:
    """The start or the end of a pass, with the graph module that it was given or has left."""

    by: Pass
    ended: bool
    graph: Any
    frame: FrameType
    returned: Any = None

    @cached_property
    def program(self) -> Any:
        """The `ExportedProgram` that the graph belongs to, or None if none is found."""
        return program_for(self.graph, self.frame, self.returned)

    def text(self) -> str:
        signature = self.program.graph_signature if self.program else _NO_SIGNATURE
        return graphs.render(SimpleNamespace(graph_module=self.graph, graph_signature=signature))


class PassWatcher(Channel):
    """A channel that calls `see` at the start and the end of each pass of a lowering.

    It forwards every reply, and knows from them when the case is being lowered.

    A pass that another one calls is a part of that one. A debugger that holds the hook keeps it.
    """

    def __init__(self, channel: Channel, see: Callable[[PassEvent], None]) -> None:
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
        self._see(PassEvent(by, False, graph_in(given), frame))
        frame.f_trace_lines = False
        return self._inside

    def _inside(self, frame: FrameType, event: str, returned: Any) -> Any:
        if event == "return" and self._running:
            (by, given), self._running = self._running, None
            self._see(PassEvent(by, True, graph_in(returned) or graph_in(given), frame, returned))
        return self._inside


class GraphWriter:
    """Writes the graph that each pass leaves to a numbered file in `folder`.

    What goes wrong here must not fail the cell.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder.absolute(), 0

    def see(self, event: PassEvent) -> None:
        with contextlib.suppress(Exception):
            if not self._count:
                self._folder.mkdir(exist_ok=True)
                self._write("start", event)
            if event.ended:
                self._write(event.by.name + "-partition" * bool(partition_of(event.frame)), event)

    def _write(self, name: str, event: PassEvent) -> None:
        path, self._count = self._folder / f"{self._count:03}-{name}.txt", self._count + 1
        path.write_text(event.text(), "utf-8")
