"""One attempt at one cell: build the case, run eager, take it through the flow, compare."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from harness.probe import compat, culprit
from harness.probe.authoring import suites
from harness.probe.authoring.calls import Call, call_all, runner_of, seed_everything
from harness.probe.authoring.cases import Example, skip
from harness.probe.channel import Channel
from harness.probe.checks import deprecations, metadata
from harness.probe.checks.compare import compare
from harness.probe.failure import Mismatch, describe
from harness.probe.flows import built_in as flows
from harness.probe.flows import meta
from harness.probe.flows.trial import Flow, Trial, stage

__all__ = ["attempt", "build", "call_all", "run_cell", "seed_everything"]


def run_cell(job: dict[str, Any], channel: Channel) -> None:
    deprecations.watch()
    with _reporting_warnings(channel), stage(channel, "build"):
        flow, example = flows.find(job), build(job)
    trial = Trial(example, channel, job["seed"])
    try:
        with _reporting_warnings(channel):
            _carry_out(trial, flow)
    except Exception as error:
        # The failure is on record before the search begins, whatever becomes of this process.
        channel.send(**describe(error))
        culprit.report(error, trial, partial(_carry_out, flow=flow), job.get("diagnose", True))
        raise


def build(job: dict[str, Any]) -> Example:
    flow = flows.find(job)
    if reason := compat.predates(flow.since):
        skip(f"{reason}, the first to have what the {job['flow']} flow uses")
    seed_everything(job["seed"])  # Suites make tensors at import too.
    cases = {case.name: case for case in suites.load(job["suite"], job["root"])}
    if job["case"] not in cases:
        raise Mismatch("absent", "the suite does not define this case on this pin")
    seed_everything(job["seed"])
    with meta.device_of(flow), meta.skip_for_data(flow):
        example = cases[job["case"]].build()
    if not isinstance(example, Example):
        raise TypeError(f"a case must return an Example, not {type(example).__name__}")
    return meta.suited(example, flow)


def attempt(example: Example, flow: Flow, seed: int, channel: Channel) -> None:
    """Return if the flow does what eager does; raise otherwise."""
    _carry_out(Trial(example, channel, seed), flow)


@contextlib.contextmanager
def _reporting_warnings(channel: Channel) -> Iterator[None]:
    try:
        yield
    finally:
        channel.send(warnings=deprecations.seen())


def _carry_out(trial: Trial, flow: Flow) -> None:
    declared = trial.example.outputs
    with meta.device_of(flow):
        with trial.stage("eager"):
            with meta.skip_for_data(flow):
                trial.eager = trial.call(runner_of(trial.fresh()[0]))
            if declared is not None:
                metadata.check_calls(declared, trial.eager, "eager")
        trial.begin("lower")  # Until the flow names a stage; eager is not to blame.
        runner = flow.lower(trial)
        if not callable(runner):
            raise TypeError(
                f"a flow must return a function of (args, kwargs), not {type(runner).__name__}"
            )
        with trial.stage("run"):
            actual = trial.call(runner)
    with trial.stage("compare"):
        if declared is not None:
            metadata.check_calls(declared, actual, "the program", flow.keeps_layout)
        _compare(trial, flow, actual)


def _compare(trial: Trial, flow: Flow, actual: list[Call]) -> None:
    found = compare(
        trial.example, trial.seed, flow.tolerances, trial.eager, trial.reference, actual
    )
    trial.channel.send(error=found.error, digests={"outputs": found.digest} if found.digest else {})
    for name, value in found.metrics.items():
        trial.measure(name, value)
    if found.mismatch:
        raise found.mismatch
