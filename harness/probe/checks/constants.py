"""Read a program's constant methods in the runtime, and compare them with the case's values.

An app takes settings such as the longest sequence from these, so they must be exact.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Call, Outputs, Runner, identical, snapshot
from harness.probe.authoring.cases import Example
from harness.probe.failure import Mismatch

# bool comes before int, of which it is a subclass.
_PRIMITIVES = (bool, int, float, str)


def read(runner: Runner, example: Example) -> list[Call]:
    """Call each of a case's constant methods once."""
    calls = []
    for name in example.constant_methods or ():
        returned = runner((), {}, name)
        values = returned.values if isinstance(returned, Outputs) else returned
        calls.append(Call(snapshot(values), [], method=name))
    return calls


def mismatch(example: Example, calls: list[Call]) -> Mismatch | None:
    """Give the first difference between what `read` gave and the case's values, if any."""
    for (name, want), call in zip(as_stored(example).items(), calls, strict=True):
        got = call.outputs
        if len(want) != len(got) or not all(map(_same, want, got)):
            message = f"the constant method {name} gives {got}, where the case has {want}"
            return Mismatch("constant values", message)
    return None


def as_stored(example: Example) -> dict[str, list[Any]]:
    """Give each constant as a program holds it: flat, and with a number for a dtype or an enum."""
    given = example.constant_methods or {}
    return {name: list(map(_plain, tree_leaves(value))) for name, value in given.items()}


def _plain(value: Any) -> Any:
    if isinstance(value, (torch.dtype, torch.layout)):
        from executorch.exir.tensor import layout_enum, scalar_type_enum

        return int((scalar_type_enum if isinstance(value, torch.dtype) else layout_enum)(value))
    if isinstance(value, str):
        return str.__str__(value)  # `str` would give the name of an enum's member.
    return next((kind(value) for kind in _PRIMITIVES if isinstance(value, kind)), value)


def _same(want: Any, got: Any) -> bool:
    if isinstance(want, torch.Tensor):
        return isinstance(got, torch.Tensor) and identical(want, got)
    return repr(want) == repr(got)  # NaN equals NaN, and 1 is neither True nor 1.0.
