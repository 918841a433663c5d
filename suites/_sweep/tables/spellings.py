"""Other ways to write an operator that has a row of its own.

A quantiser or a partitioner may match on the function that the source called. A direct ATen call
leaves out the defaults that a Python wrapper would have filled in.
"""

import torch

from _sweep.crosses import BARE
from _sweep.rows import X, each, named, weight

aten = torch.ops.aten

ROWS = [
    *each(torch, "multiply subtract true_divide", BARE, (X, X)),
    *each(torch, "absolute negative", BARE),
    *named(
        {
            "concat": lambda x, y: torch.concat([x, y], 1),
            "hstack": lambda x, y: torch.hstack([x, y]),
            "aten_cat": lambda x, y: aten.cat.default([x, y]),
            "aten_add": aten.add.Tensor,
            "view_as": lambda x, y: x.flatten().view_as(y),
            "expand_as": lambda x, y: x[:1].expand_as(y),
        },
        BARE,
        (X, X),
    ),
    *named(
        {
            "clip": lambda x: torch.clip(x, max=0.5),
            "swapaxes": lambda x: torch.swapaxes(x, 1, -1),
            "tile": lambda x: torch.tile(x, (2,)),
            "tensor_split": lambda x: torch.tensor_split(x, 2, -1),
            "aten_pad": lambda x: aten.constant_pad_nd.default(x, [1, 2]),
            "aten_slice_to": lambda x: aten.slice.Tensor(x, 1, None, 2),
            "aten_hardtanh": aten.hardtanh.default,
            "aten_leaky_relu": aten.leaky_relu.default,
            "aten_elu": aten.elu.default,
            "aten_max_pool2d": lambda x: aten.max_pool2d.default(x, [2, 2]),
            "aten_avg_pool2d": lambda x: aten.avg_pool2d.default(x, [2, 2]),
        },
        BARE,
    ),
    *named({"aten_conv2d": aten.conv2d.default}, BARE, (X, weight(6, 4, 2, 2))),
    *named({"aten_linear": aten.linear.default}, BARE, (X, weight(6, 5))),
]
