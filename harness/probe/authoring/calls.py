"""Call a module or a program with a case's inputs, and keep what it did."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from harness.probe.authoring.cases import Example

Runner = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Calls a loaded program with `args` and `kwargs`, and returns its outputs."""


@dataclass(frozen=True)
class Outputs:
    """For a runtime that returns the inputs it changed: `mutated` is by flat input position."""

    values: Any
    mutated: dict[int, Any]


@dataclass(frozen=True)
class Place:
    """Where one member of a pack stands: among the flat outputs and inputs, and in the module.

    The member has the pack's first `calls` calls, and the names of its buffers start with `prefix`.
    """

    outputs: range
    inputs: range
    calls: int
    prefix: str


@dataclass(frozen=True)
class Call:
    """The flat outputs of one call, and its flat inputs as the call left them.

    `strides` are those of the outputs as they were returned, by position: a copy may have others.
    """

    outputs: list[Any]
    inputs: list[Any]
    strides: dict[int, tuple[int, ...]] = field(default_factory=dict)

    def part(self, place: Place) -> Call:
        """Give what one member of a pack did, as if it had been called alone."""
        return Call(
            self.outputs[place.outputs.start : place.outputs.stop],
            self.inputs[place.inputs.start : place.inputs.stop],
            _within(self.strides, place.outputs),
        )


@dataclass(frozen=True)
class Reference:
    """What a program must equal. `slack` widens atol, by the position of an output."""

    name: str
    calls: list[Call]
    slack: Mapping[int, float] = field(default_factory=dict)

    def part(self, place: Place) -> Reference:
        """Give what one member of a pack must equal."""
        calls = [call.part(place) for call in self.calls[: place.calls]]
        return Reference(self.name, calls, _within(self.slack, place.outputs))


def _within(by_position: Mapping[int, Any], positions: range) -> dict[int, Any]:
    return {n - positions.start: value for n, value in by_position.items() if n in positions}


def call_all(runner: Runner, example: Example, seed: int) -> list[Call]:
    """Call with `args` and then each of `more_args`, every time on a copy of its own."""
    import torch
    from torch.utils._pytree import tree_leaves

    seed_everything(seed)
    calls = []
    for original in (example.args, *example.more_args):
        args, kwargs = copy.deepcopy((original, dict(example.kwargs or {})))
        with torch.no_grad():
            returned = runner(args, kwargs)
        if not isinstance(returned, Outputs):
            returned = Outputs(returned, {})
        inputs = snapshot((args, kwargs))
        for position, value in returned.mutated.items():
            (inputs[position],) = snapshot(value)
        strides = {
            position: tuple(leaf.stride())
            for position, leaf in enumerate(tree_leaves(returned.values))
            if isinstance(leaf, torch.Tensor) and leaf.layout is torch.strided
        }
        calls.append(Call(snapshot(returned.values), inputs, strides))
    return calls


def snapshot(tree: Any) -> list[Any]:
    """Flatten and copy, since an output may share memory with state that the next call changes."""
    import torch
    from torch.utils._pytree import tree_leaves

    return [
        leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
        for leaf in tree_leaves(tree)
    ]


def runner_of(module: Any) -> Runner:
    return lambda args, kwargs: module(*args, **kwargs)


def seed_everything(seed: int) -> None:
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:  # torch imports it where it is installed.
        sys.modules["numpy"].random.seed(seed)
