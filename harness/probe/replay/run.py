"""One attempt at a file that another pin made: load it, run it, and compare."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from harness.probe import cell
from harness.probe.authoring.calls import call_all
from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import constants
from harness.probe.failure import Mismatch, Relayed, describe
from harness.probe.flows import registry
from harness.probe.flows.trial import stage
from harness.probe.keeping import read
from harness.probe.packs import members
from harness.probe.protocol import Failed, Passed, ReplayFile


def replay(request: ReplayFile, channel: Channel) -> None:
    """Run a kept file on this pin, and compare its outputs with those that were kept with it."""
    first = request.cases[0]
    with stage(channel, "build"):
        flow = registry.find(first.flow)
        # A suite may register operators and classes that its files need. Whether it still works on
        # this pin is for its fresh cells to say.
        judge = None
        with contextlib.suppress(Exception, Skip):
            if request.packed:
                cell.load_suite(first)
            else:
                judge = cell.build(first).judge
        try:
            stored, example, cases = read(Path(request.file))
        except Exception as error:  # That says nothing of the runtime.
            message = f"the kept inputs and outputs do not load on this pin: {error!r}"
            raise Relayed(Failed(type(error).__name__, message, by_machine=True)) from error
        if example.judge:  # A function cannot be kept with the file.
            if judge is None:
                message = "the case does not build on this pin, so its judge cannot be asked"
                raise Relayed(Failed("no judge", message, by_machine=True))
            cases[first.case].example = replace(cases[first.case].example, judge=judge)
    with stage(channel, "load"):
        assert flow.load is not None
        runner = flow.load(stored)
    with stage(channel, "run"):
        actual = call_all(runner, example, first.seed) + constants.read(runner, example)
    with stage(channel, "compare"):
        if not request.packed:
            cases[first.case].channel = channel
            cell.compare(cases[first.case], flow, actual, measuring=False)
            return
        members.require_all_outputs(cases.values(), actual)
        for member in request.cases:
            trial = cases[member.case]
            assert trial.place is not None
            trial.channel = channel.about(member.case)
            trial.begin("compare")
            try:
                cell.compare(trial, flow, trial.place.share(actual), measuring=False)
            except (Mismatch, Skip) as error:
                trial.channel.send(describe(error))
            else:
                trial.channel.send(Passed())
