"""What to attempt next, as a pure function of the attempts so far and the command's policy."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.engine.ledger import Ledger, Results
from harness.engine.packs import dealing
from harness.plan.cells import Cell
from harness.plan.options import Options
from harness.plan.selection import Selection
from harness.results import chance, doubts
from harness.results.attempts import is_steady
from harness.results.record import CellId, Outcome

# With this many cells still to run, a new cause is worth confirming between two waves, although
# that costs the start of up to four servers.
MANY_LEFT = 500


@dataclass(frozen=True)
class Batch:
    """Attempts to make next. Each task is one cell or a pack, with the repeat whose server it uses.

    A batch is of `first` attempts, or of further ones. In a `solo` batch they run one at a time.
    """

    tasks: list[tuple[list[Cell], int]]
    first: bool = False
    solo: bool = False

    @property
    def doing(self) -> str:
        return "running" if self.first else "retrying timeouts alone" if self.solo else "confirming"


def next_batch(ledger: Ledger, selection: Selection, last_run: Results) -> Batch | None:
    """Give the attempts that are due, or None once every result is settled."""
    options, policy, waiting = selection.options, ledger.policy, ledger.waiting
    if ledger.blocking and (len(waiting) >= MANY_LEFT or (waiting and policy.hurry)):
        sides = ledger.blocking | set(map(policy.on_baseline, ledger.blocking))
        if early := _confirming(ledger, options, _doubted(ledger) & sides, {}):
            return early
    if waiting:
        wave = dealing.next_wave(selection, ledger)
        packs = list(dealing.packs(selection, policy, wave, ledger.results, last_run))
        return Batch([(pack, n) for n in range(options.repeat) for pack in packs], first=True)
    least = dict.fromkeys(_blocking_from_packs(ledger), 1)
    goes_on = not (ledger.has_enough or ledger.out_of_time)
    if options.retries and not ledger.has_enough and (options.reuses or policy.comparing):
        least |= dict.fromkeys(_expected_failures(ledger), 2)
    batch = _confirming(ledger, options, _doubted(ledger), least)
    return batch or (_flake_round(ledger, options) if goes_on else None)


def _doubted(ledger: Ledger) -> set[CellId]:
    """Name the cells that need all their retries. A failed pack may have a rare fault."""
    results = {cell: ledger.results[cell] for cell in ledger.cells if cell in ledger.results}
    errors = [cell for cell, result in results.items() if result.outcome is Outcome.ERROR]
    return {*ledger.policy.doubts(results), *errors, *ledger.failed_packs} & results.keys()


def _confirming(
    ledger: Ledger, options: Options, doubted: set[CellId], least: dict[CellId, int]
) -> Batch | None:
    """Bring each doubted cell up to its retries, and each of `least` up to so many attempts.

    A cell that has timed out gets just one more attempt, with the machine to itself.
    """
    timed_out = {
        cell
        for cell in doubted
        if options.retries
        and any(a.result.outcome is Outcome.TIMEOUT for a in ledger.attempts[cell])
    }
    wanted = least | dict.fromkeys(doubted - timed_out, max(1 + options.retries, options.repeat))
    further = [
        ([cell], options.repeat)
        for cell in _runnable(ledger, wanted)
        for _ in range(ledger.made_alone(cell.id), wanted[cell.id])
    ]
    solo = [
        ([cell], options.repeat)
        for cell in _runnable(ledger, timed_out)
        if not any(each.solo for each in ledger.attempts[cell.id])
    ]
    return Batch(further) if further else Batch(solo, solo=True) if solo else None


def _flake_round(ledger: Ledger, options: Options) -> Batch | None:
    """Take both sides of each undecided pair to their next round of attempts."""
    policy = ledger.policy
    if not (policy.baseline and policy.comparing and options.retries):
        return None
    tasks = []
    for cell in _runnable(ledger, doubts.undecided(ledger.results, policy.baseline)):
        made = ledger.made_alone(cell.id)
        goal = next((attempts for attempts in chance.FLAKE_ROUNDS if attempts > made), made)
        # Forks share a hash seed and a memory layout, so each attempt has a server of its own.
        tasks += [([cell], repeat) for repeat in range(made, goal)]
    return Batch(tasks) if tasks else None


def _expected_failures(ledger: Ledger) -> list[CellId]:
    """Name the failures that are no news. One seen only once may be a flake that hides a fault."""
    policy, results = ledger.policy, ledger.results
    return [
        cell
        for cell, result in results.items()
        if is_steady(result, attempts=1) and policy.expects(result, results)
    ]


def _blocking_from_packs(ledger: Ledger) -> list[CellId]:
    """Name both sides of each regression seen in a pack, which counts only once seen alone.

    A bump that has stopped is refused whatever the baseline's cells do.
    """
    sides = [cell for cell in ledger.blocking if not ledger.results[cell].failing]
    return sides if ledger.has_enough else [*sides, *map(ledger.policy.on_baseline, sides)]


def _runnable(ledger: Ledger, ids: Iterable[CellId]) -> list[Cell]:
    return [cell for cell in map(ledger.cells.__getitem__, sorted(ids)) if not cell.settled]
