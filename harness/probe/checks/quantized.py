"""Compare a quantised program, and the graph that it came from, with float eager.

Each function takes one output as float64: `exact` from eager, `converted` from the converted
graph, and `stepped` from that graph with its activations moved by a step.
"""

from __future__ import annotations

import math
from typing import Any

import torch

from harness.probe.checks.snr import decibels
from harness.probe.checks.tolerances import FEW, finite, largest, norm

# A program may be this many times as far from float as the converted graph is.
_FARTHER = 2
# Where the slack is wide, a program's output may be this many times larger or smaller than that
# of the converted graph.
_GAIN = 1.5
# The converted graph's error is explained up to this many times the effect of a step.
_STEPS = 3


def slack(exact: Any, converted: Any, stepped: list[Any], actual: Any, peak: float) -> float:
    """Work out the extra atol that a quantised output gets, since kernels may round either way.

    A step in every activation at once is the worst case, and real kernels stay far below it. So
    the slack is capped by the converted graph's own error, where there are enough elements for
    that error not to be small by luck. `peak` is the output's largest element in any call.
    """
    moves = _moves(converted, stepped)
    effect, own = largest(moves), converted - exact
    luck = math.sqrt(FEW / max(int(moves.count_nonzero()), FEW))
    allowed = min(effect, max((_FARTHER + 1) * largest(own), luck * effect))
    # Many small errors, as from a lost bias, can each fit in the slack. Their sum cannot, and the
    # slack shrinks by as much as that sum is too large.
    limit, distance = _FARTHER * norm(own) + allowed, norm(actual - exact)
    if 2 * allowed >= peak and norm(own) < norm(exact):
        # Zeros, or half the values, may fit in this slack. So the program has to be of the
        # converted graph's size, and nearer to that graph's accuracy than to that of zeros.
        size = norm(converted)
        if converted.numel() > FEW and not size / _GAIN <= norm(actual) <= size * _GAIN:
            return min(allowed, largest(actual - converted) / 2)
        limit = min(limit, (norm(own) + norm(exact)) / 2)
    if distance > limit:
        return min(allowed, largest(actual - converted) * limit / distance)
    return allowed


def unexplained(exact: Any, converted: Any, stepped: list[Any], atol: float, floor: float) -> bool:
    """Say whether the converted graph is under `floor` dB, by more than eight bits explain."""
    error, effect = converted - exact, largest(_moves(converted, stepped))
    return largest(error) > _STEPS * effect + atol and decibels(norm(exact), norm(error)) < floor


def _moves(converted: Any, stepped: list[Any]) -> Any:
    return torch.stack([finite((other - converted).abs()) for other in stepped]).amax(0)
