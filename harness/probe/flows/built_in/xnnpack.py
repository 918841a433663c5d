"""`xnnpack`: a `.pte` file in which XNNPACK takes whatever it can."""

from __future__ import annotations

from typing import Any

from harness.probe.flows import pte
from harness.probe.flows.definition import (
    Definition,
    Line,
    Recipe,
)
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits

_IMPORTS = (
    "from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner",
    "from executorch.exir import to_edge_transform_and_lower",
)


def to_edge(trial: Trial, exported: Any) -> Any:
    with trial.stage("edge"):
        from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
        from executorch.exir import to_edge_transform_and_lower

        edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
        trial.observe("edge", edge.exported_program())
    return edge


def lines(traits: Traits) -> list[Line]:
    edge = "to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])"
    return pte.lines(traits, edge, _IMPORTS)


XNNPACK = Definition(
    name="xnnpack",
    lower=lambda trial: pte.finish(trial, to_edge(trial, trial.export())),
    store=pte.store,
    run=pte.run,
    recipe=Recipe(lines),
    warm_up=("flow:aten", "flow:portable", "flow:xnnpack"),
)

FLOWS = [XNNPACK]
