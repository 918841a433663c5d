"""Match cells with the entries of known-failures.toml, and find the entries that are stale."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from harness.probe.measures import TIMED
from harness.probe.packs.names import PACK
from harness.probe.stages import AFTER_LOWERING
from harness.results.culprits import cause_signature, signatures
from harness.results.names import CaseId, Signature
from harness.results.patterns import PatternIndex, as_written
from harness.results.record import (
    WHOLE_SUITE,
    CellId,
    KnownFailure,
    Outcome,
    PinRecord,
    Record,
    Result,
    Stale,
    Verdict,
)
from harness.results.replays import is_replayed
from harness.results.severity import excess, within


class KnownFailures:
    """The entries of known-failures.toml, numbered from 1 and indexed by case."""

    def __init__(self, entries: Sequence[KnownFailure], pins: dict[str, PinRecord]) -> None:
        self._pins = pins
        self._entries: dict[str, list[tuple[int, KnownFailure]]] = defaultdict(list)
        for number, entry in enumerate(entries, 1):
            self._entries[entry.case].append((number, entry))
        self._index = PatternIndex(self._entries)
        self._excepted = {
            (number, cell.pin, as_written(cell.case), cell.flow)
            for number, entry in enumerate(entries, 1)
            for cell in entry.excepted
        }

    def naming(self, case: str) -> dict[int, KnownFailure]:
        """Give the entries whose pattern matches a case, by their number."""
        patterns = self._index.matching(case)
        return dict(sorted(pair for pattern in patterns for pair in self._entries[pattern]))

    def listing(self, cell: CellId) -> dict[int, KnownFailure]:
        """Give the entries that list a cell, whatever their signature, by their number."""
        return {
            number: entry
            for number, entry in self.naming(cell.case).items()
            if entry.flow in (None, cell.flow)
            and (number, cell.pin, as_written(cell.case), cell.flow) not in self._excepted
            and applies_to(entry, cell.pin, self._pins[cell.pin])
        }

    def excusing(self, result: Result, baseline: Result | None = None) -> dict[int, KnownFailure]:
        """Give the entries that each excuse one way in which a cell went wrong, by their number."""
        if not (ways := signatures(result)):
            return {}
        return {
            number: entry
            for number, entry in self.listing(result.id).items()
            if entry.signature in ways
            and (entry.flaky or result.outcome is not Outcome.FLAKY)
            and within(entry, entry.signature, result, baseline)
        }

    def reason(self, result: Result, baseline: Result | None = None) -> str | None:
        """Give the reason listed for a known failure, or None unless all its signatures are."""
        if result.case.endswith(WHOLE_SUITE):
            return None
        reasons = {e.signature: e.reason for e in self.excusing(result, baseline).values()}
        listed = signatures(result) <= reasons.keys()
        return reasons.get(cause_signature(result)) if listed else None


def applies_to(entry: KnownFailure, name: str, pin: PinRecord) -> bool:
    """Say whether a pin has the name and the versions that an entry is limited to."""
    ranges = {"torch": entry.torch, "executorch": entry.executorch}
    return entry.pin in (None, name) and all(
        package in pin.loaded and _within(versions, pin.loaded[package])
        for package, versions in ranges.items()
        if versions
    )


def now_passes(entry: KnownFailure, result: Result) -> bool:
    """Say whether a cell that an entry lists no longer fails in that way."""
    signature = Signature.parse(entry.signature)
    if signature.is_drift:  # Only the baseline's answers can tell.
        compared = result.answers is not None and result.verdict is Verdict.SAME
        return compared and not entry.flaky
    if not result.succeeded or entry.flaky:
        return False
    if result.outcome is Outcome.LOWERED and (
        signature.stage in (*AFTER_LOWERING, Outcome.LOWERED) or signature.measure == "snr_db"
    ):
        return False  # Only a program that runs can tell.
    if is_replayed(result.flow) and entry.flow is None:
        return False  # The baseline's file says nothing of a fault in this pin's lowering.
    if measure := signature.measure:  # Only a pass on the baseline can tell.
        compared = result.verdict in (Verdict.SAME, Verdict.REGRESSED)
        compared = compared and (measure not in TIMED or measure in result.timings)
        return compared and entry.signature not in signatures(result)
    return True


def listed_suites(record: Record) -> set[str]:
    """Name the suites whose cases a run listed in full, so that it can see if one is gone."""
    settings = record.settings
    if settings.seed:  # A suite may draw other cases under another seed.
        return set()
    named = {CaseId.parse(case).suite for pin in record.pins.values() for case in pin.cases}
    return named - {*settings.other_suites, *settings.namesakes}


def find_stale(record: Record) -> list[Stale]:
    """Find the entries whose cells pass or are much worse, and those that name nothing."""
    known = KnownFailures(record.known_failures, record.pins)
    cells: dict[tuple[int, str], list[CellId]] = defaultdict(list)
    for result in record.results:
        if result.suite in record.settings.namesakes:
            continue
        for number, entry in known.listing(result.id).items():
            if now_passes(entry, result):
                cells[number, "now passes"].append(result.id)
            elif result.known is None and (problem := excess(entry, entry.signature, result)):
                cells[number, problem].append(result.id)
    stale = [
        Stale(number, record.known_failures[number - 1], problem, found)
        for (number, problem), found in cells.items()
    ]
    if not record.shard:  # Only all the pins together can tell that an entry names nothing.
        stale += _naming_nothing(record, known)
    return sorted(stale, key=lambda found: found.number)


def _naming_nothing(record: Record, known: KnownFailures) -> Iterator[Stale]:
    """Yield the entries that name a pin or a case which does not exist."""
    settings, suites = record.settings, listed_suites(record)
    pins = {name: pin for name, pin in record.pins.items() if not pin.error}
    in_folder = {*settings.project_pins, *settings.other_pins}
    cases = {case for pin in pins.values() for case in pin.cases}
    naming = {number for case in cases for number in known.naming(case)}
    for number, entry in enumerate(record.known_failures, 1):
        suite, name = CaseId.parse(entry.case)
        if entry.pin and entry.pin not in in_folder | record.pins.keys():
            yield Stale(number, entry, f"names no pin: there is no {entry.pin!r}")
        elif (
            number not in naming
            and suite in suites
            and not name.startswith(PACK)
            and not _in_unread_file(entry.case, cases)
            and (entry.pin or pins.keys() >= in_folder)
            and any(applies_to(entry, *pin) for pin in pins.items())
        ):
            yield Stale(number, entry, "names no case")


def _in_unread_file(test: str, cases: set[str]) -> bool:
    """Say whether a test is in a file or folder that pytest could not collect.

    Such a file is itself a case, and stands for tests that nobody could list.
    """
    return any(test[: end.start()] in cases for end in re.finditer("::|/", test))


@functools.cache
def _within(versions: str, loaded: str) -> bool:
    """Say whether a version is in a range.

    A nightly or a source build of 2.17.0 counts as 2.17.0, unless the range names a nightly.
    """
    wanted, version = SpecifierSet(versions), Version(loaded)
    of_nightlies = any(re.search(r"\d\.?(a|b|rc|dev)\d", part.version) for part in wanted)
    return wanted.contains(version if of_nightlies else version.base_version, prereleases=True)
