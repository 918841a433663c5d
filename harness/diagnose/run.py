"""The main job: from pins to an assessed record."""

import os
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

from msgspec.structs import replace

import harness
from harness.engine.execute import differing, execute
from harness.engine.prepare import survey
from harness.engine.session import Session
from harness.expectations.known_file import read_known, read_waivers
from harness.expectations.snapshots import with_snapshot_diff
from harness.history.store import new_id
from harness.machine import describe_machine
from harness.pins.file import pins_beside
from harness.pins.lock import Frozen, read_lock
from harness.pins.model import Pin, Project
from harness.plan.cells import dropped_cases, needless_exclusions, plan, selector
from harness.plan.flows import choose_flows
from harness.plan.shards import Share
from harness.results.assess import assess
from harness.results.attempts import KILLED
from harness.results.known import KnownFailures
from harness.results.record import CellId, PinRecord, Record, Result, Settings
from harness.results.shard import assess_shard, listed_unevenly


def choose_pins(project: Project, names: Sequence[str]) -> list[Pin]:
    """Give the named pins, or all, baseline first. Without it, the first one named stands in."""
    pins = [project.pin(name) for name in dict.fromkeys(names or project.pins)]
    return sorted(pins, key=lambda pin: pin.name != project.baseline)


def run(session: Session, names: Sequence[str] = ()) -> Record:
    """Run the project's pins, as locked."""
    pins = choose_pins(session.project, names)
    frozen = read_lock(session.project, pins)
    if not session.options.hosts:
        return run_pins(session, pins, frozen)
    from harness.engine.hosts.connections import connected  # execnet is only needed here.

    with connected(session, pins) as fleet:
        record = run_pins(session, pins, frozen)
    return replace(record, hosts=fleet.machines, notes=record.notes + fleet.notes)


def run_pins(
    session: Session,
    pins: Sequence[Pin],
    frozen: Mapping[str, Frozen],
    command: Literal["run", "bump"] = "run",
) -> Record:
    """Run any pins. The first is the baseline."""
    started, clock = datetime.now(UTC), time.monotonic()
    entries = read_known(session.project)
    selector(session.options.select)  # A typo should not have to wait for an install.
    settings, baseline = _settings(session), pins[0].name
    share = Share(session, session.options.part, pins) if session.options.part else None
    surveyed = survey(session, share.pins if share else pins, frozen)
    records = {pin.name: pin.record for pin in surveyed}
    if share:
        cells, notes = share.plan(surveyed), list[str]()
        records = {baseline: PinRecord(notes=["other shards run this pin"])} | records
        uneven = listed_unevenly([cell.id for cell in cells], entries, [pin.name for pin in pins])
    else:
        cells = plan(surveyed, baseline, session.suites, session.flows, session.options.select)
        notes, uneven = dropped_cases(surveyed, baseline), set()
    known = KnownFailures(entries, records)

    def doubts(results: dict[CellId, Result]) -> set[CellId]:
        # To a bump, a failure that both pins share is no surprise; a timeout or kill may be ours.
        unexpected = {
            cell
            for cell, result in results.items()
            if result.failing
            and not known.reason(result)
            and (command == "run" or result.exception in ("timeout", KILLED))
        }
        return unexpected | uneven | differing(results, baseline)

    results = execute(session, cells, known, doubts)
    if command == "run":
        results = [with_snapshot_diff(session.project.folder, result) for result in results]
    unlisted = {suite.name for pin in surveyed for suite in pin.unlisted}
    uncached = [suite.name for suite, key in session.suite_keys.items() if key is None]
    notes += [
        f"the folder of {name} is too large to hash, so it is not cached" for name in uncached
    ]
    record = Record(
        id=new_id(started),
        command=command,
        started=started.isoformat(timespec="seconds"),
        seconds=round(time.monotonic() - clock, 2),
        harness=harness.__version__,
        machine=describe_machine(),
        settings=replace(settings, other_suites=sorted({*settings.other_suites, *unlisted})),
        baseline=baseline,
        pins=records,
        results=results,
        known_failures=entries,
        waivers=read_waivers(session.project),
        shard=share.describe(frozen, entries) if share else None,
        notes=notes + needless_exclusions(surveyed, results),
    )
    return assess_shard(record) if share else assess(record)


def _settings(session: Session) -> Settings:
    project, options = session.project, session.options
    return Settings(
        pins_file=os.path.relpath(project.file),
        suite_options=list(options.suites),
        suites=list(options.suites or project.suites),
        flows=list(session.flows),
        select=options.select,
        repeat=options.repeat,
        timeout=options.timeout,
        memory=options.memory,
        seed=options.seed,
        workers=options.workers,
        isolation=options.isolation,
        project_pins=list(project.pins),
        other_pins=pins_beside(project),
        project_flows=list(choose_flows(project)),
        other_suites=session.other_suites,
    )
