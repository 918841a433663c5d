"""A pull request's comment or a job's summary: the verdict, what is new, then the rest, folded."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from harness.report import budgets, headers, overview
from harness.report.commands import commands_for
from harness.report.gfm import block, code, folded, prose, table
from harness.report.text import excerpt, landing_order, percent
from harness.results.record import Cause, Record, Result, Status
from harness.results.wording import plural

T = TypeVar("T")
LIMIT = 60_000
"""In bytes. A comment may have 65,536 characters, and a workflow adds a few of its own."""

# How many of the news, and of everything else, to show. The first pair that fits is taken.
_ALLOWANCES = ((20, 20), (20, 10), (20, 5), (10, 3), (5, 2), (2, 1), (1, 0), (0, 0))
# What is not folded has to fit a screen: this many causes in full, or else this many lines a list.
_OPEN_CAUSES, _OPEN_LINES = 2, 5
_MOST_QUIET_CAUSES = 5
_MOST_COLUMNS = 8
_LONGEST_COMMAND = 2000
_MARKS = {0: "✅", 1: "❌"}


def render(record: Record) -> str:
    page = _Page(record)
    for page.news, page.others in _ALLOWANCES:
        text = "\n\n".join(page.parts()) + "\n"
        if len(text.encode()) <= LIMIT:
            break
    return text


def _commands(record: Record, cause: Cause) -> Iterator[str]:
    """A command is given whole or not at all, since a part of one would do something else."""
    commands = commands_for(record, cause)
    if whole := [c for c in commands if len(c) <= _LONGEST_COMMAND and c in block(c)]:
        yield block("\n".join(whole), "sh")
    if whole != commands:
        missing = plural(len(commands) - len(whole), "command")
        yield f"_Left out: {missing} that cannot be shown whole._"


def _some(items: Sequence[T], most: int, what: str, show: Callable[[T], str]) -> Iterator[str]:
    yield from map(show, items[:most])
    yield from _left_out(items, most, what)


def _bullets(lines: Sequence[str], most: int, what: str) -> Iterator[str]:
    if lines[:most]:
        yield "\n".join(f"- {line}" for line in lines[:most])
    yield from _left_out(lines, most, what)


def _left_out(items: Sequence[object], most: int, what: str) -> Iterator[str]:
    if len(items) > most:
        yield f"_Left out: {len(items) - most:,} of {len(items):,} {what}._"


class _Page:
    def __init__(self, record: Record) -> None:
        self.record = record
        self.results = {result.id: result for result in record.results}
        self.tallies = overview.suite_tallies(record)
        self.movement = overview.movement(record)
        self.news = self.others = 0

    def parts(self) -> Iterator[str]:
        record = self.record
        yield f"## {_MARKS.get(record.exit_code, '⚠️')} {prose(record.headline)}"
        details = [prose(line) for line in record.verdict_details]
        yield from _bullets(details, self.news, "details of the verdict")
        yield from self.context()
        groups: dict[Status, list[Cause]] = {meaning: [] for meaning in Status}
        for cause in overview.shown_causes(record):
            groups[cause.status].append(cause)
        news = groups[Status.REGRESSED] + groups[Status.FAILING] + groups[Status.ERROR]
        yield from self.new_causes(news)
        waived = [self.waived(cause) for cause in groups[Status.WAIVED]]
        yield from _bullets(waived, self.lines, "waived causes")
        yield from self.upkeep()
        if stale := [code(line) for line in headers.lines(record)]:
            yield folded(headers.title(stale), _bullets(stale, 2 * self.others, "headers"))
        tables = [*self.pins(), *self.suites()]
        if news or record.command == "bump" or len(self.tallies) + len(record.pins) > 12:
            yield folded("Pins and suites", tables)
        else:
            yield from ("### Pins and suites", *tables)
        for meaning in (Status.WAIVED, Status.FLAKY, *overview.QUIET):
            if causes := groups[meaning]:
                most = min(self.others, _MOST_QUIET_CAUSES if meaning in overview.QUIET else 20)
                title = f"{meaning.capitalize()}: {overview.totals(causes)}"
                yield folded(title, _some(causes, most, f"{meaning} causes", self.cause))
        yield from self.differences()
        yield (
            f"Run {code(record.id)} ({overview.cost(record)}). "
            "`harness report --html FILE` shows every cell."
        )

    @property
    def lines(self) -> int:
        return min(self.news, _OPEN_LINES)

    def new_causes(self, causes: list[Cause]) -> Iterator[str]:
        in_full = _some(causes, self.news, "new causes", self.cause)
        if len(causes) <= _OPEN_CAUSES:
            yield from in_full
        else:
            rows = [
                [
                    cause.status.capitalize(),
                    code(overview.cause_name(cause), 100),
                    overview.cause_cells(cause),
                    prose(cause.blame or ""),
                    code(cause.example.case, 60),
                ]
                for cause in causes[: self.lines]
            ]
            yield table(["Status", "Cause", "Cells", "Blame", "Example"], rows)
            yield folded(f"Details and commands: {overview.totals(causes)}", in_full)
        if overview.can_waive(self.record):
            yield overview.WAIVE

    def waived(self, cause: Cause) -> str:
        name, reason = overview.cause_name(cause), self.results[cause.example].waived or ""
        return f"Waived: {code(name, 100)} in {plural(cause.cells, 'cell')}: {prose(reason, 200)}"

    def context(self) -> Iterator[str]:
        record = self.record
        if record.bump:
            moves = [
                f"{prose(package)} {code(old)} → {code(new)}"
                for package, (old, new) in list(record.bump.moves.items())[:_OPEN_LINES]
            ]
            yield f"Bump of {code(record.baseline)}: {', '.join(moves)}."
        for sentence in (landing_order(record), overview.written(record)):
            if sentence:
                yield f"**{prose(sentence)}**"
        broken = [(name, pin.error) for name, pin in record.pins.items() if pin.error]
        yield from _some(
            broken,
            self.news,
            "pins that could not be set up",
            lambda pin: f"### {code(pin[0])} could not be set up\n\n{block(excerpt(pin[1], 20))}",
        )
        notes = [
            f"Warning on {code(name)}: {prose(note)}"
            for name, pin in record.pins.items()
            for note in pin.notes
        ]
        notes += [f"Replayed: {prose(line)}" for line in overview.replays(record)]
        notes += [f"Note: {prose(note)}" for note in record.notes]
        yield from _bullets(notes, min(self.others, _OPEN_LINES), "notes")

    def cause(self, cause: Cause) -> str:
        pins = ", ".join(code(pin, 60) for pin in cause.pins[:_MOST_COLUMNS])
        if more := cause.pins[_MOST_COLUMNS:]:
            pins += f" and {len(more)} more"
        blame = f", blame: **{prose(cause.blame)}**" if cause.blame else ""
        details = overview.cause_details(cause, self.results[cause.example])
        parts = [
            f"### {cause.status.capitalize()}: {code(overview.cause_name(cause))}",
            f"{overview.cause_cells(cause)} on {pins}{blame}",
            block("\n".join([excerpt(cause.message, 6), "", *(excerpt(d, 1) for d in details)])),
            *_commands(self.record, cause),
        ]
        return "\n\n".join(parts)

    def upkeep(self) -> Iterator[str]:
        def snapshot(result: Result) -> str:
            return f"In {code(str(result.id))}:\n\n" + block(
                excerpt(result.snapshot_diff, 30), "diff"
            )

        if stale := [code(overview.stale_entry(entry), 500) for entry in self.record.stale]:
            yield "### Stale entries"
            yield from _bullets(stale, self.lines, "stale entries")
        waivers = [f"Stale: {code(line, 500)}" for line in overview.stale_waivers(self.record)]
        yield from _bullets(waivers, self.lines, "stale waivers")
        if changed := [result for result in self.record.results if result.snapshot_diff]:
            diffs = _some(changed, self.lines, "changed snapshots", snapshot)
            yield folded(f"Changed snapshots: {len(changed):,}", diffs)
        if stale or changed:
            yield overview.ACCEPT

    def pins(self) -> Iterator[str]:
        record = self.record
        names = list(record.pins)
        rows, repeats = [], []
        for name in names[: self.news]:
            pin = record.pins[name]
            role = " (baseline)" if name == record.baseline and len(names) > 1 else ""
            sources = (code(pin.describe(package)) for package in ("torch", "executorch"))
            rows.append([code(name, 60) + role, *sources, percent(pin.stability)])
            if line := overview.repeats(record, name):
                repeats.append(f"{code(name, 60)}: {line}")
        if rows:
            yield table(["Pin", "torch", "executorch", "Stability"], rows)
        yield from _left_out(names, self.news, "pins")
        yield from _bullets(repeats, self.news, "pass rates")

    def suites(self) -> Iterator[str]:
        pins = list(self.record.pins)
        # Where there is no room for all, those in trouble are the ones to keep.
        suites = sorted(
            self.tallies, key=lambda s: all(t.level != "bad" for t in self.tallies[s].values())
        )
        rows = [
            [code(suite, 80)]
            + [
                f"**{tally}**" if tally.level == "bad" else str(tally)
                for tally in list(self.tallies[suite].values())[:_MOST_COLUMNS]
            ]
            for suite in suites[: self.others]
        ]
        if rows:
            yield table(["Passed", *(code(pin, 60) for pin in pins[:_MOST_COLUMNS])], rows)
            yield from _left_out(pins, _MOST_COLUMNS, "pins' columns")
        yield from _left_out(suites, self.others, "suites")

    def differences(self) -> Iterator[str]:
        record = self.record
        sections = {
            what.capitalize(): ([code(str(result.id)) for result in results], "cells")
            for what, results in self.movement.items()
        }
        changes = [code(change, 500) for change in overview.changes(record)]
        sections["Budgets"] = ([code(line, 500) for line in budgets.summaries(record)], "budgets")
        sections["Changes in passing cells"] = (changes, "changes")
        sections["Package differences"] = (
            [
                f"On {code(name, 60)}: {code(move)}"
                for name, pin in record.pins.items()
                for move in overview.package_moves(pin)
            ],
            "package differences",
        )
        for title, (lines, what) in sections.items():
            if lines:
                yield folded(f"{title}: {len(lines):,}", _bullets(lines, self.others, what))
        if covered := overview.coverage(record, self.others):
            lines = [f"{code(flow, 60)}: {prose(line, 1000)}" for flow, line in covered.items()]
            yield folded("Coverage", _bullets(lines, self.others, "flows"))
