"""One attempt at a pack. It reports which members passed, and never that one has failed."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Sequence
from typing import Any

import torch

from harness.probe import cell
from harness.probe.authoring.calls import Place
from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import deprecations, metadata
from harness.probe.failure import Mismatch, frames_of
from harness.probe.flows import registry
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial, stage
from harness.probe.keeping import keeping
from harness.probe.packs import members, owners
from harness.probe.packs.global_state import GlobalState
from harness.probe.protocol import (
    GraphMade,
    NotPackable,
    NotRun,
    Passed,
    RunPack,
    Suspected,
    Tainted,
)

_MEMBER = re.compile(r"\bmembers\W+(\d+)")


def run_pack(request: RunPack, channel: Channel) -> None:
    deprecations.watch()
    first = request.members[0]
    with stage(channel, "build"):
        flow = registry.find(first.flow)
        cell.load_suite(first)
        ready = _ready(request, flow, channel)
    if not (trials := list(ready.values())):
        return
    whole = _PackTrial(trials, channel)
    flow = keeping(flow, first, ready)
    try:
        with cell.reporting_warnings(channel):
            cell.run_eager(whole, flow)
            actual = cell.lower_and_run(whole, flow)
    except Exception as error:
        for number in _pointed_at(error, whole):
            trials[number].channel.send(Suspected())
        raise
    if actual is None:
        for trial in trials:
            trial.channel.send(NotRun())
            trial.channel.send(NotPackable() if trial in whole.without_operators else Passed())
        return
    with whole.stage("compare"):
        members.require_all_outputs(trials, actual)
        for trial, place in zip(trials, whole.places, strict=True):
            if trial in whole.without_operators:
                trial.channel.send(NotPackable())
                continue
            trial.reference = whole.reference and whole.reference.part(place)
            try:
                with trial.stage("compare"):
                    cell.compare(trial, flow, place.share(actual))
            except Skip:
                trial.channel.send(NotPackable())
            except Mismatch:
                trial.channel.send(Suspected())
            else:
                trial.channel.send(Passed())


def _ready(request: RunPack, flow: Flow, channel: Channel) -> dict[str, Trial]:
    """Build a pack's members, run each in eager, and give the trials of those that can be packed.

    One that stops there runs alone, to say why.

    None is ready once a member has changed what the others can see.
    """
    ready: dict[str, Trial] = {}
    state, held = GlobalState(request.members[0].suite), dict[int, Any]()
    for member in request.members:
        own, trial, shares = channel.about(member.case), None, False
        with contextlib.suppress(Exception, Skip):
            example = cell.build_loaded(member, member.case)
            parts = members.parts_of(example)
            shares, held = bool(parts.keys() & held.keys()), held | parts
            alike = all(other.example.strict == example.strict for other in ready.values())
            if alike and members.can_pack(example):
                trial = _screened(Trial(example, own, member.seed), flow)
        tainted = shares or state.changed()
        if trial and not tainted:
            ready[member.case] = trial
        else:
            own.send(NotPackable())
        if tainted:
            channel.send(Tainted())
            return {}
    return ready


def _screened(trial: Trial, flow: Flow) -> Trial | None:
    """Run a member in eager, and give its trial unless that shows that it must run alone."""
    cell.run_eager(trial, flow)
    outputs = trial.eager[0].outputs
    if not outputs or not all(isinstance(output, torch.Tensor) for output in outputs):
        return None
    # Eager runs under `no_grad`, which hides a `forward` that turns gradients off. Export does not.
    module, args, _ = trial.fresh()
    with contextlib.suppress(Exception):
        module(*args)
    return trial


class _PackTrial(Trial):
    """The trial of a whole pack. It reports each member's part of every graph to that member."""

    def __init__(self, trials: Sequence[Trial], channel: Channel) -> None:
        super().__init__(members.pack([t.example for t in trials]), channel, trials[0].seed)
        self._trials = trials
        # Alone, each of these is an empty program, and a stack may refuse that.
        self.without_operators: set[Trial] = set()
        outputs = inputs = range(0)
        for number, trial in enumerate(trials):
            call = trial.eager[0]
            outputs = range(outputs.stop, outputs.stop + len(call.outputs))
            inputs = range(inputs.stop, inputs.stop + len(call.inputs))
            trial.place = Place(outputs, inputs, len(trial.eager), f"members.{number}.")
        self.places = [trial.place for trial in trials if trial.place]

    def observe(self, name: str, program: Any, *further: Any) -> None:
        self.programs.append(program)
        for trial, share in zip(self._trials, owners.shares(program, self.places), strict=True):
            if not share.operators:
                self.without_operators.add(trial)
            delegated = dict(share.delegated) if name == "edge" else None
            trial.channel.send(GraphMade(name, dict(sorted(share.operators.items())), delegated))
        metadata.check_program(self.example, program, self.eager)


def _pointed_at(error: Exception, whole: Trial) -> list[int]:
    """Give the number of the member that an exception points at, in a list, or else [].

    That is the member whose module or node the innermost frame was working on.
    """
    modules = {id(m): n for pack in whole.copies for n, m in enumerate(pack.members)}
    for variables in (frame.f_locals for frame in reversed(frames_of(error))):
        if id(variables.get("self")) in modules:
            return [modules[id(variables["self"])]]
        for node in (variables.get("node"), variables.get("n")):
            # A loop that has ended leaves the output node behind.
            # coremltools converts nodes of its own class, which keep torch's metadata.
            meta = getattr(node, "meta", None)
            if isinstance(meta, dict) and getattr(node, "op", None) != "output":
                paths = [path for path, _ in (meta.get("nn_module_stack") or {}).values()]
                if found := _MEMBER.search(" ".join(map(str, paths))):
                    return [int(found[1])]
    return []
