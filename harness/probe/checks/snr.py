"""Measure the signal-to-noise ratio of a program's float outputs against float eager."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.probe.authoring.calls import Call
from harness.probe.checks import tolerances
from harness.probe.checks.tolerances import norm, wide
from harness.probe.failure import Mismatch, of_call


@dataclass(frozen=True)
class Ratio:
    """The signal-to-noise ratio of the output at `index`, over the calls with these numbers."""

    db: float
    index: int
    calls: list[int]

    def mismatch(self, floor: float, by_case: bool) -> Mismatch:
        """Make the failure for a ratio under `floor`, which is the case's own if `by_case`."""
        which = f" over {len(self.calls)} calls" if len(self.calls) > 1 else of_call(self.calls[0])
        needed = (
            f"the case's min_snr_db of {floor:g}"
            if by_case
            else f"the {floor:g} dB that a quantised cell needs; "
            "if that is good enough, set Example(min_snr_db=...)"
        )
        return Mismatch(
            "quantization",
            f"output {self.index}{which} has a signal-to-noise ratio of {self.db:.2f} dB "
            f"against float eager, under {needed}",
        )


def ratios(
    floats: list[Call], actual: list[Call], floor: float, is_noise: Callable[[int, int], bool]
) -> list[Ratio]:
    """Give the signal-to-noise ratio of each output that has a signal, the noisiest first.

    An output has none if eager's is zero, or if `is_noise` says of its call and index that it is
    only rounding error. That is expensive, so it is asked only of an output under `floor`.
    """
    groups: dict[tuple[int, int | str], list[int]] = {}
    for number, call in enumerate(floats):
        for index, leaf in enumerate(call.outputs):
            if _has_signal(leaf):
                # A few elements may be near zero by luck, so all their calls are taken together.
                few = isinstance(leaf, float) or leaf.numel() <= tolerances.FEW
                groups.setdefault((index, call.method if few else number), []).append(number)
    found = []
    for (index, _), numbers in groups.items():
        sizes = [_sizes(floats[n].outputs[index], _output(actual[n], index)) for n in numbers]
        signal, noise = (math.hypot(*each) for each in zip(*sizes, strict=True))
        db = decibels(signal, noise)
        if db >= floor or not all(is_noise(number, index) for number in numbers):
            found.append(Ratio(db, index, numbers))
    return sorted(found, key=lambda ratio: ratio.db)


def comparable(want: Any, got: Any) -> bool:
    """Say whether a ratio tells all: `want` has a signal, and `got` has its NaN and infinities."""
    if not _has_signal(want):
        return False
    want, got = wide(want), wide(got)
    return bool((want.isfinite() | tolerances.EXACT.close(got, want)).all())


def ratio_of(want: Any, got: Any) -> float:
    return decibels(*_sizes(want, got))


def decibels(signal: float, noise: float) -> float:
    """Give the ratio of two norms in decibels. It is infinite where there is no noise."""
    if not noise:
        return math.inf
    if not (signal and math.isfinite(noise)):
        return -math.inf
    return 20 * (math.log10(signal) - math.log10(noise))


def _sizes(want: Any, got: Any) -> tuple[float, float]:
    """Give the norm of an output's finite elements, and the norm of their error.

    An output that is missing, or has another type or shape, counts as zeros.
    """
    if isinstance(want, float):
        return abs(want), abs(want - (got if isinstance(got, float) else 0.0))
    want = wide(want)
    if not tolerances.has_values(got) or wide(got).shape != want.shape:
        return norm(want), norm(want)
    error = (wide(got) - want)[want.isfinite()]
    return norm(want), norm(error) if error.isfinite().all() else math.inf


def _output(call: Call, index: int) -> Any:
    return call.outputs[index] if index < len(call.outputs) else None


def _has_signal(leaf: Any) -> bool:
    if not tolerances.has_values(leaf):
        return False
    floats = isinstance(leaf, float) or leaf.is_floating_point() or leaf.is_complex()
    return floats and not tolerances.negligible(tolerances.dtype_of(leaf), tolerances.peak(leaf))
