"""The attempts that each cell of a run has had, and the results that they come to."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from harness.engine.deadline import Hurry
from harness.engine.jobs import Attempted
from harness.plan.cells import Cell
from harness.probe.packs.names import tag, tags_in
from harness.results.attempts import fold, was_crowded_out
from harness.results.known import KnownFailures
from harness.results.record import CellId, Outcome, Result

Results = Mapping[CellId, Result]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What a command decides about its cells. By default each gets one attempt.

    `baseline` runs ahead of the other pins, so that its failures stay out of their packs. With
    `comparing`, a failure of the baseline is expected: it gets a second attempt and is then cached,
    as a `known` one is. `doubts` is a pure function that names the cells which need all their
    retries. Cells in `alone` are never packed. The engine stops once `maxfail` cells, if that is
    above 0, are such that `blocks(baseline's result, result)`. `order` numbers cases and flows, the
    most telling first. In a `hurry` the baseline runs last, and only where it has to. With
    `reusing`, a cell that reads no file in which the pins differ is run on only one of them.
    """

    baseline: str | None = None
    known: KnownFailures | None = None
    comparing: bool = False
    doubts: Callable[[Results], Collection[CellId]] = lambda results: ()
    alone: Collection[CellId] = ()
    maxfail: int = 0
    blocks: Callable[[Result, Result], bool] = lambda baseline, result: False
    order: Mapping[tuple[str, str], int] = field(default_factory=dict)
    hurry: Hurry | None = None
    reusing: bool = False

    def rank(self, cell: CellId) -> int:
        return self.order.get((cell.case, cell.flow), len(self.order))

    def on_baseline(self, cell: CellId) -> CellId:
        return replace(cell, pin=self.baseline or cell.pin)

    def lists_as_flaky(self, cell: CellId) -> bool:
        return bool(self.known and any(entry.flaky for entry in self.known.listing(cell).values()))

    def expects(self, result: Result, results: Results) -> bool:
        """Say whether a result is an expected failure: the baseline's in a bump, or a known one."""
        if self.comparing or not result.failing:
            return result.failing and result.pin == self.baseline
        baseline = results.get(self.on_baseline(result.id))
        return bool(self.known and self.known.reason(result, baseline))


class Ledger:
    """The log of one run's attempts, by cell. `add` only appends, and all else follows from that.

    `blocking` are the cells that count towards `maxfail`. A pack that fails although its members
    pass is in `failed_packs`, and joins `cells` as a case of its own on each pin. In a hurry, the
    members that follow a pack's first failure are `handed_back` without a result.
    """

    def __init__(self, cells: Sequence[Cell], policy: Policy, repeat: int, packs: bool) -> None:
        self.policy, self._repeat, self._packs = policy, repeat, packs
        self.cells = {cell.id: cell for cell in cells}
        self.attempts: dict[CellId, list[Attempted]] = defaultdict(list)
        self.results = {cell.id: cell.settled for cell in cells if cell.settled}
        self.other_pins = {cell.id.pin for cell in cells} - {policy.baseline}
        self.blocking: set[CellId] = set()
        self.failed_packs: set[CellId] = set()
        self.handed_back: set[CellId] = set()
        self.out_of_time = False

    @property
    def has_enough(self) -> bool:
        found = len(self.blocking)
        return 0 < self.policy.maxfail <= found or (self.out_of_time and found > 0)

    @property
    def unsettled(self) -> list[Result]:
        """The results that say nothing, because their cells have not run on the baseline."""
        policy, results = self.policy, self.results
        if policy.hurry and policy.baseline:
            found = policy.hurry.unsettled(results, policy.baseline)
        else:
            found = [r for r in results.values() if policy.on_baseline(r.id) not in results]
        return [result for result in found if policy.on_baseline(result.id) in self.cells]

    @property
    def waiting(self) -> list[Cell]:
        """The cells that are still to get their first attempt.

        However late it is, a result gets the baseline that it needs, unless the bump is refused.
        """
        policy, late = self.policy, self.out_of_time
        missing = [cell for cell in self.cells.values() if cell.id not in self.results]
        if self.has_enough or not policy.hurry:
            return [] if self.has_enough else missing
        owed = [result.id for result in self.unsettled]
        # The members of a failed pack have passed, so only its own case can show its fault.
        # Any that were handed back may have a fault too.
        suspects = self.failed_packs | self.handed_back
        ahead = [cell for cell in missing if not late or cell.id in suspects]
        return [
            *(self.cells[policy.on_baseline(cell)] for cell in owed),
            *(cell for cell in ahead if cell.id.pin != policy.baseline),
        ]

    def made_alone(self, cell: CellId) -> int:
        """Count a cell's attempts outside packs, with those that gave no result."""
        results = (each.result for each in self.attempts[cell])
        return sum(len(result.attempts) or 1 for result in results if not result.packed)

    def add(self, attempted: Attempted) -> None:
        cell, policy = attempted.result.id, self.policy
        self.attempts[cell].append(attempted)
        self.results[cell] = result_of(self.attempts[cell], self._repeat)
        for pin in self.other_pins if policy.comparing else ():
            other = replace(cell, pin=pin)
            before, after = self.results.get(policy.on_baseline(cell)), self.results.get(other)
            self.blocking.discard(other)
            if before and after and policy.blocks(before, after):
                self.blocking.add(other)
        if attempted.failed_pack and self._packs:
            self._add_pack(self.cells[cell], attempted.failed_pack)

    def _add_pack(self, member: Cell, name: str) -> None:
        """Give a failed pack a cell on each pin on which all its members have one."""
        pack = replace(member.id, case=f"{member.suite.name}::{name}")
        if pack not in self.failed_packs:
            self.failed_packs.add(pack)
            members: dict[str, dict[str, Cell]] = defaultdict(dict)
            for cell in self.cells.values():
                if cell.id.flow == pack.flow and cell.suite == member.suite and not cell.settled:
                    members[cell.id.pin][tag(cell.id.name)] = cell
            for pin, cells in members.items():
                if cells.keys() >= set(tags := tags_in(name)):
                    there = replace(pack, pin=pin)
                    self.cells.setdefault(there, Cell(there, member.suite, cells[tags[0]].pin))


def result_of(attempts: Sequence[Attempted], repeat: int = 1) -> Result:
    """Fold a cell's attempts. What it did alone outweighs a pack, and a busy machine's timeout."""
    counted = list(attempts)
    if any(not a.result.packed and a.result.outcome is not Outcome.ERROR for a in attempts):
        counted = [each for each in attempts if not each.result.packed]
    for solo in (each.result for each in attempts if each.solo):
        counted = [
            each
            for each in counted
            if each.result.outcome is not Outcome.TIMEOUT
            or not was_crowded_out(each.result, solo, each.workers)
        ]
    results = [each.result for each in counted]
    result = results[0] if results[0].cached and len(results) == 1 else fold(results)
    errors = [lost for lost in results if lost.outcome is Outcome.ERROR]
    # A pass with fewer attempts than `--repeat` asked for has not been measured.
    short = result.succeeded and len(result.attempts) < repeat
    return replace(errors[-1], attempts=result.attempts) if errors and short else result
