"""`xnnpack`: a `.pte` file in which XNNPACK takes whatever it can. Its twins quantise first."""

from __future__ import annotations

from functools import partial

from harness.probe import compat
from harness.probe.authoring.cases import Example
from harness.probe.flows import pte

BACKEND = "executorch.backends.xnnpack"


def _to_edge(example: Example) -> list[str]:
    # The passes go with the flow's partitioner. A case that brings its own has its own recipe.
    if "partitioners" in example.options:
        return pte.delegating(example)
    imports = [f"from {BACKEND}.partition.xnnpack_partitioner import XnnpackPartitioner"]
    defaults = {"partitioners": "[XnnpackPartitioner()]"}
    if "passes" not in example.options and compat.xnnpack_guide_has_passes():
        imports.append(f"from {BACKEND}.utils.configs import get_transform_passes")
        defaults["passes"] = "get_transform_passes()"
    return [*imports, *pte.delegating(example, **defaults)]


def int8_quantizer(settings: str = "is_per_channel=True") -> list[str]:
    """Give the statements that make XNNPACK's `quantizer`, with these arguments of its config."""
    names = "XNNPACKQuantizer, get_symmetric_quantization_config"
    return [
        f"from {compat.xnnpack_quantizer_module()} import {names}",
        "quantizer = XNNPACKQuantizer()",
        f"quantizer.set_global(get_symmetric_quantization_config({settings}))",
    ]


_dynamic_quantizer = partial(int8_quantizer, "is_per_channel=True, is_dynamic=True")
_FLOAT, _INT8 = ["portable", "xnnpack"], ["portable", "xnnpack", "xnnpack-int8"]
_flow = partial(pte.flow, _to_edge, sources=["backends/xnnpack"])
FLOWS = [
    _flow(name="xnnpack", warm_up=_FLOAT),
    _flow(int8_quantizer, name="xnnpack-int8", warm_up=_INT8),
    _flow(_dynamic_quantizer, name="xnnpack-dynamic-int8", warm_up=_INT8),
]
