"""`aten` and `meta`: export, decompose to core ATen, and run the graph in Python."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from harness.probe.authoring.calls import runner_of
from harness.probe.flows.definition import (
    Definition,
    Line,
    Recipe,
)
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits


def _lower(trial: Trial) -> Any:
    exported = trial.export()
    with trial.stage("decompose"):
        decomposed = exported.run_decompositions()
        trial.observe("decompose", decomposed)
    return decomposed


def _lines(traits: Traits) -> list[Line]:
    return [
        Line("decompose", "decomposed = exported.run_decompositions()", (), "decomposed"),
        Line("load", "module = decomposed.module()"),
    ]


_ATEN = Definition(
    name="aten",
    lower=_lower,
    run=lambda decomposed: runner_of(decomposed.module()),
    recipe=Recipe(_lines, "module", flat=False),
    warm_up=("flow:aten",),
    tensors="either",
)
_ON_META = replace(_ATEN.recipe, first='torch.set_default_device("meta")')

FLOWS = [_ATEN, replace(_ATEN, name="meta", recipe=_ON_META, tensors="meta", packs=False)]
