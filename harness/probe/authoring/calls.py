"""Call a module or a program with a case's inputs, and record its outputs and side effects."""

from __future__ import annotations

import copy
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from harness.probe.authoring.cases import Example

Runner = Callable[..., Any]
"""A function that calls a loaded program with `args` and `kwargs`, and returns its outputs.

For a method other than `forward`, it is given the method's name as a third argument.
"""


@dataclass(frozen=True)
class Outputs:
    """A runner's outputs, together with the inputs and buffers that the call changed.

    `mutated` has the inputs that the runtime changed, by flat input position. `buffers` has the
    program's buffers after the call, by their names in the case's module.
    """

    values: Any
    mutated: dict[int, Any]
    buffers: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """The position of one member of a pack among its flat outputs, flat inputs and submodules.

    The member has the pack's first `calls` calls, and the names of its buffers start with `prefix`.
    """

    outputs: range
    inputs: range
    calls: int
    prefix: str

    def share(self, calls: list[Call]) -> list[Call]:
        """Give what this member did in a pack's calls, as if it had been called alone."""
        prefix, own = self.prefix, []
        for call in calls[: self.calls]:
            buffers = {n[len(prefix) :]: v for n, v in call.buffers.items() if n.startswith(prefix)}
            outputs = call.outputs[self.outputs.start : self.outputs.stop]
            inputs = call.inputs[self.inputs.start : self.inputs.stop]
            own.append(Call(outputs, inputs, _within(call.strides, self.outputs), buffers))
        return own


@dataclass(frozen=True)
class Call:
    """The flat outputs of one call, and its flat inputs as the call left them.

    `strides` are those of the outputs as they were returned, by position: a copy may have others.
    `buffers` has each buffer that the runner showed, or None for one that has its first value.
    `structure` is the nesting of the outputs, where that is known.
    """

    outputs: list[Any]
    inputs: list[Any]
    strides: dict[int, tuple[int, ...]] = field(default_factory=dict)
    buffers: dict[str, Any] = field(default_factory=dict)
    structure: str | None = None
    method: str = "forward"

    @property
    def written(self) -> list[str]:
        """The names of the buffers that no longer have their first value."""
        return [name for name, value in self.buffers.items() if value is not None]

    @property
    def has_tensors(self) -> bool:
        """Whether the call takes or gives a tensor. Only then can its rounding be measured."""
        import torch

        return any(isinstance(leaf, torch.Tensor) for leaf in self.inputs + self.outputs)


@dataclass(frozen=True)
class Reference:
    """The calls that a program's values are compared with, in place of eager's.

    Types, dtypes and shapes are still compared with eager's. `slack` widens atol, by the position
    of an output.

    A quantised reference has `stepped`: its calls again, a few times over, with every quantised
    activation moved by a step. The comparison works out the slack from those, and from the
    distance to float. That is eager, or else `unrounded` where eager is itself quantised.
    """

    name: str
    calls: list[Call]
    slack: Mapping[int, float] = field(default_factory=dict)
    stepped: Sequence[list[Call]] = ()
    unrounded: list[Call] | None = None

    def part(self, place: Place) -> Reference | None:
        """Give the reference of one member of a pack, or None if that is plain eager."""

        calls, stepped = place.share(self.calls), [place.share(run) for run in self.stepped]
        # A member that no step moves is a float module, packed beside a quantised one.
        if self.unrounded and all(_same_outputs(stepped[0], run) for run in stepped[1:]):
            return None
        unrounded = self.unrounded and place.share(self.unrounded)
        return Reference(self.name, calls, _within(self.slack, place.outputs), stepped, unrounded)


def _same_outputs(one: list[Call], other: list[Call]) -> bool:
    import torch

    return all(
        identical(a, b) if isinstance(a, torch.Tensor) else a == b
        for first, second in zip(one, other, strict=True)
        for a, b in zip(first.outputs, second.outputs, strict=True)
    )


def _within(by_position: Mapping[int, Any], positions: range) -> dict[int, Any]:
    return {n - positions.start: value for n, value in by_position.items() if n in positions}


