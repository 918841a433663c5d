"""PT2E quantisation to int8, and how closely a program can be expected to follow it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import compat
from harness.probe.authoring.calls import Call, Reference, Runner, buffers_of, identical, runner_of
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
    own = set(buffers_of(module))
    prepared = pt2e.prepare_pt2e(module, quantizer)
    # The observers' buffers are not among these, so they keep what they saw.
    with _restoring([buffer for name, buffer in buffers_of(prepared).items() if name in own]):
        trial.call(runner_of(prepared))
    converted = pt2e.convert_pt2e(prepared)
    # With none, this flow shows no more than `xnnpack` does.
    trial.measure("quantized_tensors", sum(_is(n, _QUANTIZE) for n in graphs.calls(converted)))
    return converted


def reference(converted: Any, trial: Trial) -> Reference:
    """Give the converted graph's calls, as they are and with its activations moved by a step.

    Each integer kernel may round the other way, and later layers add that up or magnify it. The
    moved calls show how far that can take each output.
    """
    state = list(buffers_of(converted).values())

    def calls(runner: Runner) -> list[Call]:
        with _restoring(state):
            return trial.call(runner)

    exact = calls(runner_of(converted))
    draws = range(_DRAWS if any(map(_is_activation, converted.graph.nodes)) else 0)
    stepped = [calls(_OffByAStep(converted, draw).call) for draw in draws]
    return Reference("the converted graph", exact, stepped=stepped)


@contextlib.contextmanager
def _restoring(buffers: list[Any]) -> Iterator[None]:
    """Put buffers back after a run, since the program's state has to start where eager's did."""
    saved = [buffer.detach().clone() for buffer in buffers]
    yield
    with torch.no_grad():
        for buffer, value in zip(buffers, saved, strict=True):
            if not identical(buffer, value):  # A folded constant may be an expanded view.
                buffer.copy_(value)


class _OffByAStep(torch.fx.Interpreter):
    """Runs a converted graph with each element of each quantised activation a step up or down."""

    def __init__(self, converted: Any, draw: int) -> None:
        super().__init__(converted)
        self._draw = draw

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.run(*tree_leaves((args, kwargs)), enable_io_processing=False)

    def run_node(self, n: Any) -> Any:
        value = super().run_node(n)
        if not _is_activation(n):
            return value
        # Seeded by the activation's own scale, so that a case draws the same in a pack as alone.
        scale = n.args[1]
        generator = torch.Generator().manual_seed(hash((self._draw, scale)) % 2**32)
        signs = torch.randint(2, value.shape, generator=generator) * 2 - 1
        return value.clone().add_(signs, alpha=scale)


def _is_activation(node: Any) -> bool:
    """Constants are dequantised too, but they were rounded once and for all."""
    return _is(node, _DEQUANTIZE) and _is(node.args[0], _QUANTIZE)


def _is(node: Any, operator: str) -> bool:
    return node.op == "call_function" and graphs.operator_name(node.target) == operator
