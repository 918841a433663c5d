"""Run a quantised graph with its activations moved by a step, to see how far that takes it.

Each integer kernel may round the other way, and later layers add that up or magnify it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Call, Reference, Runner, buffers_of, identical
from harness.probe.checks import graphs

# The first two are PT2E's, and the last is that of torchao's `quantize_`.
_KINDS = ("per_tensor", "per_token", "affine")
# Steps in random directions may cancel in a sum, so take the largest effect of a few.
_DRAWS = 4


class _Trial(Protocol):
    """The part of a `Trial` that this module uses, since `trial.py` imports this module."""

    eager: list[Call]

    def call(self, runner: Runner) -> list[Call]: ...


def stepped(modules: Mapping[str, Any], trial: _Trial) -> list[list[Call]]:
    """Run the case's calls a few times with moved activations. A float graph gives no runs."""
    draws = range(_DRAWS if _has_activations(modules.values()) else 0)
    return [
        interpreted({n: _OffByAStep(m, draw) for n, m in modules.items()}, trial) for draw in draws
    ]


def already_quantized(programs: Mapping[str, Any], trial: _Trial) -> Reference | None:
    """Give the reference for a module that quantises its own activations, and None for any other.

    The program must still equal eager. The exported graph only says how much slack that takes.
    """
    if not _has_activations(program.graph_module for program in programs.values()):
        return None
    modules = {name: program.module() for name, program in programs.items()}
    unrounded = interpreted({name: _Unrounded(module) for name, module in modules.items()}, trial)
    return Reference("eager", trial.eager, stepped=stepped(modules, trial), unrounded=unrounded)


def quantizes(node: Any, verb: str = "quantize") -> bool:
    """Say whether a node calls a `quantize` operator, or that of another `verb`."""
    if getattr(node, "op", None) != "call_function":
        return False
    names = graphs.operator_name(node.target).split(".")
    return any(f"{verb}_{kind}" in names for kind in _KINDS)


@contextlib.contextmanager
def restoring(buffers: Iterable[Any]) -> Iterator[None]:
    """Put buffers back after a run, since the program's state has to start where eager's did."""
    saved = [(buffer, buffer.detach().clone()) for buffer in buffers]
    try:
        yield
    finally:
        with torch.no_grad():
            for buffer, value in saved:
                if not identical(buffer, value):  # A folded constant may be an expanded view.
                    buffer.copy_(value)


def call_and_restore(runner: Runner, modules: Iterable[Any], trial: _Trial) -> list[Call]:
    with restoring(buffer for module in modules for buffer in buffers_of(module).values()):
        return trial.call(runner)


def interpreted(methods: Mapping[str, Any], trial: _Trial) -> list[Call]:
    """Make the case's calls with an interpreter for each method, and put their buffers back."""

    def run(args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "forward") -> Any:
        return methods[method].run(*tree_leaves((args, kwargs)), enable_io_processing=False)

    return call_and_restore(run, [method.module for method in methods.values()], trial)


class _OffByAStep(torch.fx.Interpreter):
    """An interpreter that moves each element of each quantised activation a step up or down."""

    def __init__(self, module: Any, draw: int) -> None:
        super().__init__(module)
        self._draw = draw

    def run_node(self, n: Any) -> Any:
        value = super().run_node(n)
        if not _is_activation(n):
            return value
        args: Any
        args, kwargs = self.fetch_args_kwargs_from_env(n)
        step = args[1]
        if not isinstance(step, float):  # It was chosen at run time, perhaps for each row.
            one, zero = (n.target(torch.full_like(args[0], q), *args[1:], **kwargs) for q in (1, 0))
            step = one - zero
        # Seeded by the activation's own scale, so that a case draws the same in a pack as alone.
        scale = step if isinstance(step, float) else step.nan_to_num().sum().item()
        generator = torch.Generator().manual_seed(hash((self._draw, scale)) % 2**32)
        signs = torch.randint(2, value.shape, generator=generator) * 2 - 1
        return value.clone().add_(signs * step)


class _Unrounded(torch.fx.Interpreter):
    """An interpreter that leaves activations unrounded, to stand for the lost float module.

    It also rounds the scales of grouped weights to bfloat16, as XNNPACK stores them. So the
    distance from eager holds that error too, even where every activation falls on a step.
    """

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self._floats: dict[Any, Any] = {}

    def run_node(self, n: Any) -> Any:
        if quantizes(n):
            self._floats[n] = self.env[n.args[0]].clone()
        if _is_activation(n):
            return self._floats[n.args[0]].to(super().run_node(n).dtype, copy=True)
        if quantizes(n, "dequantize") and "affine" in graphs.operator_name(n.target):
            args: Any
            args, kwargs = self.fetch_args_kwargs_from_env(n)
            weight, block, scale, *rest = args
            if block[-1] < weight.shape[-1]:
                return n.target(weight, block, scale.bfloat16().to(scale.dtype), *rest, **kwargs)
        return super().run_node(n)


def _has_activations(modules: Iterable[Any]) -> bool:
    return any(_is_activation(node) for module in modules for node in module.graph.nodes)


def _is_activation(node: Any) -> bool:
    """Say whether a node dequantises an activation, as opposed to a constant."""
    return quantizes(node, "dequantize") and quantizes(node.args[0])
