"""PT2E quantisation, with the case's own quantizer or with XNNPACK's."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from torch.utils._pytree import tree_leaves

from harness.probe import compat
from harness.probe.authoring.calls import Reference, Runner, buffers_of, runner_of
from harness.probe.checks import graphs
from harness.probe.flows import steps
from harness.probe.flows.trial import Trial


def convert(
    exported: Mapping[str, Any], trial: Trial, settings: Mapping[str, bool]
) -> dict[str, Any]:
    """Quantise each method, calibrating on the case's own inputs, and set the trial's reference.

    `settings` are for XNNPACK's quantizer, which is used where the case gives none.
    """
    quantizer = trial.example.quantizer
    if quantizer is None:
        xnnpack = compat.xnnpack_quantizer()
        trial.note(quantizer=xnnpack.__name__)
        quantizer = xnnpack.XNNPACKQuantizer()
        quantizer.set_global(xnnpack.get_symmetric_quantization_config(**settings))
    pt2e, qat, own_export = compat.pt2e(quantizer), _is_qat(quantizer), compat.export_for_pt2e()
    trial.note(pt2e=pt2e.__name__, qat=qat, export_for_training=own_export is not None)

    programs = trial.exported_by(own_export) if own_export else exported
    # Some quantizers raise at the submodule that checks the guards.
    unguarded = {"check_guards": False} if compat.guards_optional() else {}
    trial.note(guards_optional=bool(unguarded))
    modules = {name: program.module(**unguarded) for name, program in programs.items()}
    own = {name for module in modules.values() for name in buffers_of(module)}
    prepare = pt2e.prepare_qat_pt2e if qat else pt2e.prepare_pt2e
    prepared = {name: prepare(module, quantizer) for name, module in modules.items()}
    # The observers' buffers are not among these, so they keep what they saw.
    state = [b for m in prepared.values() for name, b in buffers_of(m).items() if name in own]
    with steps.restoring(state):
        trial.call(_runner(prepared))
    converted = {name: pt2e.convert_pt2e(module) for name, module in prepared.items()}

    # With none, quantising shows no more than the float flow does.
    nodes = [node for module in converted.values() for node in graphs.calls(module)]
    trial.measure("quantized_tensors", sum(map(steps.quantizes, nodes)))
    calls = steps.call_and_restore(_runner(converted), converted.values(), trial)
    stepped = steps.stepped(converted, trial)
    trial.reference = Reference("the converted graph", calls, stepped=stepped)
    return converted


def _runner(modules: Mapping[str, Any]) -> Runner:
    return lambda args, kwargs, method="forward": runner_of(modules[method])(args, kwargs)


def _is_qat(quantizer: Any) -> bool:
    """Look in its configs, and in the quantizers that it is composed of."""
    return any(
        _is_qat(held) if hasattr(held, "annotate") else getattr(held, "is_qat", None) is True
        for held in tree_leaves(vars(quantizer))
    )
