"""Tell the user how a run stands, with one count and one estimate over all its batches."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from harness.engine import waves
from harness.engine.forecast import Forecast, Kind
from harness.engine.news import News
from harness.engine.policy import Policy, Results
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.progress import Standing
from harness.results.record import CellId, Result

# With this much work left, in seconds of attempts, news is worth having before the end. Confirming
# a cause between two waves costs the start of up to four servers.
LONG = 300.0
# A member of a pack costs about this share of a cell that runs alone.
_PACKED = 0.15


class Tracker:
    """`results` is the engine's own mapping, and is up to date whenever a method is called."""

    def __init__(self, session: Session, policy: Policy, results: Results, pins: set[str]) -> None:
        self._session, self._policy = session, policy
        self._forecast = Forecast()
        self._news = News(session.progress, policy, results, pins, session.options.retries)
        self._kinds: dict[CellId, Kind] = {}
        self._seconds: dict[CellId, float] = {}
        self._owed: Counter[CellId] = Counter()
        self._planned = self._made = 0
        self._doing, self._place = "", ""
        self._further: list[int] | None = None  # Done and total, in a batch of further attempts.

    def expect(self, cells: Sequence[Cell]) -> None:
        """These cells, and no others, are still to get their first attempts."""
        session, repeat = self._session, self._session.options.repeat
        self._forecast.left.clear()
        for cell in cells:
            share = _PACKED if waves.packable(session, self._policy, cell) else 1
            weight = share * len(session.flow_specs[cell.id.flow].steps) ** 2
            self._kinds[cell.id] = kind = Kind(cell.suite.name, cell.id.flow, weight)
            self._forecast.left[kind] += repeat
        self._planned = self._made + repeat * len(cells)

    @contextlib.contextmanager
    def batch(self, doing: str, cells: Sequence[CellId], first: bool) -> Iterator[None]:
        """Each of `cells` is attempted once for each time that it is named."""
        self._doing, self._place = doing, _place(cells[0])
        self._further = None if first else [0, len(cells)]
        if self._further:
            for cell, number in Counter(cells).items():
                self._owe(cell, number - self._owed[cell])
        with self._session.progress.counting(self._standing()):
            yield

    def attempted(self, attempt: Result, due_again: bool) -> None:
        """`due_again` says that a first attempt will be followed by a second in any case."""
        cell, seconds = attempt.id, sum(each.seconds for each in attempt.attempts)
        self._place = _place(cell)
        if self._further:
            self._further[0] += 1
            self._owe(cell, -1)
            self._forecast.spend(seconds, time.monotonic())
        else:
            self._made += 1
            self._seconds.setdefault(cell, seconds)
            self._owe(cell, int(due_again))
            self._forecast.spend(seconds, time.monotonic(), self._kinds.get(cell))
        self._news.look_at(cell, early=self._is_long)
        self._session.progress.advance(self._standing())

    def retried(self, cells: Collection[CellId]) -> None:
        """These cells have had all the attempts that they will get."""
        for cell in cells:
            self._news.look_at(cell, final=True)

    def worth_confirming(self) -> set[CellId]:
        """Name both sides of one regression of each new cause, if the end is far off."""
        return self._news.unconfirmed() if self._is_long else set()

    @property
    def _is_long(self) -> bool:
        return self._forecast.work_left() >= LONG

    def _owe(self, cell: CellId, attempts: int) -> None:
        self._owed[cell] += attempts
        self._forecast.owed += attempts * self._seconds.get(cell, 1)

    def _standing(self) -> Standing:
        done, total = self._further or (self._made, self._planned)
        left = self._forecast.seconds_left(time.monotonic())
        return Standing(self._doing, done, total, self._news.tally(), self._place, left)


def _place(cell: CellId) -> str:
    return f"{cell.flow} on {cell.pin}"
