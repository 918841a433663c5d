"""One attempt at one cell: build the case, run eager, take it through the flow, compare."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from harness.probe import compat, culprit
from harness.probe.authoring import suites
from harness.probe.authoring.calls import Call, runner_of, seed_everything
from harness.probe.authoring.cases import Example, Unsuited, find_case, skip
from harness.probe.authoring.shipped import Shipped
from harness.probe.channel import Channel
from harness.probe.checks import answers, deprecations, metadata
from harness.probe.checks.compare import compare
from harness.probe.failure import Mismatch, describe
from harness.probe.flows import meta, registry
from harness.probe.flows.trial import Flow, Trial, stage
from harness.probe.keeping.keep import keeping
from harness.probe.packs import members
from harness.probe.protocol import Answered, OutputsCompared, RunCase, Warned


def run_case(request: RunCase, channel: Channel) -> None:
    deprecations.watch()
    with reporting_warnings(channel), stage(channel, "build"):
        flow, example = registry.find(request.flow), build(request)
    trial = Trial(example, channel, request.seed)
    try:
        with reporting_warnings(channel):
            carry_out(trial, keeping(flow, request))
    except Exception as error:
        # The failure is on record before the search begins, whatever becomes of this process.
        channel.send(describe(error))
        culprit.report(error, trial, partial(carry_out, flow=flow), request.search)
        raise


def build(request: RunCase) -> Example:
    load_suite(request)
    return build_loaded(request, request.case)


def load_suite(request: RunCase) -> None:
    if reason := compat.predates(registry.find(request.flow).since):
        name = Path(request.flow).name.removesuffix(".py")
        skip(f"{reason}, the first to have what the {name} flow uses")
    seed_everything(request.seed)  # Suites make tensors at import too.
    suites.load(request.suite, request.root)


def build_loaded(request: RunCase, name: str) -> Example:
    """Build a case of the suite that `load_suite` has imported."""
    if inside := members.named_by(name):
        return members.pack([build_loaded(request, member) for member in inside])
    flow, case = registry.find(request.flow), find_case(name)
    if case is None:
        raise Mismatch("absent", "the suite does not define this case on this pin")
    seed_everything(request.seed)
    with meta.device_of(flow), meta.skip_for_data(flow):
        example: object = case.build()
    if isinstance(example, Shipped):
        raise TypeError(
            "the listing did not see that this case returns a Shipped; give it a function of "
            "its own in the suite's file, which names Shipped and not Example"
        )
    if not isinstance(example, Example):
        raise TypeError(f"a case must return an Example, not {type(example).__name__}")
    _require_honoured(example, flow, Path(request.flow).name.removesuffix(".py"))
    return meta.suited(example, flow)


def _require_honoured(example: Example, flow: Flow, name: str) -> None:
    # The plan leaves such a cell out, unless the listing could not build the case.
    if example.flows is not None and name not in example.flows:
        raise Unsuited(f"the case belongs in {', '.join(example.flows)} only")
    if ignored := [option for option in example.options if option not in flow.honours]:
        raise Unsuited(f"the {name} flow cannot honour the case's {' and '.join(ignored)}")


@contextlib.contextmanager
def reporting_warnings(channel: Channel) -> Iterator[None]:
    try:
        yield
    finally:
        channel.send(Warned(deprecations.seen()))


def carry_out(trial: Trial, flow: Flow) -> None:
    """Return if the flow does what eager does, and raise otherwise."""
    run_eager(trial, flow)
    check(trial, flow, lower_and_run(trial, flow))


def run_eager(trial: Trial, flow: Flow) -> None:
    with meta.device_of(flow), trial.stage("eager"):
        with meta.skip_for_data(flow):
            trial.eager = trial.call(runner_of(trial.fresh()[0]))
        trial.channel.send(Answered(answers.summarise(trial.example, trial.eager)))
        if trial.example.outputs is not None:
            metadata.check_calls(trial.example.outputs, trial.eager, "eager")


def lower_and_run(trial: Trial, flow: Flow) -> list[Call]:
    with meta.device_of(flow):
        trial.begin("lower")  # Until the flow names a stage; eager is not to blame.
        runner = flow.lower(trial)
        if not callable(runner):
            raise TypeError(
                f"a flow must return a function of (args, kwargs), not {type(runner).__name__}"
            )
        with trial.stage("run"):
            return trial.call(runner)


def check(trial: Trial, flow: Flow, actual: list[Call]) -> None:
    example = trial.example
    with trial.stage("compare"):
        if example.outputs is not None:
            metadata.check_calls(example.outputs, actual, "the program", flow.keeps_layout)
        found = compare(example, trial.seed, flow.tolerances, trial.eager, trial.reference, actual)
        trial.channel.send(OutputsCompared(found.error, found.digest))
        for name, value in found.metrics.items():
            trial.measure(name, value)
        if found.mismatch:
            raise found.mismatch
