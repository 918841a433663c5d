"""`portable`: a `.pte` file with no delegate."""

from __future__ import annotations

from harness.probe.authoring.cases import OPTIONS, Example
from harness.probe.flows import pte


def to_edge(example: Example) -> list[str]:
    """Give the statements that call `to_edge`, with the options of the case."""
    given = [name for name in ("compile_config", "constant_methods") if name in example.options]
    config = "".join(f", {name}={name}" for name in given)
    passes = ".transform(passes)" * ("passes" in example.options)
    edge = f"edge = to_edge({pte.exported_methods(example)}{config}){passes}"
    return ["from executorch.exir import to_edge", edge]


_HONOURS = [option for option in OPTIONS if option != "partitioners"]
FLOWS = [
    pte.flow(to_edge, name="portable", warm_up=["portable"], honours=_HONOURS, delegates=False)
]
