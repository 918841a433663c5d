"""Run the baseline and the candidate, and give the verdict."""

import contextlib
import dataclasses
import time

import msgspec
from msgspec.structs import replace

from harness.credentials import shareable
from harness.diagnose.bump.against import check_baseline_lacks_the_change
from harness.diagnose.bump.candidate import Candidate
from harness.diagnose.bump.changed import ComparedPins, build_both, find_change, may_change_code
from harness.diagnose.bump.crossed import blame
from harness.diagnose.bump.headers import with_headers
from harness.diagnose.bump.nearest_tests import find_nearest, with_nearest_tests
from harness.diagnose.bump.overrides import find_overrides
from harness.diagnose.bump.reached import (
    flows_for,
    is_beyond_the_flows,
    points_that_ran,
    untested_files,
    with_reach,
)
from harness.diagnose.run import empty_record, here_or_on_hosts, run_pins
from harness.engine.session import Session
from harness.engine.watch import Watch, watch_for
from harness.envs.builder import Environment
from harness.errors import MachineError
from harness.pins.file import pin_to_toml
from harness.pins.model import PACKAGES, Pin
from harness.pins.sources import without_credentials
from harness.plan.shards import BumpShare
from harness.plan.telling import reaching_flows
from harness.probe.flows.registry import built_in_flows
from harness.results.assess import assess
from harness.results.causes import blocks
from harness.results.changed_code import is_added_test
from harness.results.names import CaseId
from harness.results.record import Bump, PinRecord, Record


def bump(session: Session, candidate: Candidate) -> Record:
    """Run both pins and judge the move. Only `write.write_bump` edits the pins file."""
    clock, both = time.monotonic(), [candidate.old, candidate.held]
    record = empty_record(session, "bump", candidate.old.name)
    check_baseline_lacks_the_change(session, candidate)
    early = may_change_code(candidate) or session.options.minutes
    pins = build_both(session, candidate) if early else None
    session = session.against_the_clock()
    change = find_change(pins) if pins else None
    if change:
        session = dataclasses.replace(session, watch=watch_for(candidate.new.name, change))
    if pins and change and (change.is_cosmetic or change.syntax_errors):
        record = _without_running(session, pins, record)
    else:
        record = here_or_on_hosts(session, both, lambda session: _run(session, candidate, pins))
    notes, seconds = [*candidate.notes, *record.notes], round(time.monotonic() - clock, 2)
    return assess(replace(record, notes=notes, seconds=seconds))


def _run(session: Session, candidate: Candidate, pins: ComparedPins | None) -> Record:
    """Run both pins, then find the blame and what the move leaves untested or to be done."""
    old, new = candidate.old, candidate.new
    record = run_pins(_for_cells(session, pins), [old, candidate.held], candidate.frozen, "bump")
    before, after = record.pins[old.name], record.pins[new.name]
    overrides = find_overrides(after, [*new.requirements, *session.packages])
    findings = Bump(candidate=new.name, moves=candidate.moves(before, after), overrides=overrides)
    if pins and session.watch:
        record, findings = _with_what_ran(session, pins, session.watch, record, findings)
    # The added tests are no suite of the project's, so no crossed pin could run them.
    own = [result for result in record.results if not is_added_test(result)]
    findings = blame(session, replace(record, results=own), old, new, findings)
    if len(findings.moves) == 1 and own != record.results:
        (package,) = findings.moves
        regressed = [cause.signature for cause in record.causes if cause.regressed]
        findings = replace(findings, blame=dict.fromkeys(regressed, package) | findings.blame)
    notes = list(record.notes)
    has_copies = "torch" in findings.moves and "executorch" in after.overlays
    if has_copies and not (before.error or after.error):
        pins = pins or build_both(session, candidate)
        findings = with_headers(pins, findings, notes) if pins else findings
    return replace(record, bump=findings, notes=notes)


def _for_cells(session: Session, pins: ComparedPins | None) -> Session:
    """Keep time for any nearest tests: half where only they can reach the change, else a third.

    Cells get no time at all where none of the change is installed.
    """
    deadline, change = session.deadline, session.change
    if not (deadline and pins and change):
        return session
    if change.matters and pins.before.key and pins.before.key == pins.after.key:
        deadline = dataclasses.replace(deadline, seconds=0)
    elif _adds_tests(session):
        with contextlib.suppress(MachineError):  # The search after the cells says why.
            if find_nearest(pins, change.files):
                beyond = any(is_beyond_the_flows(session, file) for file in change.files)
                deadline = dataclasses.replace(deadline, for_tests=1 / 2 if beyond else 1 / 3)
    return dataclasses.replace(session, deadline=deadline)


