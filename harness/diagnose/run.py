"""Run the cases on some pins, and give the assessed record. `run` and `bump` both do this."""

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
from harness.diagnose.replay import keep_files, with_replays
from harness.diagnose.side import with_sides
from harness.engine.execute import run_cells
from harness.engine.ledger import Policy
from harness.engine.prepare import prepare, require_runtime
from harness.engine.session import Session
from harness.engine.timing import with_timings
from harness.expectations.known_file import read_known, read_waivers
from harness.expectations.neighbours import with_neighbours
from harness.expectations.snapshots import snapshot_path, with_snapshot_diff
from harness.history.store import new_id
from harness.machine import describe_machine
from harness.pins.lock import Frozen, read_lock
from harness.pins.model import Pin
from harness.plan.cells import Cell, cases_without_a_cell, measured, needless_exclusions, plan
from harness.plan.flows import choose_flows
from harness.plan.keywords import selector
from harness.plan.shards import BumpShare, Share
from harness.probe.authoring.shipped import CASE_FLOWS
from harness.results import doubts
from harness.results.assess import assess, judged
from harness.results.known import KnownFailures
from harness.results.record import CellId, PinRecord, Record, Result, Settings, Verdict
from harness.results.shard import listed_unevenly
from harness.results.waivers import waivers_by_pin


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
    record = empty_record(session, command, baseline)
    entries = record.known_failures
    kind = Share if command == "run" else BumpShare
    share = kind(session, options.part, pins) if options.part else None
    listed = prepare(session, share.pins if share else pins, frozen)
    session.log.require_same({f"pin {p.name}": p.content for p in listed if p.environment})
    cells = (
        share.plan(listed)
        if share
        else plan(listed, baseline, session.suites, session.flows, options.select)
    )
    if command == "bump" or baseline == session.project.baseline:
        require_runtime(session, [cell for cell in cells if cell.id.pin == baseline])
    cells = keep_files(session, cells, baseline)
    elsewhere = {baseline: PinRecord(notes=["other shards run this pin"])}
    record = replace(record, pins=elsewhere | {pin.name: pin.record for pin in listed})

    budgeted = measured(session, cells, KnownFailures(entries, record.pins))
    alone = {cell.id for cell in budgeted}
    if command == "run":
        results = run_cells(session, cells, _policy_of_run(session, record, cells, pins, alone))
        folder, namesakes = session.project.folder, record.settings.namesakes
        results = [with_snapshot_diff(folder, result, namesakes) for result in results]
    else:
        results = run_cells(session, cells, policy_of_bump(record, options.maxfail, alone))
    results = with_examined_answers(session, cells, results, [pin.name for pin in pins])
    ran = {result.id for result in results}
    stopped = any(cell.id not in ran for cell in cells)
    results, untimed = with_timings(session, [] if stopped else budgeted, results, baseline)
    unlisted = {suite.name for pin in listed for suite in pin.unlisted}
    notes = [] if options.flows else cases_without_a_cell(listed, session.flows, options.select)
    others = sorted({*record.settings.other_suites, *unlisted})
    record = replace(
        record,
        settings=replace(record.settings, other_suites=others),
        results=results,
        not_run=[cell.id for cell in cells if cell.id not in ran],
        shard=share.describe(frozen, entries, record.waivers) if share else None,
        notes=notes + session.notes + untimed + needless_exclusions(listed, results),
    )
    record = with_sides(session, with_replays(session, record, cells), cells)
    record = with_guilty_passes(session, assess(record), cells)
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


def _policy_of_run(
    session: Session, record: Record, cells: Sequence[Cell], pins: Sequence[Pin], alone: set[CellId]
) -> Policy:
    """Tell the engine which cells `harness run` retries, and which it must not pack."""
    known, folder = KnownFailures(record.known_failures, record.pins), session.project.folder
    uneven: set[CellId] = set()
    if session.options.part:
        names = [pin.name for pin in pins]
        uneven = listed_unevenly([cell.id for cell in cells], record.known_failures, names)
    # A pack has no graph of its own for a member, so it could not show a changed snapshot.
    snapshots = {c.id for c in cells if c.suite.packed and snapshot_path(folder, c.id).exists()}
    budgets = record.settings.budgets
    return Policy(
        baseline=record.baseline,
        known=known,
        doubts=lambda results: uneven | doubts.in_a_run(results, record.baseline, known, budgets),
        alone=alone | snapshots,
    )


def policy_of_bump(record: Record, maxfail: int, alone: set[CellId]) -> Policy:
    """Tell the engine which cells a bump retries, and which count towards --maxfail."""
    known, waivers = KnownFailures(record.known_failures, record.pins), waivers_by_pin(record)
    budgets = record.settings.budgets

    def blocks(baseline: Result, result: Result) -> bool:
        found = judged(baseline, result, budgets)
        return found.verdict is Verdict.REGRESSED and not waivers[found.pin].reason(found, baseline)

    return Policy(
        baseline=record.baseline,
        known=known,
        comparing=True,
        doubts=lambda results: doubts.in_a_bump(results, record.baseline, known, budgets, blocks),
        alone=alone,
        maxfail=maxfail,
        blocks=blocks,
    )


def _settings(session: Session) -> Settings:
    project, options = session.project, session.options
    return Settings(
        pins_file=min(os.path.relpath(project.file), shareable(str(project.file)), key=len),
        suite_options=shareable(options.suites),
        suites=shareable(options.suites or project.suites),
        flows=[flow for flow in session.flows if flow not in CASE_FLOWS or flow in options.flows],
        select=options.select,
        repeat=options.repeat,
        timeout=options.timeout,
        memory=options.memory,
        seed=options.seed,
        workers=options.workers,
        isolation=options.isolation,
        replay=options.replay,
        project_pins=list(project.pins),
        project_flows=list(choose_flows(project)),
        needed_packages=session.packages,
        budgets=project.budgets,
        other_suites=session.other_suites,
    )
