"""Join the shards of a `bump`, each of which ran both pins on some of the cases."""

from msgspec.structs import replace

from harness.diagnose.merge.shards import NO_RESULT, Given, foreign, labelled, unplanned
from harness.errors import InputError
from harness.results.attempts import lost
from harness.results.blame import by_signature
from harness.results.record import Bump, CellId, Record


def join_bumps(parts: list[Given]) -> Record:
    # A shard that could not set a pin up has an error for each of its cells.
    set_up = [part for part in parts if not any(pin.error for pin in part.record.pins.values())]
    working = set_up or parts[:1]
    first = working[0]
    for part in working:
        for name, pin in first.record.pins.items():
            theirs = part.record.pins[name]
            if (pin.loaded, pin.frozen) != (theirs.loaded, theirs.frozen):
                raise foreign(first, part, f"the packages or commits of pin {name}")
            if set(first.shard.planned.get(name, ())) != set(part.shard.planned.get(name, ())):
                raise foreign(first, part, f"the cases of pin {name}")
    found = {r.id: labelled(r, part.shard.number) for part in parts for r in part.record.results}
    not_run = dict.fromkeys(cell for part in parts for cell in part.record.not_run)
    planned = [CellId(pin, *cell) for pin, cells in first.shard.planned.items() for cell in cells]
    results = [found.get(cell) or lost(cell, NO_RESULT) for cell in planned if cell not in not_run]
    results += unplanned(parts, set(planned))
    return replace(
        first.record, results=results, not_run=list(not_run), bump=_findings(working), notes=[]
    )


def _findings(parts: list[Given]) -> Bump:
    bumps = [part.record.bump for part in parts if part.record.bump]
    if len(bumps) < len(parts):
        raise InputError("a shard of this bump is not a whole record; run the shards again")
    crossing = [bump for bump in bumps if bump.crossed]
    # A shard with regressions that it could not try on the crossed pairs vouches for no side.
    blaming = [bump for bump in bumps if bump.blame or bump.crossed]
    sides = crossing[0].lands_first if crossing else []
    return replace(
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
