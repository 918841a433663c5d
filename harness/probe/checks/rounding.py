"""Measure how far rounding moves a case's outputs, by running eager with other roundings."""

from __future__ import annotations

import contextlib
import copy
import math
import warnings
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from harness.probe.authoring.calls import Call, Runner, call_all, runner_of
from harness.probe.authoring.cases import Example, Skip

_DRAWS = 4
_WIDE = {
    **dict.fromkeys((torch.float16, torch.bfloat16, torch.float32), torch.float64),
    torch.complex64: torch.complex128,
}
_ROUNDED = (*_WIDE, torch.float64, torch.complex128)
# Adding n terms one by one leaves an error of about this many times eps * sqrt(n).
_SUM_ERROR = 0.15

# Operators that add up many terms. Torch does that in a wider type, and a kernel need not.
_PRODUCTS = {"mm", "bmm", "mv", "dot", "vdot", "addmm", "addbmm", "baddbmm", "addmv"}
_SUMS = {"convolution", "sum", "nansum", "mean", "cumsum", "trace", "avg_pool2d", "avg_pool3d"}
_SUMS |= {"_adaptive_avg_pool2d", "_adaptive_avg_pool3d", *_PRODUCTS}
# These add up terms of one sign, which cannot cancel, so the error is a share of the result.
_SOFTMAXES = {"_softmax", "_safe_softmax", "_log_softmax"}
_NORMS = {"var", "std", "var_mean", "std_mean", "linalg_vector_norm", "prod", *_SOFTMAXES}
_NORMS |= {"native_layer_norm", "native_group_norm"}
# These are computed by way of a value near 1, as in 1 + erf(x), so a tiny result has its error.
_BY_WAY_OF_ONE = {"gelu", "elu", "celu", "silu", "softplus", "mish"}
_BY_WAY_OF_ONE |= {"log_sigmoid_forward", "_log_softmax"}


def other_runs(example: Example, seed: int) -> list[list[Call]]:
    """Run the case in eager again, in float64 and with each operator rounded in other directions.

    A run that raises is left out: many modules do not work in float64.
    """
    runs = []
    for draw in (None, *range(_DRAWS)):
        with contextlib.suppress(Exception, Skip), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            module = example.module
            runner = _in_float64(module) if draw is None else _rounded_otherwise(module, draw)
            runs.append(call_all(runner, example, seed))
    return runs


def _in_float64(module: Any) -> Runner:
    def widen(tensor: Any) -> Any:
        return tensor.detach().to(_WIDE.get(tensor.dtype, tensor.dtype), copy=True)

    # `Module.double` would miss complex weights, and tensors that are plain attributes.
    held = tree_leaves([vars(submodule) for submodule in module.modules()])
    twins = {id(leaf): widen(leaf) for leaf in held if isinstance(leaf, torch.Tensor)}
    runner = runner_of(copy.deepcopy(module, twins))

    def run(args: tuple[Any, ...], kwargs: dict[str, Any], *method: str) -> Any:
        wide = tree_map_only(torch.Tensor, widen, (args, kwargs))
        returned = runner(*wide, *method)
        returned.mutated.update(enumerate(tree_leaves(wide)))
        return returned

    return run


def _rounded_otherwise(module: Any, draw: int) -> Runner:
    runner, mode = runner_of(copy.deepcopy(module)), _Rounding(draw)

    def run(args: tuple[Any, ...], kwargs: dict[str, Any], *method: str) -> Any:
        with mode:
            return runner(args, kwargs, *method)

    return run


class _Rounding(TorchDispatchMode):
    """A dispatch mode that moves each operator's operands by a rounding error.

    Another correct kernel in effect does the same.

    float64 alone shows too little: eager may be exact by luck, as in `x * y - x * y`.
    """

    def __init__(self, draw: int) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._generator = torch.Generator().manual_seed(draw)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        result = func(*args, **kwargs)
        first = next(iter(tree_leaves(result)), None)
        aliases = any(argument.alias_info for argument in func._schema.arguments)
        if aliases or not (_is_rounded(first) and _computes(func, name)):
            return result
        error = _SUM_ERROR * math.sqrt(_terms(name, args, first)) if name in _SUMS | _NORMS else 0.0
        size = max(0.5, error if name in _SUMS else 0.0)
        result = func(*self._move(args, size), **kwargs)
        if name == "sigmoid":  # XNNPACK gives 0 for a subnormal result, as float16 has from -10 on.
            return result.masked_fill(result.abs() < torch.finfo(result.dtype).tiny, 0)
        if name in _BY_WAY_OF_ONE:
            return self._move(result, 2.0, absolute=True)
        return self._move(result, error) if error else result

    def _move(self, tree: Any, size: float, absolute: bool = False) -> Any:
        """Move each element up or down by `size` times the eps of its dtype."""

        def move(tensor: Any) -> Any:
            if not _is_rounded(tensor):
                return tensor
            signs = torch.randint(2, tensor.shape, generator=self._generator).double() * 2 - 1
            steps = signs * size * torch.finfo(tensor.dtype).eps
            wide = tensor.to(_WIDE.get(tensor.dtype, tensor.dtype))
            return torch.empty_like(tensor).copy_(wide + steps if absolute else wide * (1 + steps))

        return tree_map_only(torch.Tensor, move, tree)


def _is_rounded(leaf: Any) -> bool:
    return isinstance(leaf, torch.Tensor) and leaf.dtype in _ROUNDED and leaf.numel() > 0


def _computes(func: Any, name: str) -> bool:
    """Say whether an operator does arithmetic. One that only moves or picks values is exact."""
    if name in _SUMS | _NORMS | _BY_WAY_OF_ONE or torch.Tag.pointwise in func.tags:
        return name not in ("clone", "where", "masked_fill")
    return any(part in name for part in ("norm", "linalg", "linear", "cubic", "attention", "fft"))


def _terms(name: str, args: Any, result: Any) -> float:
    """Count the terms that go into one element of an operator's result."""
    if name in _PRODUCTS:
        return int(args[-2].shape[-1])
    if name == "convolution":
        return int(args[1].numel()) / int(result.shape[1])
    if name in _SOFTMAXES or name == "cumsum":
        return int(result.shape[args[1]]) if result.dim() else 1
    if name == "native_layer_norm":
        return int(math.prod(args[1]))
    if name == "native_group_norm":
        return int(result[0].numel()) / int(args[6])
    return int(args[0].numel()) / int(result.numel())
