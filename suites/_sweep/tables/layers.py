"""Layers with weights, pooling and resampling."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from _sweep import crosses, values
from _sweep.crosses import BARE, CENTRAL, LIGHT, PRODUCT, SAMPLED, SPATIAL, WEIGHT_OPERAND, WEIGHTED
from _sweep.rows import ARGUMENTS, MASK, Cross, Operand, Row, X, each, indices
from _sweep.values import Shape

SEQUENCES, IMAGES, VOLUMES = (2, 4, 9), (2, 4, 7, 6), (2, 4, 3, 5, 4)
Maker = Callable[..., nn.Module]


def _conv(kind: Maker, dims: int) -> Maker:
    def make(shape: Shape, out: int | None, out_channels: int = 0, **options: Any) -> nn.Module:
        channels = shape[-dims - 1]
        return kind(channels, out_channels or out or channels, **options)

    return make


def _linear(shape: Shape, out: int | None, out_features: int = 0, bias: bool = True) -> nn.Module:
    return nn.Linear(shape[-1], out_features or out or shape[-1], bias)


def _sized(kind: Maker, dim: int) -> Maker:
    """For a layer whose first argument is the size of one dimension of its input."""
    return lambda shape, _, **options: kind(shape[dim], **options)


def _weight(*shape: int, domain: values.Domain = values.SMALL) -> Operand:
    return Operand(lambda _: shape, domain, kind="parameter")


def _convolution(dims: int, **more: Any) -> dict[str, Any]:
    """The arguments of a convolution. For two dimensions, each has an uneven pair and a list."""

    def sizes(*plain: Any, pair: tuple[int, int]) -> list[Any]:
        return [*plain, pair, [plain[0]]] if dims == 2 else list(plain)

    vary = {
        "kernel_size": [1, 2, (2, 3)][: dims + 1],
        "stride": sizes(3, pair=(1, 2)),
        "padding": sizes(2, 0, pair=(0, 1)),
        "dilation": sizes(2, pair=(2, 1)),
        "groups": {
            "2": {"groups": 2},
            "depthwise": {"groups": 4, "out_channels": 4},
            "multiplier": {"groups": 4},
        },
        "out_channels": [1],
        "bias": [False],
    }
    return vary | more


def _same(*kernels: Any) -> dict[str, dict[str, Any]]:
    """An even kernel makes `padding="same"` uneven, which takes an operator of its own."""
    labels = ("odd", "even", "mixed")
    return {n: {"padding": "same", "kernel_size": k} for n, k in zip(labels, kernels, strict=False)}


KERNEL, UPSCALE = {"kernel_size": 3, "padding": 1}, {"kernel_size": 3, "padding": 1, "stride": 2}
GROUPS = "groups:2 groups:depthwise groups:multiplier"
CONVOLUTION_2D = [
    *CENTRAL,
    Cross(GROUPS, "float16 channels_last stride:1x2 bias:False"),
    Cross("same:even", "relu_after conv_before channels_last"),
]
MODES = ["reflect", "replicate", "circular"]
POOLING: dict[str, Any] = {
    "kernel_size": [2, (2, 3), [2], 1, (7, 6)],
    "stride": [1, 2, (2, 1), [2], 4],
    "padding": [1, (0, 1), [1]],
    "ceil_mode": [True],
}
POOLING_1D: dict[str, Any] = {"stride": [2], "padding": [1], "ceil_mode": [True]}
NORM: dict[str, Any] = {"affine": [False], "eps": [0.5], "track_running_stats": [False]}
RESIZING: dict[str, Any] = {
    "scale_factor": [1.5, 0.5, (2.0, 3.0), 1.0],
    "size": {
        name: {"size": size, "scale_factor": None} for name, size in {"7x4": (7, 4), "1": 1}.items()
    },
}
RECURRENT: dict[str, Any] = {"shape": (2, 2, 3), "layer": True, "given": {"hidden_size": 4}}
MATRIX = Operand(lambda s: (*s[:-2], s[-1], 6))
BIAS = Operand(lambda _: (6,), kind="parameter")
STATISTIC = _weight(4, domain=values.POSITIVE)

ROWS = [
    Row(
        "conv2d",
        _conv(nn.Conv2d, 2),
        CONVOLUTION_2D,
        shape=IMAGES,
        layer=True,
        given=KERNEL,
        vary=_convolution(2, same=_same(3, 2, (4, 3)), padding_mode=MODES),
    ),
    Row(
        "conv1d",
        _conv(nn.Conv1d, 1),
        [
            *WEIGHTED,
            Cross(f"{crosses.NORMS} between_convs pad_before dynamic_ends rank2 transpose_after"),
        ],
        shape=SEQUENCES,
        layer=True,
        given=KERNEL,
        vary=_convolution(1, same=_same(3, 4), padding_mode=MODES[:1]),
    ),
    Row(
        "conv_transpose2d",
        _conv(nn.ConvTranspose2d, 2),
        [
            *WEIGHTED,
            Cross(f"{crosses.NORMS} between_convs"),
            Cross(GROUPS, "norm_after relu_after"),
        ],
        layer=True,
        given=UPSCALE,
        vary=_convolution(2, output_padding=[1, (0, 1), [1]]),
    ),
    Row(
        "conv_transpose1d",
        _conv(nn.ConvTranspose1d, 1),
        [*LIGHT, Cross("norm_after relu_after")],
        shape=SEQUENCES,
        layer=True,
        given=UPSCALE,
        vary=_convolution(1, output_padding=[1]),
    ),
    Row(
        "conv3d",
        _conv(nn.Conv3d, 3),
        [Cross("norm_after relu_after")],
        shape=VOLUMES,
        layer=True,
        given=KERNEL,
        vary={"stride": [2]},
    ),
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
    Row("functional_conv2d", functional.conv2d, WEIGHT_OPERAND, (X, _weight(6, 4, 2, 3), BIAS)),
    Row(
        "functional_conv1d",
        functional.conv1d,
        WEIGHT_OPERAND,
        (X, _weight(6, 4, 2)),
        shape=SEQUENCES,
    ),
    Row(
        "functional_conv_transpose2d",
        functional.conv_transpose2d,
        WEIGHT_OPERAND[:1],
        (X, _weight(4, 6, 2, 3)),
    ),
    Row(
        "functional_linear",
        functional.linear,
        WEIGHT_OPERAND,
        (X, _weight(6, 5), BIAS),
        shape=(3, 5),
    ),
    Row(
        "linear_bias",
        lambda x, bias, weight: functional.linear(x, weight, bias),
        [Cross("input constant other_single other_rank0")],
        (X, BIAS, _weight(6, 5)),
        shape=(3, 5),
    ),
    Row(
        "conv2d_bias",
        lambda x, bias, weight: functional.conv2d(x, weight, bias),
        [Cross("input constant")],
        (X, BIAS, _weight(6, 4, 2, 3)),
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
        lambda x, w, bias: torch.baddbmm(bias, x, w, beta=0.5),
        BARE,
        (X, MATRIX, BIAS),
        shape=(2, 3, 5),
    ),
    Row("einsum", lambda x, y: torch.einsum("bhid,bhjd->bhij", x, y), SAMPLED, (X, X)),
    Row(
        "batch_norm2d",
        _sized(nn.BatchNorm2d, 1),
        [*WEIGHTED[:3], Cross("conv_after pool_before"), Cross(ARGUMENTS, "conv_before")],
        layer=True,
        vary=NORM,
    ),
    Row(
        "batch_norm1d",
        _sized(nn.BatchNorm1d, 1),
        [
            Cross("rank2 float16 dynamic_batch relu_after"),
            Cross(ARGUMENTS, "rank2 conv_before"),
            Cross("rank2", "linear_before float16 twice"),
        ],
        shape=SEQUENCES,
        layer=True,
        vary=NORM,
    ),
    Row("batch_norm3d", _sized(nn.BatchNorm3d, 1), BARE, shape=VOLUMES, layer=True),
    Row(
        "functional_batch_norm",
        functional.batch_norm,
        [Cross("input constant"), Cross("input constant", "conv_before")],
        (X, _weight(4), STATISTIC, STATISTIC),
    ),
    Row(
        "layer_norm",
        _sized(nn.LayerNorm, -1),
        [*LIGHT, Cross("between_linears channels_last")],
        layer=True,
        vary={"elementwise_affine": [False], "bias": [False], "eps": [0.5]},
    ),
    Row(
        "group_norm",
        lambda shape, _, num_groups=2, **options: nn.GroupNorm(num_groups, shape[1], **options),
        LIGHT,
        layer=True,
        vary={"num_groups": [1, 4], "affine": [False]},
    ),
    Row(
        "instance_norm",
        _sized(nn.InstanceNorm2d, 1),
        [*SAMPLED, Cross("conv_before")],
        layer=True,
        vary={"affine": [True], "track_running_stats": [True]},
    ),
    Row("rms_norm", _sized(nn.RMSNorm, -1), LIGHT, layer=True, given={"eps": 1e-3}),
    Row("normalize", functional.normalize, SAMPLED),
    Row(
        "prelu",
        lambda shape, _, shared=False: nn.PReLU(1 if shared else shape[1]),
        [*SPATIAL[:3], Cross("rank2 rank5"), Cross(ARGUMENTS, "rank1 rank2 rank3")],
        layer=True,
        vary={"shared": [True]},
    ),
    Row("functional_prelu", functional.prelu, WEIGHT_OPERAND[:1], (X, _weight(4))),
    Row(
        "max_pool2d",
        functional.max_pool2d,
        [*SPATIAL, Cross("ceil_mode:True", "dynamic_spatial dynamic_batch stride:2 padding:1")],
        shape=IMAGES,
        given={"kernel_size": 3},
        vary=POOLING | {"dilation": [2, (1, 2), [2]]},
    ),
    Row(
        "max_pool2d_indices",
        functional.max_pool2d,
        SAMPLED,
        given={"kernel_size": 2, "return_indices": True},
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
    Row(
        "embedding",
        lambda _, __, **options: nn.Embedding(7, 5, **options),
        [Cross("float16 linear_after")],
        (indices(4, 7),),
        layer=True,
        vary={"padding_idx": [2]},
    ),
    Row(
        "functional_embedding",
        functional.embedding,
        [Cross("input transposed rank2 dynamic_batch")],
        (Operand(derive=lambda v: v.abs().int()), _weight(7, 5)),
    ),
    Row(
        "embedding_bag",
        functional.embedding_bag,
        BARE,
        (Operand(derive=lambda v: v.abs().long()), _weight(7, 5)),
        shape=(2, 3),
    ),
    Row(
        "attention",
        functional.scaled_dot_product_attention,
        [Cross("float16 dynamic_batch rank3")],
        (Operand(domain=values.UNIT), X, X),
        vary={"is_causal": [True], "scale": [0.25]},
    ),
    Row(
        "masked_attention",
        lambda q, mask, k: functional.scaled_dot_product_attention(q, k, k, mask),
        [Cross("constant")],
        (Operand(domain=values.UNIT), Operand(lambda s: (s[-2], s[-2])), X),
    ),
    Row("masked_softmax", lambda x, mask: x.masked_fill(mask, -1e9).softmax(-1), BARE, (X, MASK)),
    Row(
        "transformer_layer",
        _sized(nn.TransformerEncoderLayer, -1),
        BARE,
        shape=(3, 2, 4),
        layer=True,
        given={"nhead": 2, "dim_feedforward": 6},
    ),
    Row("lstm", _sized(nn.LSTM, -1), BARE, vary={"batch_first": [True]}, **RECURRENT),
    Row("gru", _sized(nn.GRU, -1), BARE, **RECURRENT),
    Row("rnn", _sized(nn.RNN, -1), BARE, vary={"bidirectional": [True]}, **RECURRENT),
    Row(
        "lstm_cell",
        _sized(nn.LSTMCell, -1),
        BARE,
        shape=(2, 3),
        layer=True,
        given={"hidden_size": 4},
    ),
]
