"""Operators that move values: views, joins, splits and pads."""

import math

import torch
from torch.nn import functional

from _sweep import crosses
from _sweep.crosses import BARE, DIMENSIONAL, LIGHT, SAMPLED
from _sweep.rows import ARGUMENTS, Cross, Row, X, each, named

VIEW = [*LIGHT, Cross("between_convs conv_before channels_last dynamic_batch", take=3)]
PADS = [
    (0, 1),
    (2, 0, 0, 1),
    (0, 0, 0, 0, 1, 2),
    (1, 0, 0, 2, 0, 1, 1, 0),
    (0, 0),
    (-1, 2),
    (1, 1, -1, 0),
]

ROWS = [
    Row(
        "cat",
        lambda *pieces, **options: torch.cat(pieces, **options),
        [*DIMENSIONAL, *crosses.JOINING],
        (X, X),
        vary={"dim": [1, 2, 3, -1, -3]},
    ),
    Row(
        "stack",
        lambda *pieces, **options: torch.stack(pieces, **options),
        [*VIEW, Cross("operands1 operands6 other_int32 rank0 same")],
        (X, X),
        vary={"dim": [1, -1]},
    ),
    Row(
        "permute",
        torch.permute,
        DIMENSIONAL,
        given={"dims": (0, 2, 3, 1)},
        vary={"dims": [(0, 3, 1, 2), (3, 2, 1, 0), (0, 1, 2, 3), (0, -1, -3, -2), (1, 0, -1, 2)]},
    ),
    Row(
        "reverse_dims",
        lambda x: x.permute(list(range(-1, -x.dim() - 1, -1))),
        [Cross("rank0 rank1 rank2 rank3 rank5 rank6 rank7 empty")],
    ),
    Row(
        "transpose",
        torch.transpose,
        DIMENSIONAL,
        given={"dim0": 1, "dim1": 2},
        vary={"dim0": [0, -1, 2], "dim1": [-1]},
    ),
    Row("t", torch.t, [Cross("rank1 between_linears")], shape=(3, 5)),
    Row("movedim", torch.movedim, BARE, given={"source": 1, "destination": -1}),
    Row(
        "reshape",
        torch.reshape,
        [*DIMENSIONAL, Cross("twice returned_twice")],
        given={"shape": (-1, 4, 5, 3)},
        vary={
            "shape": [
                (2, 4, 3, 5),
                (-1,),
                (8, 15),
                (2, -1, 5),
                (2, 2, 2, 3, 5),
                (2, 1, 2, 2, 3, 1, 5),
            ]
        },
    ),
    Row(
        "view_by_size",
        lambda x: x.view(x.shape[0], -1),
        [
            Cross("dynamic_batch dynamic_ends rows_by_item single"),
            Cross("dynamic_batch", "linear_after conv_before"),
        ],
    ),
    Row(
        "flatten",
        torch.flatten,
        [*VIEW, Cross("start_dim:1", "linear_after conv_before channels_last")],
        vary={"start_dim": [1, -2], "end_dim": [1]},
    ),
    Row("unflatten", torch.unflatten, BARE, given={"dim": 1, "sizes": (2, -1)}),
    Row(
        "unsqueeze",
        torch.unsqueeze,
        [*DIMENSIONAL, Cross("dynamic_ends rank6"), Cross("rank3", "conv_after conv_before")],
        given={"dim": -1},
        vary={"dim": [0, 1, 4, -2]},
    ),
    Row(
        "squeeze",
        torch.squeeze,
        [*VIEW, Cross(ARGUMENTS, "conv_before")],
        shape=(2, 4, 1, 1),
        vary={"dim": [-1, 2, 3, 0, (2, 3)]},
    ),
    Row(
        "slice",
        lambda x, dim, start, end, step=1: x[
            (slice(None),) * (dim % x.dim()) + (slice(start, end, step),)
        ],
        DIMENSIONAL,
        given={"dim": 1, "start": 1, "end": 3},
        vary={"dim": [0, 2, 3], "start": [None, -3, -9, 3], "end": [None, -1, 99], "step": [2]},
    ),
    # Indexing drops a slice that takes everything, and counts dimensions from the front.
    Row(
        "aten_slice",
        torch.ops.aten.slice.Tensor,
        [Cross(ARGUMENTS, "between_convs dynamic_last")],
        roomy=(2, 4, 3, 7),
        given={"dim": -1},
        vary={"start": [0, 2], "end": [5, -2]},
    ),
    Row(
        "narrow",
        torch.narrow,
        VIEW,
        given={"dim": 1, "start": 1, "length": 2},
        vary={"dim": [-1], "start": [-2]},
    ),
    Row(
        "select",
        torch.select,
        VIEW,
        given={"dim": 1, "index": 2},
        vary={"dim": [-1], "index": [-1]},
    ),
    Row(
        "split",
        torch.split,
        VIEW,
        given={"split_size_or_sections": 3, "dim": 1},
        vary={"split_size_or_sections": [(1, 3), (0, 4), 4], "dim": [-1]},
    ),
    Row("chunk", torch.chunk, [Cross("between_convs")], given={"chunks": 2, "dim": 1}),
    Row("unbind", torch.unbind, [*SAMPLED, Cross("relu_after")], vary={"dim": [-2]}),
    Row(
        "expand",
        lambda x, sizes: x.expand(sizes),
        [*VIEW, Cross(ARGUMENTS, "between_convs residual")],
        shape=(2, 4, 1, 5),
        given={"sizes": (-1, 4, 3, 5)},
        vary={"sizes": [(-1, -1, -1, -1), (3, 2, 4, 1, 5)]},
    ),
    Row(
        "repeat",
        lambda x, times: x.repeat(times),
        LIGHT,
        given={"times": (1, 2, 1, 3)},
        vary={"times": [(2, 1, 1, 1, 1), (1, 1, 1, 1)]},
    ),
    Row("repeat_interleave", torch.repeat_interleave, SAMPLED, given={"repeats": 2, "dim": 1}),
    Row("flip", torch.flip, LIGHT, given={"dims": (1,)}, vary={"dims": [(-1, 0)]}),
    Row("roll", torch.roll, SAMPLED, given={"shifts": 1, "dims": 1}, vary={"shifts": [-2]}),
    Row("diagonal", torch.diagonal, SAMPLED, vary={"offset": [1, -1], "dim2": [-1]}),
    *each(torch, "tril triu", SAMPLED, vary={"diagonal": [-1]}),
    Row(
        "as_strided",
        torch.as_strided,
        BARE,
        given={"size": (3, 4), "stride": (7, 2)},
        vary={"storage_offset": [5]},
    ),
    Row(
        "pad",
        functional.pad,
        [
            *DIMENSIONAL,
            Cross("conv_after"),
            Cross(ARGUMENTS, "between_convs"),
            Cross("rank3", "conv_after between_convs"),
        ],
        given={"pad": (1, 1, 1, 1)},
        vary={"pad": PADS, "value": [1.5, 2, -math.inf]},
    ),
    Row(
        "pad2d",
        functional.pad,
        SAMPLED,
        given={"pad": (1, 2, 0, 1), "mode": "reflect"},
        vary={"mode": ["replicate", "circular"]},
    ),
    Row(
        "pad1d",
        functional.pad,
        BARE,
        shape=(2, 3, 5),
        given={"pad": (1, 2), "mode": "reflect"},
        vary={"mode": ["replicate"]},
    ),
    Row(
        "pad3d",
        functional.pad,
        BARE,
        shape=(1, 2, 3, 4, 5),
        given={"pad": (1, 2, 0, 1, 1, 0), "mode": "reflect"},
        vary={"mode": ["replicate"]},
    ),
    Row("pixel_shuffle", functional.pixel_shuffle, VIEW, given={"upscale_factor": 2}),
    Row(
        "pixel_unshuffle",
        functional.pixel_unshuffle,
        VIEW,
        shape=(2, 3, 4, 6),
        given={"downscale_factor": 2},
    ),
    Row("channel_shuffle", functional.channel_shuffle, BARE, given={"groups": 2}),
    Row("im2col", functional.unfold, BARE, given={"kernel_size": 2}),
    Row(
        "col2im",
        functional.fold,
        BARE,
        shape=(2, 4, 6),
        given={"output_size": (3, 4), "kernel_size": 2},
    ),
    *named({"unfold": lambda x: x.unfold(-1, 2, 2), "alias": lambda x: x[...]}, BARE),
]
