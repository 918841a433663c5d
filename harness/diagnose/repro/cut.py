"""A traced graph, and any part of it as a module in Python."""

import keyword
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec import Struct

from harness.probe.programs.source import holding, module_source, tuple_source

_tuple = partial(tuple_source, width=89)
_TAKEN = ("self", "torch", "math", "operator", "float", "training", "forward", "type", "to")


class Node(Struct, frozen=True):
    """One node of a traced graph. An `item` node picks one element of a tuple.

    `code` has each name that the node `uses` between NULs. `values` has an expression for each
    call: a scalar's own value, or a random tensor like the real one.
    """

    name: str
    kind: Literal["input", "parameter", "buffer", "function", "operator", "item"]
    uses: list[str] = []
    label: str = ""
    code: str = ""
    tensor: bool = False
    values: list[str] = []
    dims: dict[str, str] = {}


class Graph(Struct, frozen=True):
    """A case's exported graph, traced over `calls` sets of inputs."""

    nodes: list[Node]
    outputs: list[str]
    calls: int = 1

    @property
    def operators(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.kind == "operator")

    @property
    def scalar_inputs(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.nodes if node.kind == "input" and not node.tensor)


@dataclass(frozen=True)
class Cut:
    """A part of a graph: the operators to keep. Values from the others become its inputs.

    Inputs that are not tensors are written into the code, unless `scalar_inputs` keeps them.
    """

    kept: tuple[str, ...]
    dynamic: bool = False
    calls: int = 1
    scalar_inputs: bool = False


Spell = Callable[[Node, int], str]
"""Gives an expression for a tensor's value in one call."""


def exposes_uninitialised(graph: Graph, cut: Cut) -> bool:
    """Say whether a cut drops what fills an empty tensor. Its values would differ on any pin."""
    empty = {
        node.name
        for node in graph.nodes
        if node.name in cut.kept and node.label.startswith(("aten.empty", "aten.new_empty"))
    }
    return any(empty.intersection(node.uses) for node in graph.nodes if node.name not in cut.kept)


def render(graph: Graph, cut: Cut, spell: Spell) -> tuple[list[str], str]:
    """Give the imports and the code that define `model` and `inputs`."""
    live = set(cut.kept)
    for node in graph.nodes:
        if node.kind == "item" and node.uses[0] in live:
            live.add(node.name)
    leaving = {name for node in graph.nodes if node.name not in live for name in node.uses}
    inside = [node for node in graph.nodes if node.name in live]
    outputs = [n for n in inside if n.name in graph.outputs or (n.tensor and n.name in leaving)]
    outputs = outputs or [node for node in inside if node.tensor][-1:]
    used = {node.name for node in outputs}
    for node in reversed(inside):
        if node.kind == "operator" or node.name in used:
            used.update(node.uses)
    steps = [node for node in inside if node.kind == "operator" or node.name in used]
    scalars = graph.scalar_inputs if cut.scalar_inputs else ()
    used.update(scalars)
    feeds = [node for node in graph.nodes if node.name in used and node.name not in live]
    state = [node for node in feeds if node.tensor and node.kind in ("parameter", "buffer")]
    inputs = [node for node in feeds if (node.tensor and node not in state) or node.name in scalars]
    functions = [node for node in feeds if node.kind == "function"]

    fresh = _Names(node.name for node in functions)
    names = {node.name: node.values[0] if node.values else node.name for node in feeds}
    names |= {
        node.name: fresh("xyz"[n] if len(inputs) < 4 else "x") for n, node in enumerate(inputs)
    }
    names |= {node.name: f"self.{fresh(node.label)}" for node in state}
    forward = [line for node in functions for line in node.code.splitlines()]
    for node in steps:
        pieces = node.code.split("\0")
        code = "".join(names[piece] if n % 2 else piece for n, piece in enumerate(pieces))
        if outputs == [node] == steps[-1:]:
            forward.append(f"return {code}")
            break
        if node.name in used:
            names[node.name] = fresh(node.label.split(".")[:2][-1].replace("getitem", "item"))
        forward.append(f"{names[node.name]} = {code}" if node.name in used else code)
    else:
        forward.append(f"return {', '.join(names[node.name] for node in outputs) or '()'}")

    held = [holding("torch.nn", names[node.name], node.kind, spell(node, 0)) for node in state]
    lines = module_source("torch.nn", held, [names[node.name] for node in inputs], forward)

    calls = [
        _tuple([spell(node, call) if node.tensor else node.values[call] for node in inputs])
        for call in range(cut.calls)
    ]
    making = ["model = Model()", f"inputs = {calls[0]}"]
    if calls[1:]:
        making.append(f"more_args = [{', '.join(calls[1:])}]")
    if cut.dynamic and any(node.dims for node in inputs):
        making.append(f"dynamic_shapes = {_tuple([_dynamic_sizes(node) for node in inputs])}")
    code = "\n".join([*lines, "", "", *making])
    modules = [name for name in ("math", "operator") if re.search(rf"(?<![\w.]){name}\.", code)]
    modules += ["torch", *({"torchvision"} & set(re.findall(r"torch\.ops\.(\w+)", code)))]
    return [f"import {name}" for name in modules], code


def seeded(code: str, seed: int) -> str:
    """Add a line that seeds torch to rendered code, if that code draws random numbers."""
    seeding = f"torch.manual_seed({seed})\n" if "torch.rand" in code else ""
    return code.replace("\nmodel = Model()", f"\n{seeding}model = Model()")


class _Names:
    """Hands out valid Python names, each different from all earlier ones."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = {*_TAKEN, *keyword.kwlist, *taken}

    def __call__(self, wanted: str) -> str:
        stem = re.sub(r"\W", "_", wanted).strip("_")
        stem = stem if stem.isidentifier() else f"t{stem}"
        name, number = stem, 0
        while name in self._taken:
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        return name


def _dynamic_sizes(node: Node) -> str:
    sizes = ", ".join(f"{axis}: {dim}" for axis, dim in node.dims.items())
    return f"{{{sizes}}}" if node.tensor else "None"
