"""Check that some records are the shards of one command, each of them once."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness.errors import InputError, MachineError
from harness.results.record import (
    PACK,
    CellId,
    Record,
    Result,
    Shard,
)
from harness.results.replays import is_replayed
from harness.results.wording import plural

NO_RESULT = "no shard has a result for this cell"


@dataclass(frozen=True)
class Given:
    """A shard's record, and the file that it was read from."""

    file: str
    record: Record
    shard: Shard


def whole_set(records: Sequence[tuple[str, Record]]) -> list[Given]:
    """Give each shard of one run once, in order, or refuse."""
    parts: list[Given] = []
    for file, record in records:
        if (shard := record.shard) is None:
            raise MachineError(f"{file} is a whole run, not a shard; leave it out")
        described = shard.pins[:1] == [record.baseline] and set(shard.planned) <= set(record.pins)
        if not (described and 1 <= shard.number <= shard.count):
            raise InputError(f"{file}: not a whole record of a shard; run that shard again")
        parts.append(Given(file, record, shard))

    first, by_number = parts[0], dict[int, Given]()
    witnesses: dict[str, Given] = {}  # A shard has hashes only of the pins that it set up.
    for part in parts:
        differing = {
            what: witness
            for what, value in part.shard.inputs.items()
            if (witness := witnesses.setdefault(what, part)).shard.inputs[what] != value
        }
        if part.shard.count != first.shard.count:
            differing["the number of shards"] = first
        if part.record.command != first.record.command:
            differing["the command"] = first
        if differing:
            raise foreign(next(iter(differing.values())), part, " and ".join(differing))
        if (twin := by_number.setdefault(part.shard.number, part)) is not part:
            raise MachineError(
                f"shard {part.shard.number}/{part.shard.count} is doubled: {twin.file} and "
                f"{part.file}; leave one out"
            )
    if len(parts) < (count := first.shard.count):
        missing = [f"{n}/{count}" for n in range(1, min(count, 10_000) + 1) if n not in by_number]
        raise MachineError(
            f"{plural(count - len(parts), 'shard is', 'shards are')} missing: "
            f"{', '.join(missing[:20])}; run each with --shard and --json, and merge again"
        )
    return sorted(parts, key=lambda part: part.shard.number)


def foreign(one: Given, other: Given, what: str) -> MachineError:
    return MachineError(
        f"{one.file} and {other.file} are shards of different runs: they differ in {what}. "
        "Give every shard the same files, lock and options"
    )


def labelled(result: Result, number: int) -> Result:
    attempts = [replace(a, worker=f"shard {number}/{a.worker}") for a in result.attempts]
    return replace(result, attempts=attempts)


def unplanned(parts: Sequence[Given], planned: set[CellId]) -> list[Result]:
    """Give the results that no plan lists: replays, and packs that fail only as a whole."""
    found = {
        result.id: labelled(result, part.shard.number)
        for part in parts
        for result in part.record.results
        if (f"::{PACK}" in result.case or is_replayed(result.flow)) and result.id not in planned
    }
    return list(found.values())
