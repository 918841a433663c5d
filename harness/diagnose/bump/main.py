"""Run the baseline and the candidate, and give the verdict."""

import time

from msgspec.structs import replace

from harness.diagnose.bump.against import check_baseline_lacks_the_change
from harness.diagnose.bump.candidate import Candidate
from harness.diagnose.bump.changed import build_both, find_change
from harness.diagnose.bump.crossed import blame
from harness.diagnose.bump.headers import with_headers
from harness.diagnose.bump.overrides import find_overrides
from harness.diagnose.run import here_or_on_hosts, run_pins
from harness.engine.session import Session
from harness.results.assess import assess
from harness.results.record import Bump, Record


def bump(session: Session, candidate: Candidate) -> Record:
    """Run both pins and judge the move. Only `write.write_bump` edits the pins file."""
    check_baseline_lacks_the_change(session, candidate)
    pins = [candidate.old, candidate.held]
    return here_or_on_hosts(session, pins, lambda session: _bump(session, candidate))


def _bump(session: Session, candidate: Candidate) -> Record:
    """Run both pins, then find the blame and what the move leaves untested or to be done."""
    clock, old, new = time.monotonic(), candidate.old, candidate.new
    pins = build_both(session, candidate)
    session = session.against_the_clock()
    change = find_change(pins) if pins else None
    record = run_pins(session, [old, candidate.held], candidate.frozen, "bump")

    before, after = record.pins[old.name], record.pins[new.name]
    changed = candidate.moves(before, after)
    overrides = find_overrides(after, [*new.requirements, *session.packages])
    findings = Bump(candidate=new.name, moves=changed, overrides=overrides)
    findings = blame(session, record, old, new, findings)
    notes = [*candidate.notes, *record.notes]
    if pins and not (before.error or after.error):
        findings = with_headers(pins, findings, notes)
    if change:
        native = sum(f.native and f.package not in change.compiled for f in change.files)
        laid = any(file.installed and file.kind != "test" for file in change.files)
        same = change.alone and not laid and bool(native or change.uncounted)
        findings = replace(findings, native_untested=native, same_code=same)
        notes += [
            f"changes to the native code of {package} did not run, and could not be counted: the "
            f"commit of {package} {before.describe(package)} is not in the repository"
            for package in change.uncounted
        ]
    seconds = round(time.monotonic() - clock, 2)
    return assess(replace(record, bump=findings, notes=notes, seconds=seconds))
