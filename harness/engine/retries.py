"""Which cells get further attempts, and how many."""

from collections.abc import Callable, Sequence

from harness.engine import cell_cache
from harness.engine.cell_results import CellResults
from harness.engine.policy import Policy
from harness.engine.session import Session
from harness.engine.tracker import Tracker
from harness.results import doubts, flakes
from harness.results.record import CellId, Outcome

Attempt = Callable[[str, Sequence[tuple[CellId, int]], int], None]
"""Says what it is doing, and runs each cell alone on the server of a repeat, so many at once."""


class Retries:
    """`sharing` is the most cells that have run at once."""

    def __init__(
        self,
        session: Session,
        policy: Policy,
        so_far: CellResults,
        tracker: Tracker,
        attempt: Attempt,
    ) -> None:
        self._session, self._options, self._policy = session, session.options, policy
        self._so_far, self._tracker, self._attempt = so_far, tracker, attempt
        self._cells, self._results = so_far.cells, so_far.results
        self._retried: set[CellId] = set()
        self._unpacked: set[CellId] = set()
        self._seconded: set[CellId] = set()
        self.sharing = 0

    def confirm_early(self) -> None:
        """Between two waves of a long run, confirm each new cause so that it can be named."""
        if not self._so_far.has_enough and (early := self._tracker.worth_confirming()):
            self._retry(self._retriable(early), set())

    def confirm(self) -> None:
        """Go on until no result is in doubt."""
        doubted = self._doubted()
        once, packed = self._seen_once() - doubted, set[CellId]()
        while True:
            self._seconded |= once
            self._unpacked |= packed
            self._retry(doubted, once | packed)
            doubted = self._doubted()
            once, packed = self._seen_once() - doubted, self._blocking_from_packs() - doubted
            if not (doubted or once or packed):
                break
        self._settle_flakes()

    def look_again(self, cells: set[CellId]) -> None:
        """Give all their retries to cells that passed, and confirm any that then fail."""
        self._retry(cells, set())
        self.confirm()

    def _settle_flakes(self) -> None:
        """Forks share a hash seed and a memory layout, so each attempt has a server of its own."""
        baseline = self._policy.baseline
        if not (baseline and self._policy.comparing and self._options.retries):
            return
        for attempts in flakes.ROUNDS:
            cells = set() if self._so_far.has_enough else doubts.undecided(self._results, baseline)
            repeats = [
                (cell, repeat)
                for cell in sorted(cells)
                for repeat in range(len(self._results[cell].attempts), attempts)
                if not self._cells[cell].settled
            ]
            self._attempt("confirming", repeats, self._options.workers)
            self._tracker.retried(cells)

    def _retry(self, doubted: set[CellId], once_more: set[CellId]) -> None:
        options, again, timed_out = self._options, sorted(once_more), []
        self._retried |= doubted
        for cell in filter(doubted.__contains__, self._cells):
            result = self._results[cell]
            if options.retries and any(a.outcome is Outcome.TIMEOUT for a in result.attempts):
                timed_out.append(cell)
            elif options.retries or result.packed:
                made = 0 if result.packed else len(result.attempts)
                again += [cell] * (max(1 + options.retries, options.repeat) - made)
        self._attempt("confirming", [(cell, options.repeat) for cell in again], options.workers)
        self._attempt("retrying timeouts alone", [(c, options.repeat) for c in timed_out], 1)
        for cell in timed_out:
            self._so_far.drop_crowded_out(cell, self.sharing)
        self._tracker.retried(doubted)

    def _doubted(self) -> set[CellId]:
        errors = [cell for cell, result in self._results.items() if result.outcome is Outcome.ERROR]
        return self._retriable({*self._policy.doubts(self._results), *errors})

    def _retriable(self, cells: set[CellId]) -> set[CellId]:
        named = cells - self._retried
        return {cell for cell in named if cell in self._results and not self._cells[cell].settled}

    def _seen_once(self) -> set[CellId]:
        """An expected failure that has come only once may be a flake, which would hide a fault."""
        policy, is_expected = self._policy, self._so_far.is_expected
        useful = cell_cache.is_on(self._session) or policy.comparing
        return {
            cell
            for cell, result in self._results.items()
            if useful and self._options.retries and not self._so_far.has_enough
            if len(result.attempts) == 1 and cell_cache.is_steady(result, attempts=1)
            if is_expected(result) or (policy.comparing and cell.pin == policy.baseline)
            if not (self._cells[cell].settled or cell in self._seconded)
        }

    def _blocking_from_packs(self) -> set[CellId]:
        """A pack may hide that a case fails alone, so a regression needs both sides run alone.

        A bump that has stopped is refused whatever the baseline's further cells do.
        """
        sides = set(self._so_far.blocking)
        if not self._so_far.has_enough:
            sides |= set(map(self._so_far.on_baseline, self._so_far.blocking))
        return {cell for cell in sides - self._unpacked if self._results[cell].packed}
