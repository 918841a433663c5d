"""The data of the HTML page's cells: an index to search and sort, and what an open cell shows."""

import base64
import functools
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec.structs import replace

from harness.expectations.snapshots import graph_diff
from harness.report.commands import commands_for
from harness.report.summary import Card, Summary, level
from harness.report.text import LEVELS, printable, raised_at
from harness.results.causes import status
from harness.results.coverage import operators_of
from harness.results.culprits import cause_signature
from harness.results.record import Cause, CellId, Outcome, Record, Result, Status, Verdict
from harness.results.wording import guilty_pass_diff, guilty_pass_sentence, lowered_sentence, plural

Titled = Iterable[tuple[str, str | None]]
_LONGEST_TEXT = 40_000
_STATUSES = [*Status, None]


class _TextNumbers(dict[str, int]):
    """A numbering of distinct texts, so that the page holds each text only once."""

    def number(self, text: str | None) -> int:
        return self.setdefault(text or "", len(self))

    def pairs(self, titled: Titled) -> list[int]:
        return [self.number(part) for pair in titled if pair[1] for part in pair]

    def json(self, **others: object) -> bytes:
        return msgspec.json.encode({**others, "texts": list(map(_bounded, self))})


def cell_data(summary: Summary) -> tuple[str, str]:
    """Give the index and the details of all cells, the most pressing first.

    The index is JSON that is safe inside a script element, with a list of values for each field.
    The details are compressed JSON in base64, which the script unpacks when it first opens a cell.
    There each cell has its commands, its facts and its blocks, the last two with their titles.
    """
    record, words, details = summary.record, _TextNumbers(), _TextNumbers()
    results = sorted(
        record.results,
        key=lambda r: (LEVELS.index(level(record, r)), _STATUSES.index(status(record, r))),
    )
    baseline = {result.id: before for before, result in record.pairs()}
    crossed = defaultdict(list)
    for result in record.bump.crossed_results if record.bump else []:
        crossed[result.case, result.flow].append(result)
    rows, insides = [], []
    for result in results:
        card = summary.card_of.get(result.id)
        key = ("", "") if result.pin == record.baseline else (result.case, result.flow)
        commands = list(map(details.number, unaltered(_commands(record, result, card))))
        facts, blocks = _facts(result, crossed[key]), _blocks(result, baseline[result.id])
        rows.append(_words(record, result, card))
        insides.append([commands, details.pairs(facts), details.pairs(blocks)])
    for cell in record.not_run:
        rows.append({**_place(cell), "level": "doubt", "outcome": "not run"})
        insides.append([[], details.pairs([("Not run", "The bump stopped at --maxfail.")]), []])
    _diff.cache_clear()
    fields = dict.fromkeys(["case", *(name for row in rows[:1] for name in row)])
    index = words.json(
        pins=[printable(name) for name in record.pins],
        versions=[[printable(" ".join(v)) for v in pin.versions.items()] for pin in summary.pins],
        levels=LEVELS,
        words={name: [words.number(row.get(name)) for row in rows] for name in fields},
        figures={"error": list(map(_error, results)), "time": list(map(_seconds, results))},
    )
    packed = base64.b64encode(zlib.compress(details.json(cells=insides)))
    return index.decode().replace("<", "\\u003c"), packed.decode()


def unaltered(commands: Iterable[str]) -> list[str]:
    """Keep only the commands that the page can show unchanged, since others would not work."""
    return [command for command in commands if _bounded(command) == command]


def _bounded(text: str) -> str:
    """Cut the middle out of a long text, since a traceback tells most at its end."""
    text, half = printable(text), _LONGEST_TEXT // 2
    if len(text) <= _LONGEST_TEXT:
        return text
    gap = f"[{len(text) - _LONGEST_TEXT:,} characters left out; the JSON record has them]"
    return f"{text[:half]}\n{gap}\n{text[-half:]}"


def _place(cell: CellId) -> dict[str, str | None]:
    suite = cell.suite
    return {"pin": cell.pin, "suite": suite, "case": cell.case, "flow": cell.flow}


def _words(record: Record, result: Result, card: Card | None) -> dict[str, str | None]:
    """Give a cell's searchable fields. A column and its filter read the same one."""
    meaning, watched = status(record, result), result.passes_watched
    more = [result.culprit_pass, watched.name if watched else None, result.known, result.waived]
    more += [result.regression, raised_at(result.origin) if result.origin else None]
    return {
        **_place(result.id),
        "level": level(record, result),
        "outcome": result.outcome,
        "verdict": result.verdict,
        "status": meaning or ("changed snapshot" if result.snapshot_diff else None),
        "signature": cause_signature(result) if meaning else result.signature,
        "cause": card.key if card else None,
        "culprit": result.culprit,
        "message": result.message or result.regression,
        "operators": " ".join(sorted(operators_of(result))),
        "more": " ".join(filter(None, more)),
    }


