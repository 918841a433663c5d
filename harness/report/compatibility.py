"""A Markdown table for the docs: which pairs of torch and executorch work in which flows."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from harness.report.gfm import code, prose, table
from harness.results.record import Outcome, PinRecord, Record, Result
from harness.results.wording import counted, plural

_MOST_SIGNATURES = 3


def render(record: Record) -> str:
    """Write the table. A known failure counts as a failure, since the pair still does not work."""
    flows = list(dict.fromkeys(result.flow for result in record.results))
    cells: dict[tuple[str, str], list[Result]] = defaultdict(list)
    for result in record.results:
        cells[result.pin, result.flow].append(result)
    rows = []
    for name, pin in record.pins.items():
        counts = ["not set up" if pin.error else _count(cells[name, flow]) for flow in flows]
        failures = _failures([result for flow in flows for result in cells[name, flow]])
        pair = [_source(pin, package) for package in ("torch", "executorch")]
        rows.append([*pair, *counts, failures])

    suites = ", ".join(map(code, dict.fromkeys(result.suite for result in record.results)))
    chosen = f", chosen by {code(f'-k {record.settings.select}')}" if record.settings.select else ""
    machine = " ".join(record.machine.get(key, "") for key in ("system", "architecture")).strip()
    where = f" on {prose(machine)}" if machine else ""
    day = f" ({code(record.started[:10])})" if record.started else ""
    header = ["torch", "executorch", *map(code, flows), "Commonest failures (cells)"]
    return f"{table(header, rows)}\n\nCases that pass, of {suites}{chosen}{where}{day}.\n"


def _source(pin: PinRecord, package: str) -> str:
    """Say what ran of a package, or what was asked for if the pin could not be set up."""
    return code(pin.describe(package) if pin.loaded else str(pin.definition.get(package, "?")))


def _count(results: Sequence[Result]) -> str:
    outcomes = Counter(result.outcome for result in results)
    skipped, lost = outcomes[Outcome.SKIPPED], outcomes[Outcome.ERROR]
    passed, run = outcomes[Outcome.PASSED], len(results) - skipped
    if not run:
        return "skipped" if skipped else "-"
    lowered, extras = outcomes[Outcome.LOWERED], {"skipped": skipped, "without a result": lost}
    if lowered and not passed:  # No program ran, so it gets no tick.
        share = f"{'' if lowered == run else '⚠️ '}{lowered}/{run} lowered"
    else:
        mark = "✅" if passed + lowered == run else "❌" if not passed and not lost else "⚠️"
        share, extras = f"{mark} {passed}/{run}", {"lowered": lowered, **extras}
    return ", ".join(filter(None, [share, counted(extras)]))


def _failures(results: Sequence[Result]) -> str:
    counts = Counter(result.signature or result.outcome for result in results if result.failing)
    lines = [f"{code(name)} ({cells})" for name, cells in counts.most_common(_MOST_SIGNATURES)]
    if more := len(counts) - len(lines):
        lines.append(f"and {plural(more, 'other cause')}")
    return "<br>".join(lines)
