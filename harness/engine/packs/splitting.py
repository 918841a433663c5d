"""Run the jobs of a pack: together while they pass, and apart once they do not."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

import msgspec

from harness.engine.ending import Ending, to_attempted, to_result
from harness.engine.jobs import Attempted, Job
from harness.probe import protocol
from harness.probe.packs.names import pack_name
from harness.probe.protocol import (
    NotPackable,
    Passed,
    ReplayFile,
    RunCase,
    RunPack,
    Suspected,
    Tainted,
)
from harness.results.attempts import KILLED
from harness.results.names import Signature
from harness.results.record import Result

T = TypeVar("T")

# A replayed pack that fails as a whole is lowered again as this many files.
_FILES = 4
# A pack of fewer costs about as much as its members do alone, and may fail again.
_SMALLEST = 3
# Once this many members in a row fail as their pack did, it is taken that the rest will too.
_RUN_OF_FAILURES = 2
_LIMITS = ("timeout", "out of memory", KILLED)


class Splitter:
    """Runs jobs as a pack, and splits a failing pack until each job has its own result.

    `run` makes one attempt. A `hurried` job that fails alone ends the splitting, since it may
    settle the verdict, and the jobs that are left get no result.
    """

    def __init__(self, run: Callable[[Job], Ending], worker: str) -> None:
        self._run, self._worker = run, worker
        self._alone: list[Result] = []
        self._stopped = False

    def results(self, jobs: Sequence[Job], guessing: bool = True) -> list[Attempted]:
        """Run jobs as a pack. With `guessing`, those that a failure points at are set apart."""
        if jobs and isinstance(jobs[0].request, ReplayFile) and jobs[0].request.packed:
            return self._replayed(jobs)
        if len(jobs) < _SMALLEST or self._stopped:
            return self._each_alone(jobs)
        if isinstance(jobs[0].request, protocol.ImportModule):
            return self._imported(jobs)
        whole = pack_job(jobs)
        ending = self._run(whole)
        failure = to_result(whole, ending)

        def having(reply: protocol.Reply) -> list[Job]:
            return [job for job in jobs if reply in ending.members[job.cell.name]]

        unpacked, suspects = having(NotPackable()), having(Suspected())
        members = [job for job in jobs if job not in unpacked]
        if Tainted() in ending.replies:
            return self.results(members, guessing) + self._each_alone(unpacked)
        if failure.succeeded:
            found = self._each_alone(suspects)
            unexplained = any(each.result.succeeded for each in found)
            passed = [(number, job) for number, job in enumerate(members) if job not in suspects]
            assert all(Passed() in ending.members[job.cell.name] for _, job in passed)
            found += [self._packed(job, ending, number, len(members)) for number, job in passed]
        else:
            suspects = suspects or _holding_operator(members, ending, failure)
            found = self._split(members, suspects if guessing else [], failure)
            passing = all(e.result.succeeded and not e.failed_pack for e in found)
            unexplained = passing and failure.failing and failure.exception not in _LIMITS
        # With a member that fails alone, the pack's own case would only repeat that failure.
        cleared = {each.result.id for each in found if not each.result.failing}
        if unexplained and len(sound := [job for job in members if job.cell in cleared]) > 1:
            name = pack_name(job.cell.name for job in sound)
            found = [msgspec.structs.replace(each, failed_pack=name) for each in found]
        return found + self._each_alone(unpacked)

    def _split(self, members: list[Job], suspects: list[Job], failure: Result) -> list[Attempted]:
        """Run a failed pack as two parts: its suspects or else its first half, and the rest."""
        guessed = 0 < len(suspects) < len(members)
        first = suspects if guessed else members[: len(members) // 2]
        rest = [job for job in members if job not in first]
        found = (
            self.results(first, guessing=False)
            if len(first) > _SMALLEST
            else self._each_alone(first)
        )
        latest = [result.signature for result in self._alone[-_RUN_OF_FAILURES:]]
        all_failed = all(each.result.failing for each in found)
        if not guessed and all_failed and latest == [failure.signature] * _RUN_OF_FAILURES:
            return found + self._each_alone(rest)
        explained = any(each.result.failing or each.failed_pack for each in found)
        if not (guessed or explained) and len(rest) > _SMALLEST:
            return found + self._split(rest, [], failure)  # As a whole they would fail again.
        return found + self.results(rest, not guessed or explained)

    def _each_alone(self, jobs: Sequence[Job]) -> list[Attempted]:
        found = []
        for job in jobs:
            if self._stopped:
                break
            found.append(to_attempted(job, self._run(job), self._worker))
            self._alone.append(found[-1].result)
            self._stopped = job.hurried and found[-1].result.failing
        return found

    def _replayed(self, jobs: Sequence[Job]) -> list[Attempted]:
        """Run a pack's file. It cannot be split, so even a failure is marked `packed`."""
        requests = [job.request for job in jobs if isinstance(job.request, ReplayFile)]
        cases = tuple(request.cases[0] for request in requests)
        ending = self._run(replace(jobs[0], request=replace(requests[0], cases=cases)))
        return [self._packed(job, ending, number, len(jobs)) for number, job in enumerate(jobs)]

    def _imported(self, jobs: Sequence[Job]) -> list[Attempted]:
        """Import modules as a pack, which answers only for those that pass or are skipped."""
        cases = tuple(job.cell.name for job in jobs)
        ending = self._run(replace(jobs[0], request=protocol.ImportPack(cases)))
        done = [job for job in jobs if Ending(ending.members[job.cell.name]).answered]
        found = [self._packed(job, ending, number, len(done)) for number, job in enumerate(done)]
        return found + self._each_alone([job for job in jobs if job not in done])

    def _packed(self, job: Job, ending: Ending, number: int, count: int) -> Attempted:
        """Make one member's attempt from the pack's, with an equal share of its time."""
        shared = [
            replace(reply, seconds=round(reply.seconds / count, 4))
            if isinstance(reply, protocol.Timed)
            else reply
            for reply in ending.replies
            if isinstance(reply, protocol.Timed | protocol.Warned | protocol.Read | protocol.Ran)
        ]
        share, own = round(ending.seconds / count, 4), ending.members[job.cell.name]
        part = Ending([*shared, *own], started=ending.started + number * share, seconds=share)
        found = to_attempted(job, part if part.answered else ending, self._worker)
        result = msgspec.structs.replace(found.result, packed=True)
        return msgspec.structs.replace(found, result=result)


