"""Examine the cases whose eager answers differ between pins, and confirm the drift that is left."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from harness.engine.execute import run_cells
from harness.engine.ledger import Policy, Results
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.results import drift
from harness.results.record import CellId, Result


def with_examined_answers(
    session: Session, cells: Sequence[Cell], results: Sequence[Result], pins: Sequence[str]
) -> list[Result]:
    """Run eager again where a cell's answers differ from the baseline's, to explain why.

    The baseline is the first of `pins`. Only the sides that `cells` has are run.
    """
    baseline = pins[0]
    found = {result.id: result for result in results}
    pairs = [
        (before, cell)
        for cell, result in found.items()
        if (before := replace(cell, pin=baseline)) in found
        if drift.differences(found[before], result)
    ]
    wanted = {side for pair in pairs for side in pair}
    wanted |= _compared_elsewhere(found, pins) if session.options.part else set()
    examiners = _examiners(session, [cell for cell in cells if cell.id in wanted], found)
    if not examiners:
        return list(results)

    def updated(examined: Results) -> dict[CellId, Result]:
        return found | {
            cell: _with_examination(found[cell], examined.get(examiner.id))
            for cell, examiner in examiners.items()
        }

    def doubts(examined: Results) -> set[CellId]:
        """Choose the examinations to repeat, since answers that vary are no drift."""
        now = updated(examined)
        still = [pair for pair in pairs if drift.drifted(now[pair[0]], now[pair[1]])]
        wavering = [
            cell
            for cell, examiner in examiners.items()
            if examiner.id in examined and drift.differences(found[cell], examined[examiner.id])
        ]
        sides = [*wavering, *(side for pair in still for side in pair)]
        return {examiners[side].id for side in sides if side in examiners}

    chosen = {cell.id: cell for cell in examiners.values()}
    policy = Policy(comparing=True, doubts=doubts, alone=chosen.keys())
    examined = run_cells(session, list(chosen.values()), policy)
    return list(updated({result.id: result for result in examined}).values())


def _compared_elsewhere(found: Results, pins: Sequence[str]) -> set[CellId]:
    """Name a shard's cells whose counterpart on another pin fell to another shard.

    They must be examined now, because `merge` compares them and runs nothing.
    """
    return {
        cell
        for cell, result in found.items()
        for other in (pins[1:] if cell.pin == pins[0] else pins[:1])
        if result.answers and replace(cell, pin=other) not in found
    }


def _examiners(
    session: Session, cells: Sequence[Cell], found: Mapping[CellId, Result]
) -> dict[CellId, Cell]:
    """Map each cell to the eager-only cell that examines it.

    Flows in which eager gave the same answers share one.
    """
    alike: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell in cells:
        if (answers := found[cell.id].answers) and not answers.examined:
            alike[cell.id.pin, cell.id.case, repr(answers.values)].append(cell)
    examiners: dict[CellId, Cell] = {}
    for group in alike.values():
        quickest = min(group, key=lambda cell: len(session.flow(cell.id.flow).steps))
        examiner = dataclasses.replace(quickest, examine=True, keep=None, together=None)
        examiners |= {cell.id: examiner for cell in group}
    return examiners


def _with_examination(result: Result, examination: Result | None) -> Result:
    """Give a result with the answers from its examination, marked as examined.

    An examination that fails explains nothing, so the drift stands.
    """
    # What a case gave in a pack or in an earlier run is not one more attempt like these.
    own = None if result.packed or result.cached else result.answers
    answers = drift.merged([examination.answers if examination else None, own]) or result.answers
    assert answers
    return replace(result, answers=replace(answers, examined=True))
