"""Join shards into the record that one command would have made."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness import files
from harness.diagnose.merge.runs import join_runs, unconfirmed_passes
from harness.diagnose.merge.shards import (
    NO_RESULT,
    ShardFile,
    all_results,
    check_same_pin,
    whole_set,
)
from harness.errors import InputError
from harness.probe.packs.names import PACK
from harness.results.assess import assess
from harness.results.attempts import lost
from harness.results.blame import by_signature
from harness.results.changed_code import is_added_test, joined
from harness.results.record import Bump, CellId, Record, Result
from harness.results.replays import is_replayed, notes_if_nothing_replayed


def merge(records: Sequence[tuple[str, Record]]) -> Record:
    """Join the records of shards, each given with its file's name, in any order."""
    parts = whole_set(records)
    shards = [part.record for part in parts]
    found, is_bump = all_results(parts), shards[0].command == "bump"
    whole = _join_bumps(parts, found) if is_bump else join_runs(parts, found)
    planned = {result.id for result in whole.results}
    # No plan lists replays, added tests, or packs that fail only as a whole.
    extra = [r for r in found.values() if f"::{PACK}" in r.case or is_replayed(r.flow)]
    extra += filter(is_added_test, found.values())
    results = whole.results + [result for result in extra if result.id not in planned]
    others = sorted({name for shard in shards for name in shard.settings.other_suites})
    machines = [shard.machine for shard in shards]
    notes = [note for shard in shards for note in shard.notes]
    notes += [] if is_bump else unconfirmed_passes(results, parts)
    notes += notes_if_nothing_replayed(replace(whole, results=results, shard=None))
    ids = sorted(shard.id for shard in shards)
    record = replace(
        whole,
        # Merging again gives the same id, so that history counts the run once.
        id=f"{ids[-1].partition('-')[0]}-{files.key(ids)[:6]}",
        started=min(shard.started for shard in shards),
        seconds=max(shard.seconds for shard in shards),
        machine={k: ", ".join(sorted({m.get(k, "?") for m in machines})) for k in machines[0]},
        hosts={name: about for shard in shards for name, about in shard.hosts.items()},
        settings=replace(whole.settings, other_suites=others),
        results=results,
        shard=None,
        notes=list(dict.fromkeys(notes)),
    )
    return assess(record)


def _join_bumps(parts: list[ShardFile], found: dict[CellId, Result]) -> Record:
    """Give a record with the planned cells of a bump's shards, and their joint findings."""
    # A shard that could not set a pin up has an error for each of its cells.
    set_up = [part for part in parts if not any(pin.error for pin in part.record.pins.values())]
    working = set_up or parts[:1]
    first = working[0]
    for name in first.record.pins:
        check_same_pin(working, name)
    not_run = dict.fromkeys(cell for part in parts for cell in part.record.not_run)
    planned = [CellId(pin, *cell) for pin, cells in first.shard.planned.items() for cell in cells]
    results = [found.get(cell) or lost(cell, NO_RESULT) for cell in planned if cell not in not_run]
    return replace(first.record, results=results, not_run=list(not_run), bump=_findings(working))


def _findings(parts: list[ShardFile]) -> Bump:
    """Combine the `Bump` of each shard into that of the whole bump."""
    bumps = [part.record.bump for part in parts if part.record.bump]
    if len(bumps) < len(parts):
        raise InputError("a shard's record lacks its `bump` field; run the shards again")
    crossing = [bump for bump in bumps if bump.crossed]
    # A shard with regressions that it could not try on the crossed pairs vouches for no side.
    blaming = [bump for bump in bumps if bump.blame or bump.crossed]
    sides = crossing[0].lands_first if crossing else []
    whole = replace(
        bumps[0],
        blame=by_signature(pair for bump in bumps for pair in bump.blame.items()),
        lands_first=[side for side in sides if all(side in b.lands_first for b in blaming)],
        crossed={name: pin for bump in crossing for name, pin in bump.crossed.items()},
        forced={package: along for bump in bumps for package, along in bump.forced.items()},
        crossed_results=[result for bump in crossing for result in bump.crossed_results],
        # Every shard looks for these, but one may have been unable to reach a repository.
        native_untested=max(bump.native_untested for bump in bumps),
        same_code=any(bump.same_code for bump in bumps),
        headers=sorted({path for bump in bumps for path in bump.headers}),
        headers_gone=sorted({path for bump in bumps for path in bump.headers_gone}),
    )
    return joined(whole, bumps)
