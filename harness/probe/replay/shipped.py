"""One attempt at a `Shipped` case."""

from __future__ import annotations

from pathlib import Path

from harness.probe import reads
from harness.probe.authoring import suites
from harness.probe.authoring.calls import (
    Call,
    Reference,
    Runner,
    call_all,
    seed_everything,
    snapshot,
)
from harness.probe.authoring.cases import Example, find_case
from harness.probe.authoring.shipped import Shipped
from harness.probe.channel import Channel
from harness.probe.checks.compare import compare
from harness.probe.failure import Mismatch
from harness.probe.flows import registry
from harness.probe.flows.definition import Stored
from harness.probe.flows.trial import stage
from harness.probe.protocol import OutputsCompared, RunCase, RunShipped
from harness.probe.replay import formats


def run_shipped(request: RunShipped, channel: Channel) -> None:
    case = request.case
    shipped, runner, example = load(case, channel)
    with stage(channel, "run"):
        actual = call_all(runner, example, case.seed)
    with stage(channel, "compare"):
        expected = [Call(snapshot(shipped.expected), [])]
        reference = Reference("`expected`", expected)
        found = compare(example, case.seed, {}, expected, reference, actual, other_runs=[])
        channel.send(OutputsCompared(found.error, found.digest))
        if found.mismatch:
            raise found.mismatch


def load(case: RunCase, channel: Channel) -> tuple[Shipped, Runner, Example]:
    with stage(channel, "build"):
        shipped, folder = _build(case), Path(case.suite).parent
    path, data = folder / shipped.path, None if shipped.data is None else folder / shipped.data
    for file in (path, data):
        reads.note_file(file)
    with stage(channel, "load"):
        flow, stored = formats.flow_for(path, data), Stored(path, data=data)
        runner = registry.definitions()[flow].run(stored)
    return shipped, runner, Example(None, shipped.args, atol=shipped.atol, rtol=shipped.rtol)


def _build(request: RunCase) -> Shipped:
    seed_everything(request.seed)
    suites.load(request.suite, request.root)
    if not (case := find_case(request.case)):
        raise Mismatch("absent", "the suite does not define this case on this pin")
    seed_everything(request.seed)
    built: object = case.build()
    if not isinstance(built, Shipped):
        raise TypeError(f"the shipped flow takes a Shipped, not {type(built).__name__}")
    return built
