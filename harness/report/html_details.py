"""What a cell of the HTML page shows when it is opened."""

import base64
import functools
import zlib
from collections import defaultdict
from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from harness.expectations.snapshots import graph_diff
from harness.report.commands import commands_for
from harness.report.html_causes import Card
from harness.report.html_texts import Texts, unaltered
from harness.results import passes
from harness.results.record import Cause, Outcome, Record, Result, Status, Verdict
from harness.results.wording import plural

Named = Iterator[tuple[str, str | None]]


def cell_details(record: Record, cells: list[Result], cards: list[Card]) -> str:
    """Give compressed JSON in base64, which the script unpacks when it first opens a cell.

    Each cell is three lists of the numbers of texts: its commands, its facts and its blocks.
    Facts and blocks alternate between a title and its text.
    """
    texts = Texts()

    def pairs(named: Named) -> list[int]:
        return [texts.number(part) for pair in named if pair[1] for part in pair]

    baseline = {(r.case, r.flow): r for r in record.results if r.pin == record.baseline}
    crossed = defaultdict(list)
    for result in record.bump.crossed_results if record.bump else []:
        crossed[result.case, result.flow].append(result)
    causes = {result.id: card.cause for card in cards for result in card.members}
    rows = []
    for result in cells:
        key, is_baseline = (result.case, result.flow), result.pin == record.baseline
        commands = unaltered(_commands(record, result, causes.get(result.id)))
        facts = _facts(result, [] if is_baseline else crossed.get(key, []))
        blocks = _blocks(result, None if is_baseline else baseline.get(key))
        rows.append([list(map(texts.number, commands)), pairs(facts), pairs(blocks)])
    for _ in record.not_run:
        rows.append([[], pairs(iter([("Not run", "The bump stopped at --maxfail.")])), []])
    _diff.cache_clear()
    data = msgspec.json.encode({"texts": texts.in_order(), "cells": rows})
    return base64.b64encode(zlib.compress(data)).decode()


def _commands(record: Record, result: Result, cause: Cause | None) -> list[str]:
    cause = cause or Cause(signature="", cells=1, status=Status.FAILING, pins=[], example=result.id)
    regressed = int(result.verdict is Verdict.REGRESSED)
    return commands_for(record, replace(cause, example=result.id, regressed=regressed))


def _facts(result: Result, crossed: list[Result]) -> Named:
    yield "Signature", result.signature
    if origin := result.origin:
        yield "Raised by", f"{origin.package}, {origin.file}:{origin.line} in {origin.function}"
    yield "First wrong at", result.culprit
    yield "Passes", passes.sentence(result)
    yield "Regression", result.regression
    yield "Over budget", ", ".join(result.over_budget)
    yield "Waived", result.waived
    yield "Known", result.known
    if lowered_on := result.flow.partition("@")[2]:
        yield "Replayed", f"The file was made on {lowered_on}, and run on {result.pin}."
    yield "Packed", "It passed in one program with other cases." if result.packed else None
    yield "Excluded upstream", result.excluded
    for other in crossed:
        yield f"On {other.pin}", other.signature or other.outcome
    yield "Numeric error", ", ".join(_numeric_error(result))
    yield "Measured", _listed(result.metrics, "{:.4g}")
    cached = " (from the cache)" if result.cached else ""
    yield "Attempts", ", ".join(attempt.outcome for attempt in result.attempts) + cached
    yield "Varies in", ", ".join(result.varies)
    yield "Seconds", _listed(result.times, "{:.2f}")
    yield "Operator counts", _listed(result.ops, "{:,}")
    for stage in list(result.operators)[-1:]:
        yield f"Operators after {stage}", ", ".join(result.operators[stage])
    yield "Metadata asserts", _listed(result.asserts, "{:,}")
    yield "Nodes delegated", None if result.delegated is None else f"{result.delegated:,}"
    yield "Program", f"{result.program_size:,} bytes" if result.program_size else None


def _numeric_error(result: Result) -> Iterator[str]:
    """A record holds 0 for an error that has no size, which must not read as an exact match."""
    if not (error := result.error):
        return
    if error.non_finite:
        yield f"NaN or infinity in {plural(error.non_finite, 'element')}"
    if error.max_abs or result.outcome is Outcome.PASSED:
        yield f"{error.max_abs:.3g} absolute (atol {error.atol:g})"
    if error.max_rel:
        yield f"{error.max_rel:.3g} relative where eager is not 0 (rtol {error.rtol:g})"


def _blocks(result: Result, baseline: Result | None) -> Named:
    """The script colours a block whose title holds the word "diff"."""
    yield "Message", result.message
    yield "Traceback", result.traceback
    yield "Graph diff of that pass", "\n".join(passes.changed_lines(result))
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


@functools.cache  # A case exports the same graph in every flow.
def _diff(old: str, new: str, old_pin: str, new_pin: str) -> str:
    return "" if old == new else graph_diff(old, new, old_pin, new_pin)


def _listed(figures: dict[str, float] | dict[str, int], shape: str) -> str:
    return ", ".join(f"{name} {shape.format(figure)}" for name, figure in figures.items())
