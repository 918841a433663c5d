"""Tell the user how a run stands, with one count and one estimate over all its batches."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Sequence

from harness.engine.forecast import Forecast, Kind
from harness.engine.ledger import Ledger
from harness.engine.news import News
from harness.engine.next_attempts import MANY_LEFT, Batch
from harness.engine.packs.dealing import packable
from harness.engine.session import Session
from harness.progress import Standing
from harness.results.record import CellId, Result

# A member of a pack costs about this share of a cell that runs alone.
_PACKED = 0.15


class Tracker:
    """Follows a ledger's attempts, and reports the count, the time left and what is found."""

    def __init__(self, session: Session, ledger: Ledger) -> None:
        self._session, self._ledger, self._forecast = session, ledger, Forecast()
        self._news = News(session.progress, ledger, session.options.retries)
        self._kinds: dict[CellId, Kind] = {}
        self._seconds: dict[CellId, float] = {}
        self._owed: Counter[CellId] = Counter()
        self._planned = self._made = 0
        self._doing, self._place = "", ""
        self._further: list[int] | None = None  # Done and total, in a batch of further attempts.

    def _count_waiting(self) -> None:
        session, repeat, cells = self._session, self._session.options.repeat, self._ledger.waiting
        self._forecast.left.clear()
        for cell in cells:
            share = _PACKED if packable(session, self._ledger.policy, cell) else 1
            weight = share * len(session.flow(cell.id.flow).steps) ** 2
            self._kinds[cell.id] = kind = Kind(cell.suite.name, cell.id.flow, weight)
            self._forecast.left[kind] += repeat
        self._planned = self._made + repeat * len(cells)

    @contextlib.contextmanager
    def batch(self, batch: Batch, cells: Sequence[CellId]) -> Iterator[None]:
        """Show a batch's progress. `cells` names each cell once for each of its attempts."""
        self._count_waiting()
        self._doing, self._place = batch.doing, _place(cells[0])
        self._further = None if batch.first else [0, len(cells)]
        if self._further:
            for cell, number in Counter(cells).items():
                self._owe(cell, number - self._owed[cell])
        with self._session.progress.counting(self._standing()):
            yield
        for cell in () if batch.first else dict.fromkeys(cells):
            self._news.look_at(cell, final=True)

    def attempted(self, attempt: Result) -> None:
        """Count an attempt that the ledger has just taken in."""
        cell, seconds = attempt.id, sum(each.seconds for each in attempt.attempts)
        self._place = _place(cell)
        if self._further:
            self._further[0] += 1
            self._owe(cell, -1)
            self._forecast.spend(seconds, time.monotonic())
        else:
            self._made += 1
            self._seconds.setdefault(cell, seconds)
            self._owe(cell, int(self._ledger.policy.expects(attempt, self._ledger.results)))
            self._forecast.spend(seconds, time.monotonic(), self._kinds.get(cell))
        self._news.look_at(cell, early=self._planned - self._made >= MANY_LEFT)
        self._session.progress.advance(self._standing())

    def _owe(self, cell: CellId, attempts: int) -> None:
        self._owed[cell] += attempts
        self._forecast.owed += attempts * self._seconds.get(cell, 1)

    def _standing(self) -> Standing:
        done, total = self._further or (self._made, self._planned)
        left = self._forecast.seconds_left(time.monotonic())
        if left and (deadline := self._session.deadline) and not self._further:
            left = min(left, max(deadline.left, 0))
        return Standing(self._doing, done, total, self._news.tally(), self._place, left)


def _place(cell: CellId) -> str:
    return f"{cell.flow} on {cell.pin}"
