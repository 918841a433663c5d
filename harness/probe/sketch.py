"""Sketches: a few numbers that stand for a tensor of any size, for comparing it between pins.

A sketch of a small tensor is its elements. That of a larger one is a few of them, and then sums:
each element goes into one sum, with a weight and a sign that its position decides. So a change of
any element or of their order moves a sum. What is summed is asinh(x), so that a huge element, as in
a mask, does not hide the others.
"""

from __future__ import annotations

import base64
import math
import struct
from collections.abc import Sequence
from typing import Any

KEPT, SUMS = 8, 16
PATTERN = "^([fd]([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)?$"
# By Hoeffding's inequality, errors within their limits move a sum further once in 30 million times.
_DEVIATIONS = 6
# These are beyond the asinh of any finite number.
_NAN, _INFINITY = 1000.0, 800.0


def positions(count: int) -> list[int]:
    """Give the flat positions of the elements that a sketch keeps."""
    if count <= KEPT + SUMS:
        return list(range(count))
    # Steps of the golden ratio spread over all rows and all columns alike.
    return sorted(int(count * (n * 0.6180339887 % 1)) for n in range(KEPT))


def sums_of(elements: Any, atol: float, rtol: float) -> tuple[list[float], float, float]:
    """Give a sketch's sums for a flat float64 array, and how far tolerated errors can move one.

    The first distance is for an error in one element, and the second for errors in all.
    """
    import numpy as np

    # numpy promises that `RandomState` gives the same numbers in every release.
    share, bucket = np.modf(np.random.RandomState(0).random_sample(len(elements)) * SUMS)
    weights, bucket = np.where(share < 0.5, share - 1, share), bucket.astype(np.intp)
    with np.errstate(all="ignore"):
        terms = np.arcsinh(elements)
        size = np.abs(elements)
        steps = np.abs(terms) - np.arcsinh(size - (atol + rtol * size))
    terms = np.nan_to_num(terms, nan=_NAN, posinf=_INFINITY, neginf=-_INFINITY)
    steps = np.nan_to_num(steps, nan=0.0, posinf=_NAN)
    at_worst = np.bincount(bucket, steps).max()
    by_chance = _DEVIATIONS * math.sqrt(np.bincount(bucket, (steps * weights) ** 2).max())
    sums = np.bincount(bucket, terms * weights, SUMS)
    return sums.tolist(), float(steps.max()), float(min(at_worst, by_chance))


def encode(numbers: Sequence[float], wide: bool) -> str:
    """Encode numbers as text: `d` for float64 or `f` for float32, then their bytes in base64."""
    code = "d" if wide else "f"
    return code + base64.b64encode(struct.pack(f"<{len(numbers)}{code}", *numbers)).decode()


def decode(text: str) -> tuple[float, ...]:
    content = base64.b64decode(text[1:])
    return struct.unpack_from(f"<{len(content) // struct.calcsize(text[0])}{text[0]}", content)


def precision(text: str) -> float:
    """Give the relative error that the sums of an encoded sketch may have from their rounding."""
    return 2.0**-23 if text[0] == "f" else 2.0**-45
