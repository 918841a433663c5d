"""Run a pack's file on another pin, once for all of its members."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from harness.engine.ending import Ending, to_attempted
from harness.engine.jobs import Attempted, Job
from harness.probe.protocol import Read, ReplayFile


def is_pack(job: Job) -> bool:
    return isinstance(job.request, ReplayFile) and job.request.packed


def results(jobs: Sequence[Job], run: Callable[[Job], Ending], worker: str) -> list[Attempted]:
    """A file cannot be split, so a failure is marked `packed` too. It is never to be reported."""
    requests = [job.request for job in jobs if isinstance(job.request, ReplayFile)]
    cases = tuple(request.cases[0] for request in requests)
    ending = run(replace(jobs[0], request=replace(requests[0], cases=cases)))
    share = round(ending.seconds / len(jobs), 4)
    reads = [reply for reply in ending.replies if isinstance(reply, Read)]
    found = []
    for job, case in zip(jobs, cases, strict=True):
        own = Ending([*reads, *ending.members[case.case]], started=ending.started, seconds=share)
        each = to_attempted(job, own if own.answered else ending, worker)
        found.append(Attempted(msgspec.structs.replace(each.result, packed=True), each.reads))
    return found
