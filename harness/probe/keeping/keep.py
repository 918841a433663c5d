"""Keep a cell's file before it is loaded, so that it outlasts a crash of the runtime."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from harness.probe.authoring.calls import Call, Place, buffers_of
from harness.probe.authoring.cases import Example
from harness.probe.flows import registry
from harness.probe.flows.definition import Stored
from harness.probe.flows.fresh_process import in_plain_containers
from harness.probe.flows.trial import Flow, Trial
from harness.probe.keeping import kept
from harness.probe.protocol import FileKept, RunCase

Members = Mapping[str, tuple[Trial, Place]]
"""The cases of a pack, by name."""


def keeping(flow: Flow, request: RunCase, members: Members | None = None) -> Flow:
    """Give the flow that also keeps its file, if the request asks for that."""
    if not request.keep:
        return flow
    keep = partial(_keep, request, members)
    return dataclasses.replace(
        flow, lower=partial(registry.definitions()[request.flow].all_parts, keep=keep)
    )


def _keep(request: RunCase, members: Members | None, whole: Trial, stored: Stored) -> None:
    trials: Mapping[str, tuple[Trial, Place | None]] = members or {request.case: (whole, None)}
    with whole.stage("keep"):
        try:
            cases = {name: _expected(whole, *member) for name, member in trials.items()}
            contents = kept.Kept(stored, _without_module(whole.example), cases)
            reply = FileKept(kept.write(contents, Path(str(request.keep))))
        except Exception as error:  # The cell itself has not failed, and its replay will say why.
            reply = FileKept(None, f"{type(error).__name__}: {error}")
    for trial, _ in trials.values():
        trial.channel.send(reply)


def _expected(whole: Trial, trial: Trial, place: Place | None) -> kept.Expected:
    reference = whole.reference.part(place) if whole.reference and place else whole.reference
    example = _without_module(trial.example)
    return kept.Expected(example, trial.eager, reference, _other_runs(trial), place)


def _other_runs(trial: Trial) -> list[list[Call]]:
    """A comparison makes these only once it needs them, but a replay has no module to run."""
    example, leaves = trial.example, [x for call in trial.eager for x in call.outputs + call.inputs]
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in leaves)
    if not (has_tensors and example.check_values):
        return []
    from harness.probe.checks import rounding

    return rounding.other_runs(example, trial.seed)


@dataclasses.dataclass(frozen=True)
class _Buffers:
    """All that a comparison reads of a module: the first value of each buffer."""

    buffers: dict[str, Any]

    def named_buffers(self) -> Any:
        return self.buffers.items()


def _without_module(example: Example) -> Example:
    """Keep what it takes to call a program and to judge it. The rest belongs to this pin."""
    bare = Example(
        _Buffers(buffers_of(example.module)),
        in_plain_containers(example.args),
        kwargs=in_plain_containers(example.kwargs),
        more_args=in_plain_containers(list(example.more_args)),
        calls=[(name, in_plain_containers(args)) for name, args in example.calls],
        atol=example.atol,
        rtol=example.rtol,
        min_snr_db=example.min_snr_db,
        check_values=example.check_values,
        outputs=example.outputs,
    )
    # The constructor would look for these methods on the module.
    object.__setattr__(bare, "calls", in_plain_containers(list(example.calls)))
    return bare
