"""Join shards into the record that one run would have made."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from harness import files
from harness.errors import InputError, MachineError
from harness.plan.cells import selector
from harness.plan.repo_tests import PYTEST
from harness.results.assess import assess, plural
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


@dataclass(frozen=True)
class _Given:
    file: str
    record: Record
    shard: Shard


def merge(records: Sequence[tuple[str, Record]]) -> Record:
    """Each record comes with the name of its file. Their order does not matter."""
    parts = _whole_set(records)
    first, shard = parts[0].record, parts[0].shard
    joined = {name: _Pin(name, parts) for name in shard.pins}
    results = list(_results(list(joined.values()), shard, first.settings.select))
    if not results and not all(pin.record.error for pin in joined.values()):
        raise InputError(f"-k {first.settings.select!r} matches no case; see `harness list`")

    others = sorted({name for part in parts for name in part.record.settings.other_suites})
    machines = [part.record.machine for part in parts]
    notes = [note for part in parts for note in part.record.notes]
    notes += [*_dropped(list(joined.values()), shard), *_unconfirmed(results, parts)]
    ids = sorted(part.record.id for part in parts)
    record = replace(
        first,
        # Merging again gives the same id, so that history counts the run once.
        id=f"{ids[-1].partition('-')[0]}-{files.key(ids)[:6]}",
        started=min(part.record.started for part in parts),
        seconds=max(part.record.seconds for part in parts),
        machine={k: ", ".join(sorted({m.get(k, "?") for m in machines})) for k in machines[0]},
        hosts={name: about for part in parts for name, about in part.record.hosts.items()},
        settings=replace(first.settings, other_suites=others),
        pins={name: pin.record for name, pin in joined.items()},
        results=results,
        shard=None,
        notes=list(dict.fromkeys(notes)),
    )
    return assess(record)


def _whole_set(records: Sequence[tuple[str, Record]]) -> list[_Given]:
    """Give each shard of one run once, in order, or refuse."""
    parts: list[_Given] = []
    for file, record in records:
        if (shard := record.shard) is None:
            raise MachineError(f"{file} is a whole run, not a shard; leave it out")
        described = shard.pins[:1] == [record.baseline] and set(shard.planned) <= set(record.pins)
        if not (described and 1 <= shard.number <= shard.count):
            raise InputError(f"{file}: not a whole record of a shard; run that shard again")
        parts.append(_Given(file, record, shard))

    first, by_number = parts[0], dict[int, _Given]()
    for part in parts:
        ours, theirs = first.shard.inputs, part.shard.inputs
        differences = [what for what in {**ours, **theirs} if ours.get(what) != theirs.get(what)]
        differences += ["the number of shards"] * (part.shard.count != first.shard.count)
        if differences:
            raise _foreign(first, part, " and ".join(differences))
        if (twin := by_number.setdefault(part.shard.number, part)) is not part:
            raise MachineError(
                f"shard {part.shard.number}/{part.shard.count} is doubled: {twin.file} and "
                f"{part.file}; leave one out"
            )
    if len(parts) < (count := first.shard.count):
        missing = [f"{n}/{count}" for n in range(1, min(count, 10_000) + 1) if n not in by_number]
        raise MachineError(
            f"{plural(count - len(parts), 'shard is', 'shards are')} missing: "
            f"{', '.join(missing[:20])}; run each with --shard and --json, and merge again"
        )
    return sorted(parts, key=lambda part: part.shard.number)


def _foreign(one: _Given, other: _Given, what: str) -> MachineError:
    return MachineError(
        f"{one.file} and {other.file} are shards of different runs: they differ in {what}. "
        "Give every shard the same files, lock and options"
    )


class _Pin:
    """All that the shards measured of one pin."""

    def __init__(self, name: str, parts: list[_Given]) -> None:
        self.name = name
        working = [part for part in parts if name in part.shard.planned]
        records = [part.record.pins[name] for part in parts if name in part.record.pins]
        self._error = next((record.error for record in records if record.error), None)
        self.record = PinRecord(error=self._error or "no shard ran it")
        self._planned: dict[str, list[tuple[str, str]]] = defaultdict(list)
        if working:
            self.record = working[0].record.pins[name]
            for case, flow in working[0].shard.planned[name]:
                self._planned[case.partition("::")[0]].append((case, flow))
        elif self._error:
            self.record = next(record for record in records if record.error)
        self._cases: dict[str, set[str]] = defaultdict(set)
        for case in self.record.cases:
            self._cases[case.partition("::")[0]].add(case)
        self._uncollected = [r for p in working[:1] for r in p.shard.uncollected if r.pin == name]

        self._results: dict[CellId, Result] = {}
        for part in working:
            pin = part.record.pins[name]
            if (pin.loaded, pin.frozen) != (self.record.loaded, self.record.frozen):
                raise _foreign(working[0], part, f"the packages or commits of pin {name}")
            if set(part.shard.planned[name]) != set(working[0].shard.planned[name]):
                raise _foreign(working[0], part, f"the cases of pin {name}")
            for result in (r for r in part.record.results if r.pin == name):
                if result.id in self._results:
                    raise MachineError(f"{part.file}: {result.id} is doubled; run the shards again")
                self._results[result.id] = _labelled(result, part.shard.number)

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
        return Result(
            pin=self.name,
            case=case,
            flow=flow,
            outcome=Outcome.ERROR,
            signature=f"error: {'pin not set up' if self._error else 'no result'}",
            message=self._error or "no shard has a result for this cell",
        )

    def lacking(self, case: str, flow: str) -> Result:
        """What the probe answers when it is asked for a case that the pin did not list."""
        cell = Result(pin=self.name, case=case, flow=flow, outcome=Outcome.PASSED)
        message = "the suite does not define this case on this pin"
        if flow == PYTEST.name:
            message = "the repository does not have this test on this pin"
            for file in self._uncollected:
                if _any_inside(file.case, [case]):
                    return replace(file, case=case)
            # A file is a case where it does not list, and here it does.
            if case.count("::") == 1 and _any_inside(case, self.cases(cell.suite)):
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


def _labelled(result: Result, number: int) -> Result:
    attempts = [replace(a, worker=f"shard {number}/{a.worker}") for a in result.attempts]
    return replace(result, attempts=attempts)


def _results(pins: list[_Pin], shard: Shard, select: str | None) -> Iterator[Result]:
    """Each pin was planned alone, so this settles what `plan` decides by looking across pins."""
    baseline = pins[0]
    # A case's whole id selects only that case, though a pin without it took it for a part of ids.
    exact = any(select in pin.record.cases for pin in pins)
    selected = (lambda case: case == select) if exact else selector(select)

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
            if selected(case) or not _any_inside(case, baseline.cases(suite))
        ]

    for pin in pins:
        for suite in shard.suites:
            if pin.record.error:
                yield from (pin.result(*cell) for cell in listed(suite, pins))
            elif pin.lists(suite):
                own = set(pin.planned(suite))
                cells = listed(suite, [pin] if suite in shard.generated else [pin, baseline])
                for cell in dict.fromkeys(cells + hidden(suite, pin)):
                    yield pin.result(*cell) if cell in own else pin.lacking(*cell)
            elif any(other.cases(suite) for other in pins):
                for case, flow in listed(suite, pins):
                    yield replace(pin.result(f"{suite}::{WHOLE_SUITE}", flow), case=case)
            else:
                yield from (pin.result(*cell) for cell in pin.planned(suite))


def _any_inside(file: str, cases: Iterable[str]) -> bool:
    return any(case.startswith((f"{file}::", f"{file}/")) for case in cases)


def _dropped(pins: list[_Pin], shard: Shard) -> Iterator[str]:
    for pin in pins:
        for suite in filter(pin.lists, shard.generated):
            if gone := sorted(pins[0].cases(suite) - pin.cases(suite)):
                yield f"{pin.name} no longer generates {', '.join(gone)}"


def _unconfirmed(results: list[Result], parts: list[_Given]) -> Iterator[str]:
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
