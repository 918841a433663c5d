"""Choose the part of the sweep that runs in a flow which a bump adds by itself."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from harness.probe.flows.flow import Flow

Operators = Mapping[str, Collection[str]]
"""The ATen operators that each case of the sweep runs, by its id."""

# These backends take some operators only from inputs with this label.
_NEEDED_LABEL = {"cortex-m": "channels_last", "vulkan": "dim:neg1", "coreml": "stride:2"}
_DYNAMIC = re.compile(r"[\[-](dynamic_|unbounded_|(several_)?rows_by_)")


@dataclass(frozen=True)
class SweepPart:
    """The cases of the sweep that an added flow runs.

    They are the flow's `sample`, and each case that has one of `operators`. A sample is the flow's
    share, if it has one, or else the plainest case of each operator that its backend supports.
    Where the sweep is not among the suites, `other_suites` runs all their cases in its place.
    """

    sample: bool = False
    operators: frozenset[str] = frozenset()
    other_suites: bool = False

    def named_cases(self, cases: Iterable[str], operators: Operators, flow: Flow) -> set[str]:
        """Give those of `cases` that run in a flow whatever the sample is."""
        cases = (c for c in cases if not (flow.static and _DYNAMIC.search(c)))
        return {case for case in cases if not self.operators.isdisjoint(operators.get(case, ()))}


def plainest_cases(operators: Operators, flow: str) -> dict[str, str]:
    """Give, for each operator, the case with the fewest unusual values and other operators.

    An unusual value may fail or be declined, and so hide the operator from the backend.
    """
    needed = _NEEDED_LABEL.get(flow)

    def rank(case: str) -> tuple[int, int, int, int, str]:
        labels = set(case.partition("[")[2].removesuffix("]").split("-")) - {""}
        return len(labels - {needed}), needed not in labels, len(operators[case]), len(case), case

    ranked = sorted(operators, key=rank, reverse=True)
    return {operator: case for case in ranked for operator in operators[case]}
