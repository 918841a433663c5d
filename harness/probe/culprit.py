"""Name the operator or submodule at which a case first goes wrong.

This runs once the failure has been sent, and can add only `culprit` to it: what it prints is
dropped, and if it raises, crashes or runs out of time, the best answer so far stands.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.calls import copy_of
from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import graphs
from harness.probe.failure import Mismatch, chain_of, frames_of
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Culprit, Search
from harness.probe.shrinking import shrink_items
from harness.probe.stages import GUARD

SEARCH_SECONDS = 90
_OPENING_LINES = 3
_OPERATOR = re.compile(r"\b(\w+)(?:\.|::)(?=(\w+))")


def report(
    error: Exception, trial: Trial, attempt: Callable[[Trial], None], search: Search, seconds: float
) -> None:
    """Send the culprit of a failed trial, read from its error or found by a search.

    `attempt` takes another trial through the same flow, which a search needs. The failed trial
    took `seconds` of CPU.
    """
    with contextlib.suppress(Exception, Skip, SystemExit), quietly():
        if named := from_error(error, trial):
            trial.channel.send(Culprit(named))
        elif _worth_a_search(error, trial, search) and _fits_in_time(trial, seconds):
            for named in _narrow(error, trial, attempt):
                trial.channel.send(Culprit(named))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Discard all further output, and kill this process if the block exceeds `SEARCH_SECONDS`.

    The child ends after the block, so its output is not restored.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    os.dup2(nowhere, 2)  # A signature may be read from stderr.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # This ends even native code that hangs.
    signal.alarm(SEARCH_SECONDS)
    try:
        yield
    finally:
        signal.alarm(0)


def from_error(error: Exception, trial: Trial) -> str | None:
    """Name the culprit from an error's stack or message, without lowering anything again."""
    if isinstance(error, Mismatch):
        return None
    frames = [frame.f_locals for frame in frames_of(error)]
    if trial.current_stage in ("eager", "export") or not trial.programs:
        paths = {id(m): (path, m) for top in trial.copies for path, m in top.named_modules()}
        running = [paths[id(f.get("self"))] for f in frames if id(f.get("self")) in paths]
        inner = [f"{path} ({type(module).__name__})" for path, module in running if path]
        return inner[-1] if inner else None

    # An interpreter's own variable holds the node at hand. Any loop's might hold a stale one.
    for variables in reversed(frames):
        node = variables.get("n")
        if isinstance(variables.get("self"), torch.fx.Interpreter) and _is_operator(node):
            return _describe([node])
    return _named_in(str(chain_of(error)[-1]), trial.programs)


def _named_in(message: str, programs: list[Any]) -> str | None:
    """Find the operator that a message begins with. Further down it may print a whole graph."""
    for line in message.strip().splitlines()[:_OPENING_LINES]:
        for space, name in _OPERATOR.findall(line):
            for program in reversed(programs):
                nodes = [
                    node
                    for node in graphs.calls(program.graph_module)
                    if graphs.operator_name(node.target).startswith(f"{space}.{name}.")
                ]
                if nodes:
                    return _describe(nodes)
    return None


def _worth_a_search(error: Exception, trial: Trial, search: Search) -> bool:
    """Say whether to search for a culprit: for a wrong answer, or in a model with submodules.

    Each step of a search lowers a graph again, which is expensive.
    """
    if not trial.programs or trial.current_stage == "export" or isinstance(error, ImportError):
        return False
    if trial.example.judge and trial.current_stage == "compare":  # It knows only whole outputs.
        return False
    if isinstance(error, Mismatch):
        return search != "never" and not error.kind.startswith(("metadata", "constant"))
    return search == "always" and any(True for _ in trial.example.module.children())


def _fits_in_time(trial: Trial, seconds: float) -> bool:
    """Say whether a search can end within its limit. A step lowers half the graph, on average."""
    steps = math.log2(len(trial.programs[0].graph_module.graph.nodes))
    return steps * seconds / 2 <= SEARCH_SECONDS


