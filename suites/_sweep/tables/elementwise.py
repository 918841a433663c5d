"""Operators that work on each element: arithmetic, activations, comparisons and conversions."""

import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from _sweep import crosses, values
from _sweep.crosses import ARITHMETIC, BARE, CLAMPING, LIGHT_BINARY, POINTWISE, SAMPLED
from _sweep.rows import MASK, Cross, Operand, Row, X, each, named

POSITIVE, WIDE, UNIT = (
    Operand(domain=values.POSITIVE),
    Operand(domain=values.WIDE),
    Operand(domain=values.UNIT),
)
REPEATING, DIVISOR = Operand(domain=values.REPEATING), Operand(domain=values.DIVISOR)
DIVISION = (Operand(domain=values.DIVIDEND), DIVISOR)
ALPHAS = [3, -2, 0.5]
FORMATS = [torch.channels_last, torch.contiguous_format, torch.preserve_format]


def _infix(symbol: Callable[..., Any], function: Callable[..., Any]) -> Callable[..., Any]:
    """Write `2 - x` as users do, and call the function only to pass it a keyword."""
    return lambda a, b, **keywords: function(a, b, **keywords) if keywords else symbol(a, b)


def _not_finite(x: torch.Tensor) -> torch.Tensor:
    return x.masked_fill(x < -2, math.nan).masked_fill(x > 2, math.inf)


