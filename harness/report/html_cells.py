"""The cells of the HTML page, as data. Its script makes elements only for those in view."""

import functools
from collections import defaultdict
from collections.abc import Iterator

import msgspec

from harness.expectations.snapshots import graph_diff
from harness.report import overview
from harness.report.text import printable
from harness.results.causes import status
from harness.results.record import Outcome, Record, Result

_LONGEST_TEXT = 40_000
Named = Iterator[tuple[str, str | None]]


def cell_data(record: Record) -> str:
    """Give JSON that is safe inside a script element.

    Cells share most of their words, tracebacks above all, so each text is kept once, in `texts`,
    and a cell holds its numbers: those of `columns`, then of its facts, then of its blocks.
    """
    numbers: dict[str, int] = {}

    def number(text: str | None) -> int:
        return numbers.setdefault(text or "", len(numbers))

    def pairs(named: Named) -> list[int]:
        return [number(part) for pair in named if pair[1] for part in pair]

    baseline = {(r.case, r.flow): r for r in record.results if r.pin == record.baseline}
    crossed = defaultdict(list)
    for result in record.bump.crossed_results if record.bump else []:
        crossed[result.case, result.flow].append(result)
    columns: dict[str, str | None] = {}
    rows = []
    for result in sorted(record.results, key=lambda r: _rank(record, r)):
        key, is_baseline = (result.case, result.flow), result.pin == record.baseline
        columns = _columns(record, result)
        facts = _facts(result, [] if is_baseline else crossed.get(key, []))
        blocks = _blocks(result, None if is_baseline else baseline.get(key))
        rows.append([*map(number, columns.values()), pairs(facts), pairs(blocks)])
    data = {"columns": list(columns), "texts": list(map(_bounded, numbers)), "cells": rows}
    _diff.cache_clear()
    return msgspec.json.encode(data).decode().replace("<", "\\u003c")


def _rank(record: Record, result: Result) -> int:
    return overview.LEVELS.index(overview.level(record, result))


def _bounded(text: str) -> str:
    """A traceback tells most at its end, so it is the middle that goes."""
    text, half = printable(text), _LONGEST_TEXT // 2
    if len(text) <= _LONGEST_TEXT:
        return text
    gap = f"[{len(text) - _LONGEST_TEXT:,} characters left out; the JSON record has them]"
    return f"{text[:half]}\n{gap}\n{text[-half:]}"


def _columns(record: Record, result: Result) -> dict[str, str | None]:
    meaning = status(record, result)
    return {
        "level": overview.level(record, result),
        "pin": result.pin,
        "suite": result.suite,
        "case": result.case,
        "flow": result.flow,
        "outcome": result.outcome,
        "verdict": result.verdict,
        "signature": result.signature or (meaning and result.outcome),  # As its cause is named.
        "message": result.message,
        "remark": "changed snapshot" if result.snapshot_diff else meaning or result.verdict,
        "error": f"{result.error.max_abs:.2g}" if result.error else None,
    }


def _facts(result: Result, crossed: list[Result]) -> Named:
    yield "Signature", result.signature
    if origin := result.origin:
        yield "Raised by", f"{origin.package}, {origin.file}:{origin.line} in {origin.function}"
    yield "First wrong at", result.culprit
    yield "Known", result.known
    yield "Excluded upstream", result.excluded
    for other in crossed:
        yield f"On {other.pin}", other.signature or other.outcome
    if error := result.error:
        absolute = f"{error.max_abs:.3g} absolute (atol {error.atol:g})"
        yield "Numeric error", f"{absolute}, {error.max_rel:.3g} relative (rtol {error.rtol:g})"
    yield "Measured", _listed(result.metrics, "{:.4g}")
    cached = " (from the cache)" if result.cached else ""
    yield "Attempts", ", ".join(attempt.outcome for attempt in result.attempts) + cached
    yield "Varies in", ", ".join(result.varies)
    yield "Seconds", _listed(result.times, "{:.2f}")
    yield "Operators", _listed(result.ops, "{:,}")
    yield "Metadata asserts", _listed(result.asserts, "{:,}")
    yield "Nodes delegated", f"{result.delegated:,}" if result.delegated else None
    yield "Program", f"{result.program_size:,} bytes" if result.program_size else None


def _blocks(result: Result, baseline: Result | None) -> Named:
    """The script colours a block whose title holds the word "diff"."""
    yield "Message", result.message
    yield "Traceback", result.traceback
    yield "Snapshot diff", result.snapshot_diff
    for stage, graph in result.graphs.items():
        if baseline and stage in baseline.graphs:
            diff = _diff(baseline.graphs[stage], graph, baseline.pin, result.pin)
            yield f"Graph diff after {stage}", diff or "The same as on the baseline."
    if result.outcome is not Outcome.PASSED:
        yield from ((f"Graph after {stage}", graph) for stage, graph in result.graphs.items())
    yield "Standard output", result.stdout
    yield "Standard error", result.stderr
    yield "Warnings", "\n".join(result.warnings)


_diff = functools.cache(graph_diff)  # A case exports the same graph in every flow.


def _listed(figures: dict[str, float] | dict[str, int], shape: str) -> str:
    return ", ".join(f"{name} {shape.format(figure)}" for name, figure in figures.items())
