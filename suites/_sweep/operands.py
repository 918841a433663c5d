"""Make the tensors of a recipe, and decide which of them are inputs."""

from random import Random
from typing import Any

import torch
from _common import Function
from torch import nn

from _sweep import axes, modules
from _sweep.recipe import Recipe
from _sweep.rows import Operand
from _sweep.values import ANY, Refused, Shape, draw

# The rows that data-dependent sizes choose from, and the masks that choose them in each call.
_ROWS = 4
_CHOICES = ([True, False, True, False], [False, True, True, True])
_ITEMS = (2, 3)  # What `.item()` gives in each call.


def dtype_of(recipe: Recipe) -> torch.dtype:
    return axes.DTYPE.get(recipe["dtype"], torch.float32)


def shape_of(recipe: Recipe) -> Shape:
    roomy = recipe.row.roomy if recipe["sizes"] in axes.DYNAMIC else None
    return axes.SHAPE.get(recipe["shape"], tuple)(roomy or recipe.row.shape)


def make(
    recipe: Recipe, random: Random, shape: Shape, call: int = 0
) -> tuple[tuple[Any, ...], list[nn.Module]]:
    """Give the inputs of one call, and for each operand the module that fetches it."""
    operands = list(recipe.row.operands)
    if recipe["count"]:
        operands = operands[:1] * axes.COUNT[recipe["count"]]
    if recipe["order"]:  # A domain belongs to a position in the operator's call.
        operands[:2] = operands[1], operands[0]
    inputs: list[Any] = [1.5] if recipe["use"].startswith("number") else []
    sources = [_first(recipe, random, operands[0], shape, call, inputs)]
    for position, operand in enumerate(operands[1:], 1):
        kind = (position == 1 and recipe["kind"]) or operand.kind
        tensor = _tensor(recipe, random, operand, shape, position)
        sources.append(_source(kind, tensor, inputs, call))
    if recipe["use"] == "shared":
        inputs.append(_tensor(recipe, random, operands[0], shape, 0))
    if recipe["use"] == "of_weight":
        inputs.append(draw(random, (1,), ANY, dtype_of(recipe)))
    return tuple(inputs), sources


def _first(
    recipe: Recipe,
    random: Random,
    operand: Operand,
    shape: Shape,
    call: int,
    inputs: list[Any],
) -> nn.Module:
    if recipe["sizes"] not in axes.DATA_DEPENDENT:
        kind = "parameter" if recipe["use"] in ("of_weight", "number_only") else "input"
        return _source(kind, _tensor(recipe, random, operand, shape, 0), inputs, call)
    mask, by_item = torch.tensor(_CHOICES[call]), recipe["sizes"].endswith("item")
    inputs += [_tensor(recipe, random, operand, (_ROWS, *shape[1:]), 0)]
    inputs += [mask.sum() if by_item else mask]
    choose = axes.DATA_DEPENDENT[recipe["sizes"]]
    return Function(lambda given: choose(given[0], given[1]))


def _tensor(
    recipe: Recipe, random: Random, operand: Operand, first: Shape, position: int
) -> torch.Tensor:
    shape, dtype = operand.shape(first), dtype_of(recipe)
    if position == 1:
        shape = axes.BROADCAST.get(recipe["broadcast"], tuple)(shape)
        dtype = axes.OTHER_DTYPE.get(recipe["other_dtype"], dtype)
    if operand.derive:
        tensor = operand.derive(draw(random, shape, operand.domain, torch.float32))
    else:
        tensor = draw(random, shape, operand.domain, dtype)
    if recipe["layout"] and position in range(position + 1)[axes.LAYOUT[recipe["layout"]]]:
        formats = {4: torch.channels_last, 5: torch.channels_last_3d}
        if tensor.dim() in formats:
            tensor = tensor.to(memory_format=formats[tensor.dim()])
        elif position == 0 or recipe["layout"] == "other_channels_last":
            raise Refused("only ranks 4 and 5 can be channels-last")
    if position == 1 and recipe["strides"]:
        tensor = axes.STRIDES[recipe["strides"]](tensor)
    return tensor


def _source(kind: str, tensor: torch.Tensor, inputs: list[torch.Tensor], call: int) -> nn.Module:
    """Give the module that fetches an operand, and add to `inputs` if it needs one."""
    at = len(inputs)
    if kind in axes.HELD:
        return modules.Held(kind, tensor)
    if kind == "input":
        inputs.append(tensor)
        return Function(lambda given: given[at])
    if kind == "scalar_item":
        inputs.append(torch.tensor(_ITEMS[call]))
        return Function(lambda given: given[at].item())
    if kind == "scalar_size":
        return Function(lambda given: given[0].shape[0])
    if kind == "literal":
        values, dtype = tensor.tolist(), tensor.dtype
        return Function(lambda _: torch.tensor(values, dtype=dtype))
    scalar: Any = None if kind == "same" else axes.SCALAR[kind]
    return Function(lambda _: scalar)
