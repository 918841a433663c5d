"""The built-in flows. Each calls torch and executorch as a user would, by one route only."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from typing import Any

from torch.utils._pytree import tree_leaves

from harness.probe import compat
from harness.probe.authoring import suites
from harness.probe.authoring.calls import Outputs, Runner, runner_of
from harness.probe.checks import graphs
from harness.probe.flows import quantize
from harness.probe.flows.trial import Flow, Trial


def aten(trial: Trial) -> Runner:
    exported = trial.export()
    with trial.stage("decompose"):
        decomposed = exported.run_decompositions()
        trial.observe("decompose", decomposed)
    with trial.stage("load"):
        module = decomposed.module()
    return runner_of(module)


def portable(trial: Trial) -> Runner:
    exported = trial.export()
    with trial.stage("edge"):
        edge = to_edge(exported)
        trial.observe("edge", edge.exported_program())
    return finish(trial, edge)


def xnnpack(trial: Trial) -> Runner:
    exported = trial.export()
    with trial.stage("edge"):
        edge = to_xnnpack(exported)
        trial.observe("edge", edge.exported_program())
    return finish(trial, edge)


def xnnpack_int8(trial: Trial) -> Runner:
    exported = trial.export()
    with trial.stage("quantize"):
        converted = quantize.convert(exported, trial)
        trial.reference = quantize.reference(converted, trial)
    exported = trial.export(converted, stage="reexport")
    with trial.stage("edge"):
        edge = to_xnnpack(exported)
        trial.observe("edge", edge.exported_program())
    if any(name.startswith("quantized_") for name in graphs.operators(edge.exported_program())):
        with trial.stage("program"):
            # What XNNPACK left needs kernels that are a library apart, linked to the runtime's.
            importlib.import_module("executorch.extension.pybindings.portable_lib")
            importlib.import_module("executorch.kernels.quantized")
    return finish(trial, edge)


def aoti(trial: Trial) -> Runner:
    exported = trial.export()
    with trial.stage("compile"):
        from torch._inductor import aoti_compile_and_package, aoti_load_package

        path = aoti_compile_and_package(exported, package_path=str(Path("program.pt2").absolute()))
    with trial.stage("load"):
        return runner_of(aoti_load_package(path))


def to_edge(exported: Any) -> Any:
    from executorch import exir

    return exir.to_edge(exported)


def to_xnnpack(exported: Any) -> Any:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    return to_edge_transform_and_lower(exported, partitioner=[XnnpackPartitioner()])


def finish(trial: Trial, edge: Any) -> Runner:
    """Take an edge program through `program` and `load`."""
    path = Path("program.pte").absolute()
    with trial.stage("program"):
        finished = compat.to_executorch(edge)
        trial.observe("program", finished.exported_program())
        trial.observe_file(finished.buffer)
        path.write_bytes(finished.buffer)
        mutated = _mutated_inputs(finished.exported_program().graph_signature)
    with trial.stage("load"):
        from executorch.runtime import Runtime

        # From a file, as users do: some faults do not show from bytes.
        program = Runtime.get().load_program(path)
        method = program.load_method("forward")

    def run(args: tuple[Any, ...], kwargs: dict[str, Any], _keep_alive: Any = program) -> Outputs:
        values = list(method.execute(tree_leaves((args, kwargs))))
        return Outputs(values[len(mutated) :], dict(zip(mutated, values, strict=False)))

    return run


def _mutated_inputs(signature: Any) -> list[int]:
    """The runtime returns mutated inputs ahead of the outputs. Say which input each one is."""
    inputs = [spec.arg.name for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    return [
        inputs.index(spec.target)
        for spec in signature.output_specs
        if spec.kind.name == "USER_INPUT_MUTATION"
    ]


FLOWS = {
    "aten": Flow(aten, tensors="either"),
    "portable": Flow(portable),
    "xnnpack": Flow(xnnpack),
    "xnnpack-int8": Flow(xnnpack_int8),
    "aoti": Flow(aoti, since={"torch": "2.6"}),
    "meta": Flow(aten, tensors="meta"),
}


def find(job: dict[str, Any]) -> Flow:
    """Give the flow that a job names."""
    return _from_file(job["flow_file"]) if "flow_file" in job else FLOWS[job["flow"]]


@functools.cache
def _from_file(path: str) -> Flow:
    flow = getattr(suites.import_file(path, str(Path(path).parent)), "FLOW", None)
    if not isinstance(flow, Flow):
        raise TypeError(f"{Path(path).name} defines no flow; end it with FLOW = Flow(lower)")
    return flow
