"""One attempt at one cell: build the case, run eager, take it through the flow, compare.

Each flow exports the model for itself: sharing that stage would make one cell depend on another's
process.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from functools import partial

from harness.probe import compat, culprit
from harness.probe.authoring import suites
from harness.probe.authoring.calls import Call, runner_of, seed_everything
from harness.probe.authoring.cases import Example, Unsuited, find_case, skip
from harness.probe.authoring.shipped import OWN, Shipped
from harness.probe.channel import Channel
from harness.probe.checks import answers, constants, deprecations, frozen_draws, metadata, standard
from harness.probe.comparison import Comparison
from harness.probe.failure import Mismatch, describe
from harness.probe.flows import meta, registry
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial, stage
from harness.probe.keeping import keeping
from harness.probe.packs import members
from harness.probe.protocol import Answered, OutputsCompared, RunCase, Warned

# JSON has no infinity, so this stands for exact outputs, and its negative for NaN or infinite ones.
_EXTREME_DB = 200.0


def run_case(request: RunCase, channel: Channel) -> None:
    """Make one attempt at a cell, and look for the culprit if it fails."""
    deprecations.watch()
    with reporting_warnings(channel):
        trial, flow = begin(request, channel)
    start = time.process_time()
    try:
        with reporting_warnings(channel):
            carry_out(trial, keeping(flow, request))
    except Exception as error:
        # The failure is on record before the search begins, whatever becomes of this process.
        channel.send(describe(error))
        seconds = time.process_time() - start
        culprit.report(error, trial, partial(carry_out, flow=flow), request.search, seconds)
        raise


def begin(request: RunCase, channel: Channel) -> tuple[Trial, Flow]:
    """Take the `build` stage of a cell, and give its trial and its flow."""
    with stage(channel, "build"):
        return Trial(build(request), channel, request.seed), registry.find(request.flow)


def build(request: RunCase) -> Example:
    """Import the request's suite, and build its case."""
    load_suite(request)
    return build_loaded(request, request.case)


def load_suite(request: RunCase) -> None:
    """Import the request's suite, or skip the cell if this release is from before its flow."""
    require_release(registry.find(request.flow))
    import_suite(request)


def require_release(flow: Flow) -> None:
    if reason := compat.predates(flow.since):
        skip(f"{reason}, the first to have what the {flow.name} flow uses")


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
    if bool(example.lower) != (flow.name == OWN):
        raise TypeError(
            "the listing did not see whether this case has lower; give it a function of its own "
            "in the suite's file, in which Example either always or never gets lower="
        )
    return suited(example, flow)


def suited(example: Example, flow: Flow) -> Example:
    """Give an example as a flow takes it, or skip the cell if the two do not go together."""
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
    if (actual := lower_and_run(trial, flow)) is not None:
        with trial.stage("compare"):
            compare(trial, flow, actual)


def run_eager(trial: Trial, flow: Flow) -> None:
    """Run the case in eager, record its answers, and check them against its declared outputs."""
    with meta.device_of(flow), trial.stage("eager"):
        with meta.skip_for_data(flow):
            trial.eager = trial.call(runner_of(trial.fresh()[0]))
        trial.channel.send(Answered(answers.summarise(trial.example, trial.eager)))
        if trial.example.outputs is not None:
            metadata.check_calls(trial.example.outputs, trial.eager, "eager")


def lower_and_run(trial: Trial, flow: Flow) -> list[Call] | None:
    """Lower a case and make its calls. Give None if this host cannot run the program."""
    with meta.device_of(flow):
        trial.begin("lower")  # Until the flow names a stage; eager is not to blame.
        trial.copies.clear()  # Eager's copy of a large model would stay in memory to the end.
        if (runner := flow.runner(trial)) is None:
            return None
        with trial.stage("run"):
            return trial.call(runner) + constants.read(runner, trial.example)


def compare(trial: Trial, flow: Flow, actual: list[Call], measuring: bool = True) -> None:
    """Compare a program's calls with the trial's reference, or else eager's, and send the errors.

    Raise `Mismatch` if they differ, and `Skip` if they agree only because the case gives nothing
    to compare. With `measuring`, record the signal-to-noise ratio, where the cell has one. The
    calls of any constant methods come last.
    """
    example, count = trial.example, len(trial.eager)
    actual, wrong_constant = actual[:count], constants.mismatch(example, actual[count:])
    if example.outputs is not None:
        metadata.check_calls(example.outputs, actual, "the program", flow.keeps_layout)
    comparison = Comparison(trial, flow.tolerances)
    comparison.check(actual)
    snr_db, mismatch = comparison.check_snr(actual)
    if not (mismatch := mismatch or wrong_constant or frozen_draws.mismatch(trial, actual)):
        standard.require_an_output(example, actual)
        answers.require_evidence(example, trial.eager, actual)
    hashed = answers.digest_of_calls(actual) if example.check_values else None
    trial.channel.send(OutputsCompared(comparison.error if example.check_values else None, hashed))
    if measuring and snr_db is not None:
        trial.measure("snr_db", round(min(max(snr_db, -_EXTREME_DB), _EXTREME_DB), 2))
    if mismatch:
        raise mismatch
