"""Operators that combine or order the values along a dimension."""

from typing import Any

import torch
from torch.nn import functional

from _sweep import values
from _sweep.crosses import BARE, DIMENSIONAL, LIGHT, REDUCTION, SAMPLED
from _sweep.rows import ARGUMENTS, MASK, Cross, Operand, Row, X, each, named

DIMS = [-1, 0, (2, 3), (-1, -2), (3, 2), (-2, 3), (1, 2), (0, 1, 2, 3), [2], None]
ONE_DIM: dict[str, Any] = {"given": {"dim": 1}, "vary": {"dim": [-1], "keepdim": [True]}}
KEPT = [Cross(ARGUMENTS, "keepdim:True")]
NEAR_ONE = (Operand(domain=values.NEAR_ONE),)

ROWS = [
    Row(
        "mean",
        torch.mean,
        [*REDUCTION, Cross(ARGUMENTS, "conv_before", take=3)],
        given={"dim": 1},
        vary={"dim": DIMS, "dtype": [torch.float64]},
    ),
    Row(
        "mean_kept",
        torch.mean,
        [*DIMENSIONAL, Cross("rank3 rank5 flatten_after")],
        given={"dim": (-2, -1), "keepdim": True},
        vary={"dim": [1, *DIMS], "dtype": [torch.float32, torch.float64]},
    ),
    Row(
        "sum",
        torch.sum,
        [*REDUCTION, Cross("bool int32 between_convs rows_by_nonzero")],
        given={"dim": 1},
        vary={"dim": [-1, (2, 3), (0, -1), None, []], "keepdim": [True], "dtype": [torch.float64]},
    ),
    *each(
        torch,
        "amax amin",
        [*REDUCTION, *KEPT],
        given={"dim": 1},
        vary={"dim": [-1, 2, (2, 3)], "keepdim": [True]},
    ),
    Row(
        "max_values",
        lambda x, **options: x.max(**options).values,
        [*LIGHT, *KEPT, Cross("conv_before"), Cross("keepdim:True", "rank3 rank5")],
        given={"dim": 2},
        vary={"dim": [1, 3, -1], "keepdim": [True]},
    ),
    *each(torch, "max min argmax argmin", REDUCTION, ranks=True, **ONE_DIM),
    Row("prod", torch.prod, REDUCTION, NEAR_ONE, **ONE_DIM),
    *each(
        torch,
        "var std",
        REDUCTION[:1],
        given={"dim": 1},
        vary={"dim": [(-1, 2)], "keepdim": [True], "correction": [0]},
    ),
    Row("var_biased", lambda x: x.var(1, False), BARE),
    Row("var_mean", torch.var_mean, BARE, given={"dim": -1}),
    *each(
        torch,
        "any all",
        REDUCTION[:1],
        (MASK,),
        given={"dim": 1},
        vary={"dim": [(0, -1)], "keepdim": [True]},
    ),
    Row("logsumexp", torch.logsumexp, SAMPLED, given={"dim": 1}, vary={"keepdim": [True]}),
    Row("vector_norm", torch.linalg.vector_norm, SAMPLED, given={"dim": 1}, vary={"ord": [1]}),
    *named(
        {f"{name}_of_all": getattr(torch, name) for name in ("sum", "mean", "max", "min")},
        [*SAMPLED, Cross("rank0")],
    ),
    Row("argmax_of_all", torch.argmax, BARE, ranks=True),
    Row("prod_of_all", torch.prod, BARE, NEAR_ONE),
    Row("any_of_all", torch.any, BARE, (MASK,)),
    Row(
        "softmax",
        torch.softmax,
        [*DIMENSIONAL, Cross("conv_before rank2")],
        given={"dim": -1},
        vary={"dim": [3, 1, 0, -2], "dtype": [torch.float64]},
    ),
    Row("log_softmax", torch.log_softmax, REDUCTION, given={"dim": -1}, vary={"dim": [1]}),
    Row(
        "cumsum",
        torch.cumsum,
        REDUCTION,
        given={"dim": 1},
        vary={"dim": [-1], "dtype": [torch.float64]},
    ),
    Row(
        "topk",
        torch.topk,
        REDUCTION,
        given={"k": 2},
        vary={"dim": [1], "largest": [False], "k": [5]},
        ranks=True,
    ),
    Row("sort", torch.sort, BARE, vary={"descending": [True]}, ranks=True),
    Row("cdist", torch.cdist, BARE, (X, X), shape=(2, 3, 5), vary={"p": [1.0]}),
    Row("pdist", torch.pdist, BARE, shape=(4, 5), vary={"p": [1.0]}),
    *named(
        {
            "rfft": lambda x: torch.view_as_real(torch.fft.rfft(x)),
            "irfft": lambda x: torch.fft.irfft(torch.fft.rfft(x)),
        },
        BARE,
        shape=(3, 8),
    ),
    *each(functional, "mse_loss l1_loss", BARE, (X, X), vary={"reduction": ["sum", "none"]}),
    *each(functional, "cosine_similarity", BARE, (X, X), vary={"dim": [-1], "eps": [9.0]}),
]