ROWS = [
    Row("add", _infix(operator.add, torch.add), ARITHMETIC, (X, X), vary={"alpha": ALPHAS}),
    Row("sub", _infix(operator.sub, torch.sub), ARITHMETIC, (X, X), vary={"alpha": ALPHAS}),
    Row("mul", operator.mul, [*ARITHMETIC, *crosses.HELD_OPERAND], (X, X)),
    Row("div", operator.truediv, ARITHMETIC, (X, DIVISOR)),
    Row(
        "div_rounded",
        torch.div,
        [
            *LIGHT_BINARY,
            Cross("int32 int64", "rounding_mode:None rounding_mode:trunc scalar_int other_float32"),
        ],
        DIVISION,
        given={"rounding_mode": "floor"},
        vary={"rounding_mode": ["trunc", None]},
        stepped=True,
    ),
    *each(torch, "maximum minimum", crosses.BINARY, (X, X)),
    Row("rsub", torch.rsub, LIGHT_BINARY, (X, X), vary={"alpha": [3]}),
    *each(torch, "remainder fmod floor_divide", LIGHT_BINARY, DIVISION, stepped=True),
    Row("atan2", torch.atan2, LIGHT_BINARY, (X, DIVISOR), stepped=True),
    Row("pow", torch.pow, [*LIGHT_BINARY, Cross("swapped", "scalar_float")], (POSITIVE, POSITIVE)),
    Row("power", torch.pow, POINTWISE, given={"exponent": 2}, vary={"exponent": [2.0, 3, 1, 0]}),
    Row(
        "root", torch.pow, BARE, (POSITIVE,), given={"exponent": 0.5}, vary={"exponent": [-1, -0.5]}
    ),
    *each(torch, "eq ne lt le gt ge", LIGHT_BINARY, (REPEATING, REPEATING), stepped=True),
    *each(
        torch,
        "logical_and logical_or logical_xor",
        [Cross(crosses.BROADCASTS, take=1)],
        (MASK, MASK),
    ),
    *each(
        torch,
        "bitwise_and bitwise_or bitwise_xor",
        [Cross("scalar_int"), Cross(f"other_int64 other_bool {crosses.BROADCASTS}", take=1)],
        (X, X),
        always=["int32"],
    ),
    *each(torch, "bitwise_left_shift bitwise_right_shift", BARE, (X, POSITIVE), always=["int32"]),
    *each(torch, "logical_not bitwise_not", BARE, (MASK,)),
    # Python's operators never reach these overloads, but decompositions do.
    *named(
        {
            f"{name}_scalar": getattr(torch.ops.aten, name).Scalar
            for name in ("add", "sub", "mul", "div")
        },
        [Cross("int32")],
        (X, Operand(kind="scalar_float")),
    ),
    Row(
        "div_scalar_rounded",
        torch.ops.aten.div.Scalar_mode,
        BARE,
        (DIVISION[0], Operand(kind="scalar_int")),
        given={"rounding_mode": "floor"},
    ),
    *named(
        {"add_": torch.Tensor.add_, "mul_": torch.Tensor.mul_, "copy_": torch.Tensor.copy_},
        [Cross("conv_before other_row other_int32 channels_last"), *crosses.ALIASED],
        (X, X),
    ),
    Row(
        "where",
        lambda x, y, mask: torch.where(mask, x, y),
        [*LIGHT_BINARY, Cross("other_int32 other_float16 scalar_float")],
        (X, X, MASK),
    ),
    Row(
        "masked_fill",
        torch.masked_fill,
        SAMPLED,
        (X, MASK),
        given={"value": 1.5},
        vary={"value": [-math.inf, 2]},
    ),
    Row("lerp", torch.lerp, BARE, (X, X, UNIT)),
    *each(torch, "addcmul addcdiv", BARE, (X, X, DIVISOR), given={"value": 0.5}),
    *each(torch, "abs neg exp sin cos tanh sigmoid", POINTWISE),
    *each(torch, "sqrt rsqrt log", POINTWISE, (POSITIVE,)),
    *each(torch, "floor ceil", POINTWISE, stepped=True),
    *each(torch, "sinh cosh asinh atan erf expm1 square", SAMPLED),
    *each(torch, "asin acos atanh tan", SAMPLED, (UNIT,)),
    *each(torch, "log2 log10 log1p reciprocal", SAMPLED, (POSITIVE,)),
    Row("acosh", torch.acosh, SAMPLED, (Operand(domain=values.ABOVE_ONE),)),
    *each(torch, "trunc sign", SAMPLED, stepped=True),
    Row(
        "round",
        torch.round,
        SAMPLED,
        (Operand(domain=values.Domain(0.25, 4, step=0.25)),),
        stepped=True,
    ),
    *named(
        {
            "isnan": lambda x: _not_finite(x).isnan(),
            "isinf": lambda x: _not_finite(x).isinf(),
            "nan_to_num": lambda x: _not_finite(x).nan_to_num(1.0, 2.0),
            "negative_nan_to_num": lambda x: (-_not_finite(x)).nan_to_num(neginf=3.0),
        },
        BARE,
    ),
    Row("relu", functional.relu, CLAMPING, vary={"inplace": [True]}),
    Row("relu6", functional.relu6, SAMPLED, (WIDE,)),
    Row(
        "hardtanh",
        functional.hardtanh,
        CLAMPING,
        vary={"min_val": [-2.5, 0], "max_val": [3.0, math.inf], "inplace": [True]},
    ),
    Row(
        "clamp",
        torch.clamp,
        [*CLAMPING, Cross("int32", "min:neg1 max:None")],
        given={"min": -0.5, "max": 2.0},
        vary={"min": [None, -1, 0, -math.inf, 3.0], "max": [None, 0, math.inf]},
    ),
    Row("clamp_tensor", torch.clamp, [*SAMPLED, Cross("other_row constant other_int32")], (X, X)),
    Row("clamp_tensors", lambda x, y: x.clamp(y - 1, y + 1), BARE, (X, X)),
    Row("elu", functional.elu, POINTWISE, vary={"alpha": [0.5, 2, -1.0, 0.0], "inplace": [True]}),
    Row("gelu", functional.gelu, POINTWISE, vary={"approximate": ["tanh"]}),
    Row(
        "leaky_relu", functional.leaky_relu, POINTWISE, vary={"negative_slope": [0.25, -0.5, 2, 0]}
    ),
    *each(functional, "silu hardswish", POINTWISE, (WIDE,), vary={"inplace": [True]}),
    *each(functional, "hardsigmoid selu mish softsign logsigmoid", SAMPLED, (WIDE,)),
    Row("celu", functional.celu, SAMPLED, (WIDE,), vary={"alpha": [0.5]}),
    Row("softplus", functional.softplus, SAMPLED, (WIDE,), vary={"beta": [2], "threshold": [1.1]}),
    *each(functional, "hardshrink softshrink", BARE, vary={"lambd": [1.1]}, stepped=True),
    Row(
        "threshold",
        functional.threshold,
        BARE,
        given={"threshold": 1.0, "value": -2.0},
        stepped=True,
    ),
    Row("glu", functional.glu, SAMPLED, given={"dim": 1}),
    Row(
        "dropout",
        functional.dropout,
        [Cross("between_convs between_linears channels_last")],
        given={"training": False},
    ),
    Row(
        "clone",
        torch.clone,
        [*crosses.FORMATTING, Cross("float16 twice returned_twice")],
        vary={"memory_format": FORMATS},
    ),
    Row(
        "to_format",
        torch.Tensor.to,
        crosses.FORMATTING,
        given={"copy": True},
        vary={"memory_format": FORMATS[:2]},
    ),
    Row(
        "contiguous",
        torch.Tensor.contiguous,
        [Cross("channels_last between_convs permute_before format_before")],
        vary={"memory_format": FORMATS[:1]},
    ),
    Row(
        "to_dtype",
        torch.Tensor.to,
        [*crosses.FORMATTING[:2], Cross("float16 int64 uint8 bool", "dtype:float32")],
        given={"dtype": torch.float64},
        vary={
            "dtype": [
                torch.float32,
                torch.float16,
                torch.bfloat16,
                torch.int8,
                torch.int32,
                torch.bool,
            ]
        },
        stepped=True,
    ),
    Row("type_as", torch.Tensor.type_as, [Cross("other_float16 int32")], (X, X), stepped=True),
    Row("detach", torch.detach, [Cross("between_convs")]),
]
