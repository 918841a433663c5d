"""Join shards into the record that one command would have made."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness import files
from harness.diagnose.merge.bumps import join_bumps
from harness.diagnose.merge.runs import join_runs
from harness.diagnose.merge.shards import whole_set
from harness.results.assess import assess
from harness.results.record import Record
from harness.results.replays import notes_if_nothing_replayed


def merge(records: Sequence[tuple[str, Record]]) -> Record:
    """Join the records of shards, each given with its file's name, in any order."""
    parts = whole_set(records)
    shards = [part.record for part in parts]
    joined = join_bumps(parts) if shards[0].command == "bump" else join_runs(parts)
    others = sorted({name for shard in shards for name in shard.settings.other_suites})
    machines = [shard.machine for shard in shards]
    notes = [*(note for shard in shards for note in shard.notes), *joined.notes]
    notes += notes_if_nothing_replayed(replace(joined, shard=None))
    ids = sorted(shard.id for shard in shards)
    record = replace(
        joined,
        # Merging again gives the same id, so that history counts the run once.
        id=f"{ids[-1].partition('-')[0]}-{files.key(ids)[:6]}",
        started=min(shard.started for shard in shards),
        seconds=max(shard.seconds for shard in shards),
        machine={k: ", ".join(sorted({m.get(k, "?") for m in machines})) for k in machines[0]},
        hosts={name: about for shard in shards for name, about in shard.hosts.items()},
        settings=replace(joined.settings, other_suites=others),
        shard=None,
        notes=list(dict.fromkeys(notes)),
    )
    return assess(record)
