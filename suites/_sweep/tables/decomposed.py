"""The other operators that a pin has a kernel or a decomposition for.

tests/real/test_operator_lists_real.py names any that still has no case.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from _sweep import values
from _sweep.crosses import BARE
from _sweep.rows import MASK, VOLUMES, Operand, Row, X, each, indices, named, weight

aten = torch.ops.aten
POSITIVE, REPEATING = Operand(domain=values.POSITIVE), Operand(domain=values.REPEATING)
CHANCE = Operand(domain=values.Domain(0.125, 0.875, signed=False))
WIDE = Operand(domain=values.WIDE)
REDUCTIONS = {"reduction": ["sum", "none"]}
CLASSES = Operand(lambda s: (s[0], *s[2:]), derive=lambda drawn: drawn.abs().long() % 3)
CLASS_WEIGHTS = weight(4, domain=values.POSITIVE)
ROW = Operand(lambda s: s[-1:])


def _unpool(pool: Callable[..., Any], unpool: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: unpool(*pool(x, 2, return_indices=True), 2)


def _checked(x: torch.Tensor) -> torch.Tensor:
    torch._check_tensor_all(x.abs() < 100)
    return x + 1


def _class_loss(loss: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, target, w, weighted=False, **options: loss(
        x, target, weight=w if weighted else None, **options
    )


ROWS = [
    *each(torch, "deg2rad rad2deg sinc", BARE),
    *each(torch, "frac sgn", BARE, stepped=True),
    *each(torch.special, "log_ndtr", BARE),
    *each(torch.special, "entr", BARE, (POSITIVE,)),
    Row("logit", torch.logit, BARE, (CHANCE,), vary={"eps": [0.25]}),
    Row("mvlgamma", torch.mvlgamma, BARE, (Operand(domain=values.ABOVE_ONE),), given={"p": 2}),
    *each(torch, "logaddexp logaddexp2", BARE, (X, X)),
    *each(torch.special, "xlogy xlog1py", BARE, (X, POSITIVE)),
    *named(
        {
            "clamp_max": lambda x: x.clamp_max(0.5),
            "conj_physical": lambda x: torch.view_as_real(torch.complex(x, -x).conj_physical()),
            "checked_tensor": _checked,
            "new_full": lambda x: x.new_full((2, 3), 1.5),
            "zeroed": lambda x: x.clone().zero_() + x,
            "hann_window": lambda x: x * torch.hann_window(5),
            "logspace": lambda x: x * torch.logspace(-1, 1, 5, base=2),
            "reshape_alias": lambda x: aten._reshape_alias(x, [8, 15], [15, 1]),
            "unsafe_split": lambda x: x.unsafe_split_with_sizes([1, 3], 1),
            "chunk_cat": lambda x: torch._chunk_cat([x, -x], 1, 3),
        },
        BARE,
    ),
    Row("heaviside", lambda x, y: torch.heaviside(x.trunc(), y), BARE, (X, X), stepped=True),
    Row("bernoulli", torch.bernoulli, BARE, (CHANCE,), check_values=False),
    Row(
        "isin",
        lambda x, y, **options: torch.isin(x, y[:2], **options),
        BARE,
        (REPEATING, Operand(lambda s: s[-1:], values.REPEATING)),
        vary={"invert": [True]},
        stepped=True,
    ),
    Row(
        "bucketize",
        lambda x: torch.bucketize(x, torch.tensor([-1.5, 1.0, 1.5])),
        BARE,
        (REPEATING,),
        stepped=True,
    ),
    Row("cummin", torch.cummin, BARE, given={"dim": 1}, ranks=True),
    Row("aminmax", torch.aminmax, BARE, given={"dim": 1}, vary={"dim": [None], "keepdim": [True]}),
    Row("count_nonzero", torch.count_nonzero, BARE, (MASK,), vary={"dim": [1]}),
    Row(
        "nansum",
        lambda x, **options: x.masked_fill(x > 2, math.nan).nansum(**options),
        BARE,
        given={"dim": 1},
        vary={"keepdim": [True]},
    ),
    Row("std_mean", torch.std_mean, BARE, given={"dim": 1}),
    Row("norm", lambda x, p=2: aten.norm.ScalarOpt_dim(x, p, [1]), BARE, vary={"p": [1, 3]}),
    Row("renorm", torch.renorm, BARE, given={"p": 2, "dim": 1, "maxnorm": 12}, vary={"p": [1]}),
    Row("weight_norm", lambda v, g: torch._weight_norm(v, g), BARE, (X, weight(2, 1, 1, 1))),
    Row("rot90", torch.rot90, BARE, vary={"k": [2, 3], "dims": [(2, 3)]}),
    Row("diag_embed", torch.diag_embed, BARE, vary={"offset": [1, -1], "dim1": [1]}),
    Row("take", torch.take, BARE, (X, indices(4, 20))),
    Row("cross", torch.linalg.cross, BARE, (X, X), given={"dim": 2}),
    *named(
        {"block_diag": torch.block_diag, "euclidean_dist": aten._euclidean_dist},
        BARE,
        (X, X),
        shape=(3, 5),
    ),
    Row("trace", torch.trace, BARE, shape=(4, 5)),
    Row("vdot", torch.vdot, BARE, (X, X), shape=(5,)),
    Row("addr", torch.addr, BARE, (X, ROW, ROW), shape=(5, 5), vary={"alpha": [2], "beta": [0.5]}),
    Row(
        "affine_grid",
        functional.affine_grid,
        BARE,
        shape=(2, 2, 3),
        given={"size": (2, 1, 3, 4), "align_corners": False},
        vary={"align_corners": [True]},
    ),
    Row("max_unpool2d", _unpool(functional.max_pool2d, functional.max_unpool2d), BARE, ranks=True),
    Row(
        "max_unpool3d",
        _unpool(functional.max_pool3d, functional.max_unpool3d),
        BARE,
        shape=VOLUMES,
        ranks=True,
    ),
    Row(
        "bicubic",
        functional.interpolate,
        BARE,
        shape=(1, 2, 3, 4),
        given={"mode": "bicubic", "scale_factor": 2.0, "antialias": True},
    ),
    Row(
        "resize3d",
        functional.interpolate,
        BARE,
        shape=(1, 2, 2, 3, 2),
        given={"scale_factor": 2.0},
        vary={"mode": ["trilinear"]},
    ),
    Row("huber_loss", functional.huber_loss, BARE, (X, X), vary={"delta": [2.5], **REDUCTIONS}),
    Row("smooth_l1_loss", functional.smooth_l1_loss, BARE, (X, X), vary={"beta": [2.5]}),
    Row("soft_margin_loss", functional.soft_margin_loss, BARE, (X, Operand(domain=values.UNIT))),
    Row("binary_cross_entropy", functional.binary_cross_entropy, BARE, (CHANCE, CHANCE, POSITIVE)),
    Row(
        "binary_cross_entropy_with_logits",
        lambda x, y, w: functional.binary_cross_entropy_with_logits(x, y, pos_weight=w),
        BARE,
        (X, CHANCE, POSITIVE),
    ),
    *(
        Row(
            name,
            _class_loss(functional.cross_entropy),
            BARE,
            (X, CLASSES, CLASS_WEIGHTS),
            shape=shape,
            vary={"weighted": [True], "ignore_index": [1], **REDUCTIONS},
        )
        for name, shape in {"cross_entropy": (6, 4), "cross_entropy2d": (2, 4, 3, 5)}.items()
    ),
    Row(
        "multi_margin_loss",
        _class_loss(functional.multi_margin_loss),
        BARE,
        (X, CLASSES, CLASS_WEIGHTS),
        shape=(6, 4),
        vary={"weighted": [True], "p": [2]},
    ),
    Row(
        "multilabel_margin_loss",
        functional.multilabel_margin_loss,
        BARE,
        (X, Operand(derive=lambda drawn: drawn.argsort(-1) - 1)),
        shape=(3, 4),
    ),
]
