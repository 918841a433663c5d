"""Choose the combinations of values that a row gets a case for."""

import hashlib
import itertools
from collections.abc import Callable, Iterator

from _sweep.rows import ARGUMENTS, Cross, Row

Labels = frozenset[str]
MOST_VALUES = 3
"""A value that fails, or that XNNPACK declines, hides the others in its case. So there are few."""


def cover(row: Row, works: Callable[[Labels], bool]) -> list[Labels]:
    """Give the plain case, each argument value alone, and what the row's crosses ask for."""
    cases = [Labels(), *(Labels([label]) for label in row.arguments())]
    for cross in row.crosses:
        added: list[Labels] = []
        for labels in wanted(row, cross, works):
            # A single value gets a case of its own. A pair may be part of any case.
            if labels in cases or (len(labels) > 1 and any(labels <= c for c in cases + added)):
                continue
            # Only pairs with a value in common are small enough to be joined.
            joinable = (
                n
                for n, case in enumerate(added)
                if ARGUMENTS in cross.groups
                and len(case) > 1
                and len(case | labels) <= MOST_VALUES
                and (case ^ labels) <= row.arguments().keys()
                and works(case | labels)
            )
            if (at := next(joinable, None)) is None:
                added.append(labels)
            else:
                added[at] |= labels
        cases += added
    return cases


def wanted(row: Row, cross: Cross, works: Callable[[Labels], bool]) -> Iterator[Labels]:
    """Give the combinations that a cross asks for.

    They are ordered by a hash, so `take` picks differently for each row, and a change to one row
    renames no case of another.
    """
    groups = [list(row.arguments()) if group is ARGUMENTS else group for group in cross.groups]
    combinations = {Labels(labels) for labels in itertools.product(*groups)}
    ordered = sorted(
        (labels for labels in combinations if len(labels) == len(groups)),
        key=lambda labels: hashlib.sha256(" ".join([row.name, *sorted(labels)]).encode()).digest(),
    )
    return itertools.islice(filter(works, ordered), cross.take)
