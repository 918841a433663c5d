"""Operators and layers, crossed with the dtypes, layouts, sizes and neighbours that break them.

A case's name is its recipe: `add[alpha:3-int32]` is the row `add` with two values that are not
the default. The tables are in `_sweep/`, and docs/sweep.md explains them.
"""

from _sweep.build import build
from _sweep.listing import names

from harness import cases_from, needs

# Eager decides which combinations are cases, and its kernels gain dtypes from release to release.
needs(packed=True, generated=True)

cases_from(names, build)
