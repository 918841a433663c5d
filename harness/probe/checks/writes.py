"""Check that a graph still writes to each buffer that eager changed.

A runtime does not show its buffers, so for a write that no later output depends on, the graph is
the only evidence.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch

from harness.probe.authoring.calls import Call
from harness.probe.checks import graphs
from harness.probe.failure import Mismatch
from harness.probe.stages import DELEGATE_CALL

# These update running statistics, although their schemas do not say so.
_UNDECLARED_WRITERS = ("batch_norm", "instance_norm")


def check_program(program: Any, module: Any, eager: list[Call]) -> None:
    """Raise `Mismatch` if an `ExportedProgram` has lost a write to a buffer of `module`."""
    changed = list(dict.fromkeys(name for call in eager for name in call.written))
    if not changed:
        return
    written = _written(program)
    # A delegate holds copies of the tensors that it took, so only the module knows their aliases.
    written |= _aliases(written, dict(module.named_buffers(remove_duplicate=False)))
    # A flow may export a wrapper that renames the buffers. Then only their number can be checked.
    held = set(program.graph_signature.inputs_to_buffers.values())
    for name in changed:
        if name not in written and (name in held or len(written) < len(changed)):
            message = f"the graph does not write to the buffer {name}, which eager changes"
            raise Mismatch("lost write", message)


def _written(program: Any) -> set[str]:
    """Name the buffers that a program writes back, changes in place, or has left to a delegate."""
    signature = program.graph_signature
    names, buffers = set(signature.buffers_to_mutate.values()), signature.inputs_to_buffers
    # Export makes a constant of a buffer that the module reaches through a plain attribute.
    constants = signature.inputs_to_lifted_tensor_constants
    lifted = {**constants, **buffers}
    for node in graphs.placeholders(program.graph_module):
        if node.name in lifted and _may_change(node):
            names.add(lifted[node.name])
    if through_constants := names.intersection(constants.values()):
        names |= _aliases(through_constants, {**program.state_dict, **program.constants})
        names -= set(constants.values())
    for module in program.graph_module.children():
        if hasattr(module, "original_module"):
            names |= _written(module.original_module)
    return names


def _aliases(names: set[str], tensors: Mapping[str, Any]) -> set[str]:
    """Name the tensors whose memory is that of one of `names`, a part of it, or includes it.

    Views that only share a storage, such as the two halves of a cache, are not aliases.
    """
    spans = {name: span for name, tensor in tensors.items() if (span := _memory(tensor))}
    return {
        name
        for name, (start, end) in spans.items()
        for first, last in (spans[known] for known in names if known in spans)
        if first <= start <= end <= last or start <= first <= last <= end
    }


def _memory(tensor: Any) -> tuple[int, int] | None:
    """Give the addresses of a plain tensor's first and last elements."""
    if type(tensor) is not torch.Tensor or tensor.layout is not torch.strided:
        return None
    if tensor.is_meta or not tensor.numel():
        return None
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + last * tensor.element_size()


def _may_change(node: Any) -> bool:
    """Say whether an operator may write to this value, or to a view of it."""
    return any(_may_write(user, node) for user in node.users if user.op == "call_function")


def _may_write(user: Any, node: Any) -> bool:
    name = graphs.operator_name(user.target)
    if name == "getitem":
        return _may_change(user)
    if not hasattr(user.target, "_schema"):  # A subgraph, such as a block under `no_grad`.
        return name != DELEGATE_CALL
    if any(part in name for part in _UNDECLARED_WRITERS) and "functional" not in name:
        return True
    for position, argument in enumerate(user.target._schema.arguments):
        given = user.args[position] if position < len(user.args) else user.kwargs.get(argument.name)
        passed = given is node or (isinstance(given, (tuple, list)) and node in given)
        if passed and argument.alias_info and (argument.alias_info.is_write or _may_change(user)):
            return True
    return False
