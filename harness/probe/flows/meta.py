"""Run a case on meta tensors, which have a dtype, a shape and strides, but no data."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe.authoring.cases import Example, skip
from harness.probe.flows.flow import Flow

# How torch refuses to read a meta tensor, or to mix one with a real one.
_WANTS_DATA = re.compile(r"\bmeta\b|data.(in)?dependent", re.IGNORECASE)


def device_of(flow: Flow) -> contextlib.AbstractContextManager[Any]:
    """Give the context in which a meta flow makes every new tensor on the meta device."""
    return torch.device("meta") if flow.tensors == "meta" else contextlib.nullcontext()


@contextlib.contextmanager
def skip_for_data(flow: Flow) -> Iterator[None]:
    """Skip a meta flow's cell if the enclosed code needs data. Never put this around export."""
    try:
        yield
    except (RuntimeError, TypeError) as error:
        if flow.tensors == "meta" and _WANTS_DATA.search(str(error)):
            skip(f"the case itself does not run on meta tensors: {str(error).splitlines()[0]}")
        raise


def suited(example: Example, flow: Flow) -> Example:
    """Move an example to meta tensors for a meta flow, and skip a meta example in a real flow."""
    if flow.tensors == "real" and any(tensor.is_meta for tensor in _tensors(example)):
        skip("the case is on meta tensors, and this flow needs data")
    if flow.tensors != "meta":
        return example
    twins = {id(tensor): _twin(tensor) for tensor in _tensors(example) if not tensor.is_meta}
    parts = (example.module, example.args, example.kwargs, example.more_args)
    module, args, kwargs, more_args = copy.deepcopy(parts, twins)
    return dataclasses.replace(
        example, module=module, args=args, kwargs=kwargs, more_args=more_args
    )


def _tensors(example: Example) -> list[Any]:
    """List inputs, parameters, buffers, and the plain attributes that `Module.to` would miss."""
    modules = example.module.modules() if isinstance(example.module, torch.nn.Module) else []
    leaves = tree_leaves((example.inputs, [vars(module) for module in modules]))
    return [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _twin(tensor: Any) -> Any:
    twin = torch.empty_like(tensor, device="meta")
    if isinstance(tensor, torch.nn.Parameter):
        return torch.nn.Parameter(twin, tensor.requires_grad)
    return twin
