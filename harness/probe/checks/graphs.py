"""Count a graph's operators, and print it free of paths, addresses and generated names."""

from __future__ import annotations

import operator
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from harness.probe.stages import DELEGATE_CALL

_SYMBOL = re.compile(r"\b(zuf|zf|s|u)\d+\b")
_PLAIN_TEXT = re.compile(r"[\w,.>-]*|[\w,. ]*->[\w,. ]*")  # An option, or an einsum equation.
_CORTEX_M = re.compile(r"cortex_m\.(?!(de)?quantize_per)")
_ADDRESS = re.compile(r" at 0x[0-9a-f]+")


def operator_name(target: Any) -> str:
    """Name a node's target, such as `aten.add.Tensor`. An edge operator has its ATen name."""
    schema = getattr(target, "_schema", None)
    if schema is not None:
        return f"{schema.name.replace('::', '.')}.{schema.overload_name or 'default'}"
    return str(getattr(target, "__name__", type(target).__name__))


def calls(module: Any) -> Iterator[Any]:
    """Yield every operator node of a graph module and its subgraphs, apart from `getitem`."""
    for submodule in module.modules():
        if isinstance(submodule, torch.fx.GraphModule):
            for node in submodule.graph.nodes:
                if node.op == "call_function" and operator_name(node.target) != "getitem":
                    yield node


def count(nodes: Iterable[Any]) -> Counter[str]:
    return Counter(operator_name(node.target) for node in nodes)


def operators(program: Any) -> Counter[str]:
    return count(calls(program.graph_module))


def delegated(program: Any) -> Counter[str]:
    """Count the operators of an `ExportedProgram` that backends have taken over."""
    return count_delegated(calls(program.graph_module))


def count_delegated(nodes: Iterable[Any]) -> Counter[str]:
    """Count the operators inside the delegates that these nodes call.

    Cortex-M has no delegate. It takes operators by replacing them with its own, so those count.
    It replaces quantising and dequantising even where it takes nothing between them.
    """
    nodes = list(nodes)
    replaced = count(node for node in nodes if _CORTEX_M.match(operator_name(node.target)))
    return sum(map(operators, filter(None, map(lowered_by, nodes))), replaced)


def lowered_by(node: Any) -> Any:
    """Give the program that a node hands to a backend, or None for any other node."""
    if node.op != "call_function" or operator_name(node.target) != DELEGATE_CALL:
        return None
    return getattr(node.graph.owning_module, node.args[0].target).original_module


def placeholders(module: Any) -> list[Any]:
    return [node for node in module.graph.nodes if node.op == "placeholder"]


def returned_by(module: Any) -> list[Any]:
    """Give all the nodes and constants that a graph module returns, mutations included."""
    values = next(node for node in reversed(module.graph.nodes) if node.op == "output").args[0]
    return list(values) if isinstance(values, (tuple, list)) else [values]


def user_inputs(program: Any, graph: Any = None) -> list[Any]:
    """Give the placeholders that the caller fills, in a program's own graph or else in `graph`."""
    nodes = placeholders(program.graph_module if graph is None else graph)
    specs = zip(nodes, program.graph_signature.input_specs, strict=False)
    return [node for node, spec in specs if spec.kind.name == "USER_INPUT"]


def user_outputs(program: Any) -> list[Any]:
    """Give the nodes and constants that an `ExportedProgram` returns to its caller."""
    returned = returned_by(program.graph_module)
    own = sum(spec.kind.name == "USER_OUTPUT" for spec in program.graph_signature.output_specs)
    # Mutations come first, and a finished program's signature may list more than its graph returns.
    return returned[max(len(returned) - own, 0) :]


def render(program: Any) -> str:
    """Give an `ExportedProgram` as stable text, with values and symbols numbered in order."""
    printer = _Printer()
    printer.program("main", program)
    return "\n".join(printer.lines) + "\n"


class _Printer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.symbols: dict[str, str] = {}
        self.subgraphs = 0

    def program(self, title: str, program: Any) -> None:
        signature = program.graph_signature
        inputs = [spec.kind.name.lower() for spec in signature.input_specs]
        outputs = [spec.kind.name.lower() for spec in signature.output_specs]
        self.graph(title, program.graph_module, inputs, outputs)

    def graph(self, title: str, module: Any, inputs: list[str], outputs: list[str]) -> None:
        self.lines.append(f"{title}:")
        names: dict[Any, str] = {}
        nested = []
        kinds = iter(inputs)
        for node in module.graph.nodes:
            if node.op == "output":
                self.lines.append(f"  return {self.returned(returned_by(module), outputs, names)}")
                continue
            if node.op == "placeholder":
                text = next(kinds, "input")
            elif node.op == "get_attr":
                attribute = operator.attrgetter(node.target)(module)
                text = "constant"
                if isinstance(attribute, torch.nn.Module):
                    self.subgraphs += 1
                    text = f"graph{self.subgraphs}"
                    nested.append((text, attribute))
            else:
                arguments = [self.value(item, names) for item in node.args]
                arguments += [f"{k}={self.value(v, names)}" for k, v in sorted(node.kwargs.items())]
                text = f"{operator_name(node.target)}({', '.join(arguments)})"
            names[node] = f"%{len(names)}"
            value = node.meta.get("val")
            shown = "" if value is None or node.op == "get_attr" else f": {self.value(value, {})}"
            self.lines.append(f"  {names[node]}{shown} = {text}")
        for name, attribute in nested:
            if isinstance(attribute, torch.fx.GraphModule):
                self.graph(name, attribute, [], [])
            elif hasattr(attribute, "original_module"):
                self.program(f"{name} ({attribute.backend_id})", attribute.original_module)

    def returned(self, values: Any, kinds: list[str], names: dict[Any, str]) -> str:
        notes = [f" as {kind}" if kind != "user_output" else "" for kind in kinds]
        notes += [""] * len(values)
        return ", ".join(self.value(v, names) + n for v, n in zip(values, notes, strict=False))

    def value(self, value: Any, names: dict[Any, str]) -> str:
        if isinstance(value, torch.fx.Node):
            return names[value]
        if isinstance(value, (tuple, list)):
            return f"[{', '.join(self.value(item, names) for item in value)}]"
        if isinstance(value, dict):
            pairs = (f"{key}: {self.value(item, names)}" for key, item in value.items())
            return f"{{{', '.join(pairs)}}}"
        if isinstance(value, torch.Tensor):
            shape = ", ".join(self.symbolic(str(size)) for size in value.shape)
            return f"{str(value.dtype).removeprefix('torch.')}[{shape}]"
        if type(value).__name__ in ("SymInt", "SymFloat", "SymBool"):
            return self.symbolic(str(value))
        if isinstance(value, str):
            # The text of a runtime assertion quotes symbols, node names and source lines.
            return repr(value) if _PLAIN_TEXT.fullmatch(value) else "'...'"
        if callable(value):
            return operator_name(value)
        return _ADDRESS.sub("", repr(value)).removeprefix("torch.")

    def symbolic(self, expression: str) -> str:
        def rename(match: re.Match[str]) -> str:
            return self.symbols.setdefault(match[0], f"{match[1]}{len(self.symbols)}")

        return _SYMBOL.sub(rename, expression)
