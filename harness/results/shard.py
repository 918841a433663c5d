"""Split a run into shards. Every machine works out the same split, without asking the others.

The pins lie end to end on a line, each as long as it is expensive, and the line is cut into equal
parts. So a shard knows its pins before it builds any, and all shards together build fewer
environments than there are pins and shards.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate, pairwise
from statistics import median_low

from msgspec.structs import replace

from harness import files
from harness.results.known import KnownFailures
from harness.results.record import (
    CellId,
    KnownFailure,
    PinRecord,
    Result,
)

Costs = Mapping[CellId, int]
"""In milliseconds: whole numbers add up alike on every machine."""

# A sliver of a pin is not worth an environment. This is a share of one shard's load.
_SLIVER = Fraction(1, 10)


def listed_unevenly(
    cells: Iterable[CellId], entries: Sequence[KnownFailure], pins: Sequence[str]
) -> set[CellId]:
    """Choose the cells whose known failures differ between the baseline and another pin.

    The baseline is `pins[0]`. One run attempts both sides of a difference again, which is how it
    finds out that a listed failure has turned flaky. A shard may not see the other side, so it goes
    by what is listed.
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


@dataclass(frozen=True)
class Span:
    """The part of one pin's cost from `start` up to `stop`, both between 0 and 1."""

    start: Fraction
    stop: Fraction


def costs_of(results: Iterable[Result]) -> dict[CellId, int]:
    """Give the milliseconds that each cell's attempts took, cached ones included."""
    return {
        result.id: max(1, round(1000 * sum(attempt.seconds for attempt in result.attempts)))
        for result in results
        if result.attempts
    }


def spans(pins: Sequence[str], number: int, count: int, costs: Costs) -> dict[str, Span]:
    """Give the pins of shard `number` (from 1), and how much of each falls to it."""
    totals: dict[str, int] = defaultdict(int)
    for cell, cost in costs.items():
        totals[cell.pin] += cost
    usual = median_low([totals[pin] for pin in pins if pin in totals] or [1])
    edges = list(accumulate((totals.get(pin, usual) for pin in pins), initial=0))
    load = Fraction(edges[-1], count)

    def cut(place: Fraction) -> Fraction:
        nearest = min(edges, key=lambda edge: abs(edge - place))
        return Fraction(nearest) if abs(nearest - place) <= load * _SLIVER else place

    start, stop = cut(load * (number - 1)), cut(load * number)
    ranges = pairwise(map(Fraction, edges))
    return {
        pin: Span((max(start, low) - low) / (high - low), (min(stop, high) - low) / (high - low))
        for pin, (low, high) in zip(pins, ranges, strict=True)
        if low < stop and start < high
    }


def cells_in(span: Span, cells: Sequence[CellId], costs: Costs) -> set[CellId]:
    """Choose the cells of one pin that fall to a shard: those whose middle lies in `span`."""
    usual = median_low([costs[cell] for cell in cells if cell in costs] or [1])
    # In the order of a hash, so that a slow suite is spread out even where no cost is known.
    ordered = sorted(cells, key=lambda cell: (files.key(cell.case), cell))
    weights = [costs.get(cell, usual) for cell in ordered]
    start, stop = (2 * sum(weights) * share for share in (span.start, span.stop))
    return {
        cell
        for cell, weight, end in zip(ordered, weights, accumulate(weights), strict=True)
        if start <= 2 * end - weight < stop
    }
