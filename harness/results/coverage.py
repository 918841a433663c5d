"""What a run tested and what it did not: cells and operators by flow, and cases that never ran."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.probe.authoring.shipped import OWN
from harness.probe.imports import IMPORTS
from harness.results.record import CellId, Coverage, Outcome, Record, Result, Verdict
from harness.results.replays import is_replayed
from harness.results.share import barely_tried_flows
from harness.results.wording import counted, plural

# A bump has too little evidence if a suite loses more than this share of its cases.
_MOST_LOST = 0.1


def find_coverage(record: Record) -> dict[str, Coverage]:
    """Give, for each flow, the cells and operators that passed or lowered on every pin."""
    by_flow: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in record.results:
        by_flow[result.flow][result.case].append(result)
    core = core_operators(record)
    coverage = {}
    for flow, cases in by_flow.items():
        # A replayed flow has no cells on the baseline.
        pins = len(record.pins) - is_replayed(flow)
        passed, lowered, reached = list[set[str]](), list[set[str]](), set[str]()
        for results in cases.values():
            operators = {name for result in results for name in operators_of(result)}
            reached |= operators
            good = [r.outcome for r in results if r.succeeded and r.verdict != Verdict.REGRESSED]
            # Under --minutes a candidate's pass needs no baseline.
            if len(good) >= (len(results) if record.settings.minutes else max(pins, 1)):
                (lowered if Outcome.LOWERED in good else passed).append(operators)
        coverage[flow] = Coverage(
            cells=len(passed),
            passed=sorted(set().union(*passed)),
            unreached=sorted(core - reached),
            lowered_cells=len(lowered),
            lowered=sorted(set().union(*lowered)),
        )
    return coverage


def operators_of(result: Result) -> set[str]:
    """Name the operators in any graph of a cell, including those that a delegate took."""
    return set(result.delegated_operators).union(*result.operators.values())


def core_operators(record: Record) -> set[str]:
    """Name the operators that are core ATen operators on any pin."""
    return {name for pin in record.pins.values() for name in pin.core_operators}


def core_shares(record: Record, flows: Sequence[Coverage]) -> str | None:
    """Say how many core operators passed in these flows, and what became of the others."""
    core = core_operators(record)
    passed = core & {name for flow in flows for name in flow.passed}
    lowered = core & {name for flow in flows for name in flow.lowered} - passed
    unreached = core.intersection(*(flow.unreached for flow in flows))
    if unreached == core:  # Such as a repository's tests, which record no graphs.
        return None
    shares = {
        "passed": len(passed),
        "only lowered": len(lowered),
        "only in cells that did not pass": len(core - passed - lowered - unreached),
        "not reached": len(unreached),
    }
    return f"of {plural(len(core), 'core operator')}: {counted(shares)}"


@dataclass(frozen=True)
class LostCases:
    """The selected cases of a generated suite that the baseline has and another pin lacks."""

    pin: str
    suite: str
    cases: list[str]
    total: int
    blocks: bool

    def __str__(self) -> str:
        share = f"{len(self.cases):,} of the {plural(self.total, 'case')}"
        return f"{self.pin} no longer generates {share} of suite {self.suite}"


def lost_cases(record: Record) -> Iterator[LostCases]:
    """Find the suites that have fewer cases on some pin than on the baseline.

    Only a generated suite can lose one, since any other runs the baseline's cases on every pin.
    A loss blocks a bump if it is over a tenth of the suite, or of its cases that passed.
    """
    bump = record.command == "bump"
    if record.shard and not bump:
        return  # It planned each pin alone, so only the merged record can tell.
    cells = [*(result.id for result in record.results), *record.not_run]
    if record.shard:
        cells = [CellId(pin, *cell) for pin, own in record.shard.planned.items() for cell in own]
    planned = {(cell.pin, cell.case) for cell in cells}
    listed, suites = set(record.pins[record.baseline].cases), defaultdict(set)
    for cell in (cell for cell in cells if cell.flow not in ("pytest", IMPORTS)):
        if cell.pin == record.baseline and cell.case in listed:
            suites[cell.suite].add(cell.case)
    # A shard's own passes are too few to stand for the suite's.
    known = [] if record.shard else record.results
    passed = {r.case for r in known if r.pin == record.baseline and r.succeeded}
    for name in (name for name, pin in record.pins.items() if not pin.error):
        for suite, cases in suites.items():
            if lost := {case for case in cases if (name, case) not in planned}:
                many = any(len(lost & of) > len(of) * _MOST_LOST for of in (cases, cases & passed))
                yield LostCases(name, suite, sorted(lost), len(cases), blocks=bump and many)


def cases_without_a_flow(record: Record) -> set[str]:
    """Name the cases whose options rule out every flow of the run."""
    taken = {result.case for result in record.results if not result.unsuited}
    return {result.case for result in record.results} - taken


def unusable_flows(record: Record) -> list[str]:
    """Name the flows that nobody chose, and that work on neither pin, as on an older release.

    A bump added them, or they came with a suite of `builtin:wide`. One whose every cell
    only the candidate skips is not among them: the move has lost it.
    """

    def is_unusable(results: list[Result]) -> bool:
        ran = {result.pin for result in results if result.outcome is not Outcome.SKIPPED}
        return ran != {record.baseline} and not any(result.succeeded for result in results)

    added = {f: [r for r in record.results if r.flow == f] for f in record.settings.added_flows}
    # Nobody chose `own` either, if it has only cases of the default suites.
    own = [result for result in record.results if result.flow == OWN]
    built_in = all(result.id.suite in ("entry_points", "llm") for result in own)
    by_default = "builtin:wide" in record.settings.suites and built_in
    if record.command == "bump" and any(r.succeeded and r.flow != IMPORTS for r in record.results):
        added[OWN] = own if by_default else []
        # `-k add` may select only modules that are skipped.
        added[IMPORTS] = [result for result in record.results if result.flow == IMPORTS]
    barely_tried = barely_tried_flows(record)
    return [
        f for f, found in added.items() if found and is_unusable(found) and f not in barely_tried
    ]


def idle_flows(record: Record) -> set[str]:
    """Name the flows that had nothing to test, because each of their cases is for another flow."""
    untested = cases_without_a_flow(record)
    busy = {r.flow for r in record.results if not r.unsuited or r.case in untested}
    return {result.flow for result in record.results} - busy
