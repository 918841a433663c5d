"""Run a graph in eager, in the state in which a pass has left it."""

from __future__ import annotations

import copy
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import Outputs
from harness.probe.checks import graphs
from harness.probe.passes import arm


class GraphRunner(torch.fx.Interpreter):
    """A runner that interprets a graph with a program's weights, keeping buffers between calls.

    `values` has what each node gave in the first call, by the node's name.
    """

    def __init__(self, graph: Any, program: Any, quantized_bounds: bool = False) -> None:
        super().__init__(graph)
        self._quantized_bounds = quantized_bounds
        self._signature = program.graph_signature
        self._state = copy.deepcopy(weights_of(program))
        self.values: dict[str, Any] = {}

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outputs:
        leaves, specs = tree_leaves((args, kwargs)), self._signature.input_specs
        names = [spec.arg.name for spec in specs if _is_input(spec)]
        given = (leaf for _, leaf in zip(names, leaves, strict=True))
        inputs = [next(given) if _is_input(spec) else self._state[spec.target] for spec in specs]
        returned = self.run(*inputs, enable_io_processing=False)
        outputs, mutated = [], {}
        for spec, value in zip(self._signature.output_specs, returned, strict=True):
            if spec.kind.name == "USER_OUTPUT":
                outputs.append(value)
            elif spec.kind.name == "USER_INPUT_MUTATION":
                mutated[names.index(spec.target)] = value
            else:
                self._state[spec.target] = value.clone()
        return Outputs(outputs, mutated)

    def run_node(self, n: Any) -> Any:
        if arm.is_tosa(n):
            value = arm.run_tosa(n, self.env)
        elif arm.is_folded(n):
            value = arm.run_folded(n, *self.fetch_args_kwargs_from_env(n), self._quantized_bounds)
        else:
            value = super().run_node(n)
        if n.op == "placeholder":
            value = arm.channels_moved(value, n.meta.get("val"))
        if (limits := fused_limits(n)) and isinstance(value, torch.Tensor):
            value = value.clamp(*limits)
        self.values.setdefault(n.name, value)
        return value


def weights_of(program: Any) -> dict[str, Any]:
    held = {**program.constants, **program.state_dict}
    specs = program.graph_signature.input_specs
    return {spec.target: held[spec.target] for spec in specs if not _is_input(spec)}


def fused_limits(node: Any) -> tuple[float, float] | None:
    """Give the bounds of an activation that XNNPACK has fused into this node, or None.

    XNNPACK deletes the activation, and notes its bounds on the node before it.
    """
    for note in node.meta.values():
        if type(note).__name__ == "OutputMinMax":
            return float(note.output_min), float(note.output_max)
    return None


def partition_inputs(graph: Any, program: Any, values: dict[str, Any]) -> tuple[Any, ...]:
    """Make a partition's inputs: the `values` that reach it in the whole graph, or random ones."""
    inputs = graphs.user_inputs(program, graph)
    return tuple(_like(node.meta["val"], values.get(node.name)) for node in inputs)


def _like(fake: Any, known: Any) -> Any:
    if not isinstance(fake, torch.Tensor):
        return _hint(fake) if known is None else known
    shape = [_hint(size) for size in fake.shape]
    if isinstance(known, torch.Tensor) and (known.dtype, list(known.shape)) == (fake.dtype, shape):
        return known
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(fake.dtype)


def _hint(size: Any) -> Any:
    """Give a size's example value. `int` would add a guard, and so change the lowering."""
    return size.node.hint if isinstance(size, torch.SymInt) else size


def _is_input(spec: Any) -> bool:
    return bool(spec.kind.name == "USER_INPUT")
