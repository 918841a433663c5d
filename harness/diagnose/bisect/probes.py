"""Which points of a line to test next. Edge `n` is the change from point `n - 1` to point `n`."""

from collections.abc import Collection, Mapping, Sequence
from enum import IntEnum
from itertools import pairwise

from harness.results.bisection import Side

# With this many skips in the range, a point between two of them is no longer worth a test.
MOST_SKIPS = 16


class Weight(IntEnum):
    """How likely an edge is to be the change. It orders the tests, and never decides the answer."""

    NONE = 0
    POSSIBLE = 1
    LIKELY = 2
    # The places of a commit among the suspects of a native change, or whose subject gives it away.
    FIRST_TWENTY = 3
    FIRST_FOUR = 4
    FIRST = 5


def bracket(sides: Mapping[int, Side], last: int, fails: Side) -> tuple[int, int] | None:
    """Give the nearest points that behave like each end, or None if the ends no longer differ.

    A flaky cell can pass by luck and cannot fail by luck, so the side that `fails` is believed.
    """
    if (sides.get(0), sides.get(last)) != ("old", "new"):
        return None
    old = [point for point, side in sides.items() if side == "old"]
    new = [point for point, side in sides.items() if side == "new"]
    if fails == "new":
        return max(point for point in old if point < min(new)), min(new)
    return max(old), min(point for point in new if point > max(old))


def next_probes(
    weights: Sequence[Weight], low: int, high: int, skipped: Collection[int], width: int
) -> list[int]:
    """Give up to `width` points between `low` and `high`, or none where no test would help."""
    skips = sorted(point for point in skipped if low < point < high)
    for weight in sorted(Weight, reverse=True):
        edges = [edge for edge in range(low + 1, high + 1) if weights[edge] >= weight]
        if len(edges) == 1:  # The suspect and its parent.
            around = [edges[0] - 1, edges[0]]
            if untested := [p for p in around if low < p < high and p not in skips]:
                return untested[:width]
        elif chosen := _spread(edges[:-1], [low, *skips, high], width):
            return chosen
        if len(edges) > 1 and weight is Weight.POSSIBLE:
            break  # Every point that is left is the same overlay as one that was skipped.
    return []


def remaining(weights: Sequence[Weight], low: int, high: int) -> list[int]:
    """List the edges between two points that may be the change.

    Edges of no weight are left out, unless that would name a single edge without testing it.
    """
    edges = list(range(low + 1, high + 1))
    possible = [edge for edge in edges if weights[edge]]
    return possible if len(possible) > 1 else edges


def _spread(points: list[int], fences: list[int], width: int) -> list[int]:
    """Choose up to `width` of `points`, evenly spaced in the stretches between `fences`.

    The inner fences are skipped points. The outer stretches come first: they narrow the range.
    """
    gaps = [[point for point in points if a < point < b] for a, b in pairwise(fences)]
    outer = [gap for gap in (gaps if len(gaps) == 1 else [gaps[0], gaps[-1]]) if gap]
    inner = [gap for gap in gaps if gap] if len(fences) - 2 < MOST_SKIPS else []
    gaps = sorted(outer or inner, key=len, reverse=True)[:width]
    chosen: set[int] = set()
    for number, gap in enumerate(gaps):
        cuts = len(range(number, width, len(gaps)))
        chosen |= {gap[len(gap) * cut // (cuts + 1)] for cut in range(1, cuts + 1)}
    return sorted(chosen)
