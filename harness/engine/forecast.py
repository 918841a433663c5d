"""Estimate how long a run has left from what its attempts have cost so far."""

from collections import Counter, defaultdict
from typing import NamedTuple

# The first results come in a burst, from work that was done before the clock began.
_BURST_SECONDS = 1
_SECONDS_BEFORE_AN_ESTIMATE = 10


class Kind(NamedTuple):
    """Cells that cost about the same. `weight` is a guess at that cost, in no particular unit."""

    suite: str
    flow: str
    weight: float


class Forecast:
    """Work is in seconds of attempts. The pace turns it into seconds on the clock.

    The pace takes in all that attempts do not show: the workers that share the work, servers that
    start, and packs that fail.
    """

    def __init__(self) -> None:
        self.left: Counter[Kind] = Counter()
        self.owed = 0.0  # The work of further attempts that are known to be due.
        self._done: Counter[Kind] = Counter()
        self._spent: dict[Kind, float] = defaultdict(float)
        self._since: float | None = None
        self._paced = 0.0

    def spend(self, seconds: float, now: float, first_of: Kind | None = None) -> None:
        """Count an attempt. `first_of` is its kind, if it was one of those in `left`."""
        self._since = now if self._since is None else self._since
        if now - self._since > _BURST_SECONDS:
            self._paced += seconds
        if first_of:
            self.left[first_of] -= 1
            self._done[first_of] += 1
            self._spent[first_of] += seconds

    def work_left(self) -> float:
        weight = sum(kind.weight * number for kind, number in self._done.items())
        unit = sum(self._spent.values()) / weight if weight else 0
        # The guess counts as one more attempt, so that one slow cell does not stand for thousands.
        return max(self.owed, 0) + sum(
            number * (self._spent[kind] + unit * kind.weight) / (self._done[kind] + 1)
            for kind, number in self.left.items()
        )

    def seconds_left(self, now: float) -> float | None:
        if self._since is None or not self._paced:
            return None
        elapsed = now - self._since
        if elapsed < _SECONDS_BEFORE_AN_ESTIMATE:
            return None
        return self.work_left() * elapsed / self._paced
