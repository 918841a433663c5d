"""Which cases can share a program, and the one example that they make together."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Iterable, Sequence
from typing import Any

import torch

from harness.probe.authoring.calls import Call
from harness.probe.authoring.cases import Example, all_cases
from harness.probe.failure import Mismatch
from harness.probe.flows.trial import Trial
from harness.probe.packs import names


class Pack(torch.nn.Module):
    """A module that calls several cases' modules side by side, so they are lowered together.

    Each member has its own inputs and outputs, and shares no value with another.
    """

    def __init__(self, modules: Sequence[Any]) -> None:
        super().__init__()
        self.members = torch.nn.ModuleList(modules)

    def forward(self, inputs: tuple[tuple[Any, ...], ...]) -> tuple[Any, ...]:
        return tuple([member(*inputs[n]) for n, member in enumerate(self.members)])


def can_pack(example: Example) -> bool:
    """Say whether a case can be lowered in a pack without losing any check that it asks for."""
    special = example.kwargs or example.checks or example.outputs is not None
    own_limits = example.atol is not None or example.rtol is not None or not example.check_values
    own_standard = example.judge or example.expected is not None
    return (
        not (example.alone or example.options or special or own_limits or own_standard)
        and isinstance(example.module, torch.nn.Module)
        and _is_plain(example.module)
        and bool(example.args)
        and all(isinstance(arg, torch.Tensor) and not arg.is_meta for arg in example.args or ())
        and _shapes(example, 0) is not None
    )


def _is_plain(module: Any) -> bool:
    """Say whether export treats a module in the same way at the root as inside another."""
    forward = inspect.getattr_static(module, "forward", None)
    if "forward" in vars(module) or not inspect.isfunction(forward):
        return False
    kinds = {each.kind.name for each in inspect.signature(forward).parameters.values()}
    return (
        kinds <= {"POSITIONAL_OR_KEYWORD", "VAR_POSITIONAL"}
        and not hasattr(forward, "__wrapped__")
        and type(module).__call__ is torch.nn.Module.__call__
        and not any(held for name, held in vars(module).items() if name.endswith("_hooks"))
        and not isinstance(module, torch.fx.GraphModule)
        and not any(isinstance(each, torch.jit.ScriptModule) for each in module.modules())
    )


def parts_of(example: Example) -> dict[int, Any]:
    """Give a case's modules and weights by id. A case can change one that another has too."""
    module = example.module
    if not isinstance(module, torch.nn.Module):
        return {}
    return {id(part): part for part in (*module.modules(), *module.parameters(), *module.buffers())}


def pack(examples: Sequence[Example]) -> Example:
    """Combine the examples of several cases into one, whose module is a `Pack`.

    A member with fewer calls than another repeats its last.
    """
    # Export would take a tensor that two members have for one input.
    calls = [copy.deepcopy((example.args, *example.more_args)) for example in examples]
    first, *more = [
        (tuple(own[min(number, len(own) - 1)] for own in calls),)
        for number in range(max(map(len, calls)))
    ]
    dynamic = any(example.dynamic_shapes is not None for example in examples)
    shapes = tuple(_shapes(example, number) for number, example in enumerate(examples))
    return Example(
        Pack([example.module for example in examples]),
        first,
        more_args=more,
        dynamic_shapes=(shapes,) if dynamic else None,
        strict=examples[0].strict,
    )


def named_by(name: str) -> list[str]:
    """Give the names of a pack's members from the pack's name, or [] for an ordinary case."""
    tags = names.tags_in(name)
    cases = {names.tag(case.name): case.name for case in all_cases()} if tags else {}
    if not cases.keys() >= set(tags):
        raise Mismatch("absent", "the suite does not define every member of this pack on this pin")
    return [cases[tag] for tag in tags]


def _shapes(example: Example, number: int) -> tuple[Any, ...] | None:
    """Give the dynamic sizes of each argument, under names that no other member has.

    None means that they are not given in the plain form: a dict of `Dim`s for each argument.
    """
    shapes, count = example.dynamic_shapes, len(example.args or ())
    if shapes is None:
        return (None,) * count
    if not isinstance(shapes, (tuple, list)):
        return None
    parameters = list(inspect.signature(example.module.forward).parameters.values())
    # All of `*rest` share the last entry.
    if any(each.kind is each.VAR_POSITIONAL for each in parameters[: len(shapes)]):
        if not isinstance(shapes[-1], tuple | None):
            return None
        shapes = (*shapes[:-1], *(shapes[-1] or ()))
    if len(shapes) != count or not all(isinstance(s, dict | None) for s in shapes):
        return None
    dims = [dim for sizes in shapes for dim in (sizes or {}).values()]
    if any(hasattr(dim, "root") or not hasattr(dim, "__name__") for dim in dims):
        return None
    if len({dim.__name__ for dim in dims}) < len({(d.__name__, d.min, d.max) for d in dims}):
        return None  # Export refuses two ranges for one name.
    renamed = {
        dim.__name__: torch.export.Dim(
            f"{dim.__name__}_{number}", min=dim.min, max=dim.max if type(dim.max) is int else None
        )
        for dim in dims
    }
    return tuple(sizes and {n: renamed[d.__name__] for n, d in sizes.items()} for sizes in shapes)


def require_all_outputs(trials: Iterable[Trial], actual: list[Call]) -> None:
    """Raise `Mismatch` unless each call of a pack gave as many outputs as all its members have."""
    count = sum(len(trial.eager[0].outputs) for trial in trials)
    if any(len(call.outputs) != count for call in actual):
        raise Mismatch("output count", "the pack's output count is not the sum of its members'")
