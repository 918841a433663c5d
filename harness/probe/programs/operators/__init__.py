"""The operators. Each draws its operands and arguments, and says what its result is like.

Importing this package fills `draft.GROUPS`.
"""

from harness.probe.programs.operators import (
    control_flow,
    dense,
    images,
    pointwise,
    reductions,
    shapes,
    sizes,
    writes,
)

__all__ = [
    "control_flow",
    "dense",
    "images",
    "pointwise",
    "reductions",
    "shapes",
    "sizes",
    "writes",
]
