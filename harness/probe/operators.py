"""Find, without an export, which ATen operators a case runs and which a backend supports."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Mapping
from typing import Any

from harness.probe import cell, compat
from harness.probe.authoring import suites
from harness.probe.channel import Channel
from harness.probe.flows import registry
from harness.probe.protocol import ListOperators, ListSupported, OperatorsListed


def list_supported(request: ListSupported, channel: Channel) -> None:
    """Send the operators that the backend of each flow supports, or else why it cannot say."""
    found, problems = {}, {}
    for flow in map(registry.find, request.flows):
        if flow.operators and not compat.predates(flow.since):
            try:
                found[flow.name] = sorted(flow.operators())
            except Exception as error:  # The other flows may still answer.
                problems[flow.name] = f"{type(error).__name__}: {error}"
    channel.send(OperatorsListed(found, problems))


def list_operators(request: ListOperators, channel: Channel) -> None:
    """Run each case in eager, and send the operators that it ran."""
    import torch
    from torch._decomp import core_aten_decompositions

    warnings.simplefilter("ignore")
    suites.load(request.suite, request.root)
    watcher, found = _watcher(dict(core_aten_decompositions().items())), dict[str, set[Any]]()
    for name in request.cases:
        with contextlib.suppress(Exception):  # Its cells say what is wrong with it.
            example: Any = cell.call_builder(name, request.seed)
            watcher.seen = found[name] = set()
            # Only in this mode does the watcher meet an operator such as linear in one piece.
            with torch.inference_mode(), watcher:
                example.module(*example.args)
    names = {op: _names(op) for op in set().union(*found.values())}
    listed = {
        case: sorted({name for op in ops for name in names[op]}) for case, ops in found.items()
    }
    channel.send(OperatorsListed(listed))


def _watcher(decompositions: Mapping[Any, Any]) -> Any:
    """Make a mode that notes each operator in `seen`, and then those that it decomposes into."""
    from torch.utils._python_dispatch import TorchDispatchMode

    class Watcher(TorchDispatchMode):
        seen: set[Any]
        inside: tuple[Any, ...] = ()

        def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            self.seen.add(op)
            outer, made = self.inside, NotImplemented
            if op not in outer:
                self.inside = (*outer, op)
                with contextlib.suppress(Exception), self:  # A rule may refuse these arguments.
                    made = decompositions.get(op, op.decompose)(*args, **kwargs or {})
                self.inside = outer
            return op(*args, **kwargs or {}) if made is NotImplemented else made

    return Watcher()  # type: ignore[no-untyped-call]


def _names(op: Any) -> list[str]:
    """Name an operator, and what an edge graph has for it: a copy for a view, or a pure one."""
    import torch

    namespace, name, overload = str(op).split(".")
    if namespace != "aten":
        return []
    twins = [f"{name}_copy"] if op.is_view else [name[:-1]] if name.endswith("_") else []
    exists = [n for n in twins if hasattr(getattr(torch.ops.aten, n, None), overload)]
    return [f"aten.{each}.{overload}" for each in (name, *exists)]
