"""Compare the dtypes, shapes, layouts and nesting of outputs: declared, inferred and real."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from harness.probe.authoring.calls import Call, structure_of
from harness.probe.authoring.cases import Example, Output
from harness.probe.checks import graphs, writes
from harness.probe.failure import Mismatch

Declared = Sequence[Output | None]
FLAT = re.compile(r"\*|[(\[][*, ]*[)\]]")
"""Matches the `structure` of outputs that have no nesting: one value, or a flat sequence."""


@dataclass(frozen=True)
class _Metadata:
    """A tensor's metadata. A size or stride is None where a graph leaves it to the data."""

    dtype: Any
    shape: Sequence[int | None]
    strides: Sequence[int | None] | None


def check_calls(declared: Declared, calls: list[Call], who: str, layouts: bool = True) -> None:
    """Raise `Mismatch` if the outputs of these calls are not as the case declares."""
    for number, call in enumerate(calls):
        if call.method != "forward":
            continue
        seen = [
            _Metadata(leaf.dtype, leaf.shape, call.strides.get(index))
            if isinstance(leaf, torch.Tensor)
            else leaf
            for index, leaf in enumerate(call.outputs)
        ]
        source = f"call {number + 1} of {who}" if number else who
        _check(declared, "the case declares", seen, source, layouts)


def check_program(example: Example, program: Any, eager: list[Call]) -> None:
    """Raise `Mismatch` if an `ExportedProgram`'s outputs or writes are not those of the case."""
    if example.outputs is not None:
        _check_graph(example.outputs, program, eager)
    if eager:
        _check_structure(program, eager[0])
        writes.check_program(program, example.module, eager)


def _check_structure(program: Any, eager: Call) -> None:
    """Compare the nesting and the dict keys of an `ExportedProgram`'s outputs with eager's."""
    try:
        spec = program.call_spec.out_spec
        want, got = eager.structure, structure_of(spec.unflatten([0] * spec.num_leaves))
    except Exception:  # A registered class of the user's may refuse anything but tensors.
        return
    # A flow may export a wrapper that gives a flat tuple, for a backend that takes nothing else.
    if want and want != got and not (got.startswith("(") and FLAT.fullmatch(got)):
        raise Mismatch("structure", f"the graph's outputs are {got}, where eager has {want}")


def _check_graph(declared: Declared, program: Any, eager: list[Call]) -> None:
    """Compare a graph's inferred outputs with the declared ones, and then with eager's."""
    returned = graphs.user_outputs(program)
    values = [out.meta.get("val") if isinstance(out, torch.fx.Node) else out for out in returned]
    traced = [_metadata_of(value, hints=True) for value in values]
    _check(declared, "the case declares", traced, "the graph")
    # A symbol's example value is true of the first call only. A fixed size is true of them all.
    fixed = [_metadata_of(value, hints=False) for value in values]
    for number, call in enumerate(eager):
        real = [
            Output(leaf.dtype, tuple(leaf.shape)) if isinstance(leaf, torch.Tensor) else None
            for leaf in call.outputs
        ]
        source = f"call {number + 1} of eager has" if number else "eager has"
        _check(real, source, fixed if number else traced, "the graph")


def _check(wanted: Declared, says: str, seen: list[Any], source: str, layouts: bool = True) -> None:
    if len(seen) != len(wanted):
        message = f"{source} has {len(seen)} outputs, where {says} {len(wanted)}"
        raise Mismatch("metadata count", message)
    for index, (output, found) in enumerate(zip(wanted, seen, strict=True)):
        if output and (difference := _difference(output, found, layouts)):
            kind, got, expected = difference
            message = f"output {index} of {source} has {kind} {got}, where {says} {expected}"
            raise Mismatch(f"metadata {kind}", message)


def _difference(output: Output, seen: Any, layouts: bool) -> tuple[str, object, object] | None:
    if not isinstance(seen, _Metadata):
        return "type", type(seen).__name__, "Tensor"
    if output.dtype not in (None, seen.dtype):
        return "dtype", seen.dtype, output.dtype
    rank = output.rank if output.shape is None else len(output.shape)
    if rank not in (None, len(seen.shape)):
        return "rank", len(seen.shape), rank
    for want, got in zip(output.shape or (), seen.shape, strict=False):
        if None not in (want, got) and want != got:
            return "shape", list(seen.shape), list(output.shape or ())
    if layouts and output.layout is not None and not _may_have(seen, output.layout):
        formats = (torch.contiguous_format, torch.channels_last, torch.channels_last_3d)
        names = [str(layout) for layout in formats if _may_have(seen, layout)]
        return "layout", names[0] if names else f"of strides {seen.strides}", output.layout
    return None


def _may_have(seen: _Metadata, layout: Any) -> bool:
    if seen.strides is None:  # A sparse tensor.
        return False
    shape: Any = seen.shape
    strides: Any = seen.strides
    if None in (*shape, *strides):
        return True
    return torch.empty_strided(shape, strides, device="meta").is_contiguous(memory_format=layout)


def _metadata_of(value: Any, hints: bool) -> Any:
    def number(size: Any) -> int | None:
        if isinstance(size, int):
            return size
        # Asking a symbol itself would add a guard to the program under test.
        if size.node.expr.is_number:
            return int(size.node.expr)
        return int(size.node.hint) if hints and size.node.hint is not None else None

    if not isinstance(value, torch.Tensor):
        return value
    strides = tuple(map(number, value.stride())) if value.layout is torch.strided else None
    return _Metadata(value.dtype, tuple(map(number, value.shape)), strides)
