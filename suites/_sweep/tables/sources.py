"""Where values come from, other than inputs: factories, sizes, weights, and whole programs."""

import math
from typing import Any

import torch
from torch.nn import functional

from _sweep.crosses import BARE, LIGHT, SAMPLED
from _sweep.rows import ARGUMENTS, Cross, Operand, Row, X, each, named, weight

LIKE = [Cross("channels_last dynamic_batch permute_before"), Cross("channels_last", "residual")]
FILLS = [2, True, -math.inf, math.inf, math.nan, 1e30]
WEIGHT = Operand(lambda _: (5, 5), kind="parameter")

# Arithmetic on a size that is 2, 4 and 3 in turn. The runtime has an operator for each.
SIZES: dict[str, Any] = {
    "add": lambda n: n + 1,
    "sub": lambda n: 7 - n,
    "mul": lambda n: n * n,
    "neg": lambda n: -n,
    "floordiv": lambda n: (n - 7) // 2,
    "truediv": lambda n: n / 8,
    "mod": lambda n: n % 3,
    "pow": lambda n: n**2,
    "max": lambda n: torch.sym_max(n, 3),
    "min": lambda n: torch.sym_min(n, 3),
    "float": torch.sym_float,
    "int": lambda n: torch.sym_int(n * 0.75),
    "ceil": lambda n: math.ceil(n / 3),
    "floor": lambda n: math.floor(n / 3),
    "trunc": lambda n: math.trunc(n / 3),
    "round": lambda n: round(n / 2.5),
    "sqrt": torch.sym_sqrt,
    "abs": lambda n: abs(n - 3),
    "choice": lambda n: torch.sym_ite(n > 2, n + 1, n),
}
# What a program that checks its data asks the runtime to compute.
CHECKS: dict[str, Any] = {
    "eq": lambda n: n == 2,
    "ne": lambda n: n != 3,
    "lt": lambda n: n < 5,
    "not": lambda n: torch.sym_not(n > 5),
    "and": lambda n: (n > 0) & (n < 5),
    "or": lambda n: (n == 2) | (n == 7),
}
# Arguments that are usually constants, and here come from the data.
BY_ITEM: dict[str, Any] = {
    "end": lambda x, n: x[:, :n],
    "start": lambda x, n: x[:, n:],
    "window": lambda x, n: x.narrow(1, n - 1, 1),
    "index": lambda x, n: x.select(1, n - 1),
    "split": lambda x, n: x.split([n, x.shape[1] - n], 1),
    "pad": lambda x, n: functional.pad(x, (0, n)),
    "expand": lambda x, n: x[:1].expand(n, -1, -1, -1),
    "arange": lambda x, n: torch.arange(n),
}


def _by_item(x: torch.Tensor, n: Any, sets: Any) -> Any:
    torch._check(n >= 1)
    torch._check(n < x.shape[1])  # The runtime plans for the bound, and not for an empty rest.
    return sets(x, n)


def _checked(x: torch.Tensor, n: Any, holds: Any) -> torch.Tensor:
    torch._check(holds(n))
    scaled: torch.Tensor = x * n
    return scaled


def _options(name: str, functions: dict[str, Any]) -> dict[str, Any]:
    first, *rest = functions
    vary = {name: {label: {name: functions[label]} for label in rest}}
    return {"given": {name: functions[first]}, "vary": vary}


