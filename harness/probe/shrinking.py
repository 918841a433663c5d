"""Shrink a failing input for as long as it keeps failing.

The culprit search, `repro --shrink` and `hunt` share this reducer. Each supplies its own test.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Generic, TypeVar

T = TypeVar("T", bound=Hashable)

# After so many misses in a row most further candidates will miss too, so some are tried at once.
_MISSES, _AT_ONCE = 2, 8


def shrink(
    start: T,
    smaller: Callable[[T], Iterable[T]],
    fails: Callable[[T], bool],
    passing: Callable[[Sequence[T]], Collection[T]] = lambda candidates: (),
) -> Iterator[T]:
    """Yield ever smaller inputs that fail. The caller may stop at any time and keep the latest.

    `smaller` gives the candidates to try in place of an input, best first. None is tried twice.
    `passing` tests several candidates at once, and gives those that certainly do not fail.
    """
    tried, misses = {start}, 0
    while left := list(islice((each for each in smaller(start) if each not in tried), _AT_ONCE)):
        misses += 1
        if misses == _MISSES + 1:
            tried.update(passing(left))
            continue
        tried.add(left[0])
        if fails(left[0]):
            start, misses = left[0], 0
            yield start


def shrink_items(
    items: tuple[T, ...], fails: Callable[[tuple[T, ...]], bool]
) -> Iterator[tuple[T, ...]]:
    """Yield ever shorter parts of a tuple that fail, by Zeller's delta debugging.

    The two halves are tried first. The last part has one item, or none that it can do without.
    """
    parts = shrink(_Part(items), _Part.smaller, lambda part: fails(part.items))
    return (part.items for part in parts)


@dataclass(frozen=True)
class _Part(Generic[T]):
    """Some of a tuple's items, and the number of pieces to cut them into next."""

    items: tuple[T, ...]
    pieces: int = field(default=2, compare=False)

    def smaller(self) -> Iterator[_Part[T]]:
        """Yield each piece, then all but each piece, and then the same with finer pieces."""
        items, size = self.items, len(self.items)
        count = min(self.pieces, size)
        while count > 1:
            spans = list(pairwise(size * n // count for n in range(count + 1)))
            yield from (_Part(items[a:b]) for a, b in spans)
            yield from (_Part(items[:a] + items[b:], max(count - 1, 2)) for a, b in spans)
            count = min(2 * count, size) if count < size else 0
