"""`pt2`: `torch.export.save`, and then load and run the file in a fresh process."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from harness.probe.authoring.calls import Runner, runner_of
from harness.probe.flows.definition import Definition, Line, Recipe, Stored
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits


def _save(trial: Trial, exported: Any) -> Stored:
    import torch

    path = Path("program.pt2").absolute()
    with trial.stage("save"):
        torch.export.save(exported, path)
        trial.observe_file(path.read_bytes())
    return Stored(path)


def _run(stored: Stored) -> Runner:
    import torch
    from torch.utils._pytree import tree_leaves, tree_unflatten

    loaded = torch.export.load(stored.path)
    runner, spec = runner_of(loaded.module()), loaded.call_spec.in_spec
    # The inputs come in plain containers, and the file knows which classes they belong in.
    return lambda args, kwargs: runner(*tree_unflatten(tree_leaves((args, kwargs)), spec))


def _lines(traits: Traits) -> list[Line]:
    return [
        Line("save", 'torch.export.save(exported, "repro.pt2")'),
        Line("load", 'module = torch.export.load("repro.pt2").module()'),
    ]


PT2 = Definition(
    name="pt2",
    lower=Trial.export,
    store=_save,
    run=_run,
    recipe=Recipe(_lines, "module", flat=False),
    warm_up=("flow:aten", "import:torch._export.serde.serialize"),
    runtime="torch",
    fresh_process=True,
)

FLOWS = [PT2]
