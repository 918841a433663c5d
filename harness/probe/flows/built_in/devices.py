"""`vulkan` and `coreml`: `.pte` files for backends that only a device has, so they are not run."""

from __future__ import annotations

import importlib
from types import SimpleNamespace

from harness.probe import compat
from harness.probe.authoring.cases import Example, Unsuited, skip
from harness.probe.flows import pte
from harness.probe.flows.built_in import portable

_VULKAN, _CORE_ML = "executorch.backends.vulkan", "executorch.backends.apple.coreml"


def _to_vulkan(example: Example) -> list[str]:
    _require_own_recipe(example, "vulkan", _VULKAN)
    if "partitioners" in example.options:
        return pte.delegating(example)
    imports = [f"from {_VULKAN}.partitioner.vulkan_partitioner import VulkanPartitioner"]
    if not compat.vulkan_guide_uses_to_backend():
        return [*imports, *pte.delegating(example, partitioners="[VulkanPartitioner()]")]
    return [*imports, *portable.to_edge(example), "edge = edge.to_backend(VulkanPartitioner())"]


def _to_core_ml(example: Example) -> list[str]:
    _require_own_recipe(example, "coreml", _CORE_ML)
    if not compat.has_module("coremltools"):
        skip("this executorch does not install coremltools on this platform and Python")
    return [
        f"from {_CORE_ML}.partition import CoreMLPartitioner",
        *pte.delegating(example, partitioners="[CoreMLPartitioner()]"),
    ]


def _require_own_recipe(example: Example, flow: str, package: str) -> None:
    """Skip a case whose partitioners or quantizer are another backend's, unless it names the flow.

    Such a case would say nothing about the backend in `package`.
    """
    from torch.utils._pytree import tree_leaves

    for option in ("partitioners", "quantizer"):
        if option in example.options and flow not in (example.flows or ()):
            given = tree_leaves(example.options[option])
            homes = (kind.__module__ for each in given for kind in type(each).__mro__)
            if not any(home.startswith(f"{package}.") for home in homes):
                raise Unsuited(f"the {flow} flow cannot honour another backend's {option}")


def _vulkan_operators() -> set[str]:
    from harness.probe.checks import graphs

    names = map(graphs.operator_name, compat.vulkan_operators())
    return {name for name in names if name.startswith("aten.")}


def _core_ml_operators() -> set[str]:
    """Ask coremltools about each ATen operator, as the partitioner does about each node."""
    import torch

    if not compat.has_module("coremltools"):
        return set()
    importlib.import_module(f"{_CORE_ML}.partition")  # It adds operators to coremltools' table.
    frontend = importlib.import_module("coremltools.converters.mil.frontend.torch")
    found = set()
    for schema in torch._C._dispatch_get_all_op_names():
        space, _, name = schema.partition("::")
        packet, _, overload = name.partition(".")
        name = f"{packet}.{overload or 'default'}"
        # It raises for what it takes to be in place, which is whatever ends in an underscore.
        if space == "aten" and not (packet.endswith("_") or overload.endswith("_")):
            node = SimpleNamespace(op="call_function", target=name)
            found |= {f"aten.{name}"} if frontend.is_torch_fx_node_supported(node) else set()
    return found


FLOWS = [
    pte.flow(
        _to_vulkan,
        name="vulkan",
        runs=False,
        warm_up=["portable", "vulkan"],
        operators=_vulkan_operators,
        sources=["backends/vulkan"],
    ),
    pte.flow(
        _to_core_ml,
        name="coreml",
        runs=False,
        since={"executorch": "0.7"},  # Earlier wheels have it only for macOS.
        warm_up=["portable", "coreml"],
        operators=_core_ml_operators,
        sources=["backends/apple/coreml"],
    ),
]
