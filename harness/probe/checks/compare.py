"""Hold what a program did against what eager did."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from harness.probe.authoring.calls import Call, Reference
from harness.probe.authoring.cases import Example
from harness.probe.failure import Mismatch

# Used for both atol and rtol. Integers and booleans are compared exactly.
TOLERANCES = {
    "float64": 1e-7,
    "complex128": 1e-7,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 2e-3,
    "bfloat16": 1.6e-2,
}
_OTHER_FLOATS = 1.6e-2


@dataclass(frozen=True)
class Compared:
    """`error` has the fields of the record's `NumericError`. A `mismatch` fails the cell."""

    mismatch: Mismatch | None
    error: dict[str, float] | None
    digest: str | None
    metrics: dict[str, float]


def compare(
    example: Example,
    seed: int,
    tolerances: Mapping[str, float],
    eager: list[Call],
    reference: Reference | None,
    actual: list[Call],
) -> Compared:
    """Hold the program's calls against the flow's own `reference`, or else against eager's."""
    values, mismatch = example.check_values, None
    metrics = {"snr_db": signal_to_noise(eager, actual)} if values and reference else {}
    comparison = Comparison(
        reference or Reference("eager", eager), tolerances, example.atol, example.rtol, values
    )
    try:
        comparison.check(actual)
    except Mismatch as found:
        mismatch = found
    if not values:
        return Compared(mismatch, None, None, metrics)
    return Compared(mismatch, comparison.error, digest(actual), metrics)


def digest(calls: list[Call]) -> str:
    """Hash the exact bits of everything that these calls gave."""
    sha = hashlib.sha256()
    for leaf in (leaf for call in calls for leaf in call.outputs + call.inputs):
        if isinstance(leaf, torch.Tensor) and not leaf.is_meta:
            flat = _plain(leaf).reshape(-1)
            packed = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
            sha.update(f"{leaf.dtype}{tuple(leaf.shape)}".encode())
            sha.update(packed.view(torch.uint8).numpy().tobytes() if packed.numel() else b"")
        elif isinstance(leaf, (int, float, str)):
            sha.update(repr(leaf).encode())
    return sha.hexdigest()[:16]


def signal_to_noise(signal: list[Call], noisy: list[Call]) -> float:
    """Give the ratio of the worst float output, in decibels. It is infinite where none differs."""
    worst = math.inf
    for clean, call in zip(signal, noisy, strict=True):
        for want, got in zip(clean.outputs, call.outputs, strict=False):
            both = _kind(want) == _kind(got) == "Tensor"
            if both and not got.is_meta and want.is_floating_point() and want.shape == got.shape:
                want, got = _plain(want).double(), _plain(got).double()
                power, noise = want.norm().item(), (got - want).norm().item()
                if 0 < power < math.inf and 0 < noise < math.inf:
                    worst = min(worst, 20 * math.log10(power / noise))
    return round(worst, 2)


