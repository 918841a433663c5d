"""Join the shards of a `run`, each of which planned its own pins without the others."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from harness.diagnose.merge.shards import NO_RESULT, ShardFile, check_same_pin
from harness.errors import InputError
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


def join_runs(parts: list[ShardFile], found: dict[CellId, Result]) -> Record:
    """Give a record with the pins of a run's shards, and a result for each planned cell."""
    first, shard = parts[0].record, parts[0].shard
    pins = [_MergedPin(name, parts, found) for name in shard.pins]
    results = list(_results(pins, shard, first.settings.select))
    if not results and not all(pin.record.error for pin in pins):
        raise InputError(f"-k {first.settings.select!r} matches no case; see `harness list`")
    return replace(first, pins={pin.name: pin.record for pin in pins}, results=results)


class _MergedPin:
    """One pin as all shards saw it: its record, and by suite its `cases` and `planned` cells."""

    def __init__(self, name: str, parts: list[ShardFile], found: dict[CellId, Result]) -> None:
        self.name, self._found = name, found
        working = [part for part in parts if name in part.shard.planned]
        check_same_pin(working, name)
        records = [part.record.pins[name] for part in parts if name in part.record.pins]
        self._failed = next((record for record in records if record.error), None)
        self.record = self._failed or PinRecord(error="no shard ran it")
        self.planned: dict[str, list[tuple[str, str]]] = defaultdict(list)
        if working:
            self.record = working[0].record.pins[name]
            for case, flow in working[0].shard.planned[name]:
                self.planned[CaseId.parse(case).suite].append((case, flow))
        self.cases: dict[str, set[str]] = defaultdict(set)
        for case in self.record.cases:
            self.cases[CaseId.parse(case).suite].add(case)
        self._uncollected = [r for p in working[:1] for r in p.shard.uncollected if r.pin == name]

    def result(self, case: str, flow: str) -> Result:
        """Give a planned cell's result, or else an `error`, so that no cell goes missing."""
        cell, error = CellId(self.name, case, flow), self._failed and self._failed.error
        why = (error, "pin not set up") if error else (NO_RESULT,)
        return self._found.get(cell) or lost(cell, *why)

    def absent(self, case: str, flow: str) -> Result:
        """Make the result that a single run would give for a case which this pin does not have."""
        cell = Result(pin=self.name, case=case, flow=flow, outcome=Outcome.PASSED)
        message = "the suite does not define this case on this pin"
        if flow == PYTEST.name:
            message = "the repository does not have this test on this pin"
            for file in self._uncollected:
                if CaseId.parse(file.case).holds(case):
                    return replace(file, case=case)
            # A file is a case where it does not list, and here it does.
            whole = CaseId.parse(case)
            if whole.file == whole.name and any(map(whole.holds, self.cases[cell.suite])):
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


def _results(pins: list[_MergedPin], shard: Shard, select: str | None) -> Iterator[Result]:
    """Yield a result for each cell that a single run of all the pins would have planned.

    Each shard planned its pins alone, so this repeats what `plan` decides by looking across pins.
    """
    baseline = pins[0]
    # A case's whole id selects only that case, though a pin without it took it for a part of ids.
    exact = any(select in pin.record.cases for pin in pins)
    selected = selector(select, {case for pin in pins for case in pin.record.cases})

    def listed(suite: str, among: list[_MergedPin]) -> list[tuple[str, str]]:
        cells = [
            cell for pin in among for cell in pin.planned[suite] if cell[0] in pin.cases[suite]
        ]
        return [(case, flow) for case, flow in dict.fromkeys(cells) if selected(case)]

    def uncollected(suite: str, pin: _MergedPin) -> list[tuple[str, str]]:
        """List the test files that pytest could not collect, and in which -k might match."""
        return [
            (case, flow)
            for case, flow in ([] if exact else pin.planned[suite])
            if selected(case) or not any(map(CaseId.parse(case).holds, baseline.cases[suite]))
        ]

    for pin in pins:
        for suite in shard.suites:
            if pin.record.error:
                yield from (pin.result(*cell) for cell in listed(suite, pins))
            elif not any(case.endswith(WHOLE_SUITE) for case, _ in pin.planned[suite]):
                own = set(pin.planned[suite])
                cells = listed(suite, [pin] if suite in shard.generated else [pin, baseline])
                for cell in dict.fromkeys(cells + uncollected(suite, pin)):
                    if cell in own:
                        yield pin.result(*cell)
                    elif cell[0] not in pin.cases[suite]:  # Or else it belongs in other flows.
                        yield pin.absent(*cell)
            elif any(other.cases[suite] for other in pins):
                whole = pin.result(*pin.planned[suite][0])
                yield from (replace(whole, case=c, flow=flow) for c, flow in listed(suite, pins))
            else:
                yield from (pin.result(*cell) for cell in pin.planned[suite])


def unconfirmed_passes(results: list[Result], parts: list[ShardFile]) -> Iterator[str]:
    """Yield a note on passes with one attempt that differ from a result in another shard.

    One run would have attempted these again, and might have found them flaky.
    """
    baseline = parts[0].record.baseline
    by_id = {result.id: result for result in results if result.outcome is not Outcome.ERROR}
    shards = {r.id: part.shard.number for part in parts for r in part.record.results}
    once = set()
    for cell, result in by_id.items():
        before = by_id.get(replace(cell, pin=baseline))
        if before and differ(before, result) and shards.get(cell, 0) != shards.get(before.id):
            sides = [side for side in (before, result) if side.succeeded]
            once |= {side.id for side in sides if len(side.attempts) == 1}
    if once:
        yield (
            f"{plural(len(once), 'cell')} passed after one attempt while the other pin failed or "
            f"skipped in another shard, e.g. {min(once)}; run those cases again to rule out flakes"
        )
