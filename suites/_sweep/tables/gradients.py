"""The backward operators of core ATen. Each has outputs that a mask may leave undefined."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import functional

from _sweep.crosses import BARE
from _sweep.rows import IMAGES, Operand, Row, X, indices, weight

aten = torch.ops.aten
WANTED = {
    "wanted": {
        "input": {"mask": [True, False, False]},
        "weights": {"mask": [False, True, True]},
    }
}
ALL = {"mask": [True, True, True]}


def _defined(call: Callable[..., Any]) -> Callable[..., Any]:
    def only_wanted(*operands: torch.Tensor, mask: list[bool]) -> tuple[torch.Tensor, ...]:
        return tuple(
            each for each, wanted in zip(call(*operands, mask), mask, strict=True) if wanted
        )

    return only_wanted


def _convolution(x: Any, grad: Any, weights: Any, mask: list[bool]) -> Any:
    ones, zeros = [1, 1], [0, 0]
    return aten.convolution_backward(grad, x, weights, [4], ones, ones, ones, False, zeros, 1, mask)


def _layer_norm(x: Any, grad: Any, scale: Any, mask: list[bool]) -> Any:
    _, mean, spread = aten.native_layer_norm(x, [5], scale, scale, 1e-5)
    return aten.native_layer_norm_backward(grad, x, [5], mean, spread, scale, scale, mask)


def _group_norm(x: Any, grad: Any, scale: Any, mask: list[bool]) -> Any:
    sizes = (2, 4, 15, 2)
    _, mean, spread = aten.native_group_norm(x, scale, scale, *sizes, 1e-5)
    return aten.native_group_norm_backward(grad, x, mean, spread, scale, *sizes, mask)


def _max_pool(x: Any, grad: Any) -> Any:
    _, chosen = functional.max_pool2d(x, 2, return_indices=True)
    return aten.max_pool2d_with_indices_backward(grad, x, [2, 2], [2, 2], 0, 1, False, chosen)


def _avg_pool(x: Any, grad: Any) -> Any:
    return aten.avg_pool2d_backward(grad, x, [2, 2], [2, 2], 0, False, True, None)


def _adaptive_pool(x: Any, grad: Any) -> Any:
    return aten._adaptive_avg_pool2d_backward(grad, x)


def _embedding(grad: Any, rows: Any) -> Any:
    return aten.embedding_dense_backward(grad, rows, 6, -1, False)


POOLED = (X, Operand(lambda s: (*s[:2], s[2] // 2, s[3] // 2)))

ROWS = [
    *(
        Row(name, _defined(call), BARE, (X, X, held), given=ALL, vary=WANTED)
        for name, call, held in [
            ("convolution_backward", _convolution, weight(4, 4, 3, 3)),
            ("layer_norm_backward", _layer_norm, weight(5)),
            ("group_norm_backward", _group_norm, weight(4)),
        ]
    ),
    Row("max_pool2d_backward", _max_pool, BARE, POOLED, shape=IMAGES, ranks=True),
    Row("avg_pool2d_backward", _avg_pool, BARE, POOLED, shape=IMAGES),
    Row("adaptive_avg_pool2d_backward", _adaptive_pool, BARE, POOLED, shape=IMAGES),
    Row("embedding_backward", _embedding, BARE, (X, indices(3, 6)), shape=(3, 5)),
]
