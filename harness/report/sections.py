"""The parts of the summary that are lists of lines: notes, stale entries, fixed cells and so on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from harness.plan.suites import GROUPS
from harness.report.text import Level
from harness.results import budget_use, replays
from harness.results.changed_code import name_of
from harness.results.coverage import core_shares, lost_cases
from harness.results.record import Outcome, Record, Result, Verdict
from harness.results.wording import plural


@dataclass(frozen=True)
class Section:
    """A titled list of lines in the summary. Reports that can fold one fold the quiet ones.

    A terminal shows `most` lines of `width` characters. It puts `label` before each, or the title
    above them if the label is empty. Without a label, it joins them into one line after the title.
    """

    title: str
    lines: list[str]
    label: str | None = None
    most: int = 3
    level: Level | None = "quiet"
    width: int = 400


def notices(record: Record) -> list[Section]:
    """Give the remarks on how the run was made, which stand before the causes."""
    warnings = [f"{note} (on {name})" for name, pin in record.pins.items() for note in pin.notes]
    replayed = [replays.summary(record, replay) for replay in record.replays]
    lost = [f"{x.pin} no longer generates {', '.join(x.cases)}" for x in lost_cases(record)]
    return _filled(
        Section("warnings", warnings, "warning: ", 12, "doubt", 2000),
        Section("replays", replayed, "replayed: ", 4, None),
        Section("notes", list(dict.fromkeys(lost + record.notes)), "note: ", 8, "doubt"),
    )


def findings(record: Record) -> list[Section]:
    """Give the sections on what a run found besides causes, such as stale entries."""
    entries = [
        f"entry {stale.number} of known-failures.toml ({stale.entry.case}) {stale.problem}"
        + (f": {stale.cells[0]}" if stale.cells else "")
        for stale in record.stale
    ]
    waivers = [
        f"waiver {stale.number} of known-failures.toml ({stale.signature}) {stale.problem}"
        for stale in record.stale_waivers
    ]
    changes = [
        f"{c.pin}: {c.description} ({plural(c.cells, 'cell')}, e.g. {c.example.case})"
        for c in record.changes
    ]
    headers, gone = (record.bump.headers, record.bump.headers_gone) if record.bump else ([], [])
    copies = [path + " (gone from torch)" * (path in gone) for path in headers]
    refresh = f"To do in executorch: refresh {plural(len(copies), 'copied torch header')}"
    return _filled(
        Section("stale entries", entries, "stale: ", 5, "bad"),
        Section("stale waivers", waivers, "stale: ", 3, "doubt"),
        Section("signal-to-noise ratios", _snr_lines(record), "snr_db: ", 12, None),
        *_moved_cells(record),
        Section("changes in passing cells", changes, "moved on ", 4),
        *_moved_packages(record),
        Section(refresh, copies, "", 15),
        *_changed_code(record),
    )


def _changed_code(record: Record) -> list[Section]:
    """List what did not run of a bump's change, and the changed files that are not Python."""
    if not (bump := record.bump) or bump.syntax_errors:
        return []
    functions = [name_of(code) for code in bump.changed_code if not code.ran]
    lines = [
        f"{code.file}:{first}{f'-{last}' * (last > first)} in {code.function}"
        for code in bump.changed_code
        for first, last in code.unreached_lines
    ]
    untested, used = (
        [f"{file.file} ({file.kind})" for file in bump.changed_files if file.used is wanted]
        for wanted in (False, True)
    )
    return [
        Section("changed functions that did not run", functions, "function not run: ", 20, "doubt"),
        Section("changed lines that did not run", lines, "line not run: ", 20, "doubt"),
        Section("changed files that went untested", untested, "untested: ", 10, "doubt"),
        Section("changed files that were used", used, "", 5),
        Section("tests added for the change", bump.added_tests, "", 8),
    ]


def measures(record: Record) -> list[Section]:
    """Give the budgets and a bump's coverage in words. The HTML page shows them in more detail."""
    covered = []
    for flow, coverage in record.coverage.items() if record.command == "bump" else ():
        if shares := core_shares(record, [coverage]):
            missed = f" ({', '.join(coverage.unreached)})" if coverage.unreached else ""
            covered.append(f"{flow}: {shares}{missed}")
    budgets = [budget_use.summary(record, *each) for each in budget_use.moves(record).items()]
    return _filled(
        Section("budgets", budgets, "", 20), Section("coverage", covered, "", 20, width=150)
    )


def quantised_cells(record: Record) -> list[Result]:
    """Give the cells with an `snr_db`, except those of built-in suites, which are thousands."""
    entries = record.settings.suites
    names = [e.removeprefix("builtin:").strip() for e in entries if e.startswith("builtin:")]
    built_in = {s for name in (names if entries else ["core"]) for s in GROUPS.get(name, [name])}
    return [r for r in record.results if "snr_db" in r.metrics and r.suite not in built_in]


def _snr_lines(record: Record) -> list[str]:
    """Give the `snr_db` of each of the user's quantised cases on each pin, the lowest first."""
    cases = defaultdict(list)
    for result in quantised_cells(record):
        cases[f"{result.case} ({result.flow})"].append((result.metrics["snr_db"], result.pin))
    return [
        f"{case}: {', '.join(f'{ratio:.1f} dB on {pin}' for ratio, pin in ratios)}"
        for case, ratios in sorted(cases.items(), key=lambda item: min(item[1]))
    ]


def _filled(*sections: Section) -> list[Section]:
    return [section for section in sections if section.lines]


def _moved_cells(record: Record) -> Iterator[Section]:
    """List by kind the cells that are fixed, new or otherwise changed without being a cause."""
    results = record.results
    kinds = {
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
    return (Section(kind, [str(r.id) for r in found], most=2) for kind, found in kinds.items())


def _moved_packages(record: Record) -> Iterator[Section]:
    """List how each pin's other packages differ from the baseline's, likely suspects first."""
    for name, pin in record.pins.items():
        moves = [
            f"{package} {old or 'absent'} to {new or 'absent'}"
            for package, (old, new) in pin.package_changes.items()
            if package not in pin.loaded
        ]
        # Among many pins, nearly all packages differ, and a screen has no room for that.
        yield Section(f"other packages on {name}", moves, most=3 if len(record.pins) <= 3 else 0)
