"""One attempt at one cell: build the case, run eager, take it through the flow, compare.

Each flow exports the model for itself: sharing that stage would make one cell depend on another's
process.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from functools import partial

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
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial, stage
from harness.probe.keeping import keeping
from harness.probe.packs import members
from harness.probe.protocol import Answered, RunCase, Warned


def run_case(request: RunCase, channel: Channel) -> None:
    """Make one attempt at a cell, and look for the culprit if it fails."""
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
    """Import the request's suite, and build its case."""
    load_suite(request)
    return build_loaded(request, request.case)


def load_suite(request: RunCase) -> None:
    """Import the request's suite, or skip the cell if this release is from before its flow."""
    flow = registry.find(request.flow)
    if reason := compat.predates(flow.since):
        skip(f"{reason}, the first to have what the {flow.name} flow uses")
    import_suite(request)


def import_suite(request: RunCase) -> None:
    seed_everything(request.seed)  # Suites make tensors at import too.
    suites.load(request.suite, request.root)


def call_builder(name: str, seed: int) -> object:
    """Call the function of a case of the imported suite, and give whatever it returns."""
    if (case := find_case(name)) is None:
        raise Mismatch("absent", "the suite does not define this case on this pin")
    seed_everything(seed)
    return case.build()


def build_loaded(request: RunCase, name: str) -> Example:
    """Build a case of the suite that `load_suite` has imported."""
    if inside := members.named_by(name):
        return members.pack([build_loaded(request, member) for member in inside])
    flow = registry.find(request.flow)
    with meta.device_of(flow), meta.skip_for_data(flow):
        example = call_builder(name, request.seed)
    if isinstance(example, Shipped):
        raise TypeError(
            "the listing did not see that this case returns a Shipped; give it a function of "
            "its own in the suite's file, which names Shipped and not Example"
        )
    if not isinstance(example, Example):
        raise TypeError(f"a case must return an Example, not {type(example).__name__}")
    # The plan leaves such a cell out, unless the listing could not build the case.
    if example.flows is not None and flow.name not in example.flows:
        raise Unsuited(f"the case belongs in {', '.join(example.flows)} only")
    if ignored := [option for option in example.options if option not in flow.honours]:
        raise Unsuited(f"the {flow.name} flow cannot honour the case's {' and '.join(ignored)}")
    return meta.suited(example, flow)


@contextlib.contextmanager
def reporting_warnings(channel: Channel) -> Iterator[None]:
    """Send the deprecation warnings seen so far, however the enclosed code ends."""
    try:
        yield
    finally:
        channel.send(Warned(deprecations.seen()))


def carry_out(trial: Trial, flow: Flow) -> None:
    """Run a case in eager and through a flow, and raise unless the two agree."""
    run_eager(trial, flow)
    check(trial, flow, lower_and_run(trial, flow))


def run_eager(trial: Trial, flow: Flow) -> None:
    """Run the case in eager, record its answers, and check them against its declared outputs."""
    with meta.device_of(flow), trial.stage("eager"):
        with meta.skip_for_data(flow):
            trial.eager = trial.call(runner_of(trial.fresh()[0]))
        trial.channel.send(Answered(answers.summarise(trial.example, trial.eager)))
        if trial.example.outputs is not None:
            metadata.check_calls(trial.example.outputs, trial.eager, "eager")


def lower_and_run(trial: Trial, flow: Flow) -> list[Call]:
    with meta.device_of(flow):
        trial.begin("lower")  # Until the flow names a stage; eager is not to blame.
        runner = flow.runner(trial)
        with trial.stage("run"):
            return trial.call(runner)


def check(trial: Trial, flow: Flow, actual: list[Call]) -> None:
    """Compare the program's calls with the expected ones, and raise a `Mismatch` if they differ."""
    example = trial.example
    with trial.stage("compare"):
        if example.outputs is not None:
            metadata.check_calls(example.outputs, actual, "the program", flow.keeps_layout)
        given = (example, trial.seed, flow.tolerances, trial.eager, trial.reference)
        compare(*given, actual, trial.channel, measure=trial.measure)
