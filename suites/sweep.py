"""Operators and layers, crossed with the dtypes, layouts, sizes and neighbours that break them.

A case's name is its recipe: `add[alpha:3-int32]` is the row `add` with two values that are not
the default. The tables are in `_sweep/`, and docs/built-in-suites.md explains the labels.
"""

from _sweep.build import build
from _sweep.listing import names

from harness import cases_from, needs

# Eager decides which combinations are cases, and yet the suite is not `generated`: a case that the
# baseline has runs on every pin, so that one which eager has begun to refuse is a regression.
needs(packed=True)

cases_from(names, build)
