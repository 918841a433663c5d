"""Lay the summary out for a terminal. It fits a screen, and counts what it leaves out."""

import io
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console, Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from harness.report.sections import Section
from harness.report.summary import EXPECTED, Card, Summary, totals
from harness.report.text import first_line, printable
from harness.results.record import Record, Status

_STYLES = {"bad": "red", "doubt": "yellow", "quiet": "", "good": "green"}
_MOST_IN_A_FILE = 50


def summary(record: Record, everything: bool = False) -> RenderableType:
    return _Screen(Summary(record), sys.maxsize if everything else 0).whole()


def plain_summary(record: Record) -> str:
    """Give a longer summary as plain text, for JUnit and the trace."""
    text = io.StringIO()
    console = Console(file=text, width=200, color_system=None)
    console.print(_Screen(Summary(record), _MOST_IN_A_FILE).whole(), soft_wrap=True)
    return text.getvalue().lstrip("\n")


def line(text: str, style: str = "") -> Text:
    """Make a line of text that rich prints as it is, without reading markup in it."""
    return Text(printable(text), style=style)


def some(lines: Sequence[Text], most: int, what: str = "") -> Iterator[Text]:
    """Yield the first `most` lines, and then one that counts the rest."""
    yield from lines[:most]
    if left := len(lines[most:]):
        yield line(f"  and {left:,} more {what}".rstrip() + " (--verbose shows all)", "dim")


def table(header: Iterable[Text], rows: Iterable[Iterable[Text]], gap: int = 1) -> Table:
    columns = [Column(name, overflow="fold") for name in header]
    made = Table(*columns, box=None, pad_edge=False, padding=(0, gap))
    for row in rows:
        made.add_row(*row)
    return made


def paragraphs(*parts: Iterable[RenderableType]) -> RenderableType:
    """Put an empty line before each part that has any lines."""
    return Group(*(each for part in map(list, parts) if part for each in (Text(), *part)))


class _Screen:
    """The summary laid out as terminal lines. `room` raises the limit on each list's length."""

    def __init__(self, summary: Summary, room: int) -> None:
        self.summary, self.room = summary, room

    def whole(self) -> RenderableType:
        summary = self.summary
        return paragraphs(
            [self.suites()],
            [*self.pins(), *self.sections(summary.notices)],
            self.causes(),
            [*self.sections(summary.findings + summary.measures), *self.snapshots()],
            self.verdict(),
        )

    def suites(self) -> Table:
        pins = self.summary.pins
        rows = [[line(""), *(line(pin.name, "bold") for pin in pins)]]
        for suite, tallies in self.summary.tallies.items():
            cells = (line(str(t), _STYLES[t.level] or "yellow") for t in tallies.values())
            rows.append([line(suite), *cells])
        rows.append([line("stability"), *(line(pin.stability, "bold") for pin in pins)])
        if len(pins) > len(rows):  # A screen has more room downwards.
            rows = [list(column) for column in zip(*rows, strict=True)]
        return table(rows[0], rows[1:], gap=2)

    def pins(self) -> Iterator[Text]:
        for pin in self.summary.pins:
            if pin.error:
                yield line(f"{pin.name}: could not be set up: {pin.error}", "red")
                continue
            yield line(f"{pin.name}{pin.role}: {', '.join(map(' '.join, pin.versions.items()))}")
            if pin.repeats:
                yield line(f"  {pin.repeats}")

    def sections(self, sections: list[Section]) -> Iterator[Text]:
        for section in sections:
            most, style = max(section.most, self.room), _STYLES[section.level or "quiet"]
            texts = [t if self.room else first_line(t, section.width) for t in section.lines]
            if section.label is not None:
                if not section.label:
                    yield line(f"{section.title}:", style)
                lines = [line((section.label or "  ") + text, style) for text in texts]
                yield from some(lines, most, section.title if section.label else "")
            elif most:
                more = f" and {len(texts) - most:,} more" if texts[most:] else ""
                yield line(f"{section.title}: {', '.join(texts[:most])}{more}", style)

    def causes(self) -> Iterator[Text]:
        for cards, most, others, show in (
            (self.summary.news, 5, "not shown", self.in_full),
            (self.summary.causes(Status.WAIVED), 5, "also waived", self.in_brief),
            (self.summary.causes(*EXPECTED), 3, "also failing as expected", self.in_brief),
        ):
            for card in cards[: max(most, self.room)]:
                yield from show(card)
            if left := cards[max(most, self.room) :]:
                yield line(f"  {others}: {totals(left)} (--verbose shows all)", "dim")

    def in_full(self, card: Card) -> Iterator[Text]:
        cause = card.cause
        blame = f", blame: {cause.blame}" if cause.blame else ""
        yield Text.assemble(
            line(f"{cause.status}: {card.name}", f"bold {_STYLES[card.level]}"),
            line(f" ({card.cells} on {', '.join(cause.pins)}{blame})"),
        )
        message = cause.message if self.room else first_line(cause.message)
        yield from (line(f"  {detail}") for detail in (message, *card.details) if detail)
        yield from (line(f"  $ {command}", "cyan") for command in card.commands)

    def in_brief(self, card: Card) -> Iterator[Text]:
        reason = f": {first_line(card.example.waived)}" if card.example.waived else ""
        text = f"{card.cause.status}: {card.name} ({card.cells}, e.g. {card.example.case}){reason}"
        yield line(text, _STYLES[card.level] or "dim")

    def snapshots(self) -> Iterator[Text]:
        diffs = []
        for result in self.summary.snapshots:
            lines = [
                line(f"  {text}", {"+": "green", "-": "red"}.get(text[:1], ""))
                for text in str(result.snapshot_diff).splitlines()
            ]
            title = line(f"changed snapshot: {result.id}", "red")
            diffs.append(Text("\n").join([title, *some(lines, max(14, self.room), "lines")]))
        yield from some(diffs, max(1, self.room), "changed snapshots")

    def verdict(self) -> Iterator[Text]:
        summary, record = self.summary, self.summary.record
        advice = filter(None, [summary.how_to_accept, summary.how_to_waive])
        yield from (line(text, "dim") for text in advice)
        headline = line(record.headline, f"bold {_STYLES[summary.level]}")
        yield Text.assemble(headline, line(f" ({summary.cost})"))
        yield from (line(f"  {detail}") for detail in record.verdict_details)
        yield from map(line, summary.next_steps)
