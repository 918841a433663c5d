"""One attempt at a `Shipped` case."""

from __future__ import annotations

from pathlib import Path

from harness.probe import cell, reads
from harness.probe.authoring.calls import Call, Reference, Runner, snapshot
from harness.probe.authoring.cases import Example
from harness.probe.authoring.shipped import Shipped
from harness.probe.channel import Channel
from harness.probe.flows import registry
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial, stage
from harness.probe.protocol import RunCase, RunShipped
from harness.probe.replay import formats


def run_shipped(request: RunShipped, channel: Channel) -> None:
    trial, flow, runner = load(request.case, channel)
    with trial.stage("run"):
        actual = trial.call(runner)
    with trial.stage("compare"):
        cell.compare(trial, flow, actual)


def load(case: RunCase, channel: Channel) -> tuple[Trial, Flow, Runner]:
    """Build a `Shipped` case and load its file. Give its trial, flow and runner."""
    with stage(channel, "build"):
        cell.import_suite(case)
        shipped, folder = cell.call_builder(case.case, case.seed), Path(case.suite).parent
        if not isinstance(shipped, Shipped):
            raise TypeError(f"the shipped flow takes a Shipped, not {type(shipped).__name__}")
    path, data = folder / shipped.path, None if shipped.data is None else folder / shipped.data
    for file in (path, data):
        reads.note_file(file)
    with stage(channel, "load"):
        flow = registry.find(formats.flow_for(path, data))
        assert flow.load is not None
        runner = flow.load(Stored(path, data))
    example = Example(None, shipped.args, atol=shipped.atol, rtol=shipped.rtol)
    trial, expected = Trial(example, channel, case.seed), [Call(snapshot(shipped.expected), [])]
    trial.eager, trial.reference, trial.other_runs = expected, Reference("`expected`", expected), []
    return trial, flow, runner
