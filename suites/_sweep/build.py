"""Make a case from its name and the run's seed."""

import copy
from random import Random
from typing import Any

import torch

from _sweep import axes, operands
from _sweep.modules import Case
from _sweep.recipe import Recipe, recipe_of, split
from _sweep.tables import ROWS
from _sweep.values import Refused, Shape, fill
from harness import Example

_OUT_CHANNELS = 8
_NAMED_INPUTS = 4
# A dynamic size is called at its upper bound, and then below it.
_GROWTHS = (2, 1)


def build(name: str) -> Example:
    row, labels = split(name)
    return example_of(recipe_of(ROWS[row], labels), Random(f"{name} {torch.initial_seed()}"))


def example_of(recipe: Recipe, random: Random) -> Example:
    row, shape = recipe.row, operands.shape_of(recipe)
    args, sources = operands.make(recipe, random, shape)
    module = _module(recipe, random, shape, args, sources)
    more_args: list[tuple[torch.Tensor, ...]] = []
    dynamic_shapes = None
    if dims := axes.DYNAMIC.get(recipe["sizes"]):
        dynamic_shapes = _dynamic_shapes(recipe, shape, dims, args)
        more_args = [operands.make(recipe, random, _grown(shape, dims, n))[0] for n in _GROWTHS]
        if _is_unbounded(recipe):  # The runtime plans memory for the example, so that is largest.
            args, more_args[0] = more_args[0], args
    elif recipe["sizes"] or recipe["kind"] == "scalar_item":
        more_args = [operands.make(recipe, random, shape, call=1)[0]]
    elif not row.check_values:  # A second call shows whether random values are drawn anew.
        more_args = [args]
    return Example(
        module,
        args,
        dynamic_shapes=dynamic_shapes,
        more_args=more_args,
        check_values=row.check_values,
        alone=row.alone,
    )


def _module(
    recipe: Recipe,
    random: Random,
    shape: Shape,
    args: tuple[torch.Tensor, ...],
    sources: list[torch.nn.Module],
) -> torch.nn.Module:
    row, dtype = recipe.row, operands.dtype_of(recipe)
    operator: Any = row.call
    arguments = recipe.arguments
    if row.layer:
        out = None if recipe["use"] in ("twice", "residual") else _OUT_CHANNELS
        operator, arguments = fill(random, row.call(shape, out, **arguments), dtype), {}
        if recipe["layout"] == "layer_channels_last":
            operator = operator.to(memory_format=torch.channels_last)
    module = Case(operator, arguments, sources, swapped=bool(recipe["order"]))
    if recipe["before"]:
        module.before = fill(random, axes.BEFORE[recipe["before"]](shape), dtype)
    if recipe["other_before"]:
        module.other_before = fill(random, axes.BEFORE["conv_before"](args[1].shape), dtype)
    if recipe["after"]:
        result = module.eval()(*copy.deepcopy(args))
        result = result[0] if isinstance(result, tuple) else result
        if not (row.check_values and result.is_floating_point() and result.abs().max() < 1e6):
            raise Refused("a neighbour needs floating-point values of ordinary size")
        module.after = fill(random, axes.AFTER[recipe["after"]](result.shape), result.dtype)
    module.use = recipe["use"]
    return module.eval().requires_grad_(False)


def _is_unbounded(recipe: Recipe) -> bool:
    return recipe["sizes"].startswith("unbounded")


def _grown(shape: Shape, dims: tuple[int, ...], by: int) -> Shape:
    sizes = list(shape)
    for dim in dims:
        sizes[dim] += by
    return tuple(sizes)


def _dynamic_shapes(
    recipe: Recipe, shape: Shape, dims: tuple[int, ...], args: tuple[torch.Tensor, ...]
) -> tuple[dict[int, Any] | None, ...]:
    """Grow each dynamic size in turn, to see which sizes of which inputs follow it."""
    if len(args) > _NAMED_INPUTS or len(dims) > len(shape) or min(shape[d] for d in dims) < 2:
        raise Refused("these sizes cannot be dynamic")
    found: list[dict[int, Any]] = [{} for _ in args]
    for dim in dims:
        # A kernel needs room, so the lower bound is the size of the example.
        most = None if _is_unbounded(recipe) else shape[dim] + max(_GROWTHS)
        size = torch.export.Dim(f"size{dim % len(shape)}", min=shape[dim], max=most)
        grown, _ = operands.make(recipe, Random(0), _grown(shape, (dim,), 1))
        for sizes, small, large in zip(found, args, grown, strict=True):
            sizes |= {n: size for n in range(small.dim()) if small.shape[n] != large.shape[n]}
    return tuple(sizes or None for sizes in found)
