"""Tell lowering from runtime, by having two pins run each other's file."""

from collections.abc import Sequence

from msgspec.structs import replace

from harness.engine import kept_files
from harness.engine.execute import run_cells
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.results.assess import assess
from harness.results.causes import cause_by_cell
from harness.results.record import CellId, Outcome, Record, Result, Side, Status, Verdict
from harness.results.replays import Exchange, fails_after_lowering, find_side, promise


def with_sides(session: Session, record: Record, cells: Sequence[Cell]) -> Record:
    """Find whether lowering or the runtime is at fault, in one cell of each regressed cause."""
    # A file stays on the host that made it.
    if session.on_hosts or not any(
        r.pin != record.baseline and fails_after_lowering(r) for r in record.results
    ):
        return record
    planned = {cell.id: cell for cell in cells if not cell.settled}
    chosen = _one_of_each_cause(assess(record), planned)
    sides = _exchange(session, record, chosen, planned) if chosen else {}
    results = [replace(r, side=sides[r.id]) if r.id in sides else r for r in record.results]
    return replace(record, results=results)


def _exchange(
    session: Session, record: Record, chosen: list[Result], planned: dict[CellId, Cell]
) -> dict[CellId, Side]:
    """Lower each chosen case on both pins, run each file on the other pin, and give the sides."""
    pairs = [(replace(result.id, pin=record.baseline), result.id) for result in chosen]
    makers = {
        cell: kept_files.in_one_file(session, [planned[cell]])[0] for pair in pairs for cell in pair
    }
    made = {
        result.id: result for result in run_cells(session, list(makers.values()), kept_files.QUIET)
    }
    replays = {
        (maker, runner): kept_files.replaying(makers[maker], made[maker], makers[runner].pin)
        for pair in pairs
        for maker, runner in (pair, pair[::-1])
        if made[maker].kept
    }
    found = {
        result.id: result for result in run_cells(session, list(replays.values()), kept_files.QUIET)
    }

    def exchange(maker: CellId, runner: CellId) -> Exchange:
        older = promise(maker.flow, record.pins[maker.pin], record.pins[runner.pin]) == "older"
        cell = replays.get((maker, runner))
        return Exchange(found[cell.id] if cell else None, older)

    return {
        new: find_side(made[old], result, exchange(old, new), exchange(new, old))
        for result, (old, new) in zip(chosen, pairs, strict=True)
        # These files stand for the regression only if they show it on their own pins.
        if made[old].signature != made[new].signature == result.signature
        if made[old].outcome is not Outcome.LOWERED  # Its runtime can run neither file.
    }


def _one_of_each_cause(record: Record, planned: dict[CellId, Cell]) -> list[Result]:
    """Choose one cell of each regressed cause whose files the two pins can exchange.

    A flake proves nothing in one attempt, and a hang would cost its time limit twice more.
    """
    suitable = [
        result
        for result in record.results
        if result.verdict is Verdict.REGRESSED and fails_after_lowering(result)
        if result.outcome in (Outcome.FAILED, Outcome.CRASHED)
        if result.flow in record.pins[record.baseline].runtimes
        if planned.keys() >= {result.id, replace(result.id, pin=record.baseline)}
    ]
    causes, chosen = cause_by_cell(record) if suitable else {}, dict[CellId, Result]()
    for result in suitable:
        cause = causes[result.id]
        wanted = cause.status in (Status.REGRESSED, Status.WAIVED)
        if wanted and (cause.example not in chosen or cause.example == result.id):
            chosen[cause.example] = result
    return list(chosen.values())
