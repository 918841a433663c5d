"""Find the compiler pass behind each cause that fails a run."""

import dataclasses
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from harness.engine.ending import to_result
from harness.engine.execute import job_for, run_job
from harness.engine.jobs import Job
from harness.engine.session import Session
from harness.errors import MachineError
from harness.parallel import parallel_map
from harness.plan.cells import Cell
from harness.probe.flows.registry import built_in_flows
from harness.probe.protocol import FindPass, PassesWatched, RunCase
from harness.probe.stages import BUILDING, RUNTIME
from harness.results.causes import blocks, cause_by_cell, status
from harness.results.record import Outcome, Passes, Record, Result
from harness.results.replays import is_replayed

MOST_CAUSES = 10
SECONDS = 120


def with_guilty_passes(session: Session, record: Record, cells: Sequence[Cell]) -> Record:
    """Look for the guilty pass in the example of each blocking cause, the most pressing first."""
    results = {result.id: result for result in record.results}
    runnable = {cell.id: cell for cell in cells if cell.pin.environment and not cell.settled}
    examples = [
        cause.example
        for cause in record.causes
        if blocks(record, cause.status) and cause.example in runnable
        if may_be_a_pass(results[cause.example])
    ]
    chosen = [runnable[example] for example in examples[:MOST_CAUSES]]
    if not chosen or session.on_hosts:
        return record

    notes: set[str] = set()

    def watch(cell: Cell) -> Result:
        try:
            return watch_again(session, job_for(session, cell), results[cell.id])
        except (MachineError, OSError) as error:  # The verdict does not depend on this.
            notes.add(f"the search for a guilty pass could not run: {error}")
            return results[cell.id]

    with session.progress.task("watching the passes of each cause"):
        for pin in {cell.pin.name: cell.pin for cell in chosen}.values():
            session.keep_servers([pin])
            its_cells = [cell for cell in chosen if cell.pin.name == pin.name]
            watched = parallel_map(watch, its_cells, session.options.workers, session.cancelled)
            results |= {result.id: result for result in watched}
    if examples[MOST_CAUSES:]:
        notes.add(
            f"the guilty pass was looked for in {MOST_CAUSES} of {len(examples):,} causes; "
            "`harness repro` looks for it in any cell"
        )
    record = replace(record, notes=[*record.notes, *sorted(notes)])
    return with_shared_passes(replace(record, results=list(results.values())))


def with_shared_passes(record: Record) -> Record:
    """Give the `culprit_pass` of each cause's example to the cells that share its fault."""
    guilty = {result.id: result for result in record.results if result.culprit_pass}
    causes = cause_by_cell(record) if guilty else {}

    def shared(result: Result) -> Result:
        cause = causes.get(result.id)
        if cause is None or result.passes_watched or not (seen := guilty.get(cause.example)):
            return result
        # Wrong answers with no culprit all look alike, and a cell that was failing before has
        # an older fault.
        same_fault = (
            (cause.culprit or result.stage != "compare")
            and result.origin == seen.origin
            and status(record, result) is cause.status
        )
        if same_fault and may_be_a_pass(result) and _runs_that_pass(result, seen):
            return replace(result, culprit_pass=seen.culprit_pass)
        return result

    return replace(record, results=list(map(shared, record.results)))


def _runs_that_pass(result: Result, seen: Result) -> bool:
    """Say whether `result` must have run the pass that was found guilty in `seen`.

    Every edge program has exir's passes. Others come with a flow, or with a case's options.
    """
    file = (seen.passes_watched and seen.passes_watched.file) or ""
    if file.startswith("executorch/exir/") and "edge" in result.times:
        return True
    with_the_flow = file.startswith("executorch/") or seen.flow not in built_in_flows()
    return result.flow == seen.flow and (with_the_flow or result.case == seen.case)


def may_be_a_pass(result: Result) -> bool:
    """Say whether a cell gave a wrong answer or raised in lowering, in a flow with passes."""
    if result.outcome is not Outcome.FAILED or not result.operators or result.only_drift:
        return False
    if result.stage in (*BUILDING, "export", *RUNTIME) or is_replayed(result.flow):
        return False
    has_passes = {"quantize", "edge"} & result.times.keys() or result.flow not in built_in_flows()
    # A graph that is wrong once it is quantised, and was right before, has not met a guilty pass.
    return bool(has_passes) and not str(result.exception).startswith(("metadata", "quantization"))


def watch_again(session: Session, job: Job, result: Result) -> Result:
    """Attempt a failed cell again with its passes watched, and add what that showed."""
    assert isinstance(job.request, RunCase)
    job = dataclasses.replace(job, request=FindPass(job.request), timeout=min(job.timeout, SECONDS))
    ending = run_job(session, job)
    watched, again = ending.last(PassesWatched), to_result(job, ending)
    if again.outcome is Outcome.TIMEOUT:
        return replace(result, passes_watched=Passes(finding="out of time"))
    if watched is None or again.signature != result.signature:
        return replace(result, passes_watched=Passes(finding="not repeated"))
    return with_watched(result, watched)


def with_watched(result: Result, watched: PassesWatched | None) -> Result:
    """Add to a result what watching its passes found, with the guilty pass if there is one."""
    if not (watched and (watched.count or watched.name) and may_be_a_pass(result)):
        return result
    guilty = watched.name if watched.finding in ("wrong", "raised") else None
    passes = msgspec.convert(dataclasses.asdict(watched), Passes)
    return replace(result, passes_watched=passes, culprit_pass=guilty)
