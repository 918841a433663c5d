"""One attempt: a job goes to a child, and how the child ended becomes a result."""

import shutil
import signal
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec

from harness.credentials import redact
from harness.engine.servers import Lease, Server
from harness.engine.supervise import Ending, supervise
from harness.errors import MachineError
from harness.results.record import Attempt, CellId, Outcome, Result
from harness.results.signature import signature

# With less room than this, any failure may be the disk's.
_LEAST_FREE_BYTES = 2**20
_TEXTS = ("message", "traceback", "stdout", "stderr")


class Job(msgspec.Struct, frozen=True):
    """`request` is what the probe reads, and `steps` the warm-up of the server to fork from."""

    cell: CellId
    server: Server
    steps: tuple[str, ...]
    request: dict[str, Any]
    timeout: float
    memory: int | None = None


def run_job(job: Job, lease: Lease, cancelled: Callable[[], bool] = lambda: False) -> Ending:
    """Run a job in an empty working directory of its own."""
    scratch = Path(job.server.address).parent
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as workdir:
        request = {**job.request, "workdir": workdir}
        ending = supervise(lease, job.steps, request, job.timeout, job.memory, cancelled)
        if cancelled():  # Then it was we who ended the child, which says nothing of the cell.
            raise KeyboardInterrupt
        passed = ending.facts.get("outcome") == "passed"
        if not passed and shutil.disk_usage(scratch).free < _LEAST_FREE_BYTES:
            raise MachineError(f"the disk that holds {scratch.parent} is full")
    return ending


def to_result(job: Job, ending: Ending, worker: str = "") -> Result:
    facts = {**ending.facts, "stdout": ending.stdout, "stderr": ending.stderr}
    if "outcome" not in facts:
        facts |= _unfinished(job, ending)
    if facts["outcome"] == "error":
        return lost(job.cell, str(facts["message"]))
    if facts["outcome"] == "passed":
        facts |= {"stage": None, "stdout": "", "stderr": ""}
    else:
        facts.setdefault("stage", "build")
    facts |= {name: redact(facts[name]) for name in _TEXTS if facts.get(name)}
    facts["warnings"] = [redact(warning) for warning in facts.get("warnings", [])]
    result = msgspec.convert({**facts, **msgspec.structs.asdict(job.cell)}, Result)

    named = None
    if result.outcome is Outcome.SKIPPED:
        named = signature(str(result.stage), "skipped")
    elif result.stage:
        # The words of a mismatch or a crash are our own, and name no operator.
        message = str(result.message) if result.traceback else ""
        stderr = "" if ending.stopped and "outcome" not in ending.facts else result.stderr
        named = signature(result.stage, str(result.exception), message, stderr, result.origin)
    attempt = Attempt(
        outcome=result.outcome,
        stage=result.stage,
        signature=named,
        started=round(ending.started, 4),
        seconds=ending.seconds,
        times=result.times,
        worker=worker,
        hash_seed=job.server.hash_seed,
    )
    return msgspec.structs.replace(result, signature=named, attempts=[attempt])


def lost(cell: CellId, why: str, kind: str = "no result") -> Result:
    """The result of a cell that the harness or the machine failed."""
    return Result(
        **msgspec.structs.asdict(cell),
        outcome=Outcome.ERROR,
        signature=f"error: {kind}",
        message=redact(why),
    )


def _unfinished(job: Job, ending: Ending) -> dict[str, str]:
    """The child never gave an outcome, so say what became of it."""
    if ending.stopped == "timeout":
        message = f"still running after {job.timeout:g} s"
        return {"outcome": "timeout", "exception": "timeout", "message": message}
    if ending.stopped == "memory":
        message = f"stopped on passing --memory ({(job.memory or 0) / 2**20:,.0f} MiB)"
        return {"outcome": "crashed", "exception": "out of memory", "message": message}
    if ending.exit_code is None:
        return {"outcome": "error", "message": "the pin's server ended during the attempt"}
    if ending.exit_code >= 0:
        kind, what = f"exit {ending.exit_code}", f"exited with status {ending.exit_code}"
    else:
        names = {-number.value: number.name for number in signal.Signals}
        kind = names.get(ending.exit_code, f"signal {-ending.exit_code}")
        what = f"was ended by {kind}"
    # What native code said last comes just before the Python stack that faulthandler adds.
    said = ending.stderr.partition("Fatal Python error")[0].strip().rpartition("\n")[2]
    message = f"the process {what}" + (f": {said[-500:]}" if said else "")
    return {"outcome": "crashed", "exception": kind, "message": message}
