"""A plain pytest test, which needs the harness installed but no pin."""

import torch
from notes import export
from transformers.pytorch_utils import Conv1D

import harness


def test_a_quantised_layer_keeps_its_weight_and_bias():
    layer = Conv1D(64, 64)  # Square, so that a weight the wrong way round would still run.
    torch.nn.init.normal_(layer.weight, std=1 / 8)
    torch.nn.init.normal_(layer.bias)
    model, args = torch.nn.Sequential(layer), (torch.randn(4, 64),)
    harness.check(harness.Example(model, args, lower=export.in_int8, min_snr_db=30))
