"""A case that is a file which the user already has."""

from __future__ import annotations

import os
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

SHIPPED = "shipped"
"""The name of the only flow that a `Shipped` case has."""
OWN = "own"
"""The name of the only flow that an `Example` with `lower` has."""
CASE_FLOWS = (SHIPPED, OWN)
"""The flows that a case selects by its kind. Every run has them, and no other case is in them."""


@dataclass(frozen=True)
class Shipped:
    """A `.pte` or `.pt2` file, its inputs, and the outputs that it must give.

    `path` and `data`, a `.ptd` file of weights, are relative to the suite's file. `expected` is a
    tensor, or several in the order of the outputs.
    """

    path: str | os.PathLike[str]
    args: tuple[Any, ...]
    expected: Any
    data: str | os.PathLike[str] | None = None
    _: KW_ONLY
    atol: float | None = None
    rtol: float | None = None

    flows: ClassVar[tuple[str, ...]] = (SHIPPED,)

    def __post_init__(self) -> None:
        for path in (self.path, *([] if self.data is None else [self.data])):
            if not isinstance(path, (str, os.PathLike)):
                raise TypeError(f"Shipped takes the path of a file, not {type(path).__name__}")
        if not isinstance(self.args, tuple):
            kind = type(self.args).__name__
            raise TypeError(f"arguments must be a tuple, such as (x,), not {kind}")
        empty = isinstance(self.expected, (tuple, list, dict)) and not self.expected
        if self.expected is None or empty:
            raise ValueError("Shipped: expected holds no output, so any answer would pass")
