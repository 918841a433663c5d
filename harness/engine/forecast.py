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
    """An estimate of a run's remaining time.

    Work is in seconds of attempts, and the pace turns it into seconds on the clock.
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
        return max(self.owed, 0) + sum(
            number * (self._spent[kind] + self._guess(kind)) / (self._done[kind] + 1)
            for kind, number in self.left.items()
        )

    def seconds_left(self, now: float) -> float | None:
        if self._since is None or not self._paced:
            return None
        elapsed = now - self._since
        if elapsed < _SECONDS_BEFORE_AN_ESTIMATE or self._mostly_unseen():
            return None
        return self.work_left() * elapsed / self._paced

    def _guess(self, kind: Kind) -> float:
        """Give a cell's cost from those of its suite, or from all if its suite has not begun.

        It counts as one more attempt, so that one slow cell does not stand for thousands.
        """
        alike = [other for other in self._done if other.suite == kind.suite] or list(self._done)
        weight = sum(other.weight * self._done[other] for other in alike)
        return kind.weight * sum(self._spent[other] for other in alike) / weight if weight else 0

    def _mostly_unseen(self) -> bool:
        """Say whether most cells left are of suites that have not begun, and so of unknown cost."""
        begun = {kind.suite for kind in self._done}
        unseen = sum(number for kind, number in self.left.items() if kind.suite not in begun)
        return 2 * unseen > self.left.total()
