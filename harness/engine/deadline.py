"""The time that `bump --minutes` allows, and the order in which cells use it.

The candidate goes first, in rounds. The baseline follows only for those of its results that are
no verdict by themselves.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from harness.plan.cells import Cell
from harness.plan.hints import is_likely_to_fail
from harness.results.record import CellId, Result

# The most that is kept back for the tasks under way and for confirming, in seconds and as a share.
_RESERVE, _RESERVED_SHARE = 30, 0.2
# The first round is small, so that a fault which shows everywhere is soon judged.
_SMALLEST_ROUND, _LARGEST_ROUND = 24, 192
# After so many cells of a suite and flow that the change cannot affect, the rest of them go last.
_UNAFFECTED = 2


@dataclass(frozen=True)
class Deadline:
    """A number of seconds, counted from when it is made.

    The share `for_tests` is kept for the nearest tests, as long as changed code has not run.
    """

    seconds: float
    for_tests: float = 0
    start: float = field(default_factory=time.monotonic)

    @property
    def left(self) -> float:
        return self.start + self.seconds - time.monotonic()

    def is_near(self, refused: bool = False, unreached: bool = False) -> bool:
        """Say whether first attempts must stop. A `refused` bump keeps half to explain itself."""
        reserve = min(_RESERVE, _RESERVED_SHARE * self.seconds)
        share = 0.5 if refused else self.for_tests * unreached
        return self.left <= max(reserve, share * self.seconds)


@dataclass(frozen=True)
class Hurry:
    """What a bump with a deadline may leave out.

    A result that `stands_alone` needs none of the baseline's. Even so, each case that `may_drift`
    is run on the baseline until, in one flow, both pins have eager's answers to compare.
    """

    deadline: Deadline
    stands_alone: Callable[[Result], bool]
    may_drift: Collection[str] = ()

    def unsettled(self, results: Mapping[CellId, Result], baseline: str) -> list[Result]:
        """List the candidate's results that say nothing until the baseline has run their cells."""
        ran = {(r.case, r.flow): r.answers for r in results.values() if r.pin == baseline}
        own = [r for r in results.values() if r.pin != baseline]
        compared = {r.case for r in own if r.answers and ran.get((r.case, r.flow))}
        found = []
        for result in (r for r in own if (r.case, r.flow) not in ran):
            unchecked = result.case in self.may_drift and result.case not in compared
            if not self.stands_alone(result) or (unchecked and result.answers):
                found.append(result)
                compared.add(result.case)
        return found


def next_round(
    waiting: Sequence[Cell],
    results: Mapping[CellId, Result],
    baseline: str,
    rank: Callable[[CellId], int],
) -> list[Cell]:
    """Choose the next cells under a deadline: the baseline's, then the candidate's most telling.

    A cell that is likely to fail on both pins can show little, and goes last.
    """
    reused: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for result in (r for r in results.values() if r.pin != baseline):
        reused[result.suite, result.flow].append(result.reused)
    unaffected = {kind for kind, all_ in reused.items() if len(all_) >= _UNAFFECTED and all(all_)}

    def place(cell: Cell) -> tuple[bool, bool, int]:
        # A cell that waits although the baseline has a result is known to be affected.
        before = results.get(CellId(baseline, cell.id.case, cell.id.flow))
        spared = not before and (cell.suite.name, cell.id.flow) in unaffected
        return spared, before.failing if before else is_likely_to_fail(cell), rank(cell.id)

    made = sum(not result.cached for result in results.values())
    size = min(max(made, _SMALLEST_ROUND), _LARGEST_ROUND)
    owed = [cell for cell in waiting if cell.id.pin == baseline]
    return owed[:size] + sorted((c for c in waiting if c.id.pin != baseline), key=place)[:size]
