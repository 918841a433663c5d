"""Judge a quantised program, and the graph that it came from, by their distance from float.

Each function takes one output as float64: `exact` from eager, `converted` from the converted
graph, and `stepped` from that graph with its activations moved by a step.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from harness.probe.checks.tolerances import finite, largest, norm

# A program may be this many times as far from float as the converted graph is.
_FARTHER = 2
# An output with this many elements or fewer keeps the whole effect of a step as its slack.
_FEW = 4
# The converted graph is wrong where its error is above both of these: a share of the signal,
# which is 12 dB, and a multiple of what a step in every activation does.
_SHARE = 0.25
_STEPS = 3


def slack(exact: Any, converted: Any, stepped: list[Any], actual: Any) -> float:
    """Give what is added to atol, for integer kernels that round the other way.

    A step in every activation at once is the worst case, and real kernels stay far below it. So
    the slack is capped by the converted graph's own error, where there are enough elements for
    that error not to be small by luck.
    """
    moves = _moves(converted, stepped)
    effect, own = largest(moves), converted - exact
    luck = math.sqrt(_FEW / max(int(moves.count_nonzero()), _FEW))
    allowed = min(effect, max((_FARTHER + 1) * largest(own), luck * effect))
    # Many small errors, as from a lost bias, can each fit in the slack. Their sum cannot, and the
    # slack shrinks by as much as that sum is too large.
    limit, distance = _FARTHER * norm(own) + allowed, norm(actual - exact)
    if distance > limit:
        return min(allowed, largest(actual - converted) * limit / distance)
    return allowed


def unexplained(exact: Any, converted: Any, stepped: list[Any], atol: float) -> bool:
    """Say whether the converted graph is farther from float than eight bits can account for."""
    error, effect = converted - exact, largest(_moves(converted, stepped))
    return norm(error) > _SHARE * norm(exact) and largest(error) > _STEPS * effect + atol


def _moves(converted: Any, stepped: list[Any]) -> Any:
    return torch.stack([finite((other - converted).abs()) for other in stepped]).amax(0)