class Comparison:
    """Compares calls, and keeps the largest error seen, whether or not it was tolerated."""

    def __init__(
        self,
        reference: Reference,
        tolerances: Mapping[str, float],
        atol: float | None,
        rtol: float | None,
        values: bool,
    ) -> None:
        self._reference, self._name = reference, reference.name
        self._tolerances = {**TOLERANCES, **tolerances}
        self._atol, self._rtol, self._values = atol, rtol, values
        self.error = {"max_abs": 0.0, "max_rel": 0.0, "atol": 0.0, "rtol": 0.0}

    def check(self, calls: list[Call]) -> None:
        """Raise `Mismatch` at the first difference from the reference."""
        for number, pair in enumerate(zip(self._reference.calls, calls, strict=True)):
            self._call(f" of call {number + 1}" if number else "", *pair)

    def _call(self, call: str, expected: Call, actual: Call) -> None:
        if len(actual.outputs) != len(expected.outputs):
            raise Mismatch(
                "output count",
                f"{len(actual.outputs)} outputs{call}, "
                f"where {self._name} has {len(expected.outputs)}",
            )
        for index, (want, got) in enumerate(zip(expected.outputs, actual.outputs, strict=True)):
            self._leaf(f"output {index}{call}", "", want, got, self._reference.slack.get(index, 0))
        for index, (want, got) in enumerate(zip(expected.inputs, actual.inputs, strict=True)):
            if isinstance(want, torch.Tensor):
                self._leaf(f"afterwards, input {index}{call}", "input ", want, got, 0)

    def _leaf(self, where: str, prefix: str, expected: Any, actual: Any, slack: float) -> None:
        def differ(kind: str, got: object, wanted: object) -> Mismatch:
            message = f"{where} has {kind} {got}, where {self._name} has {wanted}"
            return Mismatch(prefix + kind, message)

        if _kind(actual) != _kind(expected):
            raise differ("type", _kind(actual), _kind(expected))
        if isinstance(expected, torch.Tensor):
            if actual.dtype != expected.dtype:
                raise differ("dtype", actual.dtype, expected.dtype)
            if actual.shape != expected.shape:
                raise differ("shape", list(actual.shape), list(expected.shape))
            if actual.device != expected.device:
                raise differ("device", actual.device, expected.device)
            if self._values and expected.numel() and not expected.is_meta:
                self._tensor(where, prefix, _plain(expected), _plain(actual), slack)
        elif self._values and not self._same_scalar(expected, actual):
            raise differ("values", repr(actual), repr(expected))

    def _limits(self, default: float) -> tuple[float, float]:
        return (
            default if self._atol is None else self._atol,
            default if self._rtol is None else self._rtol,
        )

    def _same_scalar(self, expected: Any, actual: Any) -> bool:
        if not isinstance(expected, float):
            return bool(actual == expected)
        if math.isnan(expected):
            return math.isnan(actual)
        # A Python float usually comes from `.item()` on float32.
        atol, rtol = self._limits(self._tolerances["float32"])
        self._note(abs(actual - expected), abs((actual - expected) / (expected or 1)), atol, rtol)
        return math.isclose(actual, expected, rel_tol=rtol, abs_tol=atol)

    def _tensor(self, where: str, prefix: str, expected: Any, actual: Any, slack: float) -> None:
        wide = torch.complex128 if expected.is_complex() else torch.float64
        want, got = expected.to(wide), actual.to(wide)
        if expected.is_floating_point() or expected.is_complex():
            name = str(expected.dtype).removeprefix("torch.")
            atol, rtol = self._limits(self._tolerances.get(name, _OTHER_FLOATS))
            atol += slack
            close = torch.isclose(got, want, rtol=rtol, atol=atol, equal_nan=True)
        else:
            atol = rtol = 0.0
            close = actual == expected  # float64 cannot tell large int64 values apart.
        # NaN and infinity are matched above; they have no distance to measure.
        distance = (got - want).abs().nan_to_num(0.0, 0.0)
        relative = (distance / want.abs()).nan_to_num(0.0, 0.0)
        self._note(distance.max().item(), relative.max().item(), atol, rtol)
        if not close.all():
            wrong = (~close).nonzero()
            first = tuple(wrong[0].tolist())
            raise Mismatch(
                prefix + "values",
                f"{where} differs from {self._name} "
                f"in {len(wrong)} of {close.numel()} elements; "
                f"at {list(first)} it is {actual[first].item()}, not {expected[first].item()} "
                f"(largest error {distance.max().item():.3g}, atol {atol:g}, rtol {rtol:g})",
            )

    def _note(self, *figures: float) -> None:
        for key, figure in zip(self.error, figures, strict=True):
            if math.isfinite(figure):
                self.error[key] = max(self.error[key], figure)


def _kind(leaf: Any) -> str:
    return "Tensor" if isinstance(leaf, torch.Tensor) else type(leaf).__name__


def _plain(tensor: Any) -> Any:
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.to_dense().resolve_conj().resolve_neg()
