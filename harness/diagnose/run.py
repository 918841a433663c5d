"""Run the cases on some pins, and give the assessed record. `run` and `bump` both do this."""

import contextlib
import os
import time
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

import harness
from harness.credentials import shareable
from harness.diagnose.drift import with_examined_answers
from harness.diagnose.guilty_pass import with_guilty_passes
from harness.diagnose.policies import policy_of_bump, policy_of_run
from harness.diagnose.replay import keep_files, with_replays
from harness.diagnose.side import with_sides
from harness.engine.execute import run_cells
from harness.engine.prepare import prepare, require_runtime
from harness.engine.samples import (
    added_cases,
    thinned_cases,
    with_flows_of_change,
    with_samples_in_time,
)
from harness.engine.session import Session
from harness.engine.timing import with_timings
from harness.errors import MachineError
from harness.expectations.known_file import read_known, read_waivers
from harness.expectations.neighbours import with_neighbours
from harness.expectations.snapshots import with_snapshot_diff
from harness.history.store import new_id
from harness.machine import describe_machine
from harness.pins.lock import Frozen, read_lock
from harness.pins.model import Pin
from harness.plan.cells import Cell, cases_without_a_cell, measured, needless_exclusions, plan
from harness.plan.flows import choose_flows
from harness.plan.keywords import selector
from harness.plan.shards import BumpShare, Share
from harness.probe.authoring.shipped import CASE_FLOWS
from harness.results.assess import assess
from harness.results.known import KnownFailures
from harness.results.record import PinRecord, Record, Settings


def run(session: Session, names: Sequence[str] = ()) -> Record:
    """Run the named pins, or all, as locked. Without the baseline, the first one stands in."""
    pins = [session.project.pin(name) for name in dict.fromkeys(names or session.project.pins)]
    pins.sort(key=lambda pin: pin.name != session.project.baseline)
    frozen = read_lock(session.project, pins)
    return here_or_on_hosts(session, pins, lambda session: run_pins(session, pins, frozen))


def here_or_on_hosts(
    session: Session, pins: Sequence[Pin], work: Callable[[Session], Record]
) -> Record:
    """Call `work` with a session that runs cells on the hosts, or here if none are named."""
    if not session.options.hosts:
        return work(session)
    from harness.engine.hosts.dispatch import on_hosts  # execnet is only needed here.

    with on_hosts(session, pins) as (remote, hosts):
        record = work(remote)
    return replace(record, hosts=hosts.machines, notes=record.notes + hosts.notes)


def run_pins(
    session: Session,
    pins: Sequence[Pin],
    frozen: Mapping[str, Frozen],
    command: Literal["run", "bump"] = "run",
) -> Record:
    """Set up pins, run their cells, diagnose the failures, and assess the record.

    The first pin is the baseline.
    """
    clock, options, baseline = time.monotonic(), session.options, pins[0].name
    session = with_samples_in_time(session) if command == "bump" else session
    record = empty_record(session, command, baseline)
    entries = record.known_failures
    kind = Share if command == "run" else BumpShare
    share = kind(session, options.part, pins) if options.part else None
    listed = prepare(session, share.pins if share else pins, frozen)
    session.log.require_same({f"pin {p.name}": p.content for p in listed if p.environment})
    session = with_flows_of_change(session, listed)
    added = added_cases(session, listed)
    added |= thinned_cases(session, listed) if command == "bump" else {}
    cells = (
        share.plan(listed, added)
        if share
        else plan(listed, baseline, session.suites, session.flows, options.select, added)
    )
    if command == "bump" or baseline == session.project.baseline:
        _require_runtime(session, cells, baseline)
    cells = keep_files(session, cells, baseline)
    elsewhere = {baseline: PinRecord(notes=["other shards run this pin"])}
    record = replace(record, pins=elsewhere | {pin.name: pin.record for pin in listed})

    budgeted = measured(session, cells, KnownFailures(entries, record.pins))
    alone = {cell.id for cell in budgeted}
    if command == "run":
        results = run_cells(session, cells, policy_of_run(session, record, cells, pins, alone))
        folder, namesakes = session.project.folder, record.settings.namesakes
        results = [with_snapshot_diff(folder, result, namesakes) for result in results]
    else:
        results = run_cells(session, cells, policy_of_bump(session, record, cells, alone))
    results = with_examined_answers(session, cells, results, [pin.name for pin in pins])
    ran = {result.id for result in results}
    stopped = session.time_is_up if session.deadline else any(c.id not in ran for c in cells)
    results, untimed = with_timings(session, [] if stopped else budgeted, results, baseline)
    unlisted = {suite.name for pin in listed for suite in pin.unlisted}
    notes = [] if options.flows else cases_without_a_cell(listed, session.flows, options.select)
    flows = [*dict.fromkeys([*record.settings.flows, *session.added_flows])]
    others = sorted({*record.settings.other_suites, *unlisted})
    record = replace(
        record,
        settings=replace(
            record.settings, other_suites=others, flows=flows, added_flows=[*session.added_flows]
        ),
        results=results,
        not_run=[cell.id for cell in cells if cell.id not in ran],
        shard=share.describe(frozen, entries, record.waivers) if share else None,
        notes=notes + session.notes + untimed + needless_exclusions(listed, results),
    )
    record = with_replays(session, record, cells)
    record = assess(record if session.time_is_up else with_sides(session, record, cells))
    record = record if session.time_is_up else with_guilty_passes(session, record, cells)
    return replace(record, seconds=round(time.monotonic() - clock, 2))


def empty_record(session: Session, command: Literal["run", "bump"], baseline: str) -> Record:
    """Begin a command's record, which has no pins or results yet."""
    started = datetime.now(UTC)
    selector(session.options.select)  # A typo should not have to wait for an install.
    return Record(
        id=new_id(started),
        command=command,
        started=started.isoformat(timespec="seconds"),
        harness=harness.__version__,
        machine=describe_machine(),
        settings=with_neighbours(_settings(session), session.project, session.suites),
        baseline=baseline,
        pins={},
        results=[],
        known_failures=read_known(session.project),
        waivers=read_waivers(session.project),
    )


def _require_runtime(session: Session, cells: Sequence[Cell], baseline: str) -> None:
    """Stop if the baseline cannot load a program. In a hurry, a candidate that can will do."""
    if session.deadline:
        with contextlib.suppress(MachineError):
            return require_runtime(session, [cell for cell in cells if cell.id.pin != baseline])
    return require_runtime(session, [cell for cell in cells if cell.id.pin == baseline])


def _settings(session: Session) -> Settings:
    project, options = session.project, session.options
    return Settings(
        pins_file=min(os.path.relpath(project.file), shareable(str(project.file)), key=len),
        suite_options=shareable(options.suites),
        suites=shareable(options.suites or project.suites),
        flows=[flow for flow in session.flows if flow not in CASE_FLOWS or flow in options.flows],
        added_flows=list(session.added_flows),
        select=options.select,
        repeat=options.repeat,
        timeout=options.timeout,
        memory=options.memory,
        seed=options.seed,
        workers=options.workers,
        isolation=options.isolation,
        replay=options.replay,
        minutes=options.minutes,
        project_pins=list(project.pins),
        project_flows=list(choose_flows(project)),
        needed_packages=session.packages,
        budgets=project.budgets,
        other_suites=session.other_suites,
    )
