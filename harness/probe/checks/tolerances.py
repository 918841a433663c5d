"""How far a float output may be from its reference. Tensors here are float64 or complex128."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

# The default rtol. The default atol is this share of the output's size, and no more than this.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
}
_OTHER_FLOATS = 1.6e-2
# The least atol: two steps between float16's subnormals. Other dtypes may flush theirs to zero.
_LEAST = {"float16": 2.0**-23, "float64": 2.0**-1022, "complex128": 2.0**-1022}
_LEAST_OTHER = 2.0**-126
# A program may be this many times as far off as the rounding that was measured,
_MARGIN = 2
# but measured rounding widens the defaults by no more than this factor.
_WIDEST = 16


@dataclass(frozen=True)
class Limits:
    """The limits of `torch.testing.assert_close`."""

    atol: float
    rtol: float


def default(dtype: str) -> float:
    return TOLERANCES.get(dtype, _OTHER_FLOATS)


def scaled(dtype: str, size: float) -> Limits:
    """Give the limits for an output whose elements are about `size`."""
    share = default(dtype)
    return Limits(max(share * min(size, 1.0), _LEAST.get(dtype, _LEAST_OTHER)), share)


def widened(dtype: str, eager: Any, others: list[Any]) -> Limits:
    """Give limits that also cover the distance from eager to each of its `others` runs."""
    size = size_of(eager)
    least, magnitude = scaled(dtype, size), finite(eager).abs()
    widest = Limits(least.rtol * max(_WIDEST * size, 1.0), least.rtol * _WIDEST)
    moves = torch.stack([finite((other - eager).abs()) for other in others])
    # A larger move is a jump, as at the edge of a `floor`, and says nothing about rounding.
    moves[moves > widest.atol + widest.rtol * magnitude] = 0
    noise = _MARGIN * moves.amax(0)
    shares = (noise / magnitude)[magnitude > 0]
    rtol = min(max(least.rtol, shares.median().item() if len(shares) else 0.0), widest.rtol)
    uncovered = max((noise - rtol * magnitude).max().item(), 0.0)
    return Limits(min(least.atol + uncovered, widest.atol), rtol)


def size_of(tensor: Any) -> float:
    """Give the root mean square of the finite elements."""
    return norm(tensor) / math.sqrt(max(int(tensor.isfinite().sum()), 1))


def norm(tensor: Any) -> float:
    """Give the length of the finite elements, also where their squares would overflow."""
    top = largest(tensor)
    return top * float((finite(tensor) / top).norm()) if top else 0.0


def largest(tensor: Any) -> float:
    return float(finite(tensor.abs()).max()) if tensor.numel() else 0.0


def finite(tensor: Any) -> Any:
    return tensor.masked_fill(~tensor.isfinite(), 0)
