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
from harness.probe.flows.trial import stage
from harness.probe.keeping import kept
from harness.probe.protocol import Began, Failed, OutputsCompared, Passed, ReplayFile


def replay(request: ReplayFile, channel: Channel) -> None:
    first = request.cases[0]
    with stage(channel, "build"):
        # A suite may register operators and classes that its files need. Whether it still works on
        # this pin is for its fresh cells to say.
        with contextlib.suppress(Exception, Skip):
            cell.load_suite(first) if request.packed else cell.build(first)
        file = _read(Path(request.file))
    with stage(channel, "load"):
        runner = registry.definitions()[first.flow].run(file.stored)
    with stage(channel, "run"):
        actual = call_all(runner, file.example, first.seed)
    with stage(channel, "compare"):
        if request.packed:
            _check_members(request, file, actual, channel)
        else:
            _check(file.cases[first.case], actual, first.seed, channel)


def _read(path: Path) -> kept.Kept:
    try:
        return kept.read(path)
    except Exception as error:  # That says nothing of the runtime.
        message = f"the kept inputs and outputs do not load on this pin: {error!r}"
        raise Relayed(Failed(type(error).__name__, message, by_machine=True)) from error


def _check_members(
    request: ReplayFile, file: kept.Kept, actual: list[Call], channel: Channel
) -> None:
    count = max(each.place.outputs.stop for each in file.cases.values() if each.place)
    if any(len(call.outputs) != count for call in actual):
        raise Mismatch("output count", "the program's outputs cannot be dealt to its members")
    for member in request.cases:
        expected, own = file.cases[member.case], channel.about(member.case)
        assert expected.place is not None
        calls = [call.part(expected.place) for call in actual[: expected.place.calls]]
        own.send(Began("compare"))
        try:
            _check(expected, calls, member.seed, own)
        except (Mismatch, Skip) as error:
            own.send(describe(error))
        else:
            own.send(Passed())


def _check(expected: kept.Expected, actual: list[Call], seed: int, channel: Channel) -> None:
    example, eager, reference = expected.example, expected.eager, expected.reference
    if example.outputs is not None:
        metadata.check_calls(example.outputs, actual, "the program")
    found = compare(example, seed, {}, eager, reference, actual, expected.other_runs)
    channel.send(OutputsCompared(found.error, found.digest))
    if found.mismatch:
        raise found.mismatch
