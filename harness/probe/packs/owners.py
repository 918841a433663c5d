"""Say which member of a pack each operator of a graph belongs to.

Passes drop the metadata of nodes that they replace, so this goes by the flow of data instead.
"""

from __future__ import annotations

import operator
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from harness.probe.authoring.calls import Place
from harness.probe.checks import graphs
from harness.probe.stages import DELEGATE_CALL


@dataclass
class Share:
    """The operator counts of one member of a pack, as they would be if it were lowered alone."""

    operators: Counter[str] = field(default_factory=Counter)
    delegated: Counter[str] = field(default_factory=Counter)


def shares(program: Any, places: Sequence[Place]) -> list[Share]:
    """Count the operators of a pack's graph for each member, in the order of `places`."""
    module = program.graph_module
    sources, inside = _data_flow(module)
    owners = _owners(program, places, sources)
    found = [Share() for _ in places]
    delegates: set[tuple[int, Any]] = set()
    for node, owner in owners.items():
        share, nodes = found[owner], [node]
        if node.op == "get_attr":  # A branch or a loop's body counts with its operator.
            held = operator.attrgetter(node.target)(node.graph.owning_module)
            nodes = list(graphs.calls(held)) if isinstance(held, torch.fx.GraphModule) else []
        elif node.op != "call_function" or node.target is operator.getitem:
            continue
        if node in inside:
            share.delegated += graphs.count(nodes)
            delegates.add((owner, inside[node]))
        else:
            share.operators += graphs.count(nodes)
            share.delegated += graphs.count_delegated(nodes)
    for owner, _ in delegates:
        found[owner].operators[DELEGATE_CALL] += 1
    return found


def _data_flow(module: Any) -> tuple[dict[Any, list[Any]], dict[Any, Any]]:
    """Give what each node reads, and for each node inside a delegate the call that holds it.

    One delegate holds many members, so the data is followed through it.
    """
    sources: dict[Any, list[Any]] = {}
    inside: dict[Any, Any] = {}
    for node in module.graph.nodes:
        if lowered := graphs.lowered_by(node):
            *body, output = lowered.graph_module.graph.nodes
            sources |= {inner: inner.all_input_nodes for inner in body}
            inside |= dict.fromkeys(body, node)
            given = graphs.user_inputs(lowered)
            sources |= {inner: [outer] for inner, outer in zip(given, node.args[1:], strict=False)}
            sources |= {item: [output.args[0][item.args[1]]] for item in node.users}
        elif node.op != "output":
            sources.setdefault(node, node.all_input_nodes)
    return sources, inside


def _owners(program: Any, places: Sequence[Place], sources: dict[Any, list[Any]]) -> dict[Any, int]:
    """Map each node of a pack's graph to the number of the member that it belongs to.

    A member owns what its outputs are made from, and then whatever else touches that.
    """
    outputs, inputs = graphs.user_outputs(program), graphs.user_inputs(program)
    owners: dict[Any, int] = {}
    for number, place in enumerate(places):
        ends = [*(outputs[n] for n in place.outputs), *(inputs[n] for n in place.inputs)]
        owners |= {node: number for node in ends if isinstance(node, torch.fx.Node)}
    neighbours = defaultdict(list)
    for node, read in sources.items():
        for source in read:
            neighbours[node].append(source)
            neighbours[source].append(node)
    for edges in (sources, neighbours):
        queue = list(owners)
        for node in queue:
            for other in edges.get(node, ()):
                if other not in owners:
                    owners[other] = owners[node]
                    queue.append(other)
    return owners
