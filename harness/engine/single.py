"""One attempt at a time, for commands that choose the next by the outcome of the last."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from harness.engine import cell_cache
from harness.engine.ending import Ending, to_attempted
from harness.engine.jobs import Attempted, Job, make_job
from harness.engine.session import Session
from harness.engine.supervise import run_job
from harness.errors import MachineError
from harness.plan.cells import Cell
from harness.plan.listed import ListedPin
from harness.probe.protocol import Passed, RunCase, RunPack
from harness.results.attempts import lost
from harness.results.record import CellId, Outcome, Result


def job_for(session: Session, cell: Cell, repeat: int = 0) -> Job:
    return make_job(session, cell, session.server(cell.pin, repeat))


def run_one(session: Session, job: Job) -> Ending:
    """Run a job in a child of its server, which stays warm until it is released."""
    return run_job(job, session.leases.get(job.server), session.cancelled.is_set)


def passing_together(session: Session, cells: Sequence[Cell]) -> list[Cell]:
    """Try cells of one suite and flow as one pack, and give those that pass in it."""
    if not (cells and session.flow_specs[cells[0].id.flow].packs):
        return []
    jobs = [job_for(session, cell) for cell in cells]
    cases = tuple(job.request for job in jobs if isinstance(job.request, RunCase))
    replies = run_one(session, dataclasses.replace(jobs[0], request=RunPack(cases))).members
    return [c for c, case in zip(cells, cases, strict=True) if Passed() in replies[case.case]]


def keep_servers(session: Session, pins: Collection[ListedPin]) -> None:
    """Let the servers of every other pin end."""
    kept = [session.server(pin) for pin in pins if pin.environment]
    held = session.leases.servers
    session.leases.keep_only([s for s in held if any(s == k.for_repeat(s.repeat) for k in kept)])


class SingleAttempts:
    """Each attempt that the cache has of a pass stands in for one new attempt."""

    def __init__(self) -> None:
        self._made: dict[CellId, list[Attempted]] = defaultdict(list)
        self._unused: dict[CellId, list[Result]] = {}

    def attempt(self, session: Session, cell: Cell, repeat: int) -> Result:
        if cell.settled:
            return cell.settled
        job = job_for(session, cell, repeat)
        for result in self._cached(session, cell):
            if result.attempts[0].hash_seed == job.server.hash_seed:
                self._unused[cell.id].remove(result)
                return result
        try:
            attempted = to_attempted(job, run_one(session, job))
        except (MachineError, OSError) as error:
            return lost(cell.id, str(error))
        finally:
            if repeat and session.options.repeat > 1:  # Each server holds half a gigabyte.
                session.leases.release(job.server)
        self._made[cell.id].append(attempted)
        cell_cache.remember(session, cell, self._made[cell.id])
        return attempted.result

    def _cached(self, session: Session, cell: Cell) -> list[Result]:
        if cell.id not in self._unused:
            found, self._unused[cell.id] = cell_cache.recall(session, cell), []
            if found and found.result.outcome is Outcome.PASSED and not found.result.packed:
                self._made[cell.id].append(found)
                result = found.result
                self._unused[cell.id] = [replace(result, attempts=[a]) for a in result.attempts]
        return self._unused[cell.id]
