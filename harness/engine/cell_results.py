"""The attempts that each cell of a run has had so far, and the result that they come to."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from harness.engine import cell_cache, waves
from harness.engine.jobs import Attempted
from harness.engine.policy import Policy
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.results.attempts import fold, was_crowded_out
from harness.results.record import CellId, Outcome, Result


class CellResults:
    """`results` and `blocking`, the cells that count towards `maxfail`, follow each attempt."""

    def __init__(self, session: Session, cells: Sequence[Cell], policy: Policy) -> None:
        self._session, self._policy = session, policy
        self.cells = {cell.id: cell for cell in cells}
        self.attempts: dict[CellId, list[Attempted]] = defaultdict(list)
        self.results = {cell.id: cell.settled for cell in cells if cell.settled}
        self.other_pins = {cell.id.pin for cell in cells} - {policy.baseline}
        self.blocking: set[CellId] = set()

    @property
    def has_enough(self) -> bool:
        return 0 < self._policy.maxfail <= len(self.blocking)

    def on_baseline(self, cell: CellId) -> CellId:
        return replace(cell, pin=self._policy.baseline or cell.pin)

    def recall(self, cell: Cell) -> None:
        """Take the cell's result from the cache, if it is there and may stand."""
        found = cell_cache.recall(self._session, cell)
        if found is None or self._is_listed_flaky(cell.id):
            return
        if found.result.packed and not waves.packable(self._session, self._policy, cell):
            return
        if found.result.outcome is Outcome.PASSED or self.is_expected(found.result):
            self.attempts[cell.id].append(found)
            self._update(cell.id)

    def add(self, attempted: Attempted) -> None:
        """The cache is kept up to date attempt by attempt, so that an interrupted run resumes."""
        result = attempted.result
        cell, attempts = self.cells[result.id], self.attempts[result.id]
        if result.outcome is not Outcome.ERROR and (
            packed := [a for a in attempts if a.result.packed]
        ):
            attempts.remove(packed[0])  # What a cell does alone is what counts.
            attempted = replace(attempted, failed_pack=packed[0].failed_pack)
        attempts.append(attempted)
        self._update(cell.id)
        if not self._is_listed_flaky(cell.id):
            expected = result.failing and self.is_expected(self.results[cell.id])
            cell_cache.remember(self._session, cell, attempts, expected)

    def drop_crowded_out(self, cell: CellId, sharing: int) -> None:
        """The last attempt ran alone. Forget the timeouts that it puts down to a busy machine."""
        *earlier, alone = self.attempts[cell]
        self.attempts[cell] = [
            each
            for each in earlier
            if each.result.outcome is not Outcome.TIMEOUT
            or not was_crowded_out(each.result, alone.result, sharing)
        ] + [alone]
        self._update(cell)

    def is_expected(self, failure: Result) -> bool:
        policy = self._policy
        if self._is_listed_flaky(failure.id):
            return False
        if policy.comparing:
            return failure.pin == policy.baseline
        baseline = self.results.get(self.on_baseline(failure.id))
        return bool(policy.known and policy.known.reason(failure, baseline))

    def _update(self, cell: CellId) -> None:
        attempts = [each.result for each in self.attempts[cell]]
        result = attempts[0] if attempts[0].cached and len(attempts) == 1 else fold(attempts)
        errors = [lost for lost in attempts if lost.outcome is Outcome.ERROR]
        # A pass with fewer attempts than `--repeat` asked for has not been measured.
        asked = self._session.options.repeat
        short = result.outcome is Outcome.PASSED and len(result.attempts) < asked
        self.results[cell] = (
            replace(errors[-1], attempts=result.attempts) if errors and short else result
        )
        for pin in self.other_pins if self._policy.comparing else ():
            other = replace(cell, pin=pin)
            before, after = self.results.get(self.on_baseline(cell)), self.results.get(other)
            self.blocking.discard(other)
            if before and after and self._policy.blocks(before, after):
                self.blocking.add(other)

    def _is_listed_flaky(self, cell: CellId) -> bool:
        known = self._policy.known
        return bool(known and any(entry.flaky for entry in known.listing(cell).values()))
