"""What the HTML page needs to search, filter, sort and list its cells."""

from collections import defaultdict

import msgspec

from harness.report import overview
from harness.report.html_causes import Card
from harness.report.html_texts import Texts
from harness.report.text import printable
from harness.results.causes import status
from harness.results.record import CellId, Outcome, Record, Result, Status

_STATUSES = [*Status, None]


def ranked(record: Record) -> list[Result]:
    """Put the most pressing cells first."""

    def rank(result: Result) -> tuple[int, int]:
        level = overview.LEVELS.index(overview.level(record, result))
        return level, _STATUSES.index(status(record, result))

    return sorted(record.results, key=rank)


def cell_index(record: Record, cells: list[Result], cards: list[Card]) -> str:
    """Give JSON that is safe inside a script element, with a list of values for each field."""
    texts = Texts()
    words: dict[str, list[int]] = defaultdict(list)
    for result in cells:
        for name, word in _words(record, result).items():
            words[name].append(texts.number(word))
    causes: dict[CellId, list[int]] = defaultdict(list)
    for card in cards:
        for result in card.members:
            causes[result.id].append(texts.number(card.name))
    index = {
        "pins": [printable(name) for name in record.pins],
        "levels": overview.LEVELS,
        "words": words,
        "figures": {"error": list(map(_error, cells)), "time": list(map(_seconds, cells))},
        "causes": [causes.get(result.id, []) for result in cells],
        "texts": texts.in_order(),
    }
    return msgspec.json.encode(index).decode().replace("<", "\\u003c")


def _words(record: Record, result: Result) -> dict[str, str | None]:
    """A column and its filter show the same field, so they cannot use different words."""
    meaning = status(record, result)
    operators = {name for counts in result.operators.values() for name in counts}
    return {
        "level": overview.level(record, result),
        "pin": result.pin,
        "suite": result.suite,
        "case": result.case,
        "flow": result.flow,
        "outcome": result.outcome,
        "verdict": result.verdict,
        "status": meaning or ("changed snapshot" if result.snapshot_diff else None),
        "signature": result.signature or (meaning and result.outcome),  # As its cause is named.
        "culprit": result.culprit,
        "message": result.message,
        "operators": " ".join(sorted(operators)),
    }


def _error(result: Result) -> float | str | None:
    """JSON has no infinity, so that is a word, which the script's `Number` reads."""
    if not (error := result.error):
        return None
    if error.non_finite:
        return "Infinity"
    if not error.max_abs and result.outcome is not Outcome.PASSED:
        return None  # What is wrong has no distance, such as a shape.
    return float(f"{error.max_abs:.2g}")


def _seconds(result: Result) -> float | None:
    """Take the longest attempt, so that a retry does not make a cell look slow."""
    longest = max((attempt.seconds for attempt in result.attempts), default=0.0)
    return round(longest or sum(result.times.values()), 3) or None
