"""`portable`: a `.pte` file with no delegate."""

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


def _lower(trial: Trial) -> Any:
    exported = trial.export()
    with trial.stage("edge"):
        from executorch import exir

        edge = exir.to_edge(exported)
        trial.observe("edge", edge.exported_program())
    return pte.finish(trial, edge)


def _lines(traits: Traits) -> list[Line]:
    return pte.lines(traits, "to_edge(exported)", ("from executorch.exir import to_edge",))


FLOWS = [
    Definition(
        name="portable",
        lower=_lower,
        store=pte.store,
        run=pte.run,
        recipe=Recipe(_lines),
        warm_up=("flow:aten", "flow:portable"),
    )
]
