"""Summarise what a case's calls gave, so that the controller can compare it between pins."""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import sketch
from harness.probe.authoring.calls import Call, identical, plain
from harness.probe.authoring.cases import Example, skip
from harness.probe.checks import tolerances
from harness.probe.checks.tolerances import Limits, wide
from harness.probe.failure import of_call

_LONGEST_STRUCTURE = 200
_WIDEST_LIMIT = 1e300  # JSON cannot hold infinity.


def summarise(
    example: Example, calls: list[Call], other_runs: Sequence[list[Call]] = ()
) -> list[dict[str, Any]]:
    """Summarise each output and written input or buffer, as the fields of the record's `Answer`.

    `other_runs` show the case's rounding, which then widens the default limits.
    """
    others = [dict(_values(example, run)) for run in other_runs]
    answers = []
    for name, value in _values(example, calls):
        answer: dict[str, Any] = {"name": name, "type": type(value).__name__}
        # A nested tensor has no shape, and some dtypes and subclasses give no values.
        with contextlib.suppress(Exception):
            if isinstance(value, torch.Tensor):
                answer["type"] = tolerances.dtype_of(value)
                answer["shape"] = list(map(int, value.shape))
            if example.check_values:
                answer |= _content(example, value, [run[name] for run in others if name in run])
        answers.append(answer)
    for number, call in enumerate(calls):
        if call.structure and "{" in call.structure:  # Callers take the outputs by their keys.
            keys = call.structure[:_LONGEST_STRUCTURE]
            answers.append({"name": f"structure{of_call(number)}", "type": keys})
    return answers


def inputs_of(example: Example) -> list[list[Any]]:
    """Give the flat inputs of each call, as they are before it."""
    return [tree_leaves((args, kwargs)) for _, args, kwargs in example.all_calls]


def require_evidence(example: Example, eager: list[Call], actual: list[Call]) -> None:
    """Skip a cell that has nothing to compare: no output, and no write that the flow shows."""
    if any(leaf is not None for call in eager for leaf in call.outputs):
        return
    for given, expected, call in zip(inputs_of(example), eager, actual, strict=False):
        shows_a_write = any(name in call.buffers for name in expected.written)
        if shows_a_write or any(map(_was_written, given, expected.inputs)):
            return
    if any(call.written for call in eager):
        skip("nothing to compare: the case only changes buffers, which this flow cannot read")
    skip("nothing to compare: the case returns nothing, and changes no input or buffer")


def digest_of_calls(calls: list[Call]) -> str:
    """Hash the exact bits of everything that these calls gave."""
    sha = hashlib.sha256()
    for leaf in (leaf for call in calls for leaf in call.outputs + call.inputs):
        if isinstance(leaf, torch.Tensor) and not leaf.is_meta:
            flat = plain(leaf).reshape(-1)
            packed = torch.empty(flat.shape, dtype=flat.dtype).copy_(flat)
            sha.update(f"{leaf.dtype}{tuple(leaf.shape)}".encode())
            sha.update(packed.view(torch.uint8).numpy().tobytes() if packed.numel() else b"")
        elif isinstance(leaf, (int, float, str)):
            sha.update(repr(leaf).encode())
    return sha.hexdigest()[:16]


def digest_of(value: Any) -> str:
    """Hash the exact elements of a tensor, or else the text of a value."""
    if isinstance(value, torch.Tensor):
        value = plain(value.detach())
        if value.is_floating_point() or value.is_complex():
            value = wide(value) + 0.0  # The sign of a zero says nothing,
            value = value.masked_fill(value.isnan(), math.nan)  # nor do the bits of a NaN.
        return hashlib.sha256(value.contiguous().numpy().tobytes()).hexdigest()[:12]
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _values(example: Example, calls: list[Call]) -> Iterator[tuple[str, Any]]:
    """Name each output, and each input and buffer that a call has written to."""
    for number, (call, inputs) in enumerate(zip(calls, inputs_of(example), strict=False)):
        which = of_call(number)
        yield from ((f"output {n}{which}", value) for n, value in enumerate(call.outputs))
        if example.check_values:
            for n, (before, after) in enumerate(zip(inputs, call.inputs, strict=False)):
                if _was_written(before, after):
                    yield f"input {n}{which}", after
            yield from ((f"buffer {name}{which}", call.buffers[name]) for name in call.written)


def _was_written(before: Any, after: Any) -> bool:
    with contextlib.suppress(Exception):  # A subclass may lack any operator.
        return isinstance(before, torch.Tensor) and not identical(before, after)
    return False


def _content(example: Example, value: Any, others: list[Any]) -> dict[str, Any]:
    if isinstance(value, torch.Tensor):
        return {} if value.is_meta or not value.numel() else _tensor(example, plain(value), others)
    if isinstance(value, str):
        return {"digest": digest_of(value)}
    if isinstance(value, int):
        return {"numbers": sketch.encode([value], wide=True), "digest": digest_of(value)}
    if not isinstance(value, float):
        return {}
    # A Python float usually comes from `.item()` on float32.
    finite = math.isfinite(value)
    limits = _limits(example, "float32", value, abs(value) if finite else 0.0, others)
    numbers = sketch.encode([value], wide=True)
    return {"numbers": numbers, "non_finite": int(not finite), **_short(**vars(limits))}


def _tensor(example: Example, tensor: Any, others: list[Any]) -> dict[str, Any]:
    dtype, values, limits = tolerances.dtype_of(tensor), wide(tensor), tolerances.EXACT
    if tensor.is_floating_point() or tensor.is_complex():
        limits = _limits(example, dtype, values, tolerances.size_of(values), others)
    if tensor.is_complex():  # Each part may be off by a share of the whole number.
        limits = limits.plus(limits.rtol * tolerances.largest(values))
        values = torch.view_as_real(values)
    elements = values.reshape(-1).numpy()
    numbers, figures = elements[sketch.positions(len(elements))].tolist(), dict(vars(limits))
    is_wide = dtype in ("float64", "complex128") or (
        "int" in dtype and max(map(abs, numbers)) > 1e7
    )
    if len(numbers) < len(elements):
        sums, figures["one_error"], figures["all_errors"] = sketch.sums_of(elements, **figures)
        numbers += sums
    return {
        "numbers": sketch.encode(numbers, is_wide),
        "digest": "" if limits.atol or limits.rtol else digest_of(tensor),
        "non_finite": int((~values.isfinite()).sum()),
        **_short(**figures),
    }


def _limits(example: Example, dtype: str, value: Any, size: float, others: list[Any]) -> Limits:
    """Give the limits within which another pin's eager value counts as the same as `value`.

    A case's own limits come first. A flow's are for its programs, and not for eager.
    """
    ours = tolerances.scaled(dtype, size)
    if others and example.atol is None and (alike := tolerances.alike(others, wide(value))):
        ours = tolerances.widened(dtype, wide(value), alike)
    return ours.unless(example.atol, example.rtol)


def _short(**figures: float) -> dict[str, float]:
    return {name: float(f"{min(value, _WIDEST_LIMIT):.3g}") for name, value in figures.items()}
