"""Find the changes from the baseline that are not regressions, such as a larger program."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from packaging.utils import canonicalize_name

from harness.results import drift
from harness.results.budgets import comparable
from harness.results.record import CellId, Change, Record, Result, Verdict

# Smaller moves are noise: alignment padding, and the order of a sum.
_SIZE_SHARE = 0.02
_ERROR_FACTOR = 4
_ERROR_FLOOR = 1e-6
_INSTALLED = re.compile(r"-packages/(\w+)")
_REQUIRED = re.compile(r"^[\w.-]+", re.MULTILINE)


def find_changes(record: Record) -> list[Change]:
    """List the harmless changes from the baseline, grouping the cells that changed alike."""
    groups: dict[tuple[str, str, str], list[tuple[CellId, str]]] = defaultdict(list)
    for old, new in record.pairs():
        if old is None:
            continue
        for what in drift.excuses(old, new):
            groups[new.pin, "drift", what].append((new.id, ""))
        if comparable(old, new):
            for kind, what, figures in _moves(old, new):
                groups[new.pin, kind, what].append((new.id, figures))
    changes = [
        Change(pin, kind, what + cells[0][1], len(cells), cells[0][0])
        for (pin, kind, what), cells in groups.items()
    ]
    return sorted(changes, key=lambda change: -change.cells)


def package_changes(
    old: dict[str, str], new: dict[str, str], first: Sequence[str] = ()
) -> dict[str, tuple[str | None, str | None]]:
    """Give the old and new version of each package that differs, with those in `first` first."""
    rank = {name: number for number, name in enumerate(dict.fromkeys(first))}
    names = sorted(old.keys() | new.keys()) if old and new else []
    names.sort(key=lambda name: rank.get(canonicalize_name(name), len(rank)))
    return {n: (old.get(n), new.get(n)) for n in names if old.get(n) != new.get(n)}


def suspect_packages(results: Iterable[Result], needed: Sequence[str]) -> list[str]:
    """Rank the packages most likely to have caused a pin's new failures.

    First come those that raised one, then those in its traceback, then those that suites need.
    """
    news = [result for result in results if result.failing and result.verdict is not Verdict.SAME]
    news.sort(key=lambda result: result.verdict is not Verdict.REGRESSED)
    names = [result.origin.package for result in news if result.origin]
    names += [name for result in news for name in _INSTALLED.findall(result.traceback or "")]
    names += _REQUIRED.findall("\n".join(needed))
    return [canonicalize_name(name) for name in dict.fromkeys(names)]


def _moves(old: Result, new: Result) -> Iterator[tuple[str, str, str]]:
    """Yield each change in a passing cell: its kind, its description, and the cell's figures."""
    stages: dict[str, list[str]] = defaultdict(list)
    for stage, after in new.operators.items():
        before = old.operators.get(stage, after)
        for name in sorted(before.keys() | after.keys()):
            if delta := after.get(name, 0) - before.get(name, 0):
                stages[f"{'more' if delta > 0 else 'fewer'} {name}"].append(stage)
    for what, where in stages.items():
        yield "operators", f"{what} from {where[0]} on", ""
    if old.delegated is not None and new.delegated is not None and old.delegated != new.delegated:
        way = "more" if new.delegated > old.delegated else "fewer"
        yield "delegation", f"{way} nodes delegated", f" ({old.delegated} to {new.delegated})"
    if old.error and new.error:
        low, high = sorted((old.error.max_abs, new.error.max_abs))
        if high > max(low * _ERROR_FACTOR, _ERROR_FLOOR):
            way = "larger" if new.error.max_abs == high else "smaller"
            figures = f" ({old.error.max_abs:.2g} to {new.error.max_abs:.2g})"
            yield "numeric error", f"{way} numeric error", figures
    if old.program_size and new.program_size:
        growth = new.program_size / old.program_size - 1
        if abs(growth) > _SIZE_SHARE:
            figures = f" ({old.program_size:,} to {new.program_size:,} bytes)"
            yield "program size", f"{'larger' if growth > 0 else 'smaller'} program", figures
    was, now = (result.metrics.get("planned_memory") for result in (old, new))
    if was and now and abs(now / was - 1) > _SIZE_SHARE:
        figures = f" ({was:,.0f} to {now:,.0f} bytes)"
        yield "planned memory", f"{'more' if now > was else 'less'} planned memory", figures
    for warning in new.warnings:
        if warning not in old.warnings:
            yield "deprecation", f"new {warning}", ""
