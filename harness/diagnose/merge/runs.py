"""Join the shards of a `run`, each of which planned its own pins without the others."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from harness.diagnose.merge.shards import NO_RESULT, Given, foreign, labelled, unplanned
from harness.errors import InputError, MachineError
from harness.plan.keywords import selector
from harness.plan.repo_tests import PYTEST
from harness.results.attempts import lost
from harness.results.names import CaseId
from harness.results.record import (
    WHOLE_SUITE,
    Attempt,
    CellId,
    Outcome,
    PinRecord,
    Record,
    Result,
    Shard,
)
from harness.results.signature import signature
from harness.results.verdicts import differ
from harness.results.wording import plural


def join_runs(parts: list[Given]) -> Record:
    first, shard = parts[0].record, parts[0].shard
    joined = {name: _Pin(name, parts) for name in shard.pins}
    results = list(_results(list(joined.values()), shard, first.settings.select))
    if not results and not all(pin.record.error for pin in joined.values()):
        raise InputError(f"-k {first.settings.select!r} matches no case; see `harness list`")
    results += unplanned(parts, {result.id for result in results})
    return replace(
        first,
        pins={name: pin.record for name, pin in joined.items()},
        results=results,
        notes=list(_unconfirmed(results, parts)),
    )


class _Pin:
    """All that the shards measured of one pin."""

    def __init__(self, name: str, parts: list[Given]) -> None:
        self.name = name
        working = [part for part in parts if name in part.shard.planned]
        records = [part.record.pins[name] for part in parts if name in part.record.pins]
        self._error = next((record.error for record in records if record.error), None)
        self.record = PinRecord(error=self._error or "no shard ran it")
        self._planned: dict[str, list[tuple[str, str]]] = defaultdict(list)
        if working:
            self.record = working[0].record.pins[name]
            for case, flow in working[0].shard.planned[name]:
                self._planned[CaseId.parse(case).suite].append((case, flow))
        elif self._error:
            self.record = next(record for record in records if record.error)
        self._cases: dict[str, set[str]] = defaultdict(set)
        for case in self.record.cases:
            self._cases[CaseId.parse(case).suite].add(case)
        self._uncollected = [r for p in working[:1] for r in p.shard.uncollected if r.pin == name]

        self._results: dict[CellId, Result] = {}
        for part in working:
            pin = part.record.pins[name]
            if (pin.loaded, pin.frozen) != (self.record.loaded, self.record.frozen):
                raise foreign(working[0], part, f"the packages or commits of pin {name}")
            if set(part.shard.planned[name]) != set(working[0].shard.planned[name]):
                raise foreign(working[0], part, f"the cases of pin {name}")
            for result in (r for r in part.record.results if r.pin == name):
                if result.id in self._results:
                    raise MachineError(f"{part.file}: {result.id} is doubled; run the shards again")
                self._results[result.id] = labelled(result, part.shard.number)

    def planned(self, suite: str) -> list[tuple[str, str]]:
        return self._planned.get(suite, [])

    def lists(self, suite: str) -> bool:
        unlisted = any(case.endswith(WHOLE_SUITE) for case, _ in self.planned(suite))
        return not (self.record.error or unlisted)

    def cases(self, suite: str) -> set[str]:
        return self._cases[suite]

    def result(self, case: str, flow: str) -> Result:
        """What was measured, or else an error: a planned cell never goes missing."""
        if found := self._results.get(CellId(self.name, case, flow)):
            return found
        cell = CellId(self.name, case, flow)
        return lost(cell, self._error, "pin not set up") if self._error else lost(cell, NO_RESULT)

    def lacking(self, case: str, flow: str) -> Result:
        """What the probe answers when it is asked for a case that the pin did not list."""
        cell = Result(pin=self.name, case=case, flow=flow, outcome=Outcome.PASSED)
        message = "the suite does not define this case on this pin"
        if flow == PYTEST.name:
            message = "the repository does not have this test on this pin"
            for file in self._uncollected:
                if CaseId.parse(file.case).holds(case):
                    return replace(file, case=case)
            # A file is a case where it does not list, and here it does.
            if (whole := CaseId.parse(case)).file == whole.name and any(
                map(whole.holds, self.cases(cell.suite))
            ):
                return replace(cell, attempts=[Attempt(outcome=Outcome.PASSED)])
        named = signature("build", "absent")
        return replace(
            cell,
            outcome=Outcome.FAILED,
            stage="build",
            signature=named,
            exception="absent",
            message=message,
            attempts=[Attempt(outcome=Outcome.FAILED, stage="build", signature=named)],
        )


def _results(pins: list[_Pin], shard: Shard, select: str | None) -> Iterator[Result]:
    """Each pin was planned alone, so this settles what `plan` decides by looking across pins."""
    baseline = pins[0]
    # A case's whole id selects only that case, though a pin without it took it for a part of ids.
    exact = any(select in pin.record.cases for pin in pins)
    selected = selector(select, {case for pin in pins for case in pin.record.cases})

    def listed(suite: str, among: list[_Pin]) -> list[tuple[str, str]]:
        cells = [
            cell for pin in among for cell in pin.planned(suite) if cell[0] in pin.cases(suite)
        ]
        return [(case, flow) for case, flow in dict.fromkeys(cells) if selected(case)]

    def hidden(suite: str, pin: _Pin) -> list[tuple[str, str]]:
        """The test files that did not list, and of which -k might have matched a test."""
        return [
            (case, flow)
            for case, flow in ([] if exact else pin.planned(suite))
            if selected(case) or not any(map(CaseId.parse(case).holds, baseline.cases(suite)))
        ]

    for pin in pins:
        for suite in shard.suites:
            if pin.record.error:
                yield from (pin.result(*cell) for cell in listed(suite, pins))
            elif pin.lists(suite):
                own = set(pin.planned(suite))
                cells = listed(suite, [pin] if suite in shard.generated else [pin, baseline])
                for cell in dict.fromkeys(cells + hidden(suite, pin)):
                    if cell in own:
                        yield pin.result(*cell)
                    elif cell[0] not in pin.cases(suite):  # Or else it belongs in other flows.
                        yield pin.lacking(*cell)
            elif any(other.cases(suite) for other in pins):
                whole = pin.result(*pin.planned(suite)[0])
                yield from (replace(whole, case=c, flow=flow) for c, flow in listed(suite, pins))
            else:
                yield from (pin.result(*cell) for cell in pin.planned(suite))


def _unconfirmed(results: list[Result], parts: list[Given]) -> Iterator[str]:
    """One run would have attempted these again, and might have found them flaky."""
    baseline = parts[0].record.baseline
    by_id = {result.id: result for result in results if result.outcome is not Outcome.ERROR}
    shards = {r.id: part.shard.number for part in parts for r in part.record.results}
    once = set()
    for cell, result in by_id.items():
        before = by_id.get(replace(cell, pin=baseline))
        if before and differ(before, result) and shards.get(cell, 0) != shards.get(before.id):
            sides = [side for side in (before, result) if side.outcome is Outcome.PASSED]
            once |= {side.id for side in sides if len(side.attempts) == 1}
    if once:
        yield (
            f"{plural(len(once), 'pass', 'passes')} set against a failure or skip in another shard "
            f"had one attempt, e.g. {min(once)}; a run of just those cases would confirm them"
        )
