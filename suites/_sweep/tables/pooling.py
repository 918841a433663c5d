"""Pooling and resampling."""

from typing import Any

from torch.nn import functional

from _sweep import values
from _sweep.crosses import BARE, SAMPLED, SPATIAL
from _sweep.rows import (
    ARGUMENTS,
    IMAGES,
    SEQUENCES,
    VOLUMES,
    Cross,
    Operand,
    Row,
    X,
    each,
)

POOLING: dict[str, Any] = {
    "kernel_size": [2, (2, 3), [2], 1, (7, 6)],
    "stride": [1, 2, (2, 1), [2], 4],
    "padding": [1, (0, 1), [1]],
    "ceil_mode": [True],
}
POOLING_1D: dict[str, Any] = {"stride": [2], "padding": [1], "ceil_mode": [True]}
RESIZING: dict[str, Any] = {
    "scale_factor": [1.5, 0.5, (2.0, 3.0), 1.0],
    "size": {
        name: {"size": size, "scale_factor": None} for name, size in {"7x4": (7, 4), "1": 1}.items()
    },
}

ROWS = [
    Row(
        "max_pool2d",
        functional.max_pool2d,
        [*SPATIAL, Cross("ceil_mode:True", "dynamic_spatial dynamic_batch stride:2 padding:1")],
        shape=IMAGES,
        roomy=(2, 4, 10, 13),
        given={"kernel_size": 3},
        vary=POOLING | {"dilation": [2, (1, 2), [2]]},
    ),
    Row(
        "max_pool2d_indices",
        functional.max_pool2d,
        SAMPLED,
        given={"kernel_size": 2, "return_indices": True},
        vary=POOLING_1D | {"stride": [1], "dilation": [2]},
        ranks=True,
    ),
    Row(
        "avg_pool2d",
        functional.avg_pool2d,
        [*SPATIAL, Cross("count_include_pad:False", ARGUMENTS)],
        shape=IMAGES,
        given={"kernel_size": 3},
        vary=POOLING | {"count_include_pad": [False], "divisor_override": [2, 9]},
    ),
    *each(
        functional,
        "max_pool1d avg_pool1d",
        [*SAMPLED, Cross("between_convs")],
        shape=SEQUENCES,
        given={"kernel_size": 2},
        vary=POOLING_1D,
    ),
    *each(functional, "max_pool3d avg_pool3d", BARE, shape=VOLUMES, given={"kernel_size": 2}),
    Row(
        "adaptive_avg_pool2d",
        functional.adaptive_avg_pool2d,
        [*SPATIAL[:3], Cross("flatten_after")],
        shape=IMAGES,
        given={"output_size": 1},
        vary={"output_size": [(1, 2), (3, 4), (None, 1)]},
    ),
    Row(
        "adaptive_avg_pool1d",
        functional.adaptive_avg_pool1d,
        BARE,
        shape=SEQUENCES,
        given={"output_size": 1},
        vary={"output_size": [4]},
    ),
    Row(
        "adaptive_avg_pool3d",
        functional.adaptive_avg_pool3d,
        BARE,
        shape=VOLUMES,
        given={"output_size": 1},
        vary={"output_size": [2]},
    ),
    Row("adaptive_max_pool2d", functional.adaptive_max_pool2d, BARE, given={"output_size": 1}),
    Row(
        "bilinear",
        functional.interpolate,
        SPATIAL,
        roomy=(2, 4, 4, 6),
        given={"mode": "bilinear", "scale_factor": 2.0},
        vary=RESIZING
        | {"align_corners": [True], "recompute_scale_factor": [True], "antialias": [True]},
    ),
    Row(
        "nearest",
        functional.interpolate,
        SPATIAL[:1],
        given={"scale_factor": 2.0},
        vary=RESIZING | {"mode": ["nearest-exact"]},
    ),
    Row(
        "resize1d",
        functional.interpolate,
        BARE,
        shape=SEQUENCES,
        given={"scale_factor": 2.0},
        vary={"mode": ["linear"]},
    ),
    Row(
        "grid_sample",
        functional.grid_sample,
        BARE,
        (X, Operand(lambda s: (s[0], 2, 3, 2), values.UNIT)),
        given={"align_corners": False},
        vary={"align_corners": [True], "padding_mode": ["border"]},
    ),
]
