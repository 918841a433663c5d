"""Bring a record that an earlier release stored up to date. `history.store.load` applies this.

A field that was added since needs nothing here, because it has a default. The stored verdicts, the
exit code and the headline stay as they were.
"""

from msgspec.structs import replace

from harness.results.causes import cause_by_cell, find_causes, status
from harness.results.record import Outcome, Record

RULES = 2
"""The present edition of the verdict rules, which `assess` writes to `Record.rules`."""


def upgraded(record: Record) -> Record:
    """Give a stored record in the form that the present code expects."""
    return _with_present_causes(_with_runtimes(_with_expected_failures(record)))


def _with_expected_failures(record: Record) -> Record:
    """Set `expected_to_fail` on the skips that the first rules marked only by their message."""
    if record.rules >= RULES:
        return record
    results = [
        replace(r, expected_to_fail=True)
        if r.outcome is Outcome.SKIPPED and (r.message or "").startswith("expected to fail")
        else r
        for r in record.results
    ]
    return replace(record, results=results)


def _with_runtimes(record: Record) -> Record:
    """Say that torch loads the files of `aoti` and `pt2`, in a replay from before `runtimes`."""
    maker = record.pins[record.baseline]
    if maker.runtimes or not record.replays:
        return record
    maker = replace(maker, runtimes={"aoti": "torch", "pt2": "torch"})
    return replace(record, pins=record.pins | {record.baseline: maker})


def _with_present_causes(record: Record) -> Record:
    """Group the failures again if the stored causes leave one of them without a cause.

    The first release stored one cause for each signature, where there is now one for each culprit.
    """
    causes = cause_by_cell(record)
    if not causes or all(r.id in causes for r in record.results if status(record, r)):
        return record
    return replace(record, causes=find_causes(record))
