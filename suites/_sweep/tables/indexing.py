"""Operators that read or write at positions which a tensor gives."""

from collections.abc import Callable
from typing import Any

import torch

from _sweep.crosses import ALIASED, BARE, LIGHT, SAMPLED
from _sweep.rows import MASK, Cross, Operand, Row, X, indices, named

INDEXED = [*LIGHT, Cross("constant")]
# No position occurs twice along the last dimension, so the order of writes does not matter.
POSITIONS = Operand(derive=lambda values: values.argsort(-1)[..., :3].clone())
TWO = indices(2, 3)
TWO_CHANNELS = Operand(lambda s: (s[0], 2, *s[2:]))


def _written(where: Callable[[Any], Any]) -> Callable[..., torch.Tensor]:
    def write(x: torch.Tensor, index: Any = None) -> torch.Tensor:
        result = x.clone()
        result[where(index)] = 1.5
        return result

    return write


ROWS = [
    Row(
        "index_select",
        lambda x, index, dim=1: x.index_select(dim, index),
        INDEXED,
        (X, TWO),
        vary={"dim": [-1, 2]},
    ),
    Row("gather", lambda x, index: x.gather(-1, index), INDEXED, (X, POSITIONS)),
    *named(
        {
            "index": lambda x, i: x[:, i],
            "index_last": lambda x, i: x[..., -i],
            "index_apart": lambda x, i: x[:, i, :, i],
            "index_first": lambda x, i: x[i % 2],
        },
        [*SAMPLED, Cross("constant channels_last")],
        (X, TWO),
    ),
    Row("index_int32", lambda x, i: x[:, i], BARE, (X, indices(2, 3, torch.int32))),
    *named(
        {"index_mask": lambda x, mask: x[mask], "masked_select": torch.masked_select},
        SAMPLED,
        (X, MASK),
    ),
    Row("nonzero", torch.nonzero, [Cross("rank1 dynamic_batch")], (MASK,)),
    Row(
        "index_put",
        lambda x, i, new, **options: x.index_put((i,), new, **options),
        [*INDEXED, *ALIASED, Cross("add_before residual twice"), Cross("add_before", "residual")],
        (X, indices(1, 2), Operand(lambda s: s[1:])),
        vary={"accumulate": [True]},
    ),
    Row("set_index", _written(lambda i: (slice(None), i)), [*SAMPLED, *ALIASED], (X, TWO)),
    Row("set_mask", _written(lambda mask: mask), SAMPLED, (X, MASK)),
    *named(
        {
            "set_slice": _written(lambda _: (..., slice(1, None, 2))),
            "set_row": _written(lambda _: -1),
        },
        LIGHT,
    ),
    Row(
        "index_add",
        lambda x, i, new, **options: x.index_add(1, i, new, **options),
        [*SAMPLED, *ALIASED],
        (X, TWO, TWO_CHANNELS),
        vary={"alpha": [3]},
    ),
    Row("index_copy", lambda x, i, new: x.index_copy(1, i, new), SAMPLED, (X, TWO, TWO_CHANNELS)),
    *named(
        {
            "scatter": lambda x, i, new: x.scatter(-1, i, new),
            "scatter_add": lambda x, i, new: x.scatter_add(-1, i, new),
        },
        LIGHT,
        (X, POSITIONS, X),
    ),
    Row("scatter_value", lambda x, i: x.scatter(-1, i, 2), SAMPLED, (X, POSITIONS)),
    Row(
        "scatter_reduce",
        lambda x, i, new: x.scatter_reduce(-1, i, new, "amax"),
        BARE,
        (X, POSITIONS, X),
    ),
    Row("masked_scatter", torch.masked_scatter, SAMPLED, (X, MASK, X)),
    Row(
        "slice_scatter",
        torch.slice_scatter,
        LIGHT,
        (X, Operand(lambda s: (*s[:-1], 2))),
        given={"dim": -1, "start": 3},
        vary={
            "start": [-2],
            "end": {"3": {"start": 1, "end": 3}},
            "step": {"3": {"start": 0, "step": 3}},
        },
    ),
    Row(
        "select_scatter",
        torch.select_scatter,
        SAMPLED,
        (X, Operand(lambda s: s[:-1])),
        given={"dim": -1, "index": 1},
        vary={"index": [-1]},
    ),
    Row("one_hot", torch.nn.functional.one_hot, BARE, (TWO,), given={"num_classes": 4}),
]
