"""Find which generated cases a bump runs in each flow, where it does not run them all."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from harness.credentials import shorten_paths
from harness.engine.prepare import Asker
from harness.engine.session import Session
from harness.parallel import parallel_map
from harness.plan import shares
from harness.plan.cells import ListedPin
from harness.plan.flows import DEFAULT_FLOWS, own_packages
from harness.plan.hints import likely_to_fail_in, repeats_in
from harness.plan.keywords import selector
from harness.plan.sample import SweepPart, plainest_cases
from harness.plan.suites import BUILTIN
from harness.plan.telling import concerned_part, reaching_flows
from harness.probe.flows.registry import built_in_flows
from harness.probe.protocol import OperatorsListed
from harness.results.record import Result
from harness.results.wording import plural

# Setting up every backend takes two cores about two minutes.
_LEAST_MINUTES = 10


def with_samples_in_time(session: Session) -> Session:
    """Add the backends' samples, unless a change is to be judged in too few minutes for that."""
    sampled, minutes = session.with_samples(), session.options.minutes
    if not (session.change and minutes and minutes < _LEAST_MINUTES):
        return sampled
    meant = {*reaching_flows(session.change, built_in_flows()), *shares.ADDED}
    if left_out := [flow for flow in sampled.added_flows if flow not in meant]:
        session.notes.append(
            f"with under {_LEAST_MINUTES} minutes, these flows were left out: {', '.join(left_out)}"
        )
    for flow in (flow for flow in sampled.added_flows if flow in meant):
        session = session.adding(flow, sampled.added_flows[flow])
    return session


def with_flows_of_change(session: Session, pins: Sequence[ListedPin]) -> Session:
    """Add the flows that test the folders of a change, for the operators that it is about.

    Nothing is added to a choice on the command line.
    """
    change, options = session.change, session.options
    sweeping = [pin for pin in pins if pin.sweep_cases][:1]
    if not change or options.narrowed:
        return session
    for name, flow in reaching_flows(change, built_in_flows()).items():
        known = {each for pin in sweeping for ran in pin.operators().values() for each in ran}
        part = concerned_part(change, flow, known)
        sample = part.sample or session.added_flows.get(name, SweepPart()).sample
        session = session.adding(name, replace(part, sample=sample, other_suites=not sweeping))
    return session


def added_cases(session: Session, pins: Sequence[ListedPin]) -> dict[str, set[str]]:
    """Give the cases of each added flow. They are the same on every pin.

    A backend's sample has the plainest case of each operator that it supports on any of the pins.
    """
    parts = session.added_flows
    shared = {
        flow: shares.added(_generated_cases(pins, flow.partition("-")[0]), flow)
        for flow, part in parts.items()
        if part.sample and flow in shares.ADDED
    }
    listing = [pin for pin in pins if pin.sweep_cases]
    every = list(dict.fromkeys(case for pin in listing for case in pin.sweep_cases))
    selected = selector(session.options.select, {c for pin in pins for c in pin.record.cases})
    if not (parts and (cases := list(filter(selected, every)))):
        own = {case for pin in pins for case in pin.record.cases}
        return {f: own if part.other_suites else shared.get(f, set()) for f, part in parts.items()}
    operators = listing[0].operators()
    found = {
        flow: part.named_cases(cases, operators, session.flow(flow)) | shared.get(flow, set())
        for flow, part in parts.items()
    }

    # A backend is neither installed nor asked if -k rules out whatever it could answer.
    plainest = {
        f: plainest_cases(operators, f) for f in parts if parts[f].sample and f not in shared
    }
    possible = {flow: {*plainest[flow].values()}.intersection(cases) for flow in plainest}
    found |= {f: found[f] | possible[f] for f in possible if not session.flow(f).operators}
    flows = [flow for flow in possible if possible[flow] and session.flow(flow).operators]
    answers = _supported(session, [pin for pin in pins if pin.environment], flows)
    for flow in flows:
        supported = {name for answer in answers for name in answer.operators.get(flow, ())}
        found[flow] |= {case for name, case in plainest[flow].items() if name in supported}
        # Where no pin can say, one cell shows why: it is skipped, fails or has no result.
        found[flow] |= set() if supported else {min(possible[flow])}
        problems = [answer.problems[flow] for answer in answers if flow in answer.problems]
        if problems and not supported:
            why = shorten_paths(problems[0].partition("\n")[0])
            session.notes.append(f"flow {flow} ran one case, as it names no operators here: {why}")
    return found


def thinned_cases(session: Session, pins: Sequence[ListedPin]) -> dict[str, set[str]]:
    """Give the cases of each default flow that a bump spares some, if nothing narrows it.

    A case is spared a flow only if the later flows are likely to pass it, as they show nothing
    otherwise. On a release from before the first hints, any case may fail there. The first pin is
    the baseline.
    """
    hinted = all(likely_to_fail_in("xnnpack", pin) for pin in pins)
    if session.options.narrowed or not (hinted and session.samples):
        return {}
    every = {case for pin in pins for cases in pin.cases.values() for case in cases}
    every |= {result.case for pin in pins for result in pin.unlisted.values()}
    generated = _generated_cases(pins)
    repeats = {flow: generated & repeats_in(flow, pins[0]) for flow in DEFAULT_FLOWS}
    if count := sum(map(len, repeats.values())):
        session.notes.append(
            f"{plural(count, 'cell')} did not run, since each only repeats another's failure on "
            f"executorch {pins[0].record.loaded['executorch']}; --suite builtin:wide runs them"
        )
    found = {flow: every - repeats[flow] for flow in DEFAULT_FLOWS}
    for flow in shares.SPARED:
        later = DEFAULT_FLOWS[DEFAULT_FLOWS.index(flow) + 1 :]
        found[flow] -= shares.spared(_generated_cases(pins, *later), flow)
    return found


def _generated_cases(pins: Sequence[ListedPin], *flows: str) -> set[str]:
    """Give the cases of `sweep` and `programs`, less those likely to fail in one of these flows."""
    listed = (each for pin in pins for each in pin.cases.items())
    ours = (
        cases for suite, cases in listed if suite.root == BUILTIN and suite.name in shares.SUITES
    )
    failing = (likely_to_fail_in(flow, pin) for flow in flows for pin in pins)
    return set[str]().union(*ours).difference(*failing)


def _supported(
    session: Session, pins: Sequence[ListedPin], flows: Sequence[str]
) -> list[OperatorsListed]:
    """Ask each environment of each pin which operators its flows support."""
    together = defaultdict(list)
    for flow in flows:
        together[own_packages(session.flow(flow))].append(flow)
    questions = [
        (replace(pin, environment=environment), tuple(group))
        for pin in pins
        for group in together.values()
        if pin.environment_of
        if not isinstance(environment := pin.environment_of(group[0], None), Result)
    ]

    def ask(question: tuple[ListedPin, tuple[str, ...]]) -> OperatorsListed:
        return Asker(session, question[0]).list_supported(question[1])

    return parallel_map(ask, questions, session.options.workers, session.cancelled)
