"""Run the jobs of a pack: together while they pass, and apart once they do not.

A pack only ever gives passes. Any other result comes from a job that ran alone.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import msgspec

from harness.engine.ending import Ending, to_attempted, to_result
from harness.engine.jobs import Attempted, Job
from harness.probe import protocol
from harness.probe.packs.names import pack_name
from harness.probe.protocol import NotPackable, Passed, RunCase, RunPack, Suspected, Tainted
from harness.results.attempts import KILLED
from harness.results.record import Outcome, Result

# A pack of fewer costs about as much as its members do alone, and may fail again.
_SMALLEST = 3
# Once this many members in a row fail as their pack did, it is taken that the rest will too.
_RUN_OF_FAILURES = 2
_LIMITS = ("timeout", "out of memory", KILLED)


class Splitter:
    """`run` makes one attempt. A splitter is for one task."""

    def __init__(self, run: Callable[[Job], Ending], worker: str) -> None:
        self._run, self._worker = run, worker
        self._alone: list[Result] = []

    def results(self, jobs: Sequence[Job], guessing: bool = True) -> list[Attempted]:
        """`guessing` allows it to set apart the members that a failure seems to point at."""
        if len(jobs) < _SMALLEST:
            return self._each_alone(jobs)
        whole = replace(jobs[0], request=RunPack(tuple(map(_case, jobs))))
        ending = self._run(whole)
        failure = to_result(whole, ending)

        def having(reply: protocol.Reply) -> list[Job]:
            return [job for job in jobs if reply in ending.members[_case(job).case]]

        unpacked, suspects = having(NotPackable()), having(Suspected())
        members = [job for job in jobs if job not in unpacked]
        if Tainted() in ending.replies:
            return self.results(members, guessing) + self._each_alone(unpacked)
        if failure.outcome is Outcome.PASSED:
            found = self._each_alone(suspects)
            unexplained = any(each.result.outcome is Outcome.PASSED for each in found)
            passed = [(number, job) for number, job in enumerate(members) if job not in suspects]
            found += [self._packed(job, ending, number, len(members)) for number, job in passed]
        else:
            suspects = suspects or _holding_operator(members, ending, failure)
            found = self._split(members, suspects if guessing else [], failure)
            passing = all(e.result.outcome is Outcome.PASSED and not e.failed_pack for e in found)
            unexplained = passing and failure.failing and failure.exception not in _LIMITS
        # With a member that fails alone, the pack's own case would only repeat that failure.
        failing = {each.result.id for each in found if each.result.failing}
        if unexplained and len(sound := [job for job in members if job.cell not in failing]) > 1:
            name = pack_name(_case(job).case for job in sound)
            found = [msgspec.structs.replace(each, failed_pack=name) for each in found]
        return found + self._each_alone(unpacked)

    def _split(self, members: list[Job], suspects: list[Job], failure: Result) -> list[Attempted]:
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
        found = [to_attempted(job, self._run(job), self._worker) for job in jobs]
        self._alone += [each.result for each in found]
        return found

    def _packed(self, job: Job, ending: Ending, number: int, count: int) -> Attempted:
        """Each member is given an equal share of the pack's time."""
        shared = [
            replace(reply, seconds=round(reply.seconds / count, 4))
            if isinstance(reply, protocol.Timed)
            else reply
            for reply in ending.replies
            if isinstance(reply, protocol.Timed | protocol.Warned | protocol.Read)
        ]
        share = round(ending.seconds / count, 4)
        own = ending.members[_case(job).case]
        assert Passed() in own
        part = Ending([*shared, *own], started=ending.started + number * share, seconds=share)
        found = to_attempted(job, part, self._worker)
        return Attempted(msgspec.structs.replace(found.result, packed=True), found.reads)


def _case(job: Job) -> RunCase:
    assert isinstance(job.request, RunCase)
    return job.request


def _holding_operator(members: list[Job], ending: Ending, failure: Result) -> list[Job]:
    """Give the members whose latest graph has the operator that the signature names."""
    named = {_bare(word) for word in str(failure.signature).split() if "." in word}

    def holds(job: Job) -> bool:
        graphs = [r for r in ending.members[_case(job).case] if isinstance(r, protocol.GraphMade)]
        return any(_bare(name) in named for graph in graphs[-1:] for name in graph.operators)

    return list(filter(holds, members))


def _bare(operator: str) -> str:
    """Give `permute` for `aten.permute.default` and for `aten.permute_copy.out` alike."""
    return [*operator.split("."), ""][1].strip("_").removesuffix("_copy")
