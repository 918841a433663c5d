"""Name the operator or submodule at which a case first goes wrong.

This runs once the failure has been sent, and can add only `culprit` to it: what it prints is
dropped, and if it raises, crashes or runs out of time, the best answer so far stands.
"""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import graphs
from harness.probe.failure import Mismatch, chain_of, frames_of
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Culprit, Search
from harness.probe.stages import GUARD

SEARCH_SECONDS = 90
_OPENING_LINES = 3
_OPERATOR = re.compile(r"\b(\w+)(?:\.|::)(?=(\w+))")


def report(
    error: Exception, trial: Trial, attempt: Callable[[Trial], None], search: Search
) -> None:
    """`attempt` takes another trial through the same flow, which a search needs."""
    with contextlib.suppress(Exception, Skip, SystemExit), quietly():
        if named := _from_error(error, trial):
            trial.channel.send(Culprit(named))
        elif _worth_a_search(error, trial, search):
            for named in _narrow(error, trial, attempt):
                trial.channel.send(Culprit(named))


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """The child ends after this, so its output need not come back."""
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


def _from_error(error: Exception, trial: Trial) -> str | None:
    """Read the answer off the stack or the message, which costs nothing."""
    if isinstance(error, Mismatch):
        return None
    frames = frames_of(error)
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
    """Each step lowers a graph again. Spend that on wrong answers and on models."""
    if not trial.programs or trial.current_stage == "export" or isinstance(error, ImportError):
        return False
    if isinstance(error, Mismatch):
        return search != "never" and not error.kind.startswith("metadata")
    return search == "always" and any(True for _ in trial.example.module.children())


def _narrow(error: Exception, trial: Trial, attempt: Callable[[Trial], None]) -> Iterator[str]:
    """Bisect for the shortest start of the graph that fails in the same way. Yield each answer."""
    if sum(map(_is_operator, trial.programs[0].graph_module.graph.nodes)) < 2:  # Nothing to narrow.
        return
    if trial.example.calls:  # The graph is that of `forward` alone.
        return
    example = dataclasses.replace(
        trial.example, dynamic_shapes=None, more_args=(), checks={}, outputs=None
    )
    whole = Trial(example, Channel(), trial.seed).export().module()
    operators = list(filter(_is_operator, whole.graph.nodes))
    inputs = tuple(tree_leaves((example.args, dict(example.kwargs or {}))))

    def fails(count: int) -> bool:
        start = _start(whole, operators, count)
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
    passing, failing, confirmed = 0, len(operators), False
    while failing - passing > 1:
        middle = (passing + failing) // 2
        if fails(middle):
            failing, confirmed = middle, True
        else:
            passing = middle
        if confirmed and (shared := _shared_module(operators[passing:failing])):
            yield shared
    # The fault may need a dynamic shape or a second call, which these graphs do not have.
    if confirmed or fails(failing):
        yield _describe([operators[failing - 1]])


def _start(whole: Any, operators: list[Any], count: int) -> Any:
    """Keep `count` operators, and return each tensor that the rest would use.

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
    return copy.deepcopy(torch.fx.GraphModule(whole, graph))


def _is_operator(node: Any) -> bool:
    if not isinstance(node, torch.fx.Node) or node.op != "call_function":
        return False
    return graphs.operator_name(node.target) not in ("getitem", GUARD)


def _describe(nodes: list[Any]) -> str:
    """Any of these calls of one operator may be at fault, so say only what is true of all."""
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
