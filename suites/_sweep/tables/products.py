"""Linear layers and products of matrices."""

import torch
from torch import nn
from torch.nn import functional

from _sweep.crosses import BARE, CENTRAL, PRODUCT, SAMPLED, WEIGHT_OPERAND
from _sweep.rows import ARGUMENTS, BIAS, Cross, Operand, Row, X, weight
from _sweep.values import Shape


def _linear(shape: Shape, out: int | None, out_features: int = 0, bias: bool = True) -> nn.Module:
    return nn.Linear(shape[-1], out_features or out or shape[-1], bias)


MATRIX = Operand(lambda s: (*s[:-2], s[-1], 6))

ROWS = [
    Row(
        "linear",
        _linear,
        CENTRAL,
        shape=(3, 5),
        layer=True,
        vary={"bias": [False], "out_features": [1]},
    ),
    Row(
        "linear_sequence",
        _linear,
        [
            Cross("norm_after relu_after dynamic_batch conv_before"),
            Cross(ARGUMENTS, "norm_after dynamic_batch"),
        ],
        shape=(2, 8, 5),
        layer=True,
        vary={"bias": [False]},
    ),
    Row(
        "linear_image",
        _linear,
        [Cross("channels_last between_convs conv_before conv_after norm_after")],
        layer=True,
    ),
    Row(
        "functional_linear",
        functional.linear,
        WEIGHT_OPERAND,
        (X, weight(6, 5), BIAS),
        shape=(3, 5),
    ),
    Row(
        "linear_bias",
        lambda x, bias, weight: functional.linear(x, weight, bias),
        [Cross("input constant other_single other_rank0 offset sliced")],
        (X, BIAS, weight(6, 5)),
        shape=(3, 5),
    ),
    Row("mm", torch.mm, PRODUCT, (X, MATRIX), shape=(6, 5)),
    Row("bmm", torch.bmm, PRODUCT, (X, MATRIX), shape=(2, 6, 5)),
    Row(
        "matmul",
        torch.matmul,
        [*PRODUCT, Cross("rank3 rank5 between_convs channels_last")],
        (X, MATRIX),
    ),
    Row(
        "matmul_matrix",
        torch.matmul,
        [Cross("rank1 rank3 parameter dynamic_batch")],
        (X, Operand(lambda s: (s[-1], 6))),
    ),
    Row("matmul_vector", torch.matmul, [Cross("rank1 rank2")], (X, Operand(lambda s: s[-1:]))),
    Row(
        "addmm",
        lambda x, w, bias, **scales: torch.addmm(bias, x, w, **scales),
        [*PRODUCT, Cross(ARGUMENTS, "parameter")],
        (X, MATRIX, BIAS),
        shape=(3, 5),
        vary={"alpha": [2], "beta": [0.5, 0]},
    ),
    Row(
        "baddbmm",
        lambda x, w, bias, **scales: torch.baddbmm(bias, x, w, beta=0.5, **scales),
        BARE,
        (X, MATRIX, BIAS),
        shape=(2, 3, 5),
        vary={"alpha": [2]},
    ),
    Row("einsum", lambda x, y: torch.einsum("bhid,bhjd->bhij", x, y), SAMPLED, (X, X)),
]
