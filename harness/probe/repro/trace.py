"""Export a case, and give its graph as lines of Python with the value that each had in eager.

Any part of the graph can then be run alone, on the values that flowed into it.
"""

from __future__ import annotations

import copy
import math
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import cell
from harness.probe.channel import Channel
from harness.probe.checks import graphs
from harness.probe.protocol import GraphTraced, SpellValues, TraceCase, ValuesSpelt

_MOST_SPELT = 50_000


def trace(request: TraceCase, channel: Channel) -> None:
    """Send a case's graph, and save its tensors to the file `values`, by `name@call`."""
    trial, _ = cell.begin(request.case, channel)
    program = trial.export()
    module = program.module()
    nodes = [node for node in module.graph.nodes if node.op != "call_module"]  # Input guards.
    calls = []
    for given in trial.example.inputs:
        recorder = _Recorder(module)
        with torch.no_grad():
            recorder.run(*tree_leaves(copy.deepcopy(given)), enable_io_processing=False)
        calls.append(recorder.values)
    tensors = {
        f"{node.name}@{number}": value
        for number, values in enumerate(calls)
        for node, value in values.items()
        if isinstance(value, torch.Tensor)
    }
    torch.save(tensors, request.values)
    described = [_describe(node, [call[node] for call in calls], program) for node in nodes[:-1]]
    outputs = [node.name for node in nodes[-1].all_input_nodes]
    channel.send(GraphTraced(described, outputs, len(calls)))


def spell(request: SpellValues, channel: Channel) -> None:
    """Send Python expressions for the saved tensors that `request.keys` names."""
    values = torch.load(request.values, mmap=True, weights_only=True)
    if (count := sum(values[key].numel() for key in request.keys)) > _MOST_SPELT:
        raise ValueError(f"the failure needs {count:,} exact numbers, too many for a script")
    channel.send(ValuesSpelt({key: _literal(values[key]) for key in request.keys}))


class _Recorder(torch.fx.Interpreter):
    """An interpreter that keeps a copy of each node's value."""

    def __init__(self, module: Any) -> None:
        super().__init__(module)
        self.values: dict[Any, Any] = {}

    def run_node(self, n: Any) -> Any:
        value = None if n.op == "call_module" else super().run_node(n)
        kept = value
        if isinstance(value, torch.Tensor):
            kept = value.detach().clone()
            # A strided view is fine inside a graph, but as an input it is a fault of its own.
            if n.op == "call_function" and not _channels_last(kept):
                kept = kept.contiguous()
        self.values[n] = kept
        return value


def _describe(node: Any, values: list[Any], program: Any) -> dict[str, Any]:
    found: dict[str, Any] = {"name": node.name, "uses": [n.name for n in node.all_input_nodes]}
    value = values[0]
    if isinstance(value, torch.fx.GraphModule):
        return found | {"kind": "function", "code": _function(node.name, value)}
    if isinstance(value, torch.Tensor):
        found |= {"tensor": True, "values": [_random_like(each) for each in values]}
        found["dims"] = _dims(node, program)
    elif isinstance(value, (bool, int, float, str)) or node.op == "placeholder":
        found["values"] = [_code(each, str) for each in values]
    if node.op == "placeholder":
        return found | {"kind": "input"}
    if node.op == "get_attr":
        held = operator.attrgetter(node.target)(node.graph.owning_module)
        learnt = isinstance(held, torch.nn.Parameter) and held.is_floating_point()
        kind = "parameter" if learnt else "buffer"
        return found | {"kind": kind, "label": node.target.rpartition(".")[2]}
    name = graphs.operator_name(node.target)
    code = _call(node, lambda used: f"\0{used.name}\0")
    return found | {
        "kind": "item" if name == "getitem" else "operator",
        "label": name,
        "code": code,
    }


def _function(name: str, module: Any) -> str:
    """Write a subgraph, such as a branch of `cond`, as a Python function."""
    nodes = list(module.graph.nodes)
    lines = []
    for node in nodes:
        if node.op == "get_attr":
            lines += _function(node.name, getattr(module, node.target)).splitlines()
        elif node.op == "call_function":
            lines.append(f"{node.name} = {_call(node, str)}")
        elif node.op == "output":
            lines.append(f"return {_code(node.args[0], str)}")
    inputs = ", ".join(node.name for node in nodes if node.op == "placeholder")
    return "\n    ".join([f"def {name}({inputs}):", *lines])