def smaller_files(failed: list[T], members: int) -> list[list[T]]:
    """Group the failed members of a replayed pack into the files to lower in its place.

    Where other members passed, each of these gave a wrong answer of its own, and gets its own file.
    """
    size = 1 if len(failed) < members else math.ceil(len(failed) / _FILES)
    return [failed[start : start + size] for start in range(0, len(failed), size)]


def pack_job(jobs: Sequence[Job]) -> Job:
    """Give the job that lowers the cases of these jobs as one program."""
    cases = tuple(job.request for job in jobs if isinstance(job.request, RunCase))
    return replace(jobs[0], request=RunPack(cases))


def _holding_operator(members: list[Job], ending: Ending, failure: Result) -> list[Job]:
    """Give the members whose latest graph has the operator that the signature names."""
    named = Signature.parse(failure.signature).operator

    def holds(job: Job) -> bool:
        graphs = [r for r in ending.members[job.cell.name] if isinstance(r, protocol.GraphMade)]
        return any(
            _bare(name) == _bare(str(named)) for graph in graphs[-1:] for name in graph.operators
        )

    return list(filter(holds, members)) if named else []


def _bare(operator: str) -> str:
    """Strip an operator to its stem: `aten.permute_copy.out` gives `permute`."""
    return [*operator.split("."), ""][1].strip("_").removesuffix("_copy")
