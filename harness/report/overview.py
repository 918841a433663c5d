"""The groupings that several reports show, so that they cannot disagree."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from harness.report.text import attempts, percent, raised_by
from harness.results import passes
from harness.results.causes import blocks as blocks
from harness.results.causes import status
from harness.results.coverage import core_operators
from harness.results.record import (
    Cause,
    Outcome,
    PinRecord,
    Record,
    Result,
    Stale,
    Status,
    Verdict,
)
from harness.results.replays import summary
from harness.results.signature import names_operator
from harness.results.wording import plural

QUIET = (Status.KNOWN, Status.ALREADY_FAILING, Status.OLDER_RUNTIME)
ACCEPT = "If that is as it should be, `harness accept` stores it."
WAIVE = "To let these regressions land, waive them with `harness accept --reason TEXT`."
_SIDES = {
    "lowering": "side: lowering; the fault comes with the file, not with the runtime",
    "runtime": "side: runtime; the fault comes with the runtime, not with the file",
    "both": "side: both; the file and the runtime each have a part in it",
}
Level = Literal["bad", "doubt", "quiet", "good"]
LEVELS: tuple[Level, ...] = ("bad", "doubt", "quiet", "good")


def level(record: Record, result: Result) -> Level:
    """Say how much a cell should worry the reader."""
    meaning = status(record, result)
    if blocks(record, meaning) or result.snapshot_diff:
        return "bad"
    if meaning is not None and meaning not in QUIET:
        return "doubt"
    return "good" if result.outcome is Outcome.PASSED else "quiet"


@dataclass(frozen=True)
class Tally:
    """`others` counts the cells that did not pass, by outcome or as "known"."""

    passed: int
    total: int
    others: dict[str, int]
    level: Level
    regressed: int
    fixed: int

    def __str__(self) -> str:
        others = "".join(f", {number} {what}" for what, number in self.others.items())
        return f"{self.passed}/{self.total}{others}" if self.total else "-"


def tally(record: Record, results: Sequence[Result]) -> Tally:
    counts = Counter("known" if r.known is not None else r.outcome.value for r in results)
    levels = {level(record, result) for result in results}
    worst = min(levels or LEVELS[2:], key=LEVELS.index)
    verdicts = Counter(result.verdict for result in results)
    moved = verdicts[Verdict.REGRESSED], verdicts[Verdict.FIXED]
    return Tally(counts.pop(Outcome.PASSED, 0), len(results), dict(counts), worst, *moved)


def suite_tallies(record: Record) -> dict[str, dict[str, Tally]]:
    """By suite, then by pin."""
    groups: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in record.results:
        groups[result.suite][result.pin].append(result)
    return {s: {pin: tally(record, groups[s][pin]) for pin in record.pins} for s in groups}


def shown_causes(record: Record) -> list[Cause]:
    """The reason why a pin could not be set up stands with the pin."""
    return [cause for cause in record.causes if not record.pins[cause.example.pin].error]


def cause_name(cause: Cause) -> str:
    """Causes may share a signature, and then the culprit tells them apart."""
    telling = cause.culprit and not names_operator(cause.signature)
    return f"{cause.signature} at {cause.culprit}" if telling else cause.signature


def cause_cells(cause: Cause) -> str:
    """A cause may hold cells that were failing before beside those that regressed."""
    cells = plural(cause.cells, "cell")
    return (
        f"{cause.regressed:,} regressed of {cells}" if 0 < cause.regressed < cause.cells else cells
    )


def totals(causes: Sequence[Cause]) -> str:
    return f"{plural(len(causes), 'cause')}, {plural(sum(cause.cells for cause in causes), 'cell')}"


def cause_details(cause: Cause, example: Result) -> list[str]:
    flake = f", {counts}" if (counts := attempts(example)) else ""
    details = [
        raised_by(cause),
        example.culprit and f"first wrong at {example.culprit}",
        passes.sentence(example),
        *(f"  {line}" for line in passes.changed_lines(example)),
        cause.side and _SIDES.get(cause.side),
        example.regression != cause.message and example.regression,
        example.known and f"known: {example.known}",
        example.waived and f"waived: {example.waived}",
        f"e.g. {cause.example}{flake}",
    ]
    return [detail for detail in details if detail]


def replays(record: Record) -> list[str]:
    return [summary(record, replay) for replay in record.replays]


def repeats(record: Record, name: str) -> str | None:
    if record.settings.repeat == 1:
        return None
    pin = record.pins[name]
    varying = sum(r.deterministic is False for r in record.results if r.pin == name)
    return (
        f"{record.settings.repeat} repeats: pass rate {percent(pin.pass_rate)}, "
        f"at least {percent(pin.pass_rate_low)} with 95% confidence; "
        f"{plural(varying, 'cell')} not deterministic"
    )


def stale_entry(stale: Stale) -> str:
    where = f": {stale.cells[0]}" if stale.cells else ""
    entry = f"entry {stale.number} of known-failures.toml ({stale.entry.case})"
    return f"{entry} {stale.problem}{where}"


def can_waive(record: Record) -> bool:
    whole = record.command == "bump" and not (record.not_run or record.shard)
    statuses = {cause.status for cause in record.causes}
    return whole and Status.REGRESSED in statuses and Status.ERROR not in statuses


def stale_waivers(record: Record) -> list[str]:
    return [
        f"waiver {stale.number} of known-failures.toml ({stale.signature}) {stale.problem}"
        for stale in record.stale_waivers
    ]


def coverage(record: Record, most: int) -> dict[str, str]:
    """Say by flow what a bump's passes covered, and name up to `most` operators that it missed."""
    core = core_operators(record) if record.command == "bump" else set()
    lines = {}
    for flow, each in record.coverage.items():
        if core and len(each.unreached) < len(core):  # A repository's tests record no graphs.
            passed = f"{len(core.intersection(each.passed)):,} of {len(core):,} core operators"
            names = [*each.unreached[:most], *(["..."] if each.unreached[most:] else [])]
            missed = f"; {len(each.unreached):,} not reached: {', '.join(names)}" if names else ""
            lines[flow] = f"{passed} passed on both pins{missed}"
    return lines


def movement(record: Record) -> dict[str, list[Result]]:
    """The cells that differ from the baseline in ways that no cause tells."""
    results = record.results
    lists = {
        "fixed": [r for r in results if r.verdict is Verdict.FIXED],
        "new": [r for r in results if r.verdict is Verdict.NEW],
        "fails in another way": [
            r for r in results if r.verdict is Verdict.CHANGED and not r.older_runtime
        ],
        "no longer run": [
            r for r in results if r.verdict is Verdict.REGRESSED and r.outcome is Outcome.SKIPPED
        ],
        "not deterministic": [r for r in results if set(r.varies) - {"outcome"}],
    }
    return {what: found for what, found in lists.items() if found}


def changes(record: Record) -> list[str]:
    return [
        f"on {c.pin}: {c.description} ({plural(c.cells, 'cell')}, e.g. {c.example.case})"
        for c in record.changes
    ]


def package_moves(pin: PinRecord) -> list[str]:
    """How the packages other than torch and executorch differ, the likeliest suspects first."""
    return [
        f"{package} {old or 'absent'} to {new or 'absent'}"
        for package, (old, new) in pin.package_changes.items()
        if package not in pin.loaded
    ]


def cost(record: Record) -> str:
    cached = sum(result.cached for result in record.results)
    return f"{record.seconds:.1f} s" + (f", {cached:,} cached" if cached else "")


def written(record: Record) -> str | None:
    if not (record.bump and record.bump.written):
        return None
    return f"Moved pin {record.baseline} in {record.settings.pins_file}."
