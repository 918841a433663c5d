"""Store a run's failures as known, and a bump's regressions as waivers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from harness.errors import InputError
from harness.expectations.known_file import read_known, read_waivers, update
from harness.expectations.neighbours import edited_suites, neighbours
from harness.pins.model import PACKAGES, Project
from harness.probe.imports import IMPORTS
from harness.results.assess import assess
from harness.results.causes import cause_by_cell, status
from harness.results.culprits import regressions, signatures
from harness.results.known import KnownFailures, applies_to, listed_suites, now_passes
from harness.results.names import CaseId
from harness.results.patterns import as_written, is_wild, literal
from harness.results.record import (
    WHOLE_SUITE,
    CellId,
    KnownFailure,
    Outcome,
    Record,
    Result,
    Status,
    WaivedCell,
    Waiver,
)
from harness.results.severity import has_size, size_of
from harness.results.waivers import version_of
from harness.results.wording import plural

_FOLDERS = re.compile(r"(?<![\w:/])(/[^\s/:'\"]+)+/")
_Entry = TypeVar("_Entry", KnownFailure, Waiver)


@dataclass(frozen=True)
class Excuse:
    """The reason and the link that `accept` writes in new entries.

    Without a `reason`, each entry gets the first line of its failure's message.
    """

    reason: str | None = None
    link: str | None = None


def check_acceptable(record: Record) -> None:
    """Raise an `InputError` if a run is too incomplete for `accept` to store anything from it."""
    if record.not_run:
        option = "--maxfail" if record.stopped else "--minutes"
        whole = "with --maxfail 0" if record.stopped else "without --minutes"
        raise InputError(
            f"the last bump stopped at {option} with {plural(len(record.not_run), 'cell')} not "
            f"run, and those may hold other regressions; run it {whole}, and accept that"
        )
    broken = [f"pin {name}" for name, pin in record.pins.items() if pin.error]
    broken += [str(result.id) for result in record.results if result.outcome is Outcome.ERROR]
    if broken:
        raise InputError(
            f"the last run has `error` results ({broken[0]} is the first). They are the "
            "harness's or the machine's fault and cannot be accepted; fix that and run again"
        )
    for result in record.results:
        if result.failing and result.case.endswith(WHOLE_SUITE):
            raise InputError(f"suite {result.suite} does not import; fix that and run again")


def still_valid(project: Project, record: Record) -> Record:
    """Drop from a run's record what no longer describes the project as it is now.

    A run shows nothing about another suite of the same name, a pin that was added since, or an
    edited suite's new cases.
    """
    was = record.settings
    pins = {*was.other_pins, *project.pins, *neighbours(project).pins}
    settings = replace(
        was,
        other_pins=sorted(pins - {*was.project_pins}),
        other_suites=sorted({*was.other_suites, *edited_suites(project, was)}),
    )
    results = [result for result in record.results if result.suite not in was.namesakes]
    return replace(record, settings=settings, results=results)


def accept_failures(project: Project, record: Record, excuse: Excuse) -> Counter[str]:
    """Add entries for a run's failures, and remove those that it saw pass or name nothing.

    An entry that was written or changed after the run is left as it is.
    """
    entries = read_known(project)
    unchanged = _read_by_the_run(entries, record.known_failures)
    record = assess(replace(still_valid(project, record), known_failures=entries))
    known = KnownFailures(entries, record.pins)
    passed, outgrown = _outdated(record, known, unchanged)
    editable = unchanged
    if not neighbours(project).complete:  # Only an entry for one of our pins is surely not theirs.
        editable = {number for number in unchanged if entries[number - 1].pin in record.pins}

    lone = {number: [_id(cells[0])] for number, cells in outgrown.items() if len(cells) == 1}
    amended = {
        number: _amendments(entries[number - 1], outgrown[number][0])
        for number in _listing_only(record, known, lone) & editable
    }
    gone = {stale.number for stale in record.stale if not stale.cells}
    gone = ((gone | _listing_only(record, known, passed)) & editable) - amended.keys()
    narrowed = {
        n: {"except": msgspec.to_builtins(passed[n])} for n in passed.keys() - gone - {*amended}
    }
    now = [replace(entry, **amended.get(n, {})) for n, entry in enumerate(entries, 1)]
    added = list(_new_failures(record, KnownFailures(now, record.pins), excuse))
    update(project, "failure", gone, added, narrowed | amended)
    done = Counter(added=len(added), narrowed=len(narrowed), removed=len(gone))
    done.update({"updated": len(amended)} if amended else {})
    return done


def accept_waivers(project: Project, record: Record, excuse: Excuse) -> Counter[str]:
    """Waive the regressions of a bump, and remove the waivers that the record saw to be spent."""
    waivers = read_waivers(project)
    unchanged = _read_by_the_run(waivers, record.waivers)
    record = assess(replace(still_valid(project, record), waivers=waivers))
    added = list(_new_waivers(record, excuse)) if record.command == "bump" else []
    sure = record.command == "bump" or neighbours(project).complete
    gone = {stale.number for stale in record.stale_waivers if stale.spent and sure} & unchanged
    update(project, "waiver", gone, added, {})
    return Counter(added=len(added), removed=len(gone))


def _read_by_the_run(entries: Sequence[_Entry], at_the_run: Sequence[_Entry]) -> set[int]:
    """Give the numbers of the entries that are unchanged since the run, wording aside."""

    def terms(entry: _Entry) -> bytes:
        # JSON has one kind of number, so a record gives 1.0 for the file's 1.
        stored = msgspec.convert(msgspec.to_builtins(entry), type(entry))
        return msgspec.json.encode(replace(stored, reason="", link=None))

    read = set(map(terms, at_the_run))
    return {number for number, entry in enumerate(entries, 1) if terms(entry) in read}


def _outdated(
    record: Record, known: KnownFailures, unchanged: set[int]
) -> tuple[dict[int, list[CellId]], dict[int, list[Result]]]:
    """Give, by entry, the cells that passed and the cells whose failure it no longer describes."""
    passed: dict[int, list[CellId]] = defaultdict(list)
    outgrown: dict[int, list[Result]] = defaultdict(list)
    for before, result in record.pairs():
        excusing = known.excusing(result, before)
        for number, entry in known.listing(result.id).items():
            if number not in unchanged:
                continue
            if now_passes(entry, result) or (result.outcome is Outcome.FLAKY and not entry.flaky):
                passed[number].append(_id(result))
            unsized = not has_size(entry) and "max_error" in size_of(result, entry.signature)
            if entry.signature in signatures(result) and (unsized or number not in excusing):
                outgrown[number].append(result)
    return passed, outgrown


def _amendments(entry: KnownFailure, result: Result) -> dict[str, Any]:
    """Give the keys to set, so that an entry describes how its one cell fails now."""
    counts = {"non_finite": 0, "wrong_values": 0, "lost": 0.0}
    keys = counts | size_of(result, entry.signature)
    keys["flaky"] = entry.flaky or result.outcome is Outcome.FLAKY
    return {key: value for key, value in keys.items() if getattr(entry, key) != value}


def _new_failures(record: Record, known: KnownFailures, excuse: Excuse) -> Iterator[KnownFailure]:
    """Yield a new entry for each way of failing that no entry excuses.

    Where a wider entry lists the failure but no longer excuses it, its reason and link carry over.
    """
    for before, result in record.pairs():
        excusing = known.excusing(result, before)
        listed = {entry.signature: entry for entry in known.listing(result.id).values()}
        first_line = (result.message or result.regression or "").strip().partition("\n")[0][:200]
        for signature in sorted(signatures(result) - {e.signature for e in excusing.values()}):
            old = listed.get(signature)
            reason = excuse.reason or (old.reason if old else _FOLDERS.sub("", first_line))
            yield KnownFailure(
                case=literal(result.case),
                flow=result.flow,
                pin=result.pin,
                signature=signature,
                reason=as_written(reason) or signature,
                link=as_written(excuse.link or "") or (old.link if old else None),
                flaky=result.outcome is Outcome.FLAKY,
                **size_of(result, signature),
            )


def _id(result: Result) -> CellId:
    return replace(result.id, case=as_written(result.case))


def _listing_only(record: Record, known: KnownFailures, given: dict[int, list[CellId]]) -> set[int]:
    """Give the numbers of the entries that match no cell besides their `given` ones.

    The cells of every pins file in the folder count.
    """
    settings, suites = record.settings, listed_suites(record)
    named: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for name, pin in record.pins.items():
        for case in pin.cases:
            for number, entry in known.naming(case).items():
                if number in given and applies_to(entry, name, pin):
                    named[number].append((name, as_written(case)))
    found = set()
    for number, cells in given.items():
        entry = record.known_failures[number - 1]
        pins = {entry.pin} if entry.pin else {*settings.project_pins, *settings.other_pins}
        all_known = not is_wild(entry.case) or CaseId.parse(entry.case).suite in suites
        flows = {entry.flow} if entry.flow else {cell.flow for cell in cells}
        if not (entry.flow or flows <= {"pytest", "shipped", "own", IMPORTS}):  # Each stands alone.
            flows |= {*settings.project_flows, *settings.flows}
        listed = {CellId(pin, case, flow) for pin, case in named[number] for flow in flows}
        if all_known and pins <= record.pins.keys() and listed <= {*cells, *entry.excepted}:
            found.add(number)
    return found


def _new_waivers(record: Record, excuse: Excuse) -> Iterator[Waiver]:
    """Give a waiver for each cause that blocks, and one for each other way in which it fails."""
    causes = cause_by_cell(record)
    groups: dict[tuple[str, str, str | None], list[WaivedCell]] = defaultdict(list)
    for result in record.results:
        if status(record, result) is not Status.REGRESSED:
            continue
        culprit = causes[result.id].culprit
        for signature in sorted(regressions(result)):
            size = size_of(result, signature)
            cell = WaivedCell(case=as_written(result.case), flow=result.flow, **size)
            groups[result.pin, signature, culprit].append(cell)
    if groups and not excuse.reason:
        raise InputError(
            "the last run was a bump, so accept would waive its regressions; "
            'say why they may land, with --reason "..."'
        )
    packages = dict.fromkeys([*PACKAGES, *(record.bump.moves if record.bump else ())])
    for (pin, signature, culprit), cells in groups.items():
        yield Waiver(
            signature=signature,
            culprit=culprit,
            reason=as_written(excuse.reason or ""),
            link=as_written(excuse.link or "") or None,
            before={p: version_of(record.pins[record.baseline], p) for p in packages},
            after={p: version_of(record.pins[pin], p) for p in packages},
            cells=cells,
        )
