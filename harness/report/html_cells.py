"""What the HTML page needs to search, filter, sort and list its cells."""

import msgspec

from harness.report import overview
from harness.report.html_causes import Card
from harness.report.html_texts import Texts
from harness.report.text import printable
from harness.results.causes import status
from harness.results.culprits import cause_signature
from harness.results.record import CellId, Outcome, Record, Result, Status

_STATUSES = [*Status, None]
_WORDS = (
    *("level", "pin", "suite", "case", "flow", "outcome", "verdict", "status"),
    *("signature", "culprit", "message", "operators"),
)


def ranked(record: Record) -> list[Result]:
    """Put the most pressing cells first. The page adds those that were not run at the end."""

    def rank(result: Result) -> tuple[int, int]:
        level = overview.LEVELS.index(overview.level(record, result))
        return level, _STATUSES.index(status(record, result))

    return sorted(record.results, key=rank)


def cell_index(record: Record, cells: list[Result], cards: list[Card]) -> str:
    """Give JSON that is safe inside a script element, with a list of values for each field."""
    texts = Texts()
    rows = [*(_words(record, result) for result in cells), *map(_not_run, record.not_run)]
    blanks = [None] * len(record.not_run)
    causes = {result.id: card.name for card in cards for result in card.members}
    words = {name: [row.get(name) for row in rows] for name in _WORDS}
    words["cause"] = [*(causes.get(result.id) for result in cells), *blanks]
    index = {
        "pins": [printable(name) for name in record.pins],
        "levels": overview.LEVELS,
        "words": {name: list(map(texts.number, values)) for name, values in words.items()},
        "figures": {
            "error": [*map(_error, cells), *blanks],
            "time": [*map(_seconds, cells), *blanks],
        },
        "texts": texts.in_order(),
    }
    return msgspec.json.encode(index).decode().replace("<", "\\u003c")


def _place(cell: CellId) -> dict[str, str | None]:
    suite = cell.case.partition("::")[0]
    return {"pin": cell.pin, "suite": suite, "case": cell.case, "flow": cell.flow}


def _not_run(cell: CellId) -> dict[str, str | None]:
    return {**_place(cell), "level": "doubt", "outcome": "not run"}


def _words(record: Record, result: Result) -> dict[str, str | None]:
    """A column and its filter show the same field, so they cannot use different words."""
    meaning = status(record, result)
    operators = {name for counts in result.operators.values() for name in counts}
    return {
        **_place(result.id),
        "level": overview.level(record, result),
        "outcome": result.outcome,
        "verdict": result.verdict,
        "status": meaning or ("changed snapshot" if result.snapshot_diff else None),
        "signature": cause_signature(result) if meaning else result.signature,
        "culprit": result.culprit,
        "message": result.message or result.regression,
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