def _error(result: Result) -> float | str | None:
    """Give a cell's largest error. JSON has no infinity, so that is a word for the script."""
    if not (error := result.error):
        return None
    if error.non_finite:
        return "Infinity"
    if not error.max_abs and result.outcome is not Outcome.PASSED:
        return None  # What is wrong has no distance, such as a shape.
    return float(f"{error.max_abs:.2g}")


def _seconds(result: Result) -> float | None:
    return round(sum(_times(result).values()), 3) or None


def _times(result: Result) -> dict[str, float]:
    """Divide the time of a cell's longest attempt among its stages and what lies outside them.

    Taking one attempt keeps a retry from making a cell look slow.
    """
    attempt = max(result.attempts, key=lambda attempt: attempt.seconds, default=None)
    times = dict((attempt and attempt.times) or result.times)
    if attempt and (rest := attempt.seconds - sum(times.values())) > 0.005:
        # A stage that crashed or hung never reported its time.
        cut_short = attempt.stage and attempt.stage not in times
        outside = "start-up and diagnosis" if attempt.stage else "start-up"
        times[f"{attempt.stage} (cut short) and start-up" if cut_short else outside] = rest
    return times


def _commands(record: Record, result: Result, card: Card | None) -> list[str]:
    """Give the commands that the cell's cause would have if this cell were its example."""
    alone = Cause(signature="", cells=1, status=Status.FAILING, pins=[], example=result.id)
    own = {"example": result.id, "regressed": int(result.verdict is Verdict.REGRESSED)}
    return commands_for(record, replace(card.cause if card else alone, **own))


def _facts(result: Result, crossed: list[Result]) -> Titled:
    """Yield the titled one-line facts that the page shows when a cell is opened."""
    yield "Signature", result.signature
    yield "Raised by", raised_at(result.origin) if result.origin else None
    yield "First wrong at", result.culprit
    yield "Passes", guilty_pass_sentence(result)
    yield "Regression", result.regression
    yield "Over budget", ", ".join(result.over_budget)
    yield "Waived", result.waived
    yield "Known", result.known
    if lowered_on := result.flow.partition("@")[2]:
        yield "Replayed", f"The file was made on {lowered_on}, and run on {result.pin}."
    yield "Only lowered", lowered_sentence(result)
    yield "Packed", "It shared one program with other cases." if result.packed else None
    yield "Excluded upstream", result.excluded
    for other in crossed:
        yield f"On {other.pin}", other.signature or other.outcome
    yield "Numeric error", ", ".join(_numeric_error(result))
    yield "Measured", _listed(result.metrics, "{:.4g}")
    source = "reused from the baseline" if result.reused else "from the cache"
    cached = f" ({source})" if result.cached else ""
    yield "Attempts", ", ".join(attempt.outcome for attempt in result.attempts) + cached
    yield "Varies in", ", ".join(result.varies)
    yield "Seconds", _listed(_times(result), "{:.2f}")
    yield "Operator counts", _listed(result.ops, "{:,}")
    for stage in list(result.operators)[-1:]:
        yield f"Operators after {stage}", ", ".join(result.operators[stage])
    yield "Metadata asserts", _listed(result.asserts, "{:,}")
    yield "Operators delegated", ", ".join(result.delegated_operators)
    yield "Nodes delegated", None if result.delegated is None else f"{result.delegated:,}"
    yield "Program", f"{result.program_size:,} bytes" if result.program_size else None


def _numeric_error(result: Result) -> Iterator[str]:
    """Describe a cell's error. The record's 0 for an error with no size is not shown as a match."""
    if not (error := result.error):
        return
    if error.non_finite:
        yield f"NaN or infinity in {plural(error.non_finite, 'element')}"
    if error.max_abs or result.outcome is Outcome.PASSED:
        yield f"{error.max_abs:.3g} absolute (atol {error.atol:g})"
    if error.max_rel:
        yield f"{error.max_rel:.3g} relative where eager is not 0 (rtol {error.rtol:g})"


def _blocks(result: Result, baseline: Result | None) -> Titled:
    """Give a cell's long texts. The script colours one whose title holds the word "diff"."""
    yield "Message", result.message
    yield "Traceback", result.traceback
    yield "Graph diff of that pass", "\n".join(guilty_pass_diff(result))
    yield "Snapshot diff", result.snapshot_diff
    for stage, graph in result.graphs.items():
        if baseline and stage in baseline.graphs:
            diff = _diff(baseline.graphs[stage], graph, baseline.pin, result.pin)
            yield f"Graph diff after {stage}", diff or "The same as on the baseline."
    if not result.succeeded:
        yield from ((f"Graph after {stage}", graph) for stage, graph in result.graphs.items())
    yield "Standard output", result.stdout
    yield "Standard error", result.stderr
    yield "Warnings", "\n".join(result.warnings)


@functools.cache  # A case exports the same graph in every flow.
def _diff(old: str, new: str, old_pin: str, new_pin: str) -> str:
    return "" if old == new else graph_diff(old, new, old_pin, new_pin)


def _listed(figures: dict[str, float] | dict[str, int], shape: str) -> str:
    return ", ".join(f"{name} {shape.format(figure)}" for name, figure in figures.items())
