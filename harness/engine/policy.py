"""What a command decides about its cells, where the engine decides how they run."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

from harness.results.known import KnownFailures
from harness.results.record import CellId, Result

Results = Mapping[CellId, Result]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """By default each cell gets one attempt, and only passes are cached.

    `baseline` runs ahead of the other pins, so that its failures stay out of their packs. With
    `comparing`, a failure of the baseline is no news: it gets a second attempt and is then cached,
    as a `known` one is. `doubts` names the cells that deserve all their retries, and is asked again
    until it names no further cell. Cells in `alone` are never packed. The engine stops once
    `maxfail` cells, if that is above 0, are such that `blocks(baseline's result, result)`.
    """

    baseline: str | None = None
    known: KnownFailures | None = None
    comparing: bool = False
    doubts: Callable[[Results], Collection[CellId]] = lambda results: ()
    alone: Collection[CellId] = ()
    maxfail: int = 0
    blocks: Callable[[Result, Result], bool] = lambda baseline, result: False