ROWS = [
    Row(
        "full_like",
        torch.full_like,
        [*LIKE, Cross("int32 float16")],
        given={"fill_value": 1.5},
        vary={
            "fill_value": FILLS,
            "dtype": [torch.int64, torch.bool],
            "memory_format": [torch.channels_last],
        },
    ),
    *each(torch, "zeros_like ones_like", LIKE),
    Row(
        "empty_like",
        torch.empty_like,
        LIKE[:1],
        check_values=False,
        vary={"dtype": [torch.int32], "memory_format": [torch.channels_last]},
    ),
    Row(
        "full",
        lambda x, fill_value=1.5, **options: torch.full(x.shape, fill_value, **options),
        [Cross("dynamic_batch rank0 empty residual conv_after")],
        vary={"fill_value": FILLS[:3], "dtype": [torch.float16]},
    ),
    Row("fill", lambda x: torch.fill(x, 2), SAMPLED),
    *named(
        {
            "new_zeros": lambda x: x.new_zeros(x.shape[0], 3),
            "new_ones": lambda x: x.new_ones(x.shape[0], 3),
        },
        LIGHT,
    ),
    Row(
        "arange",
        lambda x, start=0, **options: torch.arange(start, x.shape[-1], **options),
        [Cross("dynamic_last residual"), Cross(ARGUMENTS, "dynamic_last", take=2)],
        vary={"start": [-2], "step": [2, 0.5], "dtype": [torch.float32, torch.int32]},
    ),
    *named(
        {
            "scalar_tensor": lambda x: x * torch.scalar_tensor(1.5),
            "linspace": lambda x: x * torch.linspace(-1, 1, 5),
            "eye": lambda x: x * torch.eye(3, 5),
        },
        BARE,
    ),
    *named(
        {
            "empty": lambda x: torch.empty(x.shape),
            "empty_strided": lambda x: torch.empty_strided((2, 3), (3, 1)),
            "rand": lambda x: torch.rand(x.shape),
            "randn": lambda x: torch.randn(x.shape),
            "rand_like": torch.rand_like,
            "randperm": lambda x: torch.randperm(x.numel()),
            "random_dropout": lambda x: torch.dropout(x, 0.5, True),
        },
        BARE,
        check_values=False,
    ),
    Row(
        "size",
        lambda x, of: x * of(x.shape[0]),
        [Cross("int64")],
        always=["dynamic_batch"],
        **_options("of", SIZES),
    ),
    Row(
        "checked_item",
        _checked,
        BARE,
        (X, Operand(kind="scalar_item")),
        **_options("holds", CHECKS),
    ),
    Row("by_item", _by_item, BARE, (X, X), always=["scalar_item"], **_options("sets", BY_ITEM)),
    *named(
        {
            "numel": lambda x: x * x.numel(),
            "slice_by_size": lambda x: x[..., : x.shape[-1] - 2],
            "pad_by_size": lambda x: functional.pad(x, (0, x.shape[0])),
            "expand_by_size": lambda x: x[:1].expand(x.shape),
        },
        [Cross("conv_before")],
        always=["dynamic_ends"],
    ),
    *named(
        {
            "float_item": lambda x, y: x * y.item(),
            "full_of_item": lambda x, y: torch.full((2, 3), y.item()),
        },
        [Cross("other_int64 other_bool")],
        (X, Operand(lambda _: ())),
    ),
    # Operators on a weight alone, which passes fold, replace by views or hand to a delegate.
    *named(
        {
            "weight_viewed": lambda x, w: x * w.view(-1)[:5],
            "weight_transposed": lambda x, w: x @ w.t(),
            "weight_scaled": lambda x, w: functional.linear(x, w * 2),
            "weight_cast": lambda x, w: x @ w.half().float(),
            "weight_tied": lambda x, w: functional.linear(x, w) * w[0],
            "weight_and_copy": lambda x, w: (x @ w, w.clone()),
            "weight_and_alias": lambda x, w: (
                functional.linear(x, w),
                torch.atan2(x[:1], torch.dropout(w, 0.5, False)),
            ),
        },
        [Cross("constant transposed")],
        (X, WEIGHT),
        shape=(3, 5),
    ),
    Row(
        "weight_both_ways",
        lambda x, w: functional.conv_transpose2d(functional.conv2d(x, w), w),
        [Cross("float16")],
        (X, weight(4, 4, 2, 2)),
    ),
    Row(
        "weight_both_layouts",
        lambda x, w: (functional.max_pool2d(x, 3, 1, 1) + w, x * w),
        BARE,
        (X, Operand(kind="parameter")),
    ),
    Row(
        "equal_constants",
        lambda x: (
            x + torch.zeros(5),
            x.int() + torch.tensor([0] * 5, dtype=torch.int32),
            x * torch.tensor([0.0] * 5),
            x - torch.tensor([[0.0]] * 3),
        ),
        BARE,
    ),
    Row(
        "equal_scalars", lambda x: (x + 1, x * 1.0, x.int() + 1, x.int() * 1.0, x.half() + 1), BARE
    ),
    *named(
        {
            "identity": lambda x: x,
            "input_beside_result": lambda x: (x, x.relu()),
            "input_returned_twice": lambda x: (x, x),
            "no_input_used": lambda x: torch.arange(4.0) * 2,
            "numbers_returned": lambda x: (x.relu(), 3, 1.5, True),
            "none_returned": lambda x: (x.relu(), None),
            "nested_result": lambda x: {"a": x.relu(), "b": [x.abs(), -x]},
        },
        BARE,
        alone=True,
    ),
    Row(
        "size_returned",
        lambda x: (x.relu(), x.shape[0]),
        BARE,
        always=["dynamic_batch"],
        alone=True,
    ),
    *named(
        {"second_unused": lambda x, y: x.relu(), "second_returned": lambda x, y: (x.relu(), y)},
        [Cross("parameter constant buffer")],
        (X, X),
        alone=True,
    ),
]