def _narrow(error: Exception, trial: Trial, attempt: Callable[[Trial], None]) -> Iterator[str]:
    """Yield ever more exact culprits, by finding the shortest prefix of the graph that fails."""
    if sum(map(_is_operator, trial.programs[0].graph_module.graph.nodes)) < 2:  # Nothing to narrow.
        return
    if trial.example.calls:  # The graph is that of `forward` alone.
        return
    example = dataclasses.replace(
        trial.example, dynamic_shapes=None, more_args=(), checks={}, outputs=None, expected=None
    )
    whole = Trial(example, Channel(), trial.seed).export().module()
    operators = list(filter(_is_operator, whole.graph.nodes))
    inputs = tuple(tree_leaves(example.inputs[0]))

    @functools.cache
    def fails(count: int) -> bool:
        start = _prefix(whole, operators, count)
        part = dataclasses.replace(example, module=start, args=inputs, kwargs=None, strict=None)
        probe = Trial(part, Channel(), trial.seed)
        try:
            attempt(probe)
        except Exception as other:
            if (probe.current_stage, type(other)) != (trial.current_stage, type(error)):
                raise  # Another fault is in the way.
            return True
        return False

    # A fault that needs no operator at all is no operator's.
    if fails(0):
        return
    # Nor is it any operator's if the program equals eager, and only `expected` differs.
    if trial.example.expected is not None and not fails(len(operators)):
        return
    if len(operators) == 1 and fails(1):
        yield _describe(operators)
    # A stretch holds the culprit if the graph fails up to its end. The whole is assumed to fail.
    total = len(operators)
    stretches = shrink_items(
        tuple(range(total)), lambda part: part[-1] + 1 == total or fails(part[-1] + 1)
    )
    for stretch in stretches:
        nodes, end = [operators[number] for number in stretch], stretch[-1] + 1
        if end < total and (shared := _shared_module(nodes)):
            yield shared
        # The fault may need a dynamic shape or a second call, which these graphs do not have.
        if len(nodes) == 1 and fails(end):
            yield _describe(nodes)


def _prefix(whole: Any, operators: list[Any], count: int) -> Any:
    """Make a module of the first `count` operators, which returns each tensor that the rest use.

    So a wrong value cannot go unseen for as long as it matters.
    """
    graph = torch.fx.Graph()
    kept: dict[Any, Any] = {}
    for node in whole.graph.nodes:
        if node.op == "output" or (count < len(operators) and node is operators[count]):
            break
        if node.op != "call_module":  # That is the check of the inputs.
            kept[node] = graph.node_copy(node, kept.__getitem__)
    results = [
        new
        for node, new in kept.items()
        if node.op == "call_function"
        and isinstance(node.meta.get("val"), torch.Tensor)
        and (not node.users or any(user not in kept for user in node.users))
    ]
    if not results:
        inputs = [new for node, new in kept.items() if node.op == "placeholder"]
        tensors = [new for new in inputs if isinstance(new.meta.get("val"), torch.Tensor)]
        results = [graph.call_function(torch.ops.aten.clone.default, (new,)) for new in tensors]
    graph.output(tuple(results))
    return copy_of(torch.fx.GraphModule(whole, graph))[0]


def _is_operator(node: Any) -> bool:
    if not isinstance(node, torch.fx.Node) or node.op != "call_function":
        return False
    return graphs.operator_name(node.target) not in ("getitem", GUARD)


def _describe(nodes: list[Any]) -> str:
    """Name the operator and the submodule that all these suspect nodes have in common."""
    names = {graphs.operator_name(node.target) for node in nodes}
    operator = min(names) if len(names) == 1 else min(names).rpartition(".")[0]
    module = _shared_module(nodes)
    return f"{operator} in {module}" if module else operator


def _shared_module(nodes: list[Any]) -> str | None:
    """Name the innermost submodule that all these nodes came from."""
    stacks = [list((node.meta.get("nn_module_stack") or {}).values()) for node in nodes]
    shared = [entry for entry in stacks[0] if entry[0] and all(entry in stack for stack in stacks)]
    if not shared:
        return None
    path, kind = shared[-1]
    return f"{path} ({str(getattr(kind, '__name__', kind)).rpartition('.')[2]})"
