"""What the flows that end in a `.pte` file share: lowering, storing and running it."""

from __future__ import annotations

import importlib
import itertools
import shutil
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from harness.probe import compat
from harness.probe.authoring.calls import Outputs, Runner
from harness.probe.authoring.cases import skip
from harness.probe.flows import pte_file
from harness.probe.flows.definition import Stored
from harness.probe.flows.trial import Trial

ToEdge = Callable[[Any, Trial], Any]
"""Takes a program, or one for each method, and the trial. Gives the edge program."""


def lower(trial: Trial, to_edge: ToEdge, int8: Mapping[str, bool] | None = None) -> Any:
    """`int8` has the settings of a flow that quantises even where the case has no quantizer."""
    options, programs = trial.example.options, trial.export_methods()
    if int8 or "quantizer" in options:
        with trial.stage("quantize"):
            from harness.probe.flows import quantize

            converted = quantize.convert(programs, trial, int8 or {})
        programs = trial.export_methods(converted, stage="reexport")
    with trial.stage("edge"):
        edge = to_edge(programs if trial.example.methods else programs["forward"], trial)
        trial.observe("edge", *_programs(trial, edge).values())
    with trial.stage("program"):
        finished = _finish(trial, edge)
        trial.observe("program", *_programs(trial, finished).values())
        trial.observe_file(finished.buffer)
        plans = finished.executorch_program.execution_plan  # One for each method.
        trial.measure("planned_memory", sum(sum(plan.non_const_buffer_sizes) for plan in plans))
    return finished


def store(trial: Trial, finished: Any) -> Stored:
    path, programs = Path("program.pte").absolute(), _programs(trial, finished)
    path.write_bytes(finished.buffer)
    mutated = {name: _mutated_inputs(program) for name, program in programs.items()}
    data = _store_data(trial, finished)
    shared = len(programs) > 1 and _shares_buffers(trial.example.backend_config)
    if shared and data and _mutable_buffers(programs) and not compat.loads_data():
        skip("this release's Python runtime cannot share state between methods that use a .ptd")
    if len(programs) > 1 and compat.loads_every_method() and _initial_states_overlap(programs):
        skip("this release's Python runtime writes one method's initial state over another's")
    trial.note(shared_memory=shared, from_bytes=_needs_bytes(path))
    return Stored(path, mutated.pop("forward"), data, mutated, shared)


def run(stored: Stored) -> Runner:
    from torch.utils._pytree import tree_leaves

    if pte_file.names_quantized_kernels(stored.path):
        _load_quantized_kernels()
    returned = {"forward": stored.mutated, **stored.methods}
    # From a file wherever that can work, as users do: some faults do not show from bytes.
    source = stored.path.read_bytes() if _needs_bytes(stored.path) else stored.path
    methods = compat.load_methods(source, stored.data, list(returned), stored.shared_memory)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "forward") -> Outputs:
        values, mutated = list(methods[method](tree_leaves((args, kwargs)))), returned[method]
        return Outputs(values[len(mutated) :], dict(zip(mutated, values, strict=False)))

    return call


def _programs(trial: Trial, manager: Any) -> dict[str, Any]:
    further = {name: manager.exported_program(name) for name in trial.example.methods}
    return {"forward": manager.exported_program(), **further}


def _finish(trial: Trial, edge: Any) -> Any:
    from harness.probe.checks import graphs

    programs = _programs(trial, edge)
    operators = [name for program in programs.values() for name in graphs.operators(program)]
    if any(name.startswith(("quantized_", "torchao.")) for name in operators):
        trial.note(quantized_kernels=True)
        _load_quantized_kernels()
    config = trial.example.backend_config
    if config is None and (names := _mutable_buffers(programs)):
        config = compat.initialising(names)
        trial.note(mutable_buffers=names if config else [])
    return edge.to_executorch() if config is None else edge.to_executorch(config)


def _mutable_buffers(programs: Mapping[str, Any]) -> list[str]:
    """Name the placeholders of the buffers that any method writes to."""
    signatures = [program.graph_signature for program in programs.values()]
    mutated = {buffer for each in signatures for buffer in each.buffers_to_mutate.values()}
    inputs = {name: b for each in signatures for name, b in each.inputs_to_buffers.items()}
    return [name for name, buffer in inputs.items() if buffer in mutated]


def _mutated_inputs(program: Any) -> tuple[int, ...]:
    signature = program.graph_signature
    inputs = [spec.arg.name for spec in signature.input_specs if spec.kind.name == "USER_INPUT"]
    mutated = [s.target for s in signature.output_specs if s.kind.name == "USER_INPUT_MUTATION"]
    return tuple(map(inputs.index, mutated))


def _store_data(trial: Trial, finished: Any) -> Path | None:
    """Write the weights that the program keeps outside itself, if there are any."""
    if not hasattr(finished, "write_tensor_data_to_file"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        finished.write_tensor_data_to_file(folder)
        files = [Path(shutil.move(f, Path(f.name).absolute())) for f in Path(folder).iterdir()]
    if not files:
        return None
    trial.measure("data_size", sum(file.stat().st_size for file in files))
    if len(files) > 1:
        skip(f"the weights are in {len(files)} .ptd files, and the Python runtime loads only one")
    trial.note(data_file=files[0].name, runtime_loads_data=compat.loads_data())
    return files[0]


def _needs_bytes(path: Path) -> bool:
    return not compat.maps_initial_state() and pte_file.has_initial_state(path)


def _shares_buffers(config: Any) -> bool:
    """Say whether a backend config sets `share_mutable_buffers`. It may plan method by method."""
    planning = getattr(config, "memory_planning_pass", None)
    planners = planning.values() if isinstance(planning, Mapping) else [planning]
    return any(getattr(planner, "share_mutable_buffers", False) for planner in planners)


def _initial_states_overlap(programs: Mapping[str, Any]) -> bool:
    """Say whether loading all methods into one arena would spoil a buffer's initial value."""
    spans = {}
    for program in programs.values():
        buffers, values = program.graph_signature.inputs_to_buffers, dict(program.named_buffers())
        for node in program.graph.nodes:
            name = buffers.get(node.name)
            if name in program.graph_signature.buffers_to_mutate.values():
                spec = node.meta["spec"]
                span = (spec.mem_id, spec.mem_offset, spec.mem_offset + spec.allocated_memory)
                spans[(*span, name)] = bool(node.meta.get("et_init_buffer") and values[name].any())
    return any(
        first[0] == second[0] and second[1] < first[2] and (spans[first] or spans[second])
        for first, second in itertools.combinations(sorted(spans), 2)
    )


def _load_quantized_kernels() -> None:
    """What no delegate took needs kernels from a separate library, linked to the runtime's."""
    importlib.import_module("executorch.extension.pybindings.portable_lib")
    importlib.import_module("executorch.kernels.quantized")
