"""Run the nodes that Arm's passes make, which torch alone would refuse or get wrong."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import _pytree

from harness.probe import compat
from harness.probe.checks import graphs

_CLAMP = "aten.clamp.default"


def is_tosa(node: Any) -> bool:
    return _name(node).startswith("tosa.")


def run_tosa(node: Any, values: dict[Any, Any]) -> Any:
    """Run an operator of the TOSA dialect, given the `values` of the nodes that it reads.

    Many have no kernel. So the backend serialises the node alone, for the reference model.
    """
    import tosa_reference_model
    import tosa_serializer
    from executorch.backends.arm.operators.node_visitor import get_node_visitors
    from executorch.backends.arm.process_node import process_call_function
    from executorch.backends.arm.tosa.mapping import TosaArg
    from executorch.backends.arm.tosa.specification import get_context_spec

    if not isinstance(fake := node.meta["val"], torch.Tensor):
        if not isinstance(fake, list) or not all(isinstance(size, int) for size in fake):
            raise NotImplementedError(f"{node.name} gives several tensors")
        return fake  # A shape, which is serialised with each node that reads it.
    spec = get_context_spec()
    version, visitors = spec.version, get_node_visitors(spec)
    graph = compat.tosa_serializer()(
        "", targetMajor=version.major, targetMinor=version.minor, targetDraft=False
    )
    for source in node.all_input_nodes:
        if isinstance(value := values[source], torch.Tensor):
            given = TosaArg(source, spec)
            constant = list(value.shape), given.dtype, value.contiguous().numpy(), given.name
            tosa_serializer.TosaSerializer.addConst(graph, *constant)  # It must keep its name.
        else:
            process_call_function(source, graph, visitors, spec)
    process_call_function(node, graph, visitors, spec)
    graph.addOutputTensor(graph.currRegion.currBasicBlock.tensors[TosaArg(node, spec).name])
    outputs, status = tosa_reference_model.run(graph.serialize(), [], verbosity="NONE")
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise ValueError(f"the reference model refuses {node.name}: {status}")
    return torch.from_numpy(outputs[0]).reshape(fake.shape)


def is_folded(node: Any) -> bool:
    """Say whether a node has absorbed the quantise and dequantise operators around it.

    An operator that only moves data may have been given the notes of the one it was made from.
    """
    noted, name = node.meta.get("input_qparams") or node.meta.get("output_qparams"), _name(node)
    return bool(noted) and name.startswith("aten.") and "_copy." not in name


def readings(module: Any) -> list[bool]:
    """Give each value of `run_folded`'s `quantized_bounds` that may be right for a graph.

    One pass quantises the bounds of each folded clamp, and leaves no sign that it has.
    """
    clamps = any(is_folded(node) and _name(node) == _CLAMP for node in module.graph.nodes)
    return [False, True] if clamps else [False]


def run_folded(
    node: Any, args: tuple[Any, ...], kwargs: dict[str, Any], quantized_bounds: bool
) -> Any:
    """Run a folded node as the float operator that it stands for."""
    given, made = node.meta.get("input_qparams", {}), node.meta.get("output_qparams", {})
    if quantized_bounds and _name(node) == _CLAMP:
        return node.target(*args, **kwargs)
    floats = [_dequantized(arg, given[n]) if n in given else arg for n, arg in enumerate(args)]
    if not made:
        return node.target(*floats, **kwargs)
    step = next(iter(made.values()))
    if kwargs.get("dtype") == step.dtype:  # A sum is told the dtype of its quantised result.
        kwargs = kwargs | {"dtype": torch.float32}
    value = node.target(*floats, **kwargs)
    return _pytree.tree_map_only(
        torch.Tensor, lambda x: step.quantize_value(x) if x.is_floating_point() else x, value
    )


def channels_moved(value: Any, like: Any) -> Any:
    """Move a tensor's channels to its last dimension, if that gives it the shape of `like`.

    A channels_last input or output of a partition is given the shape that it has in memory.
    """
    images = all(isinstance(each, torch.Tensor) and each.dim() > 3 for each in (value, like))
    if not images or str(value.shape) == str(like.shape):  # As text, a symbol gets no guard.
        return value
    moved = value.movedim(1, -1)
    return moved.contiguous() if str(moved.shape) == str(like.shape) else value


def _dequantized(arg: Any, step: Any) -> Any:
    def each(x: Any) -> Any:
        return step.dequantize_value(x) if x.dtype == step.dtype else x

    return _pytree.tree_map_only(torch.Tensor, each, arg)


def _name(node: Any) -> str:
    return graphs.operator_name(node.target) if node.op == "call_function" else ""
