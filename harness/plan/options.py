"""The options of a run, as the command line gives them."""

import re
import sys
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import InputError
from harness.machine import default_workers
from harness.plan.hosts import Host

MOST_SHARDS = 1000


@dataclass(frozen=True)
class Part:
    """The shard that `--shard` asks for: `number` (from 1) of `count`.

    `balance` is a record to take the cells' costs from.
    """

    number: int
    count: int
    balance: Path | None = None


@dataclass(frozen=True)
class Options:
    """A run's options. Empty `suites` and `flows` mean the pins file's. `memory` is in bytes."""

    suites: tuple[str, ...] = ()
    flows: tuple[str, ...] = ()
    select: str | None = None
    workers: int = field(default_factory=default_workers)
    repeat: int = 1
    retries: int = 2
    timeout: float | None = None  # None leaves it to the flow.
    memory: int | None = None
    seed: int = 0
    cache: bool = True
    pack: bool = True
    replay: bool = False
    maxfail: int = 0  # A bump stops at this many regressions, unless it is 0.
    minutes: float | None = None  # A bump gives its verdict after this long.
    isolation: str = "fork" if sys.platform == "linux" else "spawn"
    part: Part | None = None
    hosts: tuple[Host, ...] = ()
    resume: bool = False

    @property
    def narrowed(self) -> bool:
        """Whether the command line chose the cells, so that a bump adds none for its change."""
        return bool(self.flows or self.suites or self.select)

    @property
    def reuses(self) -> bool:
        """Whether the run may use cached results. `--repeat` always runs cells anew."""
        return self.cache and self.repeat == 1


def parse_part(text: str | None, balance: Path | None) -> Part | None:
    """Parse `--shard I/N` and `--balance`, or give None for a run that is not sharded."""
    if text is None:
        if balance:
            raise InputError("--balance is for shards; give --shard I/N too")
        return None
    found = re.fullmatch(r"(\d{1,9}) ?/ ?(\d{1,9})", text.strip())
    if found and 1 <= int(found[1]) <= int(found[2]) <= MOST_SHARDS:
        return Part(int(found[1]), int(found[2]), balance)
    raise InputError(f"--shard {text!r}: write I/N, e.g. 2/3, with 1 <= I <= N <= {MOST_SHARDS}")
