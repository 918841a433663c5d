"""How the app makes the `.pte` files that it ships."""

import torch
from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
from executorch.exir import (
    ExecutorchBackendConfig,
    ExecutorchProgramManager,
    to_edge_transform_and_lower,
)
from torchao.quantization import (
    Int8DynamicActivationIntxWeightConfig,
    IntxWeightOnlyConfig,
    PerAxis,
    quantize_,
)
from transformers.pytorch_utils import Conv1D


@torch.no_grad()
def in_float(model: torch.nn.Module, args: tuple) -> ExecutorchProgramManager:
    """Lower a model as it is, and let XNNPACK take all that it can."""
    exported = torch.export.export(model, args)
    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()]).to_executorch()


@torch.no_grad()
def in_int8(model: torch.nn.Module, args: tuple) -> ExecutorchProgramManager:
    """Quantise GPT-2's blocks and its table of tokens in place, and lower it.

    The output layer stays in float, since in int8 it changes the likeliest token.
    """
    for name, layer in list(model.named_modules()):
        if isinstance(layer, Conv1D):
            model.set_submodule(name, _int8_linear(layer))
        elif name.endswith(".wte"):
            quantize_(layer, IntxWeightOnlyConfig(torch.int8, PerAxis(0)), lambda *_: True)
    # transformers reaches its cache by two names, and only strict export sees that they are one.
    exported = torch.export.export(model, args, strict=True)
    edge = to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])
    return edge.to_executorch(ExecutorchBackendConfig(do_quant_fusion_and_const_prop=True))


def _int8_linear(layer: Conv1D) -> torch.nn.Linear:
    """Quantise a `Conv1D`: a linear layer with a transposed weight, which torchao does not know."""
    linear = torch.nn.Linear(*layer.weight.shape, device="meta")
    linear.weight, linear.bias = torch.nn.Parameter(layer.weight.T.contiguous()), layer.bias
    quantize_(linear, Int8DynamicActivationIntxWeightConfig(torch.int8, PerAxis(0)))
    return linear
