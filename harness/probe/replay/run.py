"""One attempt at a file that another pin made: load it, run it, and compare."""

from __future__ import annotations

import contextlib
from pathlib import Path

from harness.probe import cell
from harness.probe.authoring.calls import Call, call_all
from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import metadata
from harness.probe.checks.compare import compare
from harness.probe.failure import Mismatch, Relayed, describe
from harness.probe.flows import registry
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import stage
from harness.probe.keeping import Expected, read
from harness.probe.protocol import Began, Failed, Passed, ReplayFile


def replay(request: ReplayFile, channel: Channel) -> None:
    """Run a kept file on this pin, and compare its outputs with those that were kept with it."""
    first = request.cases[0]
    with stage(channel, "build"):
        flow = registry.find(first.flow)
        # A suite may register operators and classes that its files need. Whether it still works on
        # this pin is for its fresh cells to say.
        with contextlib.suppress(Exception, Skip):
            cell.load_suite(first) if request.packed else cell.build(first)
        try:
            stored, example, cases = read(Path(request.file))
        except Exception as error:  # That says nothing of the runtime.
            message = f"the kept inputs and outputs do not load on this pin: {error!r}"
            raise Relayed(Failed(type(error).__name__, message, by_machine=True)) from error
    with stage(channel, "load"):
        assert flow.load is not None
        runner = flow.load(stored)
    with stage(channel, "run"):
        actual = call_all(runner, example, first.seed)
    with stage(channel, "compare"):
        if request.packed:
            _check_members(request, flow, cases, actual, channel)
        else:
            _check(flow, cases[first.case], actual, first.seed, channel)


def _check_members(
    request: ReplayFile,
    flow: Flow,
    cases: dict[str, Expected],
    actual: list[Call],
    channel: Channel,
) -> None:
    count = max(each.place.outputs.stop for each in cases.values() if each.place)
    if any(len(call.outputs) != count for call in actual):
        raise Mismatch("output count", "the pack's output count is not the sum of its members'")
    for member in request.cases:
        expected, own = cases[member.case], channel.about(member.case)
        assert expected.place is not None
        calls = [call.part(expected.place) for call in actual[: expected.place.calls]]
        own.send(Began("compare"))
        try:
            _check(flow, expected, calls, member.seed, own)
        except (Mismatch, Skip) as error:
            own.send(describe(error))
        else:
            own.send(Passed())


def _check(flow: Flow, expected: Expected, actual: list[Call], seed: int, channel: Channel) -> None:
    example, eager, reference = expected.example, expected.eager, expected.reference
    if example.outputs is not None:
        metadata.check_calls(example.outputs, actual, "the program", flow.keeps_layout)
    compare(example, seed, flow.tolerances, eager, reference, actual, channel, expected.other_runs)
