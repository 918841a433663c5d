"""The causes of the HTML page, each with the cells that it holds."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from harness.report import overview
from harness.report.commands import commands_for
from harness.report.html_texts import unaltered
from harness.results.causes import status
from harness.results.record import Cause, Record, Result, Status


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
    members: dict[str, list[Result]] = defaultdict(list)
    for result in record.results:
        if status(record, result):
            members[result.signature or result.outcome].append(result)
    return [
        _card(record, cause, results[cause.example], members[cause.signature])
        for cause in record.causes
    ]


def groups(record: Record, every: list[Card]) -> dict[Status | None, list[Card]]:
    """The pressing causes come first, under None. The page folds the other groups."""
    shown = {id(cause) for cause in overview.shown_causes(record)}
    found: dict[Status | None, list[Card]] = defaultdict(list)
    for card in every:
        if id(card.cause) in shown:
            found[card.cause.status if card.level == "quiet" else None].append(card)
    return found


def _card(record: Record, cause: Cause, example: Result, members: list[Result]) -> Card:
    counts = Counter(status(record, result) for result in members)
    return Card(
        cause=cause,
        name=cause.signature,
        level=_level(record, cause),
        example=example,
        members=members,
        counts={meaning: counts[meaning] for meaning in Status if counts[meaning]},
        commands=unaltered(commands_for(record, cause)),
    )


def _level(record: Record, cause: Cause) -> overview.Level:
    if overview.blocks(record, cause.status):
        return "bad"
    return "quiet" if cause.status in overview.QUIET else "doubt"
