"""Go through every output, input and buffer of a program's calls, and find the first mismatch."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

import torch

from harness.probe.authoring.calls import Call, Reference, buffers_of, plain
from harness.probe.authoring.cases import Example
from harness.probe.checks import quantized, structure, tolerances
from harness.probe.checks.extent import Extent
from harness.probe.checks.tolerances import Limits, largest
from harness.probe.failure import Mismatch

_EXACT = Limits(0.0, 0.0)


@dataclass(frozen=True)
class _Slot:
    """One value that a call leaves behind. `key` is its position, or the name of a buffer."""

    call: int
    group: Literal["output", "input", "buffer"]
    key: Any

    def __str__(self) -> str:
        when = "" if self.group == "output" else "afterwards, "
        return f"{when}{self.group} {self.key}{_of_call(self.call)}"

    def mismatch(self, kind: str, text: str) -> Mismatch:
        prefix = "" if self.group == "output" else f"{self.group} "
        return Mismatch(prefix + kind, f"{self} {text}")


class Comparison:
    """Compares calls, and keeps the largest error seen, whether or not it was tolerated."""

    def __init__(
        self,
        example: Example,
        seed: int,
        flow_tolerances: Mapping[str, float],
        eager: list[Call],
        reference: Reference | None,
        other_runs: list[list[Call]] | None = None,
    ) -> None:
        if other_runs is not None:
            self._other_runs = other_runs
        self._example, self._seed, self._flow_tolerances = example, seed, flow_tolerances
        self._eager, self._reference = eager, reference or Reference("eager", eager)
        self._name, self._first_buffers = self._reference.name, buffers_of(example.module)
        self._mismatch: Mismatch | None = None
        self._limits = _EXACT
        self._max_abs, self._max_rel, self._non_finite = 0.0, 0.0, 0
        self._extent = Extent()

    @property
    def error(self) -> dict[str, float]:
        """The errors cover every value. The limits are the failing value's, or else the widest."""
        errors = {"max_abs": self._max_abs, "max_rel": self._max_rel}
        limits = {name: x if math.isfinite(x) else 0.0 for name, x in asdict(self._limits).items()}
        return {**errors, **limits, **asdict(self._extent), "non_finite": self._non_finite}

    def check(self, calls: list[Call]) -> Mismatch | None:
        """Give the first difference from the reference."""
        for number, (expected, actual) in enumerate(zip(self._reference.calls, calls, strict=True)):
            try:
                self._check_outline(_of_call(number), expected, actual)
            except Mismatch as found:
                self._mismatch = self._mismatch or found
                self._extent.add(expected.outputs, actual.outputs)
            for slot in _slots(number, expected, actual):
                found_here = self._leaf(slot, self._at(slot, calls))
                self._mismatch = self._mismatch or found_here
                if found_here:
                    self._extent.add(self._at(slot, self._eager), self._at(slot, calls))
        return self._mismatch

    def _check_outline(self, which: str, expected: Call, actual: Call) -> None:
        got, wanted = len(actual.outputs), len(expected.outputs)
        if got != wanted:
            raise Mismatch("output count", f"{got} outputs{which}, where {self._name} has {wanted}")
        structure.check_call(expected, actual, which, self._name)

    def _at(self, slot: _Slot, calls: list[Call]) -> Any:
        """Give the value in a slot, or None if these calls do not have it."""
        call = calls[slot.call]
        if slot.group == "buffer":
            value = call.buffers.get(slot.key)
            unchanged = value is None and slot.key in call.buffers
            return self._first_buffers.get(slot.key) if unchanged else value
        values = call.outputs if slot.group == "output" else call.inputs
        return values[slot.key] if slot.key < len(values) else None

    def _leaf(self, slot: _Slot, actual: Any) -> Mismatch | None:
        def differ(kind: str, got: object, wanted: object) -> Mismatch:
            return slot.mismatch(kind, f"has {kind} {got}, where {self._name} has {wanted}")

        expected = self._at(slot, self._reference.calls)
        if kind_of(actual) != kind_of(expected):
            return differ("type", kind_of(actual), kind_of(expected))
        if not isinstance(expected, torch.Tensor):
            same = not self._example.check_values or self._same_scalar(slot, expected, actual)
            return None if same else differ("values", repr(actual), repr(expected))
        if actual.dtype != expected.dtype:
            return differ("dtype", actual.dtype, expected.dtype)
        if actual.shape != expected.shape:
            return differ("shape", list(actual.shape), list(expected.shape))
        if actual.device != expected.device:
            return differ("device", actual.device, expected.device)
        if not (self._example.check_values and expected.numel()) or expected.is_meta:
            return None
        return self._tensor(slot, plain(expected), plain(actual))

    def _same_scalar(self, slot: _Slot, expected: Any, actual: Any) -> bool:
        if not isinstance(expected, float):
            return bool(actual == expected)
        if not (math.isfinite(expected) and math.isfinite(actual)):
            same = repr(actual) == repr(expected)
            self._non_finite += not same
            return same

        def within(limits: Limits) -> bool:
            return bool(distance <= limits.atol + limits.rtol * abs(expected))

        # A Python float usually comes from `.item()` on float32.
        distance = abs(actual - expected)
        limits = self._chosen("float32", tolerances.scaled("float32", abs(expected)))
        inputs = self._eager[slot.call].inputs
        if not within(limits) and any(isinstance(leaf, torch.Tensor) for leaf in inputs):
            limits = self._measured(slot, "float32", _wide(expected)) or limits
        self._note(distance, distance / abs(expected) if expected else 0.0, limits, within(limits))
        return within(limits)

    def _tensor(self, slot: _Slot, expected: Any, actual: Any) -> Mismatch | None:
        want, got = _wide(expected), _wide(actual)
        floats = expected.is_floating_point() or expected.is_complex()
        if floats:
            limits = self._float_limits(slot, str(expected.dtype).removeprefix("torch."), want, got)
            close = _close(got, want, limits)
        else:
            limits, close = _EXACT, actual == expected  # float64 cannot tell large int64 apart.
        distance, passed = (got - want).abs(), bool(close.all())
        self._note(largest(distance), largest(distance / want.abs()), limits, passed)
        if passed:
            return self._check_converted(slot, want, limits) if floats else None
        self._non_finite += int((~close & ~(got.isfinite() & want.isfinite())).sum())
        wrong = (~close).nonzero()
        first = tuple(wrong[0].tolist())
        return slot.mismatch(
            "values",
            f"differs from {self._name} in {len(wrong)} of {close.numel()} elements; "
            f"at {list(first)} it is {actual[first].item()}, not {expected[first].item()} "
            f"(largest error {largest(distance):.3g}, "
            f"atol {limits.atol:.3g}, rtol {limits.rtol:.3g})",
        )

    def _float_limits(self, slot: _Slot, dtype: str, want: Any, got: Any) -> Limits:
        slack = self._reference.slack.get(slot.key, 0.0) if slot.group == "output" else 0.0
        if runs := self._quantized_runs(slot, want):
            slack += quantized.slack(runs[0], want, runs[1:], got)
        limits = self._chosen(dtype, tolerances.scaled(dtype, tolerances.size_of(want)))
        # Measuring only ever widens the limits, so a value within these needs no further run.
        if not _close(got, want, Limits(limits.atol + slack, limits.rtol)).all():
            limits = self._measured(slot, dtype, want) or limits
        return Limits(limits.atol + slack, limits.rtol)

    def _chosen(self, dtype: str, ours: Limits) -> Limits:
        """A case's own limits come first, then the flow's, and then ours."""
        atol, rtol, flows = self._example.atol, self._example.rtol, self._flow_tolerances
        return Limits(
            flows.get(dtype, ours.atol) if atol is None else atol,
            flows.get(dtype, ours.rtol) if rtol is None else rtol,
        )

    def _measured(self, slot: _Slot, dtype: str, want: Any) -> Limits | None:
        """Give limits that allow for the case's own rounding, unless the user has set them."""
        if dtype in self._flow_tolerances or self._example.atol is not None:
            return None
        eager = self._alike(slot, [self._eager], want)
        others = self._alike(slot, self._other_runs, want)
        if not (eager and others):
            return None
        return self._chosen(dtype, tolerances.widened(dtype, eager[0], others))

    @functools.cached_property
    def _other_runs(self) -> list[list[Call]]:
        from harness.probe.checks import rounding

        return rounding.other_runs(self._example, self._seed)

    def _quantized_runs(self, slot: _Slot, want: Any) -> list[Any]:
        """Give a value in float and then as each stepped run has it, if there are any."""
        stepped = self._alike(slot, list(self._reference.stepped), want)
        floats = self._reference.unrounded or self._eager
        exact = self._alike(slot, [floats], want) if stepped else []
        return exact + stepped if exact else []

    def _check_converted(self, slot: _Slot, want: Any, limits: Limits) -> Mismatch | None:
        """A program that follows the converted graph is still wrong if that graph is."""
        runs = [] if self._reference.unrounded else self._quantized_runs(slot, want)
        if not (runs and quantized.unexplained(runs[0], want, runs[1:], limits.atol)):
            return None
        distance = (want - runs[0]).abs()
        self._note(largest(distance), largest(distance / runs[0].abs()), limits, passed=False)
        return slot.mismatch(
            "quantization",
            f"follows {self._name}, but that differs from eager by more than quantisation explains "
            f"(largest error {largest(distance):.3g}, in values up to {largest(runs[0]):.3g})",
        )

    def _alike(self, slot: _Slot, runs: list[list[Call]], want: Any) -> list[Any]:
        """Give a slot's value in each run where it can be held against `want`."""
        values = [self._at(slot, run) for run in runs if slot.call < len(run)]
        wide = [_wide(value) for value in values if isinstance(value, (torch.Tensor, float))]
        return [value for value in wide if (value.shape, value.dtype) == (want.shape, want.dtype)]

    def _note(self, absolute: float, relative: float, limits: Limits, passed: bool) -> None:
        self._max_abs = max(self._max_abs, absolute if math.isfinite(absolute) else 0.0)
        self._max_rel = max(self._max_rel, relative if math.isfinite(relative) else 0.0)
        if self._mismatch is None:
            old = self._limits if passed else _EXACT
            self._limits = Limits(max(old.atol, limits.atol), max(old.rtol, limits.rtol))


def kind_of(leaf: Any) -> str:
    return "Tensor" if isinstance(leaf, torch.Tensor) else type(leaf).__name__


def _slots(number: int, expected: Call, actual: Call) -> Iterator[_Slot]:
    for index in range(min(len(expected.outputs), len(actual.outputs))):
        yield _Slot(number, "output", index)
    for index, leaf in enumerate(expected.inputs):
        if isinstance(leaf, torch.Tensor):
            yield _Slot(number, "input", index)
    for name in dict.fromkeys(expected.written + actual.written):
        if name in expected.buffers and name in actual.buffers:
            yield _Slot(number, "buffer", name)


def _of_call(number: int) -> str:
    return f" of call {number + 1}" if number else ""


def _wide(value: Any) -> Any:
    if isinstance(value, float):
        return torch.tensor(value, dtype=torch.float64)
    return plain(value).to(torch.complex128 if value.is_complex() else torch.float64)


def _close(got: Any, want: Any, limits: Limits) -> Any:
    return torch.isclose(got, want, rtol=limits.rtol, atol=limits.atol, equal_nan=True)
