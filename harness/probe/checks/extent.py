"""Measure how much of a program's answer is wrong, so that two wrong answers can be compared."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch

from harness.probe.authoring.calls import plain

# A record is JSON, which cannot hold infinity.
_LARGEST = 1e300


@dataclass
class Extent:
    """A tally of how many values failed a comparison, and by how much.

    The record's `NumericError` explains the fields.
    """

    wrong_values: int = 0
    lost: float = 0.0
    relative: float = 0.0

    def add(self, expected: Any, actual: Any) -> None:
        """Count one wrong output, input or buffer. `expected` is eager's value for it."""
        lost, relative = _distance(expected, actual)
        self.wrong_values += 1
        self.lost += lost
        self.relative = max(self.relative, min(relative, _LARGEST))


def _distance(expected: Any, actual: Any) -> tuple[float, float]:
    """Measure how wrong a value is: the share of it that is lost, and its relative error.

    The second is its largest error over its largest element.

    An element loses at most its own size, so zeros, NaN and garbage all lose the whole value.
    """
    if isinstance(expected, (int, float)) and isinstance(actual, (int, float)):
        error = abs(actual - expected) / (abs(expected) or 1.0)
        return (min(error, 1.0), error) if math.isfinite(error) else (1.0, 0.0)
    if not (_has_data(expected) and _has_data(actual) and expected.numel() == actual.numel()):
        return 1.0, 0.0
    wide = torch.complex128 if expected.is_complex() or actual.is_complex() else torch.float64
    want, got = (plain(value).cpu().to(wide).reshape(-1) for value in (expected, actual))
    finite = want.isfinite()
    size, errors = want[finite].abs(), (got - want)[finite].abs()
    if not size.numel():
        return 0.0, 0.0
    if not size.any():
        size = torch.ones_like(size)
    largest = size.max()
    lost = (torch.fmin(errors, size) / largest).sum() / (size / largest).sum()
    return float(lost), float(errors.nan_to_num(0.0, 0.0).max() / largest)


def _has_data(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and not (value.is_meta or value.is_nested)
