"""The order of first attempts: which cells wait for which, and which share a pack.

A pack that fails is lowered again and again, so cells that are likely to fail must stay out of
packs. What is likely comes from the shipped hints, and is learnt from earlier waves: the baseline
goes before the other pins, and cheap flows before expensive ones.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from harness.engine.deadline import next_round
from harness.engine.ledger import Ledger, Policy
from harness.engine.packs.imports import by_folder
from harness.plan.cells import Cell
from harness.plan.flows import DEFAULT_FLOWS
from harness.plan.hints import breaks_packs, is_likely_to_fail, is_listed, likely_to_fail_in
from harness.plan.selection import Selection
from harness.probe.packs.names import PACK
from harness.results.record import CellId, Result

T = TypeVar("T")

# The size of a pack whose members are expected to pass, and of one of which nothing is known.
_LARGE, _SMALL = 48, 16
# A bump's most telling cases go through every flow first, so that a bad one fails early. One that
# breaks nearly all cases in one flow reaches --maxfail within so many cases for each regression.
_MOST_TELLING, _CASES_FOR_EACH_REGRESSION = 40, 1.3
# For generated programs: the largest pack, and the share of packs that must pass for them to pay.
_LARGEST_GENERATED, _SHARE_THAT_MUST_PASS = 12, 0.7
# Counted as if this many programs had raised, so that a few early passes make no large pack.
_CAUTION = 0.5


def packable(selection: Selection, policy: Policy, cell: Cell) -> bool:
    """Say whether a cell may share a pack."""
    options = selection.options
    return (
        cell.suite.packed
        and options.pack
        and options.repeat == 1
        and selection.flow(cell.id.flow).packs
        and PACK not in cell.id.case
        and (cell.together is not None or cell.file is None)  # A file stays as it was made.
        and cell.id not in policy.alone
        and not (policy.known and policy.known.listing(cell.id))
    )


def depth(selection: Selection, flow: str) -> int:
    """Rank a flow by its cost, which is its number of steps. `aten` shares the next wave."""
    return max(len(selection.flow(flow).steps), 2)


def next_wave(selection: Selection, ledger: Ledger) -> list[Cell]:
    """Choose the waiting cells to run next: telling cases, cheap flows and the baseline first.

    Packs that became cases come last.
    """
    policy, waiting = ledger.policy, ledger.waiting
    if policy.hurry and policy.baseline:
        return next_round(waiting, ledger.results, policy.baseline, policy.rank)
    packing = any(packable(selection, policy, c) for c in ledger.cells.values() if not c.settled)
    cases = {case: n for n, case in enumerate(dict.fromkeys(case for case, _ in policy.order))}
    sizes = (_MOST_TELLING, math.ceil(policy.maxfail * _CASES_FOR_EACH_REGRESSION))
    rounds = [size for size in sizes if 0 < 2 * size < len(cases)]
    waves: dict[tuple[bool, int, int], list[Cell]] = defaultdict(list)
    for cell in waiting:
        later = cell.id.pin != policy.baseline and (packing or policy.reusing)
        step = depth(selection, cell.id.flow) * packing + later
        round_ = sum(cases.get(cell.id.case, 0) >= size for size in rounds)
        if rounds and (cell.id.flow in selection.added_flows or cell.suite.is_imports):
            # Spread over the rounds, these few cells would hardly be packed.
            round_ = int(policy.rank(cell.id) >= _MOST_TELLING)
        waves[(True, 0, 0) if PACK in cell.id.case else (False, round_, step)].append(cell)
    return waves[min(waves)]


def packs(
    selection: Selection,
    policy: Policy,
    cells: Sequence[Cell],
    results: Mapping[CellId, Result],
    last_run: Mapping[CellId, Result],
) -> Iterator[list[Cell]]:
    """Deal the cells into packs. A cell that has to run alone is a pack of one."""

    others = {cell.pin for cell in results} - {policy.baseline} if policy.hurry else set()

    def passed(
        among: Mapping[CellId, Result], pin: str | None, case: str, flow: str
    ) -> bool | None:
        found = among.get(CellId(pin or "", case, flow))
        return None if found is None else found.succeeded

    def size(planned: Cell) -> int:
        cell = planned.id
        here, there = (
            {flow: passed(results, pin, cell.case, flow) for flow in selection.flows}
            for pin in (cell.pin, policy.baseline)
        )
        expected, last = there.get(cell.flow), passed(last_run, cell.pin, cell.case, cell.flow)
        # A pack might hide the failure that this cell has already shown alone.
        if expected is None or last is False:
            expected = last
        if expected is None and cell.pin == policy.baseline:  # In a hurry it follows the others.
            ahead = [passed(results, pin, cell.case, cell.flow) for pin in others]
            expected = next((found for found in ahead if found is not None), None)
        if expected is None and is_likely_to_fail(planned):
            return 1
        if expected is None:
            cheaper = [f for f in here if depth(selection, f) < depth(selection, cell.flow)]
            # The hints cover these flows, so only a failure that they did not foresee says more.
            if is_listed(planned) and cell.flow in (*DEFAULT_FLOWS, *selection.added_flows):
                news = (f for f in cheaper if cell.case not in likely_to_fail_in(f, planned.pin))
                return 1 if any(here[flow] is False for flow in news) else _LARGE
            seen = [here[flow] for flow in cheaper if here[flow] is not None]
            return _SMALL if not seen else 2 * _SMALL if all(seen) else 1
        regressed = any(there[flow] and here[flow] is False for flow in here)
        return _LARGE if expected and not regressed else 1

    groups: dict[tuple[int, str, str, str], list[Cell]] = defaultdict(list)
    modules = []
    for cell in cells:
        if cell.suite.is_imports and packable(selection, policy, cell):
            modules.append(cell)
        elif cell.together:  # These belong in one file, however many they are.
            groups[len(cells), cell.id.pin, cell.together, cell.id.flow].append(cell)
        elif (
            not packable(selection, policy, cell) or breaks_packs(cell) or (most := size(cell)) == 1
        ):
            yield [cell]
        else:
            most = min(most, _SMALL) if policy.hurry else most  # A pack is not cut short.
            groups[most, cell.id.pin, cell.suite.name, cell.id.flow].append(cell)
    yield from by_folder(modules)
    for (most, *_), group in groups.items():
        # Neighbours in a suite are alike. Apart, an operator in an error points at few members.
        count = math.ceil(len(group) / most)
        yield from (group[start::count] for start in range(count))


def packs_of_generated(programs: Sequence[T], broke: Sequence[bool]) -> list[Sequence[T]]:
    """Deal generated programs into packs, given which of the earlier ones would break a pack.

    A pack saves a program's fixed cost, about 40% of the whole, but one that raises is lowered
    again. So packs are only as large as lets most of them pass.
    """
    passing = 1 - (sum(broke) + _CAUTION) / (len(broke) + _CAUTION)
    sizes = range(_LARGEST_GENERATED, 1, -1)
    size = next((size for size in sizes if passing**size >= _SHARE_THAT_MUST_PASS), 1)
    return [programs[start : start + size] for start in range(0, len(programs), size)]


def breaks_a_pack(result: Result) -> bool:
    """Say whether a member's failure stops its whole pack, as all but a wrong answer do."""
    return result.failing and result.stage != "compare"
