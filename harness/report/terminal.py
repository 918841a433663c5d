"""The summary that ends a run. It fits a screen, and counts what it leaves out."""

import io
import sys
from collections.abc import Iterator, Sequence
from typing import TypeVar

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from harness.report import budgets, headers, overview
from harness.report.commands import commands_for
from harness.report.text import first_line, landing_order, percent, printable
from harness.results.record import Cause, Record, Status
from harness.results.wording import plural

T = TypeVar("T")
_LEVELS = {"bad": "red", "doubt": "yellow", "quiet": "yellow", "good": "green"}
_COLOURS = {Status.REGRESSED: "red", Status.FAILING: "red", Status.FLAKY: "yellow"}
_DIFF_LINES = 14
_MOST_IN_A_FILE = 50


def summary(record: Record, everything: bool = False) -> RenderableType:
    return _summary(_View(record, sys.maxsize if everything else 0))


def _summary(view: "_View") -> RenderableType:
    sections: list[list[RenderableType]] = [
        [view.suites()],
        list(view.pins()),
        list(view.causes()),
        list(view.upkeep()),
        list(view.movement()),
        list(view.headers()),
        list(view.conclusion()),
    ]
    return Group(*(part for section in sections if section for part in (Text(), *section)))


def plain_summary(record: Record) -> str:
    """A longer summary as text, for the formats that have no place of their own for all of it."""
    text = io.StringIO()
    console = Console(file=text, width=200, color_system=None)
    console.print(_summary(_View(record, _MOST_IN_A_FILE)), soft_wrap=True)
    return text.getvalue().lstrip("\n")


def _line(text: str, style: str = "") -> Text:
    """Text from a case never passes through markup."""
    return Text(printable(text), style=style)


def _in_brief(cause: Cause) -> str:
    cells = f"{plural(cause.cells, 'cell')}, e.g. {cause.example.case}"
    return f"{cause.status}: {overview.cause_name(cause)} ({cells})"


