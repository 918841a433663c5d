"""Convolutions, as layers and as functions."""

from typing import Any

from torch import nn
from torch.nn import functional

from _sweep import crosses
from _sweep.crosses import CENTRAL, LIGHT, WEIGHT_OPERAND, WEIGHTED
from _sweep.rows import BIAS, IMAGES, SEQUENCES, VOLUMES, Cross, Maker, Row, X, weight
from _sweep.values import Shape


def _conv(kind: Maker, dims: int) -> Maker:
    def make(shape: Shape, out: int | None, out_channels: int = 0, **options: Any) -> nn.Module:
        channels = shape[-dims - 1]
        return kind(channels, out_channels or out or channels, **options)

    return make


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
    Cross("layer_channels_last"),
    Cross("layer_channels_last", f"{GROUPS} kernel_size:1 out_channels:1 norm_after"),
    Cross("same:even", "relu_after conv_before channels_last"),
]
MODES = ["reflect", "replicate", "circular"]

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
    Row("functional_conv2d", functional.conv2d, WEIGHT_OPERAND, (X, weight(6, 4, 2, 3), BIAS)),
    Row(
        "functional_conv1d",
        functional.conv1d,
        WEIGHT_OPERAND,
        (X, weight(6, 4, 2)),
        shape=SEQUENCES,
    ),
    Row(
        "functional_conv_transpose2d",
        functional.conv_transpose2d,
        WEIGHT_OPERAND[:1],
        (X, weight(4, 6, 2, 3)),
    ),
    Row(
        "conv2d_bias",
        lambda x, bias, weight: functional.conv2d(x, weight, bias),
        [Cross("input constant offset sliced")],
        (X, BIAS, weight(6, 4, 2, 3)),
    ),
]
