"""How a figure moves over the runs of one pin, though its cells and machines come and go."""

import statistics
from collections.abc import Mapping

Key = tuple[str, str, str]
"""A case, a flow, and whatever else two measurements must share to be compared."""


class Growth:
    """An index that starts at 1: the geometric mean of each cell's change.

    A cell that joins later enters at the level of its day, so it moves nothing by joining.
    """

    def __init__(self) -> None:
        self.first: dict[Key, float] = {}
        self.latest: dict[Key, float] = {}
        self._bases: dict[Key, float] = {}
        self._level = 1.0

    def add(self, figures: Mapping[Key, float]) -> float | None:
        """Take one run's figures, and give the index, or None where it measured nothing."""
        figures = {key: figure for key, figure in figures.items() if figure > 0}
        if not figures:
            return None
        if ratios := [v / self._bases[key] for key, v in figures.items() if key in self._bases]:
            self._level = statistics.geometric_mean(ratios)
        for key, figure in figures.items():
            self._bases.setdefault(key, figure / self._level)
            self.first.setdefault(key, figure)
        self.latest.update(figures)
        return self._level