class _View:
    def __init__(self, record: Record, room: int) -> None:
        """Each list may have `room` items, where that is more than a screen has room for."""
        self.record, self.room = record, room
        self.results = {result.id: result for result in record.results}

    def some(self, items: Sequence[T], most: int) -> Sequence[T]:
        return items[: max(most, self.room)]

    def rest(self, items: Sequence[object], most: int, what: str) -> Iterator[Text]:
        if left := len(items) - len(self.some(items, most)):
            yield _line(f"  and {left:,} more {what} (--verbose shows all)", "dim")

    def suites(self) -> Table:
        groups = overview.suite_tallies(self.record)
        pins = list(self.record.pins)
        tallies = {
            (suite, pin): _line(str(tally), _LEVELS[tally.level])
            for suite, by_pin in groups.items()
            for pin, tally in by_pin.items()
        }
        for name, pin in self.record.pins.items():
            tallies["stability", name] = _line(percent(pin.stability), "bold")
        rows, columns = [*groups, "stability"], pins
        if len(pins) > len(rows) + 1:  # A screen has more room downwards.
            rows, columns = columns, rows
            tallies = {(column, row): text for (row, column), text in tallies.items()}
        headers = [Column(_line(name), overflow="fold") for name in ("", *columns)]
        table = Table(*headers, box=None, pad_edge=False, padding=(0, 2))
        for row in rows:
            table.add_row(_line(row), *(tallies[row, column] for column in columns))
        return table

    def pins(self) -> Iterator[Text]:
        record = self.record
        for name, pin in record.pins.items():
            if pin.error:
                yield _line(f"{name}: could not be set up: {pin.error}", "red")
                continue
            role = " (baseline)" if name == record.baseline and len(record.pins) > 1 else ""
            packages = ", ".join(f"{package} {pin.describe(package)}" for package in pin.loaded)
            yield _line(f"{name}{role}: {packages}")
            if repeats := overview.repeats(record, name):
                yield _line(f"  {repeats}")
            yield from (_line(f"  warning: {note}", "yellow") for note in pin.notes)
        replays = overview.replays(record)
        yield from (_line(f"replayed: {line}") for line in self.some(replays, 4))
        yield from self.rest(replays, 4, "replays")
        for note in self.some(record.notes, 8):
            yield _line(f"note: {first_line(note, 400)}", "yellow")
        yield from self.rest(record.notes, 8, "notes")

    def causes(self) -> Iterator[Text]:
        causes = overview.shown_causes(self.record)
        waived = [cause for cause in causes if cause.status is Status.WAIVED]
        quiet = [cause for cause in causes if cause.status in overview.QUIET]
        loud = [cause for cause in causes if cause.status not in (Status.WAIVED, *overview.QUIET)]
        for cause in self.some(loud, 5):
            yield from self.cause(cause)
        yield from self.other_causes(loud, 5, "not shown")
        for cause in self.some(waived, 5):
            reason = first_line(self.results[cause.example].waived)
            yield _line(f"{_in_brief(cause)}: {reason}", "yellow")
        yield from self.other_causes(waived, 5, "also waived")
        yield from (_line(_in_brief(cause), "dim") for cause in self.some(quiet, 3))
        yield from self.other_causes(quiet, 3, "also failing as expected")

    def other_causes(self, causes: list[Cause], most: int, what: str) -> Iterator[Text]:
        if left := causes[len(self.some(causes, most)) :]:
            yield _line(f"  {what}: {overview.totals(left)} (--verbose shows all)", "dim")

    def cause(self, cause: Cause) -> Iterator[Text]:
        example = self.results[cause.example]
        blame = f", blame: {cause.blame}" if cause.blame else ""
        colour = _COLOURS.get(cause.status, "")
        yield Text.assemble(
            _line(f"{cause.status}: {overview.cause_name(cause)}", f"bold {colour}"),
            _line(f" ({overview.cause_cells(cause)} on {', '.join(cause.pins)}{blame})"),
        )
        message = printable(cause.message or "") if self.room else first_line(cause.message)
        for detail in (message, *overview.cause_details(cause, example)):
            if detail:
                yield _line(f"  {detail}")
        yield from (_line(f"  $ {command}", "cyan") for command in commands_for(self.record, cause))

    def upkeep(self) -> Iterator[Text]:
        for stale in self.some(self.record.stale, 5):
            yield _line(f"stale: {overview.stale_entry(stale)}", "red")
        yield from self.rest(self.record.stale, 5, "stale entries")
        waivers = overview.stale_waivers(self.record)
        yield from (_line(f"stale: {line}", "yellow") for line in self.some(waivers, 3))
        yield from self.rest(waivers, 3, "stale waivers")
        changed = [result for result in self.record.results if result.snapshot_diff]
        for result in self.some(changed, 1):
            yield _line(f"changed snapshot: {result.id}", "red")
            lines = str(result.snapshot_diff).splitlines()
            for line in self.some(lines, _DIFF_LINES):
                yield _line(f"  {line}", {"+": "green", "-": "red"}.get(line[:1], ""))
            yield from self.rest(lines, _DIFF_LINES, "lines")
        yield from self.rest(changed, 1, "changed snapshots")
        if self.record.stale or changed:
            yield _line(overview.ACCEPT)

    def headers(self) -> Iterator[Text]:
        if lines := headers.lines(self.record):
            yield _line(headers.title(lines), "yellow")
            yield from (_line(f"  {line}") for line in self.some(lines, 15))
            yield from self.rest(lines, 15, "headers")

    def movement(self) -> Iterator[Text]:
        record = self.record
        for what, results in overview.movement(record).items():
            shown = self.some(results, 2)
            more = f" and {len(results) - len(shown):,} more" if shown != results else ""
            yield _line(f"{what}: {', '.join(str(result.id) for result in shown)}{more}")
        yield from (_line(first_line(line, 400)) for line in budgets.summaries(record))
        for change in self.some(record.changes, 4):
            what = f"{first_line(change.description, 100)} ({plural(change.cells, 'cell')})"
            yield _line(f"moved on {change.pin}: {what}")
        yield from self.rest(record.changes, 4, "changes in passing cells")
        for name, pin in record.pins.items():
            moves = overview.package_moves(pin)
            if moves and (self.room or len(record.pins) <= 3):
                shown_moves = self.some(moves, 3)
                more = f" and {len(moves) - len(shown_moves)} more" if shown_moves != moves else ""
                yield _line(f"other packages on {name}: {', '.join(shown_moves)}{more}", "dim")

    def conclusion(self) -> Iterator[Text]:
        record = self.record
        for flow, line in overview.coverage(record, max(3, self.room)).items():
            yield _line(f"{flow}: {line}", "dim")
        if overview.can_waive(record):
            yield _line(overview.WAIVE, "dim")
        if order := landing_order(record):
            yield _line(order)
        cost = overview.cost(record)
        colour = {0: "green", 1: "red"}.get(record.exit_code, "yellow")
        yield Text.assemble(_line(record.headline, f"bold {colour}"), _line(f" ({cost})"))
        yield from (_line(f"  {line}") for line in record.verdict_details)
        if written := overview.written(record):
            yield _line(written)
