"""PT2E quantisation to int8, and how closely a program can be expected to follow it."""

from __future__ import annotations

import copy
from typing import Any

import torch

from harness.probe import compat
from harness.probe.authoring.calls import Reference, runner_of
from harness.probe.checks import graphs
from harness.probe.flows.trial import Trial

_QUANTIZE = "quantized_decomposed.quantize_per_tensor.default"
_DEQUANTIZE = "quantized_decomposed.dequantize_per_tensor.default"
# Steps in random directions may cancel in a sum, so take the largest effect of a few.
_DRAWS = 4


def convert(exported: Any, trial: Trial) -> Any:
    """Quantise statically, with weights by channel, calibrating on the case's own inputs."""
    xnnpack, pt2e = compat.pt2e()
    quantizer = xnnpack.XNNPACKQuantizer()
    quantizer.set_global(xnnpack.get_symmetric_quantization_config(is_per_channel=True))
    module = compat.trainable(exported, trial)
    own = {name for name, _ in module.named_buffers()}
    prepared = pt2e.prepare_pt2e(module, quantizer)
    # Calibrating runs the module, but its state has to start where eager's did.
    state = {name: buffer.clone() for name, buffer in prepared.named_buffers() if name in own}
    trial.call(runner_of(prepared))
    for name, value in state.items():
        prepared.get_buffer(name).copy_(value)
    converted = pt2e.convert_pt2e(prepared)
    # With none, this flow shows no more than `xnnpack` does.
    trial.measure("quantized_tensors", sum(_is(n, _QUANTIZE) for n in graphs.calls(converted)))
    return converted


def reference(converted: Any, trial: Trial) -> Reference:
    """The converted graph's outputs, each with the slack of one quantisation step.

    Each integer kernel may round the other way, and later layers add that up or magnify it. So the
    slack is measured: move every quantised activation by a step, and see what the outputs do.
    """
    calls = trial.call(runner_of(copy.deepcopy(converted)))
    slack: dict[int, float] = {}
    for draw in range(_DRAWS):
        moved = trial.call(runner_of(_off_by_a_step(converted, draw)))
        for call, other in zip(calls, moved, strict=True):
            for index, (a, b) in enumerate(zip(call.outputs, other.outputs, strict=True)):
                floats = isinstance(a, torch.Tensor) and a.is_floating_point()
                if floats and a.numel() and a.shape == b.shape:
                    effect = (a - b).abs().nan_to_num(0.0, 0.0).max().item()
                    slack[index] = max(slack.get(index, 0.0), effect)
    return Reference("the converted graph", calls, slack)


def _off_by_a_step(converted: Any, seed: int) -> Any:
    module = copy.deepcopy(converted)
    generator = torch.Generator().manual_seed(seed)

    def move(tensor: Any, scale: float) -> Any:
        return tensor + scale * (torch.randint(2, tensor.shape, generator=generator) * 2 - 1)

    # Constants are dequantised too, but they were rounded once and for all.
    computed = [n for n in module.graph.nodes if _is(n, _DEQUANTIZE) and _is(n.args[0], _QUANTIZE)]
    for node in computed:
        users = list(node.users)
        with module.graph.inserting_after(node):
            moved = module.graph.call_function(move, (node, node.args[1]))
        for user in users:
            user.replace_input_with(node, moved)
    module.recompile()
    return module


def _is(node: Any, operator: str) -> bool:
    return node.op == "call_function" and graphs.operator_name(node.target) == operator