def call_all(runner: Runner, example: Example, seed: int) -> list[Call]:
    """Call a runner with copies of a case's `args`, `more_args` and `calls`, and record each."""
    import torch
    from torch.utils._pytree import tree_leaves

    seed_everything(seed)
    calls, first = [], buffers_of(example.module)
    for method, given, keywords in example.all_calls:
        further = [] if method == "forward" else [method]
        args, kwargs = copy.deepcopy((given, keywords))
        with torch.no_grad():
            returned = runner(args, kwargs, *further)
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
        buffers = {
            name: None if identical(value, first[name]) else snapshot(value)[0]
            for name, value in returned.buffers.items()
            if name in first
        }
        outputs, structure = snapshot(returned.values), structure_of(returned.values)
        calls.append(Call(outputs, inputs, strides, buffers, structure, method))
    return calls


def copy_of(module: Any, *others: Any) -> tuple[Any, ...]:
    """Copy a module and other values, keeping each parameter where it lies in its storage.

    `deepcopy` alone would give a slice of a larger tensor a storage of its own.
    """
    import torch

    twins: dict[int, Any] = {}
    for weight in module.parameters() if hasattr(module, "parameters") else ():
        dense = type(weight) is torch.nn.Parameter and weight.layout is torch.strided
        if dense and weight.untyped_storage().nbytes() != weight.numel() * weight.element_size():
            data = copy.deepcopy(weight.data, twins)
            twins[id(weight)] = torch.nn.Parameter(data, weight.requires_grad)
    return copy.deepcopy((module, *others), twins)


def snapshot(tree: Any) -> list[Any]:
    """Copy the leaves of a tree. An output may share memory that the next call changes."""
    import torch
    from torch.utils._pytree import tree_leaves

    return [
        leaf.detach().clone() if isinstance(leaf, torch.Tensor) else leaf
        for leaf in tree_leaves(tree)
    ]


def structure_of(tree: Any) -> str:
    """Spell the nesting of some outputs, such as `(*, {'a': *, 'b': [*]})`."""
    from torch.utils._pytree import tree_leaves

    leaves = tree_leaves(tree)
    if len(leaves) == 1 and leaves[0] is tree:
        return "*"
    if isinstance(tree, Mapping):
        return "{" + ", ".join(f"{key!r}: {structure_of(v)}" for key, v in tree.items()) + "}"
    inside = ", ".join(map(structure_of, tree if isinstance(tree, (tuple, list)) else leaves))
    return f"[{inside}]" if isinstance(tree, list) else f"({inside})"


def identical(one: Any, other: Any) -> bool:
    """Say whether two tensors hold the same values. NaN equals NaN, and meta tensors hold none."""
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.is_meta or other.is_meta:
        return True
    one, other = plain(one), plain(other)
    return bool(one.equal(other) or ((one == other) | (one.isnan() & other.isnan())).all())


def plain(tensor: Any) -> Any:
    """Give a tensor's values in a form that ordinary arithmetic takes."""
    if tensor.is_quantized:
        return tensor.dequantize()
    return tensor.to_dense().resolve_conj().resolve_neg()


def buffers_of(module: Any) -> dict[str, Any]:
    """Give a module's buffers by name. Tensor subclasses are left out: they may lack operators."""
    import torch

    # A compiled program can be called like a module, but has no buffers to show.
    named = module.named_buffers() if hasattr(module, "named_buffers") else ()
    return {name: buffer for name, buffer in named if type(buffer) is torch.Tensor}


def runner_of(module: Any) -> Runner:
    """Give the runner that calls a module, and shows its buffers after each call."""

    def run(args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "forward") -> Outputs:
        function = module if method == "forward" else getattr(module, method)
        return Outputs(function(*args, **kwargs), {}, buffers_of(module))

    return run


def seed_everything(seed: int) -> None:
    import torch

    random.seed(seed)
    torch.manual_seed(seed)
    if "numpy" in sys.modules:  # torch imports it where it is installed.
        sys.modules["numpy"].random.seed(seed)