def _adds_tests(session: Session) -> bool:
    """Say whether this bump may run the nearest tests. Of its shards, one runs them for all."""
    part = session.options.part
    return not (session.options.narrowed or (part and part.number > 1))


def _with_what_ran(
    session: Session, pins: ComparedPins, watch: Watch, record: Record, findings: Bump
) -> tuple[Record, Bump]:
    """Find what ran of the change, after adding the tests that are nearest to what no cell ran."""
    options, before = session.options, record.pins[record.baseline]
    findings = with_reach(findings, watch, record, points_that_ran(session, watch, record))
    try:
        nearest = find_nearest(pins, untested_files(findings, watch))
    except MachineError as error:  # A partial clone may be unable to fetch them.
        nearest, note = [], f"the nearest tests could not be read: {error}"
        record = replace(record, notes=[*record.notes, note])
    listed = {CaseId.parse(case).file for case in record.pins[findings.candidate].cases}
    nearest = [file for file in nearest if file.path not in listed or options.select]
    chosen = session.options.narrowed
    settled = any(blocks(record, cause.status) for cause in record.causes)
    late = bool(session.deadline and session.deadline.is_near())
    if nearest and _adds_tests(session) and not (settled or late):
        session = dataclasses.replace(session, on_hosts=None)  # They lack these tests.
        record = assess(with_nearest_tests(session, pins, record, nearest))
        findings = with_reach(findings, watch, record, points_that_ran(session, watch, record))
    added = {CaseId.parse(result.case).file for result in record.results if is_added_test(result)}
    untested = untested_files(findings, watch)
    reaching = {} if chosen else reaching_flows(watch.change, built_in_flows())
    findings = replace(
        findings,
        added_flows=[flow for flow in record.settings.added_flows if flow in reaching],
        added_tests=sorted(added),
        reaching_flows=flows_for(session, untested),
        reaching_tests=[file.path for file in nearest if chosen or late],
    )
    notes = [
        f"changes to the native code of {package} did not run, and could not be counted: the "
        f"commit of {package} {before.describe(package)} is not in the repository"
        for package in watch.change.uncounted
    ]
    return replace(record, notes=record.notes + notes), findings


def _without_running(session: Session, pins: ComparedPins, record: Record) -> Record:
    """Give the record of a change that its files alone decide: only comments, or a syntax error."""
    candidate, watch, part = pins.candidate, session.watch, session.options.part
    assert watch is not None
    both = {candidate.old.name: (candidate.old, pins.before)}
    both[candidate.new.name] = (candidate.held, pins.after)
    record = replace(record, pins={name: _installed(session, *pin) for name, pin in both.items()})
    if part:
        share = BumpShare(session, part, [candidate.old, candidate.held])
        shard = share.describe(candidate.frozen, record.known_failures, record.waivers)
        record = replace(record, shard=shard)
    findings = Bump(
        candidate=candidate.new.name,
        moves=candidate.moves(*record.pins.values()),
        cosmetic=watch.change.is_cosmetic,
        syntax_errors=watch.change.syntax_errors,
    )
    return replace(record, bump=with_reach(findings, watch, record, 0))


def _installed(session: Session, pin: Pin, environment: Environment) -> PinRecord:
    """Describe a pin by what was installed, without starting its Python."""
    frozen = environment.frozen
    assert frozen is not None
    facts = {
        "loaded": {package: frozen.packages[package] for package in PACKAGES},
        "python": frozen.python,
        "packages": frozen.packages,
        "frozen": msgspec.to_builtins(frozen),
        "definition": shareable(without_credentials(pin_to_toml(pin, session.project.folder))),
        "overlays": shareable(msgspec.to_builtins(environment.overlays)),
        "wheel_hashes": environment.wheel_hashes,
        "project": msgspec.to_builtins(environment.project),
    }
    return msgspec.convert(facts, PinRecord)
