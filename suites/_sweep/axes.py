"""The axes that all operators share. Each table gives the values of one axis, by label.

A case that names no value of an axis has the default: float32, contiguous inputs of the row's own
static shape, and no neighbour.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from _common import Function
from torch import nn

from _sweep.modules import Branches, rows_by_item
from _sweep.values import Refused, Shape

REAL_DTYPES = ("float16", "bfloat16", "float64", "int8", "uint8", "int16", "int32", "int64", "bool")
DTYPE: dict[str, torch.dtype] = {name: getattr(torch, name) for name in (*REAL_DTYPES, "complex64")}
OTHER_DTYPE = {
    f"other_{name}": getattr(torch, name)
    for name in ("float32", "float16", "float64", "int8", "int32", "int64", "bool")
}

SHAPE: dict[str, Callable[[Shape], Shape]] = {
    "rank0": lambda s: (),
    "rank1": lambda s: s[-1:],
    "rank2": lambda s: s[-2:],
    "rank3": lambda s: s[-3:],
    "rank4": lambda s: (2, 3, 2, *s)[-4:],
    "rank5": lambda s: (2, 1, 2, 3, *s)[-5:],
    "rank6": lambda s: (2, 1, 1, 2, 1, *s)[-6:],
    "rank7": lambda s: (1, 2, 1, 2, 1, 1, *s)[-7:],  # XNNPACK stops at six.
    "empty": lambda s: (0, *s[1:]),
    "empty_last": lambda s: (*s[:-1], 0),
    "batch1": lambda s: (1, *s[1:]),
    # With one channel or one pixel, strides no longer tell the two memory formats apart.
    "channel1": lambda s: (s[0], 1, *s[2:]),
    "pixel1": lambda s: (*s[:2], *[1] * len(s[2:])),
    "single": lambda s: (1,) * len(s),
}

BROADCAST: dict[str, Callable[[Shape], Shape]] = {
    "other_rank0": lambda s: (),
    "other_single": lambda s: (1,),
    "other_row": lambda s: s[-1:],
    "other_channels": lambda s: (s[1], *[1] * len(s[2:])),
    "other_pixel1": lambda s: (*s[:2], *[1] * len(s[2:])),
    "other_higher": lambda s: (1, *s),
    "other_empty": lambda s: (0, *s[1:]),
    "other_empty_vector": lambda s: (0,),  # cat skips it, whatever the rank of the rest.
}

LAYOUT = {
    "channels_last": slice(None),
    "first_channels_last": slice(1),
    "other_channels_last": slice(1, 2),
    "layer_channels_last": slice(0),  # Only the weights of a layer.
}
"""Which operands are channels-last."""

SCALAR = {
    "scalar_int": 2,
    "scalar_float": 1.5,
    "scalar_bool": True,
    "scalar_one": 1,
    "scalar_negative": -3,
    "scalar_large": 1e20,
}
HELD = ("constant", "buffer", "unsaved_buffer", "parameter")
KIND = (*SCALAR, *HELD, "input", "literal", "same", "scalar_size", "scalar_item")
"""What the second operand is. The last two are a dynamic size and the result of `.item()`."""

STRIDES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "transposed": lambda t: t.mT.contiguous().mT,
    "expanded": lambda t: t[:1].clone().expand(t.shape),
    "sliced": lambda t: torch.stack([-t, t], -1)[..., 1],
    "offset": lambda t: torch.stack([-t, t])[1],
}
"""How the second operand lies in memory, where the module holds it."""

COUNT = {f"operands{count}": count for count in (1, 3, 4, 5, 6, 7, 11)}

DYNAMIC = {
    "dynamic_batch": (0,),
    "dynamic_last": (-1,),
    "dynamic_spatial": (-2, -1),
    "dynamic_ends": (0, -1),
    "unbounded_batch": (0,),
}
DATA_DEPENDENT: dict[str, Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = {
    "rows_by_item": rows_by_item,
    "rows_by_nonzero": lambda x, mask: x[mask],
    # With the other two, a pass cannot tell whether the size is 0 or 1.
    "several_rows_by_item": lambda x, count: rows_by_item(x, count, least=2),
}


def _conv(shape: Shape, out: int, kernel: int) -> nn.Module:
    if len(shape) not in (3, 4):
        raise Refused("a convolution needs a batch of sequences or images")
    return (nn.Conv1d if len(shape) == 3 else nn.Conv2d)(shape[1], out, kernel, 1, kernel // 2)


def _conv_between_transposes(shape: Shape) -> nn.Module:
    turned, transpose = (*shape[:-2], shape[-1], shape[-2]), Function(lambda x: x.transpose(-1, -2))
    return nn.Sequential(transpose, _conv(turned, turned[1], 3), transpose)


def _norm(shape: Shape, **options: Any) -> nn.Module:
    kinds = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}
    return kinds[len(shape)](shape[1], **options)


def _call(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[[Shape], nn.Module]:
    return lambda _: Function(function)


EXACT_BEFORE: dict[str, Callable[[Shape], nn.Module]] = {
    "pool_before": lambda s: nn.MaxPool2d(3, 1, 1),
    "permute_before": _call(lambda x: x.mT.contiguous().mT),
    "nhwc_before": _call(lambda x: x.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)),
    "clone_before": _call(torch.clone),
    "format_before": _call(lambda x: x.to(memory_format=torch.channels_last)),
}
"""Neighbours that only move values. Like the others, they keep the shape."""

BEFORE: dict[str, Callable[[Shape], nn.Module]] = {
    **EXACT_BEFORE,
    "conv_before": lambda s: _conv(s, s[1], 3),
    # A quantiser has to carry the convolution's scale through the operators that only move values.
    "moved_conv_before": _conv_between_transposes,
    "linear_before": lambda s: nn.Linear(s[-1], s[-1]),
    "relu_before": lambda s: nn.ReLU(),
    "add_before": _call(lambda x: x + x),
    "pad_before": _call(lambda x: nn.functional.pad(x[..., 1:], (0, 1))),
}

AFTER: dict[str, Callable[[Shape], nn.Module]] = {
    "conv_after": lambda s: _conv(s, 3, 1),
    "two_convs_after": lambda s: Branches(_conv(s, 3, 1), _conv(s, 3, 3)),
    "pool_after": lambda s: nn.MaxPool2d(3, 2, 1),
    "cat_after": _call(lambda x: torch.cat([x, x.relu()], 1)),
    "linear_after": lambda s: nn.Linear(s[-1], 3),
    "relu_after": lambda s: nn.ReLU(),
    "inplace_relu_after": lambda s: nn.ReLU(inplace=True),
    "hardtanh_after": lambda s: nn.Hardtanh(-0.5, 1.25),
    "relu6_after": lambda s: nn.ReLU6(),
    "clamp_after": _call(lambda x: x.clamp(min=-0.5)),
    "two_clamps_after": lambda s: nn.Sequential(nn.Hardtanh(-0.5, 1.25), nn.ReLU()),
    "norm_after": _norm,
    "bare_norm_after": lambda s: _norm(s, affine=False),
    "norm_relu_after": lambda s: nn.Sequential(_norm(s), nn.ReLU()),
    "flatten_after": lambda s: nn.Flatten(),
    "transpose_after": _call(lambda x: x.transpose(1, -1)),
    "cast_after": _call(lambda x: x.double()),
    "undelegated_after": _call(torch.atan),
}

AROUND = {
    "between_convs": ("conv_before", "conv_after"),
    "between_linears": ("linear_before", "linear_after"),
    "between_pool_and_conv": ("pool_before", "conv_after"),
}
"""Both neighbours as one value. Between convolutions, XNNPACK keeps an operator channels-last."""

USE = (
    "twice",  # The operator and the neighbour after it are applied to their own result.
    "shared",  # They are applied to two inputs.
    "residual",  # Their input is added to their result.
    "two_users",  # The operator's result is added to its neighbour's.
    "also_returned",  # The operator's result is returned beside its neighbour's.
    "input_returned",  # The result of the neighbour before is returned too.
    "returned_twice",
    "view_read_later",  # A view of the first operand is taken before, and read afterwards.
    "base_read_later",  # The first operand is a view of a value that is read afterwards.
    "of_weight",  # The first operand is a parameter, and an input only scales the result.
    "number_first",  # The program's first input is a Python number, which scales the result.
    "number_only",  # It is the only input, and the first operand is a parameter.
)

AXES: Mapping[str, Any] = {
    "count": COUNT,
    "dtype": DTYPE,
    "other_dtype": OTHER_DTYPE,
    "shape": SHAPE,
    "broadcast": BROADCAST,
    "layout": LAYOUT,
    "kind": KIND,
    "strides": STRIDES,
    "order": ("swapped",),
    "sizes": (*DYNAMIC, *DATA_DEPENDENT),
    "around": AROUND,
    "before": BEFORE,
    "other_before": ("other_from_conv",),
    "after": AFTER,
    "use": USE,
}
AXIS_OF = {label: axis for axis, labels in AXES.items() for label in labels}
