"""Lay the summary out for a pull request or a job: the verdict, the news, and the rest folded."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from harness.pins.model import PACKAGES
from harness.report.gfm import block, code, folded, prose, table
from harness.report.sections import Section
from harness.report.summary import EXPECTED, Card, PinRow, Summary, totals
from harness.report.text import capital, excerpt
from harness.results.record import Record, Result, Status
from harness.results.wording import plural

T = TypeVar("T")
LIMIT = 60_000
"""The most bytes in a file. A comment may have 65,536 characters, and a workflow adds a few."""

# How many items to show of the news, and of every other list. The first pair that fits is used.
_ALLOWANCES = ((20, 20), (20, 10), (20, 5), (10, 3), (5, 2), (2, 1), (1, 0), (0, 0))
# What is not folded has to fit a screen: this many causes in full, or else this many lines a list.
_OPEN_CAUSES, _OPEN_LINES = 2, 5
_MOST_COLUMNS = 8
_LONGEST_COMMAND = 2000
_MARKS = {"good": "✅", "bad": "❌", "doubt": "⚠️"}


def render(record: Record) -> str:
    summary = Summary(record)
    for news, others in _ALLOWANCES:
        text = "\n\n".join(_parts(summary, news, others)) + "\n"
        if len(text.encode()) <= LIMIT:
            break
    return text


def _parts(summary: Summary, news: int, others: int) -> Iterator[str]:
    record, lines = summary.record, min(news, _OPEN_LINES)
    yield f"## {_MARKS[summary.level]} {prose(record.headline)}"
    yield from _bullets([capital(prose(x)) for x in record.verdict_details], news, "details")
    if moves := [f"{prose(p)} {code(a)} → {code(b)}" for p, (a, b) in summary.moves.items()]:
        yield f"Bump of {code(record.baseline)}: {', '.join(moves[:_OPEN_LINES])}."
    yield from (f"**{prose(step)}**" for step in summary.next_steps)
    broken = [pin for pin in summary.pins if pin.error]
    yield from _some(broken, news, "pins that could not be set up", _broken_pin)
    yield from _open(summary.notices, others)

    causes = [card for card in summary.news if card.cause.status is not Status.FLAKY]
    in_full = _some(causes, news, "new causes", _cause)
    if len(causes) <= _OPEN_CAUSES:
        yield from in_full
    else:
        yield table(["Status", "Cause", "Cells", "Blame", "Example"], map(_row, causes[:lines]))
        yield folded(f"Details and commands: {totals(causes)}", in_full)
    waived = [
        f"Waived: {code(card.name, 100)} in {card.cells}: {prose(card.example.waived or '', 200)}"
        for card in summary.causes(Status.WAIVED)
    ]
    yield from _bullets(waived, lines, "waived causes")
    yield from _open([each for each in summary.findings if each.level != "quiet"], 5 * others)
    if summary.snapshots:
        diffs = _some(summary.snapshots, lines, "changed snapshots", _snapshot)
        yield folded(f"Changed snapshots: {len(summary.snapshots):,}", diffs)
    yield from filter(None, [summary.how_to_waive, summary.how_to_accept])

    tables = [*_pins(summary.pins, news), *_suites(summary, others)]
    if causes or record.command == "bump" or len(summary.tallies) + len(summary.pins) > 12:
        yield folded("Pins and suites", tables)
    else:
        yield from ("### Pins and suites", *tables)
    for meaning in (Status.WAIVED, Status.FLAKY, *EXPECTED):
        if cards := summary.causes(meaning):
            most = min(others, _OPEN_LINES) if meaning in EXPECTED else others
            title = f"{meaning.capitalize()}: {totals(cards)}"
            yield folded(title, _some(cards, most, f"{meaning} causes", _cause))
    for section in (*summary.findings, *summary.measures):
        if section.level == "quiet":
            title = f"{capital(section.title)}: {len(section.lines):,}"
            yield folded(title, _bullets(list(map(prose, section.lines)), others, "lines"))
    yield f"Run {code(record.id)} ({summary.cost}). `harness report --html FILE` shows every cell."


def _open(sections: list[Section], most: int) -> Iterator[str]:
    """Show the first few lines of each section, and fold up to `most` more."""
    for section in sections:
        lines = [capital(prose(f"{section.label}{line}")) for line in section.lines]
        shown = min(most, _OPEN_LINES)
        yield from _bullets(lines[:shown], shown, section.title)
        if rest := lines[shown:]:
            yield folded(f"More {section.title}: {len(rest):,}", _bullets(rest, most, "lines"))


def _broken_pin(pin: PinRow) -> str:
    return f"### {code(pin.name)} could not be set up\n\n{block(excerpt(pin.error, 20))}"


def _snapshot(result: Result) -> str:
    return f"In {code(str(result.id))}:\n\n{block(excerpt(result.snapshot_diff, 30), 'diff')}"


def _row(card: Card) -> list[str]:
    status, blame = card.cause.status.capitalize(), prose(card.cause.blame or "")
    return [status, code(card.name, 100), card.cells, blame, code(card.example.case, 60)]


def _cause(card: Card) -> str:
    cause, commands = card.cause, card.commands
    pins = ", ".join(code(pin, 60) for pin in cause.pins[:_MOST_COLUMNS])
    if more := cause.pins[_MOST_COLUMNS:]:
        pins += f" and {len(more)} more"
    blame = f", blame: **{prose(cause.blame)}**" if cause.blame else ""
    parts = [
        f"### {cause.status.capitalize()}: {code(card.name)}",
        f"{card.cells} on {pins}{blame}",
        block("\n".join([excerpt(cause.message, 6), "", *(excerpt(d, 1) for d in card.details)])),
    ]
    # A command is given whole or not at all, since a part of one would do something else.
    if whole := [c for c in commands if len(c) <= _LONGEST_COMMAND and c in block(c)]:
        parts.append(block("\n".join(whole), "sh"))
    if missing := len(commands) - len(whole):
        parts.append(f"_Left out: {plural(missing, 'command')} that cannot be shown whole._")
    return "\n\n".join(parts)


def _pins(pins: list[PinRow], most: int) -> Iterator[str]:
    if rows := [
        [code(p.name, 60) + p.role, *(code(p.versions.get(x, "?")) for x in PACKAGES), p.stability]
        for p in pins[:most]
    ]:
        yield table(["Pin", *PACKAGES, "Stability"], rows)
    yield from _left_out(pins, most, "pins")
    repeats = [f"{code(pin.name, 60)}: {pin.repeats}" for pin in pins if pin.repeats]
    yield from _bullets(repeats, most, "pass rates")


def _suites(summary: Summary, most: int) -> Iterator[str]:
    rows = [
        [code(suite, 80), *(f"**{t}**" if t.level == "bad" else str(t) for t in tallies.values())]
        # Where there is no room for all, those in trouble are the ones to keep.
        for suite, tallies in sorted(
            summary.tallies.items(), key=lambda row: all(t.level != "bad" for t in row[1].values())
        )
    ]
    if rows[:most]:
        header = ["Passed", *(code(pin.name, 60) for pin in summary.pins[:_MOST_COLUMNS])]
        yield table(header, (row[: len(header)] for row in rows[:most]))
        yield from _left_out(summary.pins, _MOST_COLUMNS, "pins' columns")
    yield from _left_out(rows, most, "suites")


def _some(items: Sequence[T], most: int, what: str, show: Callable[[T], str]) -> Iterator[str]:
    yield from map(show, items[:most])
    yield from _left_out(items, most, what)


def _bullets(lines: Sequence[str], most: int, what: str) -> Iterator[str]:
    if lines[:most]:
        # A line that starts as "1. " does would become a list of its own.
        yield "\n".join("- " + re.sub(r"^(\d+)(?=[.)](\s|$))", r"\1\\", x) for x in lines[:most])
    yield from _left_out(lines, most, what)


def _left_out(items: Sequence[object], most: int, what: str) -> Iterator[str]:
    if len(items) > most:
        yield f"_Left out: {len(items) - most:,} of {len(items):,} {what}._"
