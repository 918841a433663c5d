"""Run the baseline and the candidate, and give the verdict."""

import time

from msgspec.structs import replace

from harness.diagnose.bump.against import check_baseline_lacks_the_change
from harness.diagnose.bump.candidate import Candidate
from harness.diagnose.bump.crossed import blame
from harness.diagnose.bump.headers import with_headers
from harness.diagnose.bump.native import with_untested_code
from harness.diagnose.bump.overrides import with_overrides
from harness.diagnose.run import run_pins, where_asked
from harness.engine.session import Session
from harness.pins.model import PACKAGES
from harness.results.assess import assess
from harness.results.record import Bump, Record
from harness.results.replays import is_replayed
from harness.results.shard import assess_shard


def bump(session: Session, candidate: Candidate) -> Record:
    """Run both pins and judge the move. Only `write.write_bump` edits the pins file."""
    check_baseline_lacks_the_change(session, candidate)
    pins = [candidate.old, candidate.held]
    return where_asked(session, pins, lambda session: _bump(session, candidate))


def _bump(session: Session, candidate: Candidate) -> Record:
    clock, old, new = time.monotonic(), candidate.old, candidate.new
    record = run_pins(session, [old, candidate.held], candidate.frozen, "bump")

    before, after = record.pins[old.name], record.pins[new.name]
    changed = {
        package: (before.describe(package), after.describe(package))
        for package in dict.fromkeys([*PACKAGES, *candidate.moved])
        if package in candidate.moved or before.describe(package) != after.describe(package)
    }
    fresh = replace(record, results=[r for r in record.results if not is_replayed(r.flow)])
    findings = blame(session, fresh, old, new, Bump(candidate=new.name, moves=changed))
    breaking = {replay.package for replay in record.replays if replay.regressed}
    findings = replace(findings, lands_first=[p for p in findings.lands_first if p not in breaking])
    record = replace(record, bump=findings, notes=[*candidate.notes, *record.notes])
    record = with_untested_code(session, candidate, record)
    record = with_headers(session, candidate, record)
    record = with_overrides(new, session.packages, record)
    record = replace(record, seconds=round(time.monotonic() - clock, 2))
    return assess_shard(record) if record.shard else assess(record)