def _call(node: Any, refer: Callable[[Any], str]) -> str:
    target = node.target
    arguments = [_code(value, refer) for value in node.args]
    if target is operator.getitem:
        return f"{arguments[0]}[{arguments[1]}]"
    arguments += [f"{key}={_code(value, refer)}" for key, value in node.kwargs.items()]
    name = graphs.operator_name(target)
    if hasattr(target, "_schema"):
        function = f"torch.ops.{name}"
    elif isinstance(target, torch._ops.HigherOrderOperator):
        function = "torch.cond" if name == "cond" else f"torch.ops.higher_order.{name}"
    else:
        function = f"{str(target.__module__).removeprefix('_')}.{name}"
    return f"{function}({', '.join(arguments)})"


def _code(value: Any, refer: Callable[[Any], str]) -> str:
    if isinstance(value, torch.fx.Node):
        return refer(value)
    if isinstance(value, (tuple, list)):
        items = ", ".join(_code(item, refer) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    return repr(value)


def _dims(node: Any, program: Any) -> dict[int, str]:
    """Spell each dynamic dimension as a `Dim`, with its bounds where it is a plain symbol."""
    found = {}
    for index, size in enumerate(getattr(node.meta.get("val"), "shape", ())):
        if isinstance(size, torch.SymInt) and not size.node.expr.is_number:
            bounds = program.range_constraints.get(size.node.expr)
            found[index] = "torch.export.Dim.AUTO"
            if size.node.expr.is_symbol and bounds is not None:
                limits = {"min": bounds.lower, "max": bounds.upper}
                given = [f", {key}={n}" for key, n in limits.items() if str(n).isdigit()]
                found[index] = f'torch.export.Dim("{size.node.expr}"{"".join(given)})'
    return found


def _random_like(tensor: Any) -> str:
    """Write the code for a random tensor of this one's dtype, shape, layout and rough range."""
    shape = tuple(tensor.shape)
    if tensor.is_meta:
        return f'torch.empty({shape}, dtype={tensor.dtype}, device="meta")'
    if tensor.numel() <= 1:
        return _literal(tensor)
    if tensor.is_floating_point() or tensor.is_complex():
        positive = tensor.is_floating_point() and bool((tensor > 0).all())
        text = f"torch.{'rand' if positive else 'randn'}({str(shape)[1:-1].rstrip(',')}"
        default = torch.float32
    else:
        low, high = int(tensor.min()), min(int(tensor.max()) + 1, 2**63 - 1)
        text, default = f"torch.randint({low}, {high}, {shape}", torch.int64
    dtype = "" if tensor.dtype is default else f", dtype={tensor.dtype}"
    return _laid_out(f"{text}{dtype})", tensor)


def _literal(tensor: Any) -> str:
    def shortest(value: Any) -> Any:
        if isinstance(value, list):
            return [shortest(item) for item in value]
        if not isinstance(value, float):
            return value
        rounded = (float(f"{value:.{digits}g}") for digits in (3, 6, 7, 8, 9))
        same = (n for n in rounded if torch.tensor(n, dtype=tensor.dtype).item() == value)
        return next(same, value)

    if not tensor.numel():
        return f"torch.empty({tuple(tensor.shape)}, dtype={tensor.dtype})"
    implied = tensor.dtype in (torch.float32, torch.int64, torch.bool)
    dtype = "" if implied else f", dtype={tensor.dtype}"
    return _laid_out(f"torch.tensor({_code(shortest(tensor.tolist()), str)}{dtype})", tensor)


def _laid_out(text: str, tensor: Any) -> str:
    if tensor.is_contiguous():
        return text
    if _channels_last(tensor):
        return f"{text}.to(memory_format=torch.channels_last)"
    layout = f"{tuple(tensor.shape)}, {tensor.stride()}, dtype={tensor.dtype}"
    return f"torch.empty_strided({layout}).copy_({text})"


def _channels_last(tensor: Any) -> bool:
    return tensor.dim() == 4 and bool(tensor.is_contiguous(memory_format=torch.channels_last))
