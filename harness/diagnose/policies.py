"""What `run` and `bump` ask of the engine: the cells to retry, keep alone and run first."""

from collections.abc import Collection, Sequence

from harness.engine.deadline import Hurry
from harness.engine.ledger import Policy
from harness.engine.session import Session
from harness.expectations.snapshots import snapshot_path
from harness.pins.model import Pin
from harness.plan.cells import Cell
from harness.plan.suites import BUILTIN
from harness.plan.telling import telling_first
from harness.probe.measures import UNREACHED
from harness.results import doubts
from harness.results.assess import judged
from harness.results.known import KnownFailures
from harness.results.record import CellId, Outcome, Record, Result, Verdict
from harness.results.shard import listed_unevenly
from harness.results.waivers import waivers_by_pin


def policy_of_run(
    session: Session, record: Record, cells: Sequence[Cell], pins: Sequence[Pin], alone: set[CellId]
) -> Policy:
    """Tell the engine which cells `harness run` retries, and which it must not pack."""
    known, folder = KnownFailures(record.known_failures, record.pins), session.project.folder
    uneven: set[CellId] = set()
    if session.options.part:
        names = [pin.name for pin in pins]
        uneven = listed_unevenly([cell.id for cell in cells], record.known_failures, names)
    # A pack has no graph of its own for a member, so it could not show a changed snapshot.
    snapshots = {c.id for c in cells if c.suite.packed and snapshot_path(folder, c.id).exists()}
    budgets = record.settings.budgets
    return Policy(
        baseline=record.baseline,
        known=known,
        doubts=lambda results: uneven | doubts.in_a_run(results, record.baseline, known, budgets),
        alone=alone | snapshots,
    )


def policy_of_bump(
    session: Session, record: Record, cells: Sequence[Cell], alone: Collection[CellId] = ()
) -> Policy:
    """Tell the engine which cells a bump runs first, which it retries, and which refuse it."""
    known, waivers = KnownFailures(record.known_failures, record.pins), waivers_by_pin(record)
    budgets, flows = record.settings.budgets, {c.id.flow: session.flow(c.id.flow) for c in cells}
    candidate = [cell for cell in cells if cell.id.pin != record.baseline]
    budgeted = bool(budgets.keys() - {UNREACHED})

    def blocks(baseline: Result, result: Result) -> bool:
        found = judged(baseline, result, budgets)
        return found.verdict is Verdict.REGRESSED and not waivers[found.pin].reason(found, baseline)

    def stands_alone(result: Result) -> bool:
        flow = flows[result.flow]
        best = Outcome.PASSED if flow.runs else Outcome.LOWERED
        # These two have a budget by default, which only the baseline's figure can show to be kept.
        measured = (flow.delegates and result.delegated == 0) or "snr_db" in result.metrics
        is_enough = result.outcome is best and not (budgeted or measured)
        return is_enough or result.outcome is Outcome.ERROR

    deadline = session.deadline
    return Policy(
        baseline=record.baseline,
        known=known,
        comparing=True,
        doubts=lambda results: doubts.in_a_bump(results, record.baseline, known, budgets, blocks),
        alone=alone,
        maxfail=session.options.maxfail,
        blocks=blocks,
        order=telling_first(cells, flows, session.change, record.baseline),
        hurry=Hurry(deadline, stands_alone, _may_drift(session, candidate)) if deadline else None,
        reusing=session.options.reuses and session.change is not None,
    )


def _may_drift(session: Session, cells: Sequence[Cell]) -> set[str]:
    """Name the cases in which a bump may change eager's own answers.

    Only a built-in case that names its own flows uses executorch before it is exported.
    """
    change = session.change
    only_executorch = (
        change and change.alone and all(file.package == "executorch" for file in change.files)
    )
    return {
        cell.id.case
        for cell in cells
        if not only_executorch or cell.suite.root != BUILTIN or cell.id.case in cell.pin.flows
    }
