"""One attempt at a `Shipped` case."""

from __future__ import annotations

from pathlib import Path

from harness.probe import cell, reads
from harness.probe.authoring.calls import Call, Reference, Runner, call_all, snapshot
from harness.probe.authoring.cases import Example
from harness.probe.authoring.shipped import Shipped
from harness.probe.channel import Channel
from harness.probe.checks.compare import compare
from harness.probe.flows import registry
from harness.probe.flows.flow import Stored
from harness.probe.flows.trial import stage
from harness.probe.protocol import RunCase, RunShipped
from harness.probe.replay import formats


def run_shipped(request: RunShipped, channel: Channel) -> None:
    case = request.case
    shipped, runner, example = load(case, channel)
    with stage(channel, "run"):
        actual = call_all(runner, example, case.seed)
    with stage(channel, "compare"):
        expected = [Call(snapshot(shipped.expected), [])]
        reference = Reference("`expected`", expected)
        compare(example, case.seed, {}, expected, reference, actual, channel, other_runs=[])


def load(case: RunCase, channel: Channel) -> tuple[Shipped, Runner, Example]:
    """Build a `Shipped` case and load its file. Give the case, its runner and its inputs."""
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
    return shipped, runner, Example(None, shipped.args, atol=shipped.atol, rtol=shipped.rtol)
