"""The operators of generated programs. Each draws its operands and describes its result.

Importing this package fills `draft.GROUPS`.
"""

from harness.probe.programs.operators import (  # noqa: F401
    control_flow,
    dense,
    images,
    pointwise,
    reductions,
    shapes,
    sizes,
    writes,
)
