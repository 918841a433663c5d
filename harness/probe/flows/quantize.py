"""PT2E quantisation, with the case's own quantizer or with the flow's."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch.utils._pytree import tree_leaves

from harness.probe import compat
from harness.probe.authoring.calls import Call, Reference, Runner, buffers_of, runner_of
from harness.probe.checks import graphs, tolerances
from harness.probe.checks.tolerances import has_values, wide
from harness.probe.flows import steps
from harness.probe.flows.trial import Trial, input_arguments, shapes_argument, strict_argument


def convert(exported: Mapping[str, Any], trial: Trial, quantizer: Any) -> dict[str, Any]:
    """Quantise each method, calibrating on the case's own inputs, and set the trial's reference."""
    pt2e, own_export = compat.pt2e(quantizer), compat.export_for_pt2e()
    prepare = "prepare_qat_pt2e" if _is_qat(quantizer) else "prepare_pt2e"
    # Some quantizers raise at the submodule that checks the guards.
    unguarded = {"check_guards": False} if compat.guards_optional() else {}
    _quote(trial, pt2e.__name__, prepare)

    programs = trial.exported_by(own_export) if own_export else exported
    modules = {name: program.module(**unguarded) for name, program in programs.items()}
    own = {name for module in modules.values() for name in buffers_of(module)}
    prepared = {name: getattr(pt2e, prepare)(each, quantizer) for name, each in modules.items()}
    # The observers' buffers are not among these, so they keep what they saw.
    state = [b for m in prepared.values() for name, b in buffers_of(m).items() if name in own]
    with steps.restoring(state):
        floats = trial.call(_runner(prepared))
    converted = {name: pt2e.convert_pt2e(module) for name, module in prepared.items()}

    # With none, quantising shows no more than the float flow does.
    nodes = [node for module in converted.values() for node in graphs.calls(module)]
    trial.measure("quantized_tensors", sum(map(steps.quantizes, nodes)))
    calls = steps.call_and_restore(_runner(converted), converted.values(), trial)
    stepped = steps.stepped(converted, trial)
    trial.reference = Reference("the converted graph", calls, stepped=stepped)
    if not _is_qat(quantizer) and (errors := _errors_of_preparing(trial.eager, floats)):
        trial.note(reference="model")
        calls, *stepped = (_corrected(run, errors) for run in (calls, *stepped))
        trial.reference = Reference("eager, with the rounding of quantisation", calls, {}, stepped)
    return converted


def _errors_of_preparing(eager: list[Call], prepared: list[Call]) -> dict[tuple[int, int], Any]:
    """Give, by call and output, eager's value and the prepared graph's where the two differ.

    A quantizer's passes rewrite the graph, and observers change no value. So a difference beyond
    rounding is a fault of those passes, which the converted graph has as well as the program.
    """
    errors = {}
    for number, calls in enumerate(zip(eager, prepared, strict=True)):
        for index, (want, got) in enumerate(zip(*(c.outputs for c in calls), strict=False)):
            if not (has_values(want) and has_values(got) and want.shape == got.shape):
                continue
            limits = tolerances.EXACT
            if want.is_floating_point():
                limits = tolerances.scaled(
                    tolerances.dtype_of(want), tolerances.size_of(wide(want))
                )
            # A quantizer may replace infinity, which has no integer.
            if not (limits.close(wide(got), wide(want)) | ~want.isfinite()).all():
                errors[number, index] = want, got
    return errors


def _corrected(run: list[Call], errors: dict[tuple[int, int], Any]) -> list[Call]:
    """Take the errors of preparing out of the converted graph's calls, and leave its rounding."""
    run = [replace(call, outputs=list(call.outputs)) for call in run]
    for (number, index), (want, got) in errors.items():
        outputs = run[number].outputs
        if want.is_floating_point():
            rounding = (outputs[index] - got).nan_to_num(0.0, 0.0, 0.0)
            outputs[index] = (want + rounding).where(want.isfinite(), outputs[index]).to(want.dtype)
        else:
            outputs[index] = want
    return run


def _quote(trial: Trial, pt2e: str, prepare: str) -> None:
    """Quote what `convert` does, and the export of its result, as a user would write them."""
    example, graph = trial.example, "exported"
    inputs, strict = input_arguments(example), strict_argument(example)
    if compat.export_for_pt2e():
        graph = f"torch.export.export_for_training(model, {inputs})"
    module = f"module({'check_guards=False' * compat.guards_optional()})"
    keywords = ", **kwargs" * bool(example.kwargs)
    trial.note(reference="converted")
    trial.quote(f"from {pt2e} import convert_pt2e, {prepare}")
    if forward := example.args is not None:
        trial.quote(
            f"prepared = {prepare}({graph}.{module}, quantizer)",
            f"for args in [inputs, *more_args]:\n    prepared(*args{keywords})"
            if example.more_args
            else f"prepared(*inputs{keywords})",
        )
    if example.calls:
        method = "graphs.get(name, prepared)" if forward else "graphs[name]"
        trial.quote(
            f"graphs = {{n: {prepare}(p.{module}, quantizer) for n, p in further.items()}}",
            f"for name, args in calls:\n    {method}(*args)",
            "graphs = {name: convert_pt2e(graph) for name, graph in graphs.items()}",
        )
    if forward:
        trial.quote("converted = convert_pt2e(prepared)")
        again = f"exported = torch.export.export(converted, {inputs}{strict})"
        trial.quote(again, stage="reexport")
    if example.calls:
        arguments = f"graphs[name], p.example_inputs[0]{shapes_argument(example)}{strict}"
        each = f"name: torch.export.export({arguments}) for name, p in further.items()"
        trial.quote(f"further = {{{each}}}", stage="reexport")


def _runner(modules: Mapping[str, Any]) -> Runner:
    return lambda args, kwargs, method="forward": runner_of(modules[method])(args, kwargs)


def _is_qat(quantizer: Any) -> bool:
    """Say whether a quantizer, or one inside it, has a config for quantisation-aware training."""
    return any(
        _is_qat(held) if hasattr(held, "annotate") else getattr(held, "is_qat", None) is True
        for held in tree_leaves(vars(quantizer))
    )
