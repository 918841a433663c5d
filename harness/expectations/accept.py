"""Store a run's failures as known, and a bump's regressions as waivers."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from harness.errors import InputError
from harness.expectations.known_file import read_known, read_waivers, update
from harness.expectations.neighbours import neighbours
from harness.pins.model import PACKAGES, Project
from harness.results.assess import assess
from harness.results.causes import cause_by_cell, status
from harness.results.culprits import regressions, signatures
from harness.results.known import KnownFailures, applies_to, listed_suites, now_passes
from harness.results.patterns import as_written, is_wild, literal
from harness.results.record import (
    WHOLE_SUITE,
    CellId,
    KnownFailure,
    Outcome,
    Record,
    Status,
    WaivedCell,
    Waiver,
)
from harness.results.severity import size_of
from harness.results.waivers import version_of
from harness.results.wording import plural

_FOLDERS = re.compile(r"(?<![\w:/])(/[^\s/:'\"]+)+/")


@dataclass(frozen=True)
class Excuse:
    """What to write in new entries. Without a `reason`, each gets its failure's first line."""

    reason: str | None = None
    link: str | None = None


def check_acceptable(record: Record) -> None:
    if record.not_run:
        raise InputError(
            f"the last bump stopped at --maxfail with {plural(len(record.not_run), 'cell')} not "
            "run, and those may hold other regressions; run it with --maxfail 0, and accept that"
        )
    broken = [f"pin {name}" for name, pin in record.pins.items() if pin.error]
    broken += [str(result.id) for result in record.results if result.outcome is Outcome.ERROR]
    if broken:
        raise InputError(
            f"the last run has `error` results ({broken[0]} is the first). They are the "
            "harness's or the machine's fault and cannot be accepted; mend that and run again"
        )
    for result in record.results:
        if result.failing and result.case.endswith(WHOLE_SUITE):
            raise InputError(f"suite {result.suite} does not import; mend that and run again")


def accept_failures(project: Project, record: Record, excuse: Excuse) -> Counter[str]:
    """Bring the known failures in line with a run, and leave alone what it did not cover."""
    entries, others = read_known(project), neighbours(project)  # Either may have changed since.
    beside = {*record.settings.other_pins, *(name for p in others.projects for name in p.pins)}
    settings = replace(record.settings, other_pins=sorted(beside - {*record.settings.project_pins}))
    record = assess(replace(record, known_failures=entries, settings=settings))
    known = KnownFailures(entries, record.pins)
    wrong, added = _differences(record, known, excuse)
    gone = {stale.number for stale in record.stale if not stale.cells}
    gone -= {n for n in gone if entries[n - 1].pin in project.pins.keys() - record.pins.keys()}
    gone |= _listing_only(record, known, wrong)
    if not others.complete:  # Only an entry for one of this run's pins is surely not theirs.
        gone = {number for number in gone if entries[number - 1].pin in record.pins}
    narrowed = {number: cells for number, cells in wrong.items() if number not in gone}
    update(project, "failure", gone, added, narrowed)
    return Counter(added=len(added), narrowed=len(narrowed), removed=len(gone))


def accept_waivers(project: Project, record: Record, excuse: Excuse) -> Counter[str]:
    """Waive the regressions of a bump, and remove the waivers that the record shows to be spent."""
    record = assess(replace(record, waivers=read_waivers(project)))
    added = list(_new_waivers(record, excuse)) if record.command == "bump" else []
    sure = record.command == "bump" or neighbours(project).complete
    gone = {stale.number for stale in record.stale_waivers if stale.spent and sure}
    update(project, "waiver", gone, added, {})
    return Counter(added=len(added), removed=len(gone))


def _differences(
    record: Record, known: KnownFailures, excuse: Excuse
) -> tuple[dict[int, list[CellId]], list[KnownFailure]]:
    """Give the cells that each entry lists wrongly, by its number, and the missing entries."""
    baseline = {(r.case, r.flow): r for r in record.results if r.pin == record.baseline}
    wrong: dict[int, list[CellId]] = defaultdict(list)
    added = []
    for result in record.results:
        excusing = known.excusing(result, baseline.get((result.case, result.flow)))
        ways, flaky = signatures(result), result.outcome is Outcome.FLAKY
        for number, entry in known.listing(result.id).items():
            about_this = result.failing or entry.signature in ways
            fails_otherwise = about_this and result.known is None and number not in excusing
            if now_passes(entry, result) or (flaky and not entry.flaky) or fails_otherwise:
                wrong[number].append(replace(result.id, case=as_written(result.case)))
        first_line = (result.message or result.regression or "").strip().partition("\n")[0][:200]
        added += [
            KnownFailure(
                case=literal(result.case),
                flow=result.flow,
                pin=result.pin,
                signature=signature,
                reason=as_written(excuse.reason or _FOLDERS.sub("", first_line)) or signature,
                link=as_written(excuse.link or "") or None,
                flaky=flaky,
                **size_of(result, signature),
            )
            for signature in sorted(ways - {entry.signature for entry in excusing.values()})
        ]
    return wrong, added


def _listing_only(record: Record, known: KnownFailures, wrong: dict[int, list[CellId]]) -> set[int]:
    """Give the entries that list no cell of the folder but these wrong ones, selected or not."""
    settings, suites = record.settings, listed_suites(record)
    named: dict[int, list[tuple[str, str]]] = defaultdict(list)
    for name, pin in record.pins.items():
        for case in pin.cases:
            for number, entry in known.naming(case).items():
                if number in wrong and applies_to(entry, name, pin):
                    named[number].append((name, as_written(case)))
    found = set()
    for number, cells in wrong.items():
        entry = record.known_failures[number - 1]
        pins = {entry.pin} if entry.pin else {*settings.project_pins, *settings.other_pins}
        all_known = not is_wild(entry.case) or entry.case.partition("::")[0] in suites
        flows = {entry.flow} if entry.flow else {cell.flow for cell in cells}
        if not (entry.flow or flows <= {"pytest", "shipped"}):  # Such a case has no other flow.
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
