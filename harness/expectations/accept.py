"""Store a run's failures as known, and its graphs as snapshots."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from harness import files
from harness.errors import InputError
from harness.expectations import snapshots
from harness.expectations.entries import edit
from harness.expectations.known_file import FORMAT, known_path, read_known
from harness.pins.file import pins_beside
from harness.pins.model import Project
from harness.results.culprits import signatures
from harness.results.known import KnownFailures, applies_to, find_stale
from harness.results.patterns import matches
from harness.results.record import WHOLE_SUITE, CellId, KnownFailure, Outcome, Record

_START = f"# Listed cells still run, and must fail in this very way.\nformat = {FORMAT}\n"
_FOLDERS = re.compile(r"(?<![\w:/])(/[^\s/:'\"]+)+/")


@dataclass(frozen=True)
class Excuse:
    """What to write in new entries. Without a `reason`, each gets its failure's first line."""

    reason: str | None = None
    link: str | None = None


def check_acceptable(record: Record) -> None:
    if record.command != "run":
        raise InputError("the last run was a bump; write it, `harness run`, and accept that")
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
    """Bring the file in line with the run, and leave alone what the run did not select."""
    entries = read_known(project)  # The file may have been edited since.
    record = msgspec.structs.replace(record, known_failures=entries)
    known = KnownFailures(entries, record.pins)
    wrong: dict[int, list[CellId]] = defaultdict(list)
    for result in record.results:
        for number, entry in known.listing(result.id).items():
            passes = result.outcome is Outcome.PASSED and not entry.flaky
            fails_otherwise = result.failing and entry.signature not in signatures(result)
            flakes = result.outcome is Outcome.FLAKY and not entry.flaky
            if passes or flakes or (fails_otherwise and not known.reason(result)):
                wrong[number].append(result.id)
    gone = {stale.number for stale in find_stale(record) if not stale.cells}
    gone |= {n for n, cells in wrong.items() if _lists_only(record, entries[n - 1], cells)}
    added = list(_new_entries(record, known, excuse))

    if added or gone or wrong:
        path = known_path(project)
        text = files.read_text(path) if path.exists() else _START
        excepted = {number: msgspec.to_builtins(cells) for number, cells in wrong.items()}
        files.rewrite(path, edit(text, gone, excepted, msgspec.to_builtins(added)))
    return Counter(added=len(added), narrowed=len(wrong.keys() - gone), removed=len(gone))


def accept_snapshots(project: Project, record: Record, new: bool, changed: bool) -> Counter[str]:
    """Add and overwrite as asked, and prune those whose pin or case no longer exists."""
    done: Counter[str] = Counter(added=0, overwritten=0, pruned=0)
    cases = {name: set(pin.cases) for name, pin in record.pins.items()}
    existing = {*project.pins, *pins_beside(project)}
    for path in list(snapshots.stored_snapshots(project.folder)):
        cell = snapshots.read_snapshot(path).cell
        listed = (
            cell.pin in cases and cell.case.partition("::")[0] not in record.settings.other_suites
        )
        if cell.pin not in existing or (listed and cell.case not in cases[cell.pin]):
            path.unlink()
            done["pruned"] += 1
    for result in record.results:
        # A graph that differs from run to run would only make the next run red.
        if not result.graphs or "graph" in result.varies or result.pin not in project.pins:
            continue
        path = snapshots.snapshot_path(project.folder, result.id)
        stored = snapshots.read_snapshot(path).graphs if path.exists() else {}
        graphs = {**(result.graphs if new else {}), **stored}
        graphs |= {s: graph for s, graph in result.graphs.items() if changed and s in stored}
        if graphs != stored:
            snapshots.write_snapshot(project.folder, snapshots.Snapshot(result.id, graphs))
            done["overwritten" if stored else "added"] += 1
    return done


def _lists_only(record: Record, entry: KnownFailure, cells: list[CellId]) -> bool:
    """Say whether an entry lists no cell of the project but these, selected or not."""
    settings = record.settings
    pins = [entry.pin] if entry.pin else settings.project_pins
    suite = entry.case.partition("::")[0]
    if set(pins) - record.pins.keys() or any(matches(suite, s) for s in settings.other_suites):
        return False
    listed = {
        CellId(pin, case, flow)
        for pin in pins
        if applies_to(entry, pin, record.pins[pin])
        for case in record.pins[pin].cases
        if matches(entry.case, case)
        for flow in ([entry.flow] if entry.flow else {*settings.project_flows, *settings.flows})
    }
    return listed <= {*cells, *entry.excepted}


def _new_entries(record: Record, known: KnownFailures, excuse: Excuse) -> Iterator[KnownFailure]:
    for result in record.results:
        if not result.failing or known.reason(result):
            continue
        flaky = result.outcome is Outcome.FLAKY
        listed = {e.signature for e in known.listing(result.id).values() if e.flaky or not flaky}
        first_line = (result.message or "").strip().partition("\n")[0][:200]
        for signature in sorted(signatures(result) - listed):
            yield KnownFailure(
                case=result.case.replace("*", r"\*"),
                flow=result.flow,
                pin=result.pin,
                signature=signature,
                reason=excuse.reason or _FOLDERS.sub("", first_line) or signature,
                link=excuse.link,
                flaky=flaky,
            )
