"""What a shard can say, and must do, without the cells that fell to the others."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from harness.results.assess import assess
from harness.results.causes import blocks, status
from harness.results.coverage import lost_cases
from harness.results.known import KnownFailures
from harness.results.record import (
    WHOLE_SUITE,
    CellId,
    KnownFailure,
    Outcome,
    PinRecord,
    Record,
    Verdict,
)
from harness.results.replays import lowering_flow
from harness.results.wording import plural


def listed_unevenly(
    cells: Iterable[CellId], entries: Sequence[KnownFailure], pins: Sequence[str]
) -> set[CellId]:
    """Give the cells that the known failures do not expect to end alike on the baseline, `pins[0]`.

    One run attempts both sides of a difference again, which is how it finds out that a listed
    failure has turned flaky. A shard may not see the other side, so it goes by what is listed.
    """
    # Which versions another shard's pins load is not known here, so any range may apply.
    unbounded = [replace(entry, torch=None, executorch=None) for entry in entries]
    known = KnownFailures(unbounded, dict.fromkeys(pins, PinRecord()))

    def uneven(cell: CellId, other: str) -> bool:
        here, there = (
            [entries[number - 1] for number in known.listing(side)]
            for side in (cell, replace(cell, pin=other))
        )
        unsure = any(entry.flaky or entry.torch or entry.executorch for entry in here + there)
        return unsure or {e.signature for e in here} != {e.signature for e in there}

    return {
        cell
        for cell in cells
        if any(uneven(cell, other) for other in (pins[1:] if cell.pin == pins[0] else pins[:1]))
    }


def assess_shard(record: Record) -> Record:
    """Assess a shard by its own cells. Whatever needs another shard's waits for the merge."""
    shard = record.shard
    assert shard is not None
    found = assess(record)
    # Only all the pins together can tell that an entry names nothing.
    stale = [entry for entry in found.stale if entry.cells]
    compared = {(r.case, r.flow) for r in record.results if r.pin == record.baseline}
    results = [
        replace(r, verdict=Verdict.UNKNOWN)
        if r.verdict and (r.case, lowering_flow(r.flow)) not in compared
        else r
        for r in found.results
    ]

    # Another pin may list a suite that does not import here, and its cases may be known to fail.
    cases = [result for result in results if not result.case.endswith(WHOLE_SUITE)]
    red = sum(blocks(record, status(record, result)) for result in cases)
    faults = {
        ("regression" if record.command == "bump" else "unlisted failure", None): red,
        ("stale entry", "stale entries"): len(stale),
        ("changed snapshot", None): sum(bool(r.snapshot_diff) for r in results),
    }
    problems = [plural(number, *words) for words, number in faults.items() if number]
    doubts = [f"pin {name} could not be set up" for name, pin in record.pins.items() if pin.error]
    if errors := sum(result.outcome is Outcome.ERROR for result in results):
        doubts.append(f"{plural(errors, 'cell')} without a result")
    if not doubts and not any(shard.planned.values()):
        doubts.append("the selection matches no case on its pins")
    broken = sorted({r.suite for r in results if r.failing and r.case.endswith(WHOLE_SUITE)})
    doubts += [f"suite {suite} does not import" for suite in broken]
    doubts += [str(loss) for loss in lost_cases(record) if loss.blocks]
    exit_code = 1 if problems else 3 if doubts else 0
    what, *more = problems + doubts or [f"nothing unexpected in {plural(len(results), 'cell')}"]
    return replace(
        found,
        results=results,
        stale=stale,
        exit_code=exit_code,
        headline=f"Shard {shard.number}/{shard.count}: {what}",
        verdict_details=[*more, "`harness merge` gives the verdict"],
    )
