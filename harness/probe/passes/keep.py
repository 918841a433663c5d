"""Write down the graph that each pass leaves."""

from __future__ import annotations

import contextlib
from pathlib import Path
from types import SimpleNamespace

from harness.probe.checks import graphs
from harness.probe.passes.frames import partition_of, program_for
from harness.probe.passes.hook import Sighting

_NO_SIGNATURE = SimpleNamespace(input_specs=[], output_specs=[])


def text_of(seen: Sighting) -> str:
    program = program_for(seen.graph, seen.frame, seen.returned)
    signature = program.graph_signature if program else _NO_SIGNATURE
    return graphs.render(SimpleNamespace(graph_module=seen.graph, graph_signature=signature))


class Keeper:
    """Each pass gets a numbered file in `folder`. What goes wrong here must not fail the cell."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._count = folder.absolute(), 0

    def see(self, seen: Sighting) -> None:
        with contextlib.suppress(Exception):
            if not self._count:
                self._folder.mkdir(exist_ok=True)
                self._write("start", seen)
            if seen.ended:
                self._write(seen.by.name + "-partition" * bool(partition_of(seen.frame)), seen)

    def _write(self, name: str, seen: Sighting) -> None:
        path, self._count = self._folder / f"{self._count:03}-{name}.txt", self._count + 1
        path.write_text(text_of(seen), "utf-8")
