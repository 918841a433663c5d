"""`pt2`: `torch.export.save`, and then load and run the file in a fresh process."""

from __future__ import annotations

from pathlib import Path

from harness.probe.authoring.calls import Runner, runner_of
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial


def _lower(trial: Trial) -> Stored:
    import torch

    exported, path = trial.export(), Path("program.pt2").absolute()
    with trial.stage("save"):
        trial.quote('torch.export.save(exported, "repro.pt2")')
        torch.export.save(exported, path)
        trial.observe_file(path.read_bytes())
    trial.quote('module = torch.export.load("repro.pt2").module()', stage="load")
    return Stored(path)


def _load(stored: Stored) -> Runner:
    import torch
    from torch.utils._pytree import tree_leaves, tree_unflatten

    loaded = torch.export.load(stored.path)
    runner, spec = runner_of(loaded.module()), loaded.call_spec.in_spec
    # The inputs come in plain containers, and the file knows which classes they belong in.
    return lambda args, kwargs: runner(*tree_unflatten(tree_leaves((args, kwargs)), spec))


FLOWS = [
    Flow(
        _lower,
        name="pt2",
        load=_load,
        runtime="torch",
        fresh_process=True,
        packs=True,
        script=True,
        preload=("torch._export.serde.serialize",),
    )
]
