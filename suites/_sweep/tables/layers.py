"""Norms, embeddings, attention and recurrent layers."""

from typing import Any

from torch import nn
from torch.nn import functional

from _sweep import values
from _sweep.crosses import BARE, LIGHT, SAMPLED, SPATIAL, WEIGHT_OPERAND, WEIGHTED
from _sweep.rows import (
    ARGUMENTS,
    MASK,
    SEQUENCES,
    VOLUMES,
    Cross,
    Maker,
    Operand,
    Row,
    X,
    indices,
    weight,
)


def _sized(kind: Maker, dim: int) -> Maker:
    """For a layer whose first argument is the size of one dimension of its input."""
    return lambda shape, _, **options: kind(shape[dim], **options)


NORM: dict[str, Any] = {"affine": [False], "eps": [0.5], "track_running_stats": [False]}
RECURRENT: dict[str, Any] = {"shape": (2, 2, 3), "layer": True, "given": {"hidden_size": 4}}
STATISTIC = weight(4, domain=values.POSITIVE)

ROWS = [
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
        (X, weight(4), STATISTIC, STATISTIC),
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
        vary={"num_groups": [1, 4], "affine": [False], "eps": [0.5]},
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
    Row("functional_prelu", functional.prelu, WEIGHT_OPERAND[:1], (X, weight(4))),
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
        (Operand(derive=lambda v: v.abs().int()), weight(7, 5)),
    ),
    Row(
        "embedding_bag",
        functional.embedding_bag,
        BARE,
        (Operand(derive=lambda v: v.abs().long()), weight(7, 5)),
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
    Row(
        "grouped_attention",
        lambda q, k: functional.scaled_dot_product_attention(q, k, k, enable_gqa=True),
        BARE,
        (Operand(domain=values.UNIT), Operand(lambda s: (s[0], 2, *s[2:]))),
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
