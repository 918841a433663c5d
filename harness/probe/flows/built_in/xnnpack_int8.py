"""`xnnpack-int8`: quantise statically with PT2E, and then go on as `xnnpack` does."""

from __future__ import annotations

import importlib
from dataclasses import replace
from typing import Any

from harness.probe import compat
from harness.probe.flows import pte
from harness.probe.flows.built_in import xnnpack
from harness.probe.flows.definition import (
    Line,
    Recipe,
    example_arguments,
    export_line,
)
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits

_KERNELS = (
    "import executorch.extension.pybindings.portable_lib\n"
    "import executorch.kernels.quantized  # For what XNNPACK did not take."
)


def _lower(trial: Trial) -> Any:
    from harness.probe.checks import graphs
    from harness.probe.flows import quantize

    exported = trial.export()
    with trial.stage("quantize"):
        converted = quantize.convert(exported, trial)
        trial.reference = quantize.reference(converted, trial)
    edge = xnnpack.to_edge(trial, trial.export(converted, stage="reexport"))
    if any(name.startswith("quantized_") for name in graphs.operators(edge.exported_program())):
        with trial.stage("program"):
            # What XNNPACK left needs kernels from a separate library, linked to the runtime's.
            importlib.import_module("executorch.extension.pybindings.portable_lib")
            importlib.import_module("executorch.kernels.quantized")
    return pte.finish(trial, edge)


def _traits() -> dict[str, Any]:
    import torch

    quantizer, pt2e = compat.pt2e()
    return {
        "quantizer": quantizer.__name__,
        "pt2e": pt2e.__name__,
        "export_for_training": hasattr(torch.export, "export_for_training"),
    }


def _lines(traits: Traits) -> list[Line]:
    imports = (
        f"from {traits.quantizer} import XNNPACKQuantizer, get_symmetric_quantization_config",
        f"from {traits.pt2e} import convert_pt2e, prepare_pt2e",
    )
    graph = "exported"
    if traits.export_for_training:
        graph = f"torch.export.export_for_training(model, {example_arguments(traits)})"
    calibrate = f"prepared(*args{', **kwargs' if traits.kwargs else ''})"
    steps = [
        "quantizer = XNNPACKQuantizer()",
        "quantizer.set_global(get_symmetric_quantization_config(is_per_channel=True))",
        f"prepared = prepare_pt2e({graph}.module(), quantizer)",
        f"for args in [inputs, *more_args]:\n    {calibrate}"
        if traits.more_args
        else calibrate.replace("*args", "*inputs", 1),
        "converted = convert_pt2e(prepared)",
    ]
    edge, *rest = xnnpack.lines(traits)
    kernels = [Line("program", _KERNELS)] if traits.quantized_kernels else []
    quantize = Line("quantize", "\n".join(steps), imports)
    return [quantize, export_line(traits, "converted", "reexport"), edge, *kernels, *rest]


FLOWS = [
    replace(
        xnnpack.XNNPACK,
        name="xnnpack-int8",
        lower=_lower,
        recipe=Recipe(_lines, reference="converted", traits=_traits),
        warm_up=(*xnnpack.XNNPACK.warm_up, "flow:xnnpack-int8"),
    )
]
