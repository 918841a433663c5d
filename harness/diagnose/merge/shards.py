"""Check that some records are the shards of one command, each of them once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from msgspec.structs import replace

from harness.errors import InputError, MachineError
from harness.results.record import CellId, Record, Result, Shard
from harness.results.wording import plural

NO_RESULT = "no shard has a result for this cell"


@dataclass(frozen=True)
class ShardFile:
    """A shard's record, and the file that it was read from."""

    file: str
    record: Record
    shard: Shard


def whole_set(records: Sequence[tuple[str, Record]]) -> list[ShardFile]:
    """Check that these records are all the shards of one run, once each, and sort them."""
    parts: list[ShardFile] = []
    for file, record in records:
        if (shard := record.shard) is None:
            raise MachineError(f"{file} is a whole run, not a shard; leave it out")
        described = shard.pins[:1] == [record.baseline] and set(shard.planned) <= set(record.pins)
        if not (described and 1 <= shard.number <= shard.count):
            raise InputError(f"{file}: the shard's record is incomplete; run that shard again")
        parts.append(ShardFile(file, record, shard))

    first, by_number = parts[0], dict[int, ShardFile]()
    witnesses: dict[str, ShardFile] = {}  # A shard has hashes only of the pins that it set up.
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
            raise _different_runs(next(iter(differing.values())), part, " and ".join(differing))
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


def _different_runs(one: ShardFile, other: ShardFile, what: str) -> MachineError:
    return MachineError(
        f"{one.file} and {other.file} are shards of different runs: they differ in {what}. "
        "Give every shard the same files, lock and options"
    )


def check_same_pin(parts: Sequence[ShardFile], name: str) -> None:
    """Refuse shards that ran other packages, or planned other cells, under one pin's name."""
    for first, part in pairwise(parts):
        ours, theirs = first.record.pins[name], part.record.pins[name]
        if (ours.loaded, ours.frozen) != (theirs.loaded, theirs.frozen):
            raise _different_runs(first, part, f"the packages or commits of pin {name}")
        if set(first.shard.planned.get(name, ())) != set(part.shard.planned.get(name, ())):
            raise _different_runs(first, part, f"the cases of pin {name}")


def all_results(parts: Sequence[ShardFile]) -> dict[CellId, Result]:
    """Collect the results of all shards, and add the shard's number to each attempt's worker."""
    found: dict[CellId, Result] = {}
    for part in parts:
        for result in part.record.results:
            # In a bump, a shard that could not set a pin up may split the cases in another way.
            if result.id in found and part.record.command == "run":
                raise MachineError(
                    f"{part.file}: {result.id} is doubled, as another shard has it too; "
                    "run all the shards again"
                )
            prefix = f"shard {part.shard.number}/"
            attempts = [replace(a, worker=prefix + a.worker) for a in result.attempts]
            found[result.id] = replace(result, attempts=attempts)
    return found
