"""The causes of the HTML page, each with the cells that it holds."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from harness.report import overview
from harness.report.commands import commands_for
from harness.report.html_texts import unaltered
from harness.report.text import printable
from harness.results.causes import cause_by_cell, status
from harness.results.record import Cause, CellId, Record, Result, Status


@dataclass(frozen=True)
class Card:
    """`name` is the cause's value in the filter. `counts` divides its cells by their status."""

    cause: Cause
    name: str
    level: overview.Level
    example: Result
    members: list[Result]
    counts: dict[Status, int]
    commands: list[str]


def cards(record: Record) -> list[Card]:
    results = {result.id: result for result in record.results}
    members: dict[CellId, list[Result]] = defaultdict(list)
    for cell, cause in cause_by_cell(record).items():
        members[cause.example].append(results[cell])
    return [
        Card(
            cause=cause,
            name=name,
            level=_level(record, cause),
            example=results[cause.example],
            members=members[cause.example],
            counts=_counts(record, members[cause.example]),
            commands=unaltered(commands_for(record, cause)),
        )
        for cause, name in zip(record.causes, _names(record.causes), strict=True)
    ]


def groups(record: Record, every: list[Card]) -> dict[Status | None, list[Card]]:
    """The pressing causes come first, under None. The others are grouped by their status."""
    shown = {cause.example for cause in overview.shown_causes(record)}
    found: dict[Status | None, list[Card]] = defaultdict(list)
    for card in every:
        meaning = card.cause.status
        if card.cause.example in shown:
            found[meaning if meaning in (Status.WAIVED, *overview.QUIET) else None].append(card)
    return found


def _names(causes: list[Cause]) -> Iterator[str]:
    """Number the causes whose words are all the same, so that each name is unique."""
    seen: Counter[str] = Counter()
    for cause in causes:
        name = printable(overview.cause_name(cause))
        name += " (waived)" if cause.status is Status.WAIVED else ""
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name} ({seen[name]})"


def _counts(record: Record, members: list[Result]) -> dict[Status, int]:
    counts = Counter(status(record, result) for result in members)
    return {meaning: counts[meaning] for meaning in Status if counts[meaning]}


def _level(record: Record, cause: Cause) -> overview.Level:
    if overview.blocks(record, cause.status):
        return "bad"
    return "quiet" if cause.status in overview.QUIET else "doubt"
