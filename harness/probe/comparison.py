"""Compare every output, input and buffer of a program's calls, and find the first mismatch."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import torch

from harness.probe.authoring.calls import Call, Reference, buffers_of, plain
from harness.probe.authoring.cases import QUANTIZED_SNR_DB
from harness.probe.checks import quantized, snr, standard, tolerances
from harness.probe.checks.extent import Extent
from harness.probe.checks.metadata import FLAT
from harness.probe.checks.tolerances import EXACT, FEW, Limits, has_values, largest, wide
from harness.probe.failure import Mismatch, of_call
from harness.probe.flows.trial import Trial


@dataclass(frozen=True)
class _Slot:
    """The position of one output, input or buffer of one call. `key` is its index or its name.

    A `stated` one is compared with the case's `expected`.
    """

    call: int
    group: Literal["output", "input", "buffer"]
    key: Any
    stated: bool = False

    def __str__(self) -> str:
        when = "" if self.group == "output" else "afterwards, "
        return f"{when}{self.group} {self.key}{of_call(self.call)}"

    def mismatch(self, kind: str, text: str) -> Mismatch:
        prefix = "" if self.group == "output" else f"{self.group} "
        return Mismatch(prefix + kind, f"{self} {text}")


class Comparison:
    """Compares a program's calls with their reference, and keeps the largest error that it saw."""

    def __init__(self, trial: Trial, flow_tolerances: Mapping[str, float]) -> None:
        example, eager = trial.example, trial.eager
        self._trial, self._example, self._flow_tolerances = trial, example, flow_tolerances
        self._eager, self._reference = eager, trial.reference or Reference("eager", eager)
        self._stated = standard.stated(example, eager)
        self._first_buffers = buffers_of(example.module)
        self._floats = self._reference.unrounded or eager
        self._floor = QUANTIZED_SNR_DB if example.min_snr_db is None else float(example.min_snr_db)
        self._peaks: dict[_Slot, float] = {}
        self._mismatch: Mismatch | None = None
        self._limits = EXACT
        self._max_abs, self._max_rel, self._non_finite = 0.0, 0.0, 0
        self._extent = Extent()

    @property
    def error(self) -> dict[str, float]:
        """The largest errors of any value, with the failing value's limits or else the widest."""
        errors = {"max_abs": self._max_abs, "max_rel": self._max_rel}
        limits = {name: x if math.isfinite(x) else 0.0 for name, x in asdict(self._limits).items()}
        return {**errors, **limits, **asdict(self._extent), "non_finite": self._non_finite}

    def check(self, calls: list[Call]) -> Mismatch | None:
        """Compare a program's calls with the reference, and give the first mismatch, if any."""
        for number, (expected, actual) in enumerate(zip(self._reference.calls, calls, strict=True)):
            # A flow's reference may have the same fault as the program, so eager comes first.
            eager = self._eager[number]
            found = None if expected is eager else _check_outline(number, eager, actual, "eager")
            found = found or _check_outline(number, expected, actual, self._reference.name)
            slots = list(_slots(number, expected, actual))
            if self._stated and not number:
                found = found or _check_outline(0, self._stated.calls[0], actual, self._stated.name)
                count = min(len(self._stated.calls[0].outputs), len(actual.outputs))
                slots += [_Slot(0, "output", index, stated=True) for index in range(count)]
            if found:
                self._mismatch = self._mismatch or found
                self._extent.add(expected.outputs, actual.outputs)
            for slot in slots:
                if found := self._leaf(slot, self._at(slot, calls)):
                    self._mismatch = self._mismatch or found
                    right = self._source(slot).calls if slot.stated else self._eager
                    self._extent.add(self._at(slot, right), self._at(slot, calls))
        return self._mismatch

    def check_snr(self, calls: list[Call]) -> tuple[float | None, Mismatch | None]:
        """Give the worst signal-to-noise ratio and, after `check`, the cell's first mismatch.

        Only a cell that is quantised, has a flow's reference or sets `min_snr_db` has a ratio.
        """
        by_case = self._example.min_snr_db is not None
        has_floor = by_case or self._reference.calls is not self._floats
        if not (has_floor and self._example.check_values):
            return None, self._mismatch

        def is_noise(call: int, index: int) -> bool:
            return self._is_rounding_error(_Slot(call, "output", index))

        ratios = snr.ratios(self._floats, calls, self._floor, is_noise)
        under = [ratio for ratio in ratios if ratio.db < self._floor]
        if under and not self._mismatch and (by_case or not self._example.judge):
            self._mismatch = under[0].mismatch(self._floor, by_case)
            # The program may equal its reference, and then only these say how wrong it is.
            for slot in (_Slot(n, "output", ratio.index) for ratio in under for n in ratio.calls):
                want, got = self._at(slot, self._floats), self._at(slot, calls)
                self._note(*tolerances.errors(want, got), EXACT, passed=False)
                self._extent.add(want, got)
        return ratios[0].db if ratios else None, self._mismatch

    def _at(self, slot: _Slot, calls: list[Call]) -> Any:
        """Give the value in a slot, or None if these calls do not have it."""
        call = calls[slot.call]
        if slot.group == "buffer":
            value = call.buffers.get(slot.key)
            unchanged = value is None and slot.key in call.buffers
            return self._first_buffers.get(slot.key) if unchanged else value
        values = call.outputs if slot.group == "output" else call.inputs
        return values[slot.key] if slot.key < len(values) else None

    def _source(self, slot: _Slot) -> Reference:
        return self._stated if slot.stated and self._stated else self._reference

    def _leaf(self, slot: _Slot, actual: Any) -> Mismatch | None:
        """Compare one output, input or buffer with the reference, and give its mismatch, if any."""
        name, calls = self._source(slot).name, self._source(slot).calls
        expected, own = self._at(slot, calls), slot.group != "buffer" and calls is not self._eager
        if own and (found := _check_form(slot, self._at(slot, self._eager), actual, "eager")):
            return found
        if found := _check_form(slot, expected, actual, name):
            return found
        if not self._example.check_values or self._is_replaced(slot):
            return None
        if self._example.judge and slot.group == "output":
            return self._judged(slot, actual)
        if self._meets_the_floor(slot, expected, actual):
            self._note(*tolerances.errors(wide(expected), wide(actual)), EXACT, passed=True)
            return None
        if not isinstance(expected, torch.Tensor):
            same = self._same_scalar(slot, expected, actual)
            text = f"has values {actual!r}, where {name} has {expected!r}"
            return None if same else slot.mismatch("values", text)
        if not expected.numel() or expected.is_meta:
            return None
        return self._tensor(slot, plain(expected), plain(actual))

    def _is_replaced(self, slot: _Slot) -> bool:
        """Say whether only `expected` counts for an output. A flow's reference counts as well."""
        has_twin = self._stated and (slot.call, slot.group, slot.stated) == (0, "output", False)
        return bool(has_twin and (self._example.judge or not self._trial.reference))

    def _judged(self, slot: _Slot, actual: Any) -> Mismatch | None:
        """Ask the case's judge about an output, with `expected` or else eager's as `want`."""
        source = self._source(slot) if slot.stated else Reference("eager", self._eager)
        want = self._at(slot, source.calls)
        right, errors = standard.judged(self._example, actual, want), standard.errors(want, actual)
        self._note(*errors, EXACT, right)
        text = f"is too far from {source.name} for the case's judge (largest error {errors[0]:.3g})"
        return None if right else slot.mismatch("values", text)

    def _meets_the_floor(self, slot: _Slot, want: Any, got: Any) -> bool:
        """Say whether a float value passes by its signal-to-noise ratio, where that is the test.

        It is the test where no graph is known that rounds as the program does: after a case's own
        lowering, and between `expected` and a quantised program.
        """
        quantised = slot.stated and self._trial.reference
        if not ((quantised or standard.by_floor(self._example)) and snr.comparable(want, got)):
            return False
        if snr.ratio_of(want, got) >= self._floor:
            return True
        # `check_snr` takes the calls of an output together, and words the failure.
        return slot.group == "output" and not (slot.stated or self._is_rounding_error(slot))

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
        if self._eager[slot.call].has_tensors:
            limits = self._float_limits(slot, "float32", wide(expected), wide(actual))
        else:
            limits = tolerances.narrowed(limits, "float32", self._peak(slot))
        self._note(distance, distance / abs(expected) if expected else 0.0, limits, within(limits))
        return within(limits)

    def _tensor(self, slot: _Slot, expected: Any, actual: Any) -> Mismatch | None:
        want, got = wide(expected), wide(actual)
        floats = expected.is_floating_point() or expected.is_complex()
        if floats:
            limits = self._float_limits(slot, tolerances.dtype_of(expected), want, got)
            close = limits.close(got, want)
        else:
            limits, close = EXACT, actual == expected  # float64 cannot tell large int64 apart.
        (error, relative), passed = tolerances.errors(want, got), bool(close.all())
        self._note(error, relative, limits, passed)
        if passed:
            return self._check_converted(slot, want, limits) if floats else None
        self._non_finite += int((~close & ~(got.isfinite() & want.isfinite())).sum())
        wrong = (~close).nonzero()
        first = tuple(wrong[0].tolist())
        return slot.mismatch(
            "values",
            f"differs from {self._source(slot).name} in {len(wrong)} of {close.numel()} elements; "
            f"at {list(first)} it is {actual[first].item()}, not {expected[first].item()} "
            f"(largest error {error:.3g}, atol {limits.atol:.3g}, rtol {limits.rtol:.3g})"
            + (standard.advice(self._example) if floats and not slot.stated else ""),
        )

    def _float_limits(self, slot: _Slot, dtype: str, want: Any, got: Any) -> Limits:
        """Choose the tolerances of one float value, such that zeros pass only if they are right."""
        slack = 0.0
        if runs := self._quantized_runs(slot, want):
            slack = quantized.slack(runs[0], want, runs[1:], got, self._peak(slot))

        def fits(limits: Limits) -> bool:
            return bool(limits.plus(slack).close(got, want).all())

        of_flow = self._source(slot).slack.get(slot.key, 0.0) if slot.group == "output" else 0.0
        limits = self._chosen(dtype, tolerances.scaled(dtype, tolerances.size_of(want)))
        # Measuring only ever widens the limits, so a value within these needs no further run.
        if not fits(limits.plus(of_flow)):
            limits = self._measured(slot, dtype, want) or limits
        limits = limits.plus(of_flow)
        if tolerances.passes_zeros(limits, largest(want)):
            narrow = tolerances.narrowed(limits, dtype, self._peak(slot))
            zeros = got.numel() > FEW and not got.any()
            if narrow == limits or fits(narrow) or not self._is_rounding_error(slot, zeros):
                limits = narrow
        return limits.plus(slack)

    def _peak(self, slot: _Slot) -> float:
        """Give the reference's largest element in this slot, over all calls of the same method."""
        if slot not in self._peaks:
            method = self._eager[slot.call].method
            slots = [replace(slot, call=n) for n, c in enumerate(self._eager) if c.method == method]
            values = [self._at(each, self._source(slot).calls) for each in slots]
            peak = max((tolerances.peak(v) for v in values if has_values(v)), default=0.0)
            self._peaks.update(dict.fromkeys(slots, peak))
        return self._peaks[slot]

    def _is_rounding_error(self, slot: _Slot, surely: bool = False) -> bool:
        """Say whether eager's value is only what rounding left of a result that cancels to zero.

        The other runs allow for careless kernels. With `surely`, even the nearest has to show it.
        """
        value = self._at(slot, self._eager)
        if not (has_values(value) and self._eager[slot.call].has_tensors):
            return False
        eager, runs = wide(value), self._trial.other_runs
        moves = [largest(other - eager) for other in self._alike(slot, runs, eager)]
        move = (min if surely else max)(filter(None, moves), default=0.0)
        return move >= tolerances.NARROWED * largest(eager)

    def _chosen(self, dtype: str, ours: Limits) -> Limits:
        """Choose a dtype's tolerances: the case's own, or else the flow's, or else `ours`."""
        of_flow = self._flow_tolerances.get(dtype)
        return ours.unless(of_flow, of_flow).unless(self._example.atol, self._example.rtol)

    def _measured(self, slot: _Slot, dtype: str, want: Any) -> Limits | None:
        """Give tolerances widened by the case's measured rounding, or None if the user set them."""
        if dtype in self._flow_tolerances or self._example.atol is not None:
            return None
        eager = self._alike(slot, [self._eager], want)
        others = self._alike(slot, self._trial.other_runs, want)
        if not (eager and others):
            return None
        return self._chosen(dtype, tolerances.widened(dtype, eager[0], others))

    def _quantized_runs(self, slot: _Slot, want: Any) -> list[Any]:
        """Give a slot's value in float and then in each run of `Reference.stepped`, if any."""
        stepped = self._alike(slot, list(self._source(slot).stepped), want)
        exact = self._alike(slot, [self._floats], want) if stepped else []
        return exact + stepped if exact else []

    def _check_converted(self, slot: _Slot, want: Any, limits: Limits) -> Mismatch | None:
        """Give a mismatch if the quantised reference graph is itself too far from eager."""
        runs = [] if self._reference.unrounded else self._quantized_runs(slot, want)
        if not (runs and quantized.unexplained(runs[0], want, runs[1:], limits.atol, self._floor)):
            return None
        error, relative = tolerances.errors(runs[0], want)
        self._note(error, relative, limits, passed=False)
        return slot.mismatch(
            "quantization",
            f"follows {self._reference.name}, but that differs from eager by more than "
            "quantisation explains "
            f"(largest error {error:.3g}, in values up to {largest(runs[0]):.3g})",
        )

    def _alike(self, slot: _Slot, runs: list[list[Call]], want: Any) -> list[Any]:
        """Give a slot's value in each run where it has the shape of `want`."""
        values = [self._at(slot, run) for run in runs if slot.call < len(run)]
        return tolerances.alike(values, want)

    def _note(self, absolute: float, relative: float, limits: Limits, passed: bool) -> None:
        """Add one value's errors to the largest so far, and keep the limits that `error` shows."""
        self._max_abs = max(self._max_abs, absolute if math.isfinite(absolute) else 0.0)
        self._max_rel = max(self._max_rel, relative if math.isfinite(relative) else 0.0)
        if self._mismatch is None:
            old = self._limits if passed else EXACT
            self._limits = Limits(max(old.atol, limits.atol), max(old.rtol, limits.rtol))


