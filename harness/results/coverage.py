"""What a run's passes are evidence of: cells and operators, by flow."""

from collections import defaultdict

from harness.results.record import Coverage, Outcome, Record, Result
from harness.results.replays import is_replayed


def find_coverage(record: Record) -> dict[str, Coverage]:
    by_flow: dict[str, dict[str, list[Result]]] = defaultdict(lambda: defaultdict(list))
    for result in record.results:
        by_flow[result.flow][result.case].append(result)
    core = core_operators(record)
    coverage = {}
    for flow, cases in by_flow.items():
        # A replayed flow has no cells on the baseline.
        pins = len(record.pins) - is_replayed(flow)
        cells, passed, reached = 0, set[str](), set[str]()
        for results in cases.values():
            operators = {name for r in results for graph in r.operators.values() for name in graph}
            reached |= operators
            if sum(result.outcome is Outcome.PASSED for result in results) >= max(pins, 1):
                cells += 1
                passed |= operators
        coverage[flow] = Coverage(cells, sorted(passed), sorted(core - reached))
    return coverage


def core_operators(record: Record) -> set[str]:
    return {name for pin in record.pins.values() for name in pin.core_operators}
