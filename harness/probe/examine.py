"""Examine a case whose answers differ between pins: can rounding or the generator explain that?

Nothing is lowered. The case is built and run in eager as in any attempt, then with other rounding,
and then under another seed, which shows what the generator has a part in.
"""

from __future__ import annotations

import dataclasses
import os
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import cell
from harness.probe.authoring.calls import call_all, plain, runner_of
from harness.probe.authoring.cases import Example
from harness.probe.authoring.suites import from_a_fork
from harness.probe.channel import Channel
from harness.probe.checks.answers import digest_of, inputs_of, summarise
from harness.probe.checks.draws import Draws, generators_state
from harness.probe.flows import meta, registry
from harness.probe.flows.trial import Trial, stage
from harness.probe.protocol import Answered, ExamineCase, RunCase


class _Twin(NamedTuple):
    """The case as built under another seed: the hash of each tensor by name, and its answers."""

    tensors: dict[str, str]
    answers: list[dict[str, Any]]
    scales: list[float]
    drawn: dict[str, Any]


def examine(request: ExamineCase, channel: Channel) -> None:
    """Run a case in eager, and send its answers with what rounding and random draws do to them."""
    case = request.case
    with stage(channel, "build"):
        twins = from_a_fork(_twin_of(case), 1)  # Empty, if it does not build under that seed.
        flow, example = registry.find(case.flow), cell.build(case)
        built = generators_state()
    trial = Trial(example, channel, case.seed)
    cell.run_eager(trial, flow)
    called = generators_state()
    with meta.device_of(flow), trial.stage("eager"):
        rounds = example.atol is None and any(call.has_tensors for call in trial.eager)
        answers = summarise(example, trial.eager, trial.other_runs if rounds else [])
        channel.send(Answered(answers))
        own = summarise(example, trial.eager)
        luck = _in_the_build(example, own, _Twin(*twins[0]), built) if twins else {}
        luck["calls"] = _in_the_calls(example, own, case.seed, called)
        channel.send(Answered(answers, luck))


def _twin_of(case: RunCase) -> Iterator[_Twin]:
    """Build the case under another seed, and yield its summary. Run this in a fork."""
    os.chdir(tempfile.mkdtemp())
    draws = Draws()
    with draws.watching():
        # `watching` flips the lowest bit of torch's seed, and must not flip it back.
        example = cell.build(dataclasses.replace(case, seed=case.seed ^ 2))
    drawn, tensors = draws.given(), _tensors(example)
    scales = {draws.scale_of(t) for name, t in tensors.items() if name.startswith("parameter")}
    digests = {name: digest_of(tensor) for name, tensor in tensors.items()}
    answers = summarise(example, call_all(runner_of(example.module), example, case.seed))
    yield _Twin(digests, answers, sorted(scales - {1.0}), drawn)


def _in_the_build(
    example: Example, answers: list[dict[str, Any]], twin: _Twin, state: str
) -> dict[str, Any]:
    """Work out which tensors of a build are random, as fields of the record's `Luck`."""
    tensors = _tensors(example)
    digests = {name: digest_of(tensor) for name, tensor in tensors.items()}
    drawn = [name for name in tensors if twin.tensors.get(name) != digests[name]]
    parameters = [name for name in tensors if name.startswith("parameter")]
    # Zeros and ones are an initialiser's work too.
    loaded = [digests[n] for n in parameters if n not in drawn and not _is_blank(tensors[n])]
    shapes = [list(tensors[name].shape) for name in parameters]
    luck = {
        "model": digest_of([sorted(loaded), sorted(shapes), twin.scales]),
        "sample": digest_of([list(tensors[n].shape) for n in drawn if n.startswith("input")]),
    }
    # A function may hold its tensors where only its answers show them.
    if made := sorted(digests[name] for name in drawn) or (answers != twin.answers and answers):
        state = digest_of([state, twin.drawn["state"]])
        return {**luck, "build": {**twin.drawn, "state": state, "made": digest_of(made)}}
    return luck


def _in_the_calls(
    example: Example, answers: list[dict[str, Any]], seed: int, state: str
) -> dict[str, Any] | None:
    """Describe the random draws that the case's calls make, as fields of the record's `Drawn`.

    Give None if the answers do not depend on them.
    """
    draws = Draws()
    with draws.watching():
        calls = call_all(runner_of(Trial(example, Channel()).fresh()[0]), example, seed ^ 2)
    drawn = draws.given()
    if summarise(example, calls) == answers:
        return None
    return {**drawn, "state": digest_of([state, drawn["state"]]), "made": digest_of(answers)}


def _tensors(example: Example) -> dict[str, Any]:
    """Name the tensors that a build made: inputs, parameters, buffers and plain attributes."""
    modules = example.module.modules() if isinstance(example.module, torch.nn.Module) else []
    held = tree_leaves([vars(module) for module in modules])
    groups = {
        "input": tree_leaves(inputs_of(example)),
        "parameter": [leaf for leaf in held if type(leaf).__name__ == "Parameter"],
        "tensor": [leaf for leaf in held if type(leaf).__name__ == "Tensor"],
    }
    return {
        f"{group} {number}": leaf
        for group, leaves in groups.items()
        for number, leaf in enumerate(leaves)
        if isinstance(leaf, torch.Tensor) and not leaf.is_meta
    }


def _is_blank(tensor: Any) -> bool:
    return bool((plain(tensor) == 0).all() or (plain(tensor) == 1).all())
