"""The tolerances of float outputs, and the measures of tensors that they are worked out from.

A parameter named `tensor` or `eager` is float64 or complex128, as `wide` gives it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from harness.probe.authoring.calls import plain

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
_SMALLEST_NORMAL = {**_LEAST, "float16": 2.0**-14}
# A program may be this many times as far off as the rounding that was measured,
_MARGIN = 2
# but measured rounding widens the defaults by no more than this factor.
_WIDEST = 16
# Limits that zeros would pass are narrowed to this share of the output's largest element, and of
# each element. Together the two stay under a half, so half the right values fail too.
NARROWED = 0.2
FEW = 4
"""An output of this many elements or fewer may be near zero, or near its reference, by luck."""


@dataclass(frozen=True)
class Limits:
    """An absolute and a relative tolerance, as `torch.testing.assert_close` takes them."""

    atol: float
    rtol: float

    def plus(self, slack: float) -> Limits:
        return Limits(self.atol + slack, self.rtol)

    def unless(self, atol: float | None, rtol: float | None) -> Limits:
        """Give these limits, with each replaced by the user's own where that is not None."""
        return Limits(self.atol if atol is None else atol, self.rtol if rtol is None else rtol)

    def close(self, got: Any, want: Any) -> Any:
        """Say of each element of `got` whether it is within these limits of `want`."""
        return torch.isclose(got, want, rtol=self.rtol, atol=self.atol, equal_nan=True)


EXACT = Limits(0.0, 0.0)


def default(dtype: str) -> float:
    return TOLERANCES.get(dtype, _OTHER_FLOATS)


def scaled(dtype: str, size: float) -> Limits:
    """Give the default tolerances for an output of this dtype whose elements are about `size`."""
    share = default(dtype)
    return Limits(max(share * min(size, 1.0), _LEAST.get(dtype, _LEAST_OTHER)), share)


def widened(dtype: str, eager: Any, others: list[Any]) -> Limits:
    """Widen an output's default tolerances to cover the rounding error that was measured.

    That error is the distance from `eager` to the same output in the `others` runs.
    """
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


def passes_zeros(limits: Limits, peak: float) -> bool:
    """Say whether zeros are within `limits` of an output whose largest element is `peak`."""
    return peak <= limits.atol + limits.rtol * peak


def narrowed(limits: Limits, dtype: str, peak: float) -> Limits:
    """Tighten `limits` until an all-zero answer fails, for an output whose largest is `peak`."""
    if not passes_zeros(limits, peak) or negligible(dtype, peak):
        return limits
    return Limits(min(limits.atol, NARROWED * peak), min(limits.rtol, NARROWED))


def negligible(dtype: str, peak: float) -> bool:
    """Say whether an output is all zeros or subnormals, which a kernel may flush to zero."""
    return peak < _SMALLEST_NORMAL.get(dtype, _LEAST_OTHER)


def has_values(leaf: Any) -> bool:
    """Say whether a leaf is a Python float, or a tensor with data."""
    return isinstance(leaf, float) or (isinstance(leaf, torch.Tensor) and not leaf.is_meta)


def dtype_of(leaf: Any) -> str:
    return "float32" if isinstance(leaf, float) else str(leaf.dtype).removeprefix("torch.")


def wide(leaf: Any) -> Any:
    """Give a Python float or a tensor of any dtype as float64 or complex128."""
    if isinstance(leaf, float):
        return torch.tensor(leaf, dtype=torch.float64)
    return plain(leaf).to(torch.complex128 if leaf.is_complex() else torch.float64)


def alike(leaves: list[Any], want: Any) -> list[Any]:
    """Widen those of `leaves` that can be compared with `want`, and leave out the others."""
    values = [wide(leaf) for leaf in leaves if has_values(leaf)]
    return [value for value in values if (value.shape, value.dtype) == (want.shape, want.dtype)]


def errors(want: Any, got: Any) -> tuple[float, float]:
    """Give the largest absolute and relative error between two Python floats or two tensors."""
    if isinstance(want, float):
        return abs(got - want), abs(got / want - 1)
    distance = (wide(got) - wide(want)).abs()
    return largest(distance), largest(distance / wide(want).abs())


def peak(leaf: Any) -> float:
    """Give the largest finite magnitude in a Python float or a tensor of any dtype."""
    if isinstance(leaf, float):
        return abs(leaf) if math.isfinite(leaf) else 0.0
    return largest(wide(leaf))


def size_of(tensor: Any) -> float:
    """Give the root mean square of the finite elements."""
    return norm(tensor) / math.sqrt(max(int(tensor.isfinite().sum()), 1))


def norm(tensor: Any) -> float:
    """Give the Euclidean norm of the finite elements, also where their squares would overflow."""
    top = largest(tensor)
    return top * float((finite(tensor) / top).norm()) if top else 0.0


def largest(tensor: Any) -> float:
    return float(finite(tensor.abs()).max()) if tensor.numel() else 0.0


def finite(tensor: Any) -> Any:
    return tensor.masked_fill(~tensor.isfinite(), 0)
