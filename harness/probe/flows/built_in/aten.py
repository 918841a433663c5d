"""`aten` and `meta`: export, decompose to core ATen, and run the graph in Python."""

from __future__ import annotations

from typing import Any

from harness.probe.authoring.calls import Runner, runner_of
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial


def _lower(trial: Trial) -> Any:
    exported = trial.export()
    with trial.stage("decompose"):
        trial.quote("decomposed = exported.run_decompositions()")
        decomposed = exported.run_decompositions()
        trial.observe("decompose", decomposed)
    trial.quote("module = decomposed.module()", stage="load")
    return decomposed


def _load(decomposed: Any) -> Runner:
    return runner_of(decomposed.module())


FLOWS = [
    Flow(_lower, name="aten", load=_load, script=True, tensors="either", packs=True),
    Flow(_lower, name="meta", load=_load, script=True, tensors="meta"),
]