def _check_outline(number: int, expected: Call, actual: Call, name: str) -> Mismatch | None:
    """Give the difference, if any, in the number of a call's outputs or in their nesting."""
    which, count, wanted = of_call(number), len(actual.outputs), len(expected.outputs)
    if count != wanted:
        return Mismatch("output count", f"{count} outputs{which}, where {name} has {wanted}")
    want, got = expected.structure, actual.structure
    # Most runtimes give a flat list, which shows no nesting.
    if want and got and want != got and not (FLAT.fullmatch(want) or FLAT.fullmatch(got)):
        return Mismatch("structure", f"the outputs{which} are {got}, where {name} has {want}")
    return None


def _check_form(slot: _Slot, expected: Any, actual: Any, name: str) -> Mismatch | None:
    """Give the first difference between two values in type, dtype, shape or device, if any."""

    def form(leaf: Any) -> dict[str, object]:
        if not isinstance(leaf, torch.Tensor):
            return {"type": type(leaf).__name__}
        shape = list(leaf.shape)
        return {"type": "Tensor", "dtype": leaf.dtype, "shape": shape, "device": leaf.device}

    got = form(actual)
    for kind, wanted in form(expected).items():
        if got[kind] != wanted:
            return slot.mismatch(kind, f"has {kind} {got[kind]}, where {name} has {wanted}")
    return None


def _slots(number: int, expected: Call, actual: Call) -> Iterator[_Slot]:
    for index in range(min(len(expected.outputs), len(actual.outputs))):
        yield _Slot(number, "output", index)
    for index, leaf in enumerate(expected.inputs):
        if isinstance(leaf, torch.Tensor):
            yield _Slot(number, "input", index)
    for name in dict.fromkeys(expected.written + actual.written):
        if name in expected.buffers and name in actual.buffers:
            yield _Slot(number, "buffer", name)
