"""What the flows that end in a `.pte` file share: lowering, storing and loading it.

Such a flow gives its own steps as Python statements. They are both run and quoted, so a script
cannot differ from its cell. In them, the case's options are variables of their own names.
"""

from __future__ import annotations

import itertools
import shutil
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.probe import compat
from harness.probe.authoring.calls import Outputs, Runner
from harness.probe.authoring.cases import OPTIONS, Example, skip
from harness.probe.flows import pte_file
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial, run_source

ToEdge = Callable[[Example], list[str]]
"""A function that gives the statements which define `edge`, the edge program of a case."""
MakeQuantizer = Callable[[], list[str]]
"""A function that gives the statements which define `quantizer`, for a case that has none."""

# The argument of `to_edge_transform_and_lower` that takes each of the case's options.
_ARGUMENTS = {
    "partitioners": "partitioner",
    "passes": "transform_passes",
    "compile_config": "compile_config",
    "constant_methods": "constant_methods",
}
_BINDINGS = "executorch.extension.pybindings.portable_lib"
_XNNPACK = "XnnpackBackend"
# What no delegate took needs kernels from a separate library, linked to the runtime's.
_KERNELS = f"import {_BINDINGS}\nimport executorch.kernels.quantized  # For what no delegate took."
_OWN_MEMORY = """programs = {{}}
for name in {names}:  # Each method has its own memory, as in the C++ Module.
    programs[name] = {loading}
    methods[name] = programs[name].load_method(name)"""


@dataclass(frozen=True)
class Config:
    """A flow's `arguments` of `ExecutorchBackendConfig`, and the `imports` that they need."""

    arguments: Sequence[str] = ()
    imports: Sequence[str] = ()


_DEFAULTS = Config()


def flow(
    to_edge: ToEdge,
    quantizer: MakeQuantizer | None = None,
    config: Config = _DEFAULTS,
    **settings: Any,
) -> Flow:
    """Make a flow that writes a `.pte` file and runs it. `settings` are fields of `Flow`."""
    runs = settings.get("runs", True)
    loading = {"load": load, "runtime": "executorch"} if runs else {}
    usual = {**loading, "honours": OPTIONS}
    lower = partial(_lower, to_edge=to_edge, quantizer=quantizer, config=config, runs=runs)
    return Flow(lower, **{"packs": True, "script": True, **usual, **settings})


def exported_methods(example: Example) -> str:
    """Spell what goes to the edge dialect: the exported program, or one for each method."""
    if example.args is None:
        return "further"
    return '{"forward": exported, **further}' if example.methods else "exported"


def delegating(example: Example, **defaults: str) -> list[str]:
    """Give the statements that call `to_edge_transform_and_lower`.

    `defaults` are the flow's expressions for the options that the case does not set.
    """
    given = defaults | {option: option for option in example.options}
    keywords = [f"{name}={given[option]}" for option, name in _ARGUMENTS.items() if option in given]
    return [
        "from executorch.exir import to_edge_transform_and_lower",
        f"edge = to_edge_transform_and_lower({', '.join([exported_methods(example), *keywords])})",
    ]


def _lower(
    trial: Trial, to_edge: ToEdge, quantizer: MakeQuantizer | None, config: Config, runs: bool
) -> Stored:
    return _store(trial, make_program(trial, make_edge(trial, to_edge, quantizer), config), runs)


def make_edge(trial: Trial, to_edge: ToEdge, quantizer: MakeQuantizer | None) -> Any:
    """Take a trial through the stages up to `edge`, and give its edge program manager."""
    options, programs = trial.example.options, trial.export_methods()
    if quantizer or "quantizer" in options:
        with trial.stage("quantize"):
            from harness.probe.flows import quantize

            made = trial.execute(*quantizer()) if quantizer and "quantizer" not in options else {}
            converted = quantize.convert(programs, trial, (options | made)["quantizer"])
        programs = trial.export_methods(converted, stage="reexport")
    with trial.stage("edge"):
        variables = {"exported": programs.pop("forward", None), "further": programs, **options}
        edge = trial.execute(*to_edge(trial.example), **variables)["edge"]
        trial.observe("edge", *_programs(trial, edge).values())
    return edge


def make_program(trial: Trial, edge: Any, config: Config = _DEFAULTS) -> Any:
    """Take the stage `program`. A case's own backend config replaces the flow's."""
    with trial.stage("program"):
        finished = _to_executorch(trial, edge, config)
        trial.observe("program", *_programs(trial, finished).values())
        trial.observe_file(finished.buffer)
        plans = finished.executorch_program.execution_plan  # One for each method.
        trial.measure("planned_memory", sum(sum(plan.non_const_buffer_sizes) for plan in plans))
    return finished


def missing_backends(trial: Trial, path: Path) -> list[str]:
    """Name the backends that a file needs and the runtime lacks, if that excuses it from running.

    Every wheel has XNNPACK, so a file that needs it in vain is loaded, and fails.
    """
    if (needed := pte_file.backends(path)) <= {_XNNPACK}:
        return []
    with trial.stage("load"):
        registered = compat.registered_backends()
    missing = set() if registered is None else needed - registered
    return [] if _XNNPACK in missing else sorted(missing)


def _store(trial: Trial, finished: Any, runs: bool) -> Stored:
    path, programs = Path("program.pte").absolute(), _programs(trial, finished)
    trial.quote('Path("repro.pte").write_bytes(lowered.buffer)')
    path.write_bytes(finished.buffer)
    missing = missing_backends(trial, path) if runs and trial.example.partitioners else []
    data = store_data(trial, finished, runs and not missing)
    if missing or not runs:
        return Stored(path, data, missing_backends=missing)
    shared = len(programs) > 1 and _shares_buffers(trial.example.backend_config)
    mutated = {name: _mutated_inputs(program) for name, program in programs.items()}
    return runnable(trial, Stored(path, data), programs, mutated, shared)


def runnable(
    trial: Trial,
    files: Stored,
    programs: Mapping[str, Any],
    mutated: Mapping[str, tuple[int, ...]],
    shared: bool,
) -> Stored:
    """Add to a program's files what `load` needs, or skip if this runtime cannot run it rightly.

    `programs` are the graphs of its methods, if they are known. `mutated` has, by method, the
    inputs that it changes. `shared` says that the methods share their mutable buffers.
    """
    path, data = files.path, files.data
    if shared and data and (not programs or _mutable_buffers(programs)) and not compat.loads_data():
        skip("this release's Python runtime cannot share state between methods that use a .ptd")
    if len(programs) > 1 and compat.loads_every_method() and _initial_states_overlap(programs):
        skip("this release's Python runtime writes one method's initial state over another's")
    _quote_loading(trial, path, data, shared)
    constants = list(trial.example.constant_methods or ())
    return Stored(path, data, {"mutated": mutated, "shared_memory": shared, "constants": constants})


def _quote_loading(trial: Trial, path: Path, data: Path | None, shared_memory: bool) -> None:
    """Quote what `compat.load_methods` will do with this file."""
    quote, argument = partial(trial.quote, stage="load"), data and f", data_path={data.name!r}"
    if data and not compat.loads_data():
        quote(f"from {_BINDINGS} import _load_for_executorch")
        quote(f'program = _load_for_executorch("repro.pte"{argument})')
        trial.note(flat=True, call="program.forward", method="partial(program.run_method, name)")
        return
    source = 'Path("repro.pte")' + ".read_bytes()" * _needs_bytes(path)
    loading = f"Runtime.get().load_program({source}{argument or ''})"
    quote("from executorch.runtime import Runtime", f"program = {loading}")
    example = trial.example
    if example.args is not None:
        quote('method = program.load_method("forward")')
    if example.calls or example.constant_methods:
        quote("methods = {}" if example.args is None else 'methods = {"forward": method}')
    together = [*(example.methods if shared_memory else ()), *(example.constant_methods or ())]
    if together:
        quote(f"methods |= {{name: program.load_method(name) for name in {together}}}")
    if example.methods and not shared_memory:
        quote(_OWN_MEMORY.format(names=list(example.methods), loading=loading))
    trial.note(flat=True, call="method.execute", method="methods[name].execute")


def load(stored: Stored) -> Runner:
    """Load a `.pte` file in executorch's Python runtime."""
    from torch.utils._pytree import tree_leaves

    if pte_file.names_quantized_kernels(stored.path):
        run_source(_KERNELS, "<load>", {})
    # By method, the inputs that the runtime returns ahead of the outputs, having changed them.
    returned = stored.details.get("mutated", {"forward": ()})
    # From a file wherever that can work, as users do: some faults do not show from bytes.
    source = stored.path.read_bytes() if _needs_bytes(stored.path) else stored.path
    shared_memory = stored.details.get("shared_memory", False)
    methods = compat.load_methods(source, stored.data, list(returned), shared_memory)
    if constants := stored.details.get("constants"):  # These need no memory of their own.
        methods |= compat.load_methods(source, stored.data, constants, shared_memory=True)

    def call(args: tuple[Any, ...], kwargs: dict[str, Any], method: str = "forward") -> Outputs:
        values = list(methods[method](tree_leaves((args, kwargs))))
        mutated = returned.get(method, ())
        return Outputs(values[len(mutated) :], dict(zip(mutated, values, strict=False)))

    return call


def _programs(trial: Trial, manager: Any) -> dict[str, Any]:
    return {
        name: manager.exported_program() if name == "forward" else manager.exported_program(name)
        for name in trial.example.method_names
    }


def _to_executorch(trial: Trial, edge: Any, of_flow: Config) -> Any:
    from harness.probe.checks import graphs

    programs, options = _programs(trial, edge), trial.example.options
    operators = [name for program in programs.values() for name in graphs.operators(program)]
    if any(name.startswith(("quantized_", "torchao.")) for name in operators):
        trial.execute(_KERNELS)
    config = "backend_config" * ("backend_config" in options)
    settings, imports = list(of_flow.arguments), list(of_flow.imports)
    if not config and (names := _mutable_buffers(programs)) and compat.initialises_buffers():
        settings += [f"passes=[InitializedMutableBufferPass({names})]"]
        imports += [
            "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass"
        ]
    if settings and not config:
        config = f"ExecutorchBackendConfig({', '.join(settings)})"
        imports.insert(0, "from executorch.exir import ExecutorchBackendConfig")
    lowering = f"lowered = edge.to_executorch({config})"
    return trial.execute(*imports, lowering, edge=edge, **options)["lowered"]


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


def store_data(trial: Trial, finished: Any, runs: bool) -> Path | None:
    """Write the weights that the program keeps outside itself, if there are any."""
    if not hasattr(finished, "write_tensor_data_to_file"):
        return None
    with tempfile.TemporaryDirectory() as folder:
        finished.write_tensor_data_to_file(folder)
        files = [Path(shutil.move(f, Path(f.name).absolute())) for f in Path(folder).iterdir()]
    if not files:
        return None
    trial.measure("data_size", sum(file.stat().st_size for file in files))
    if runs and len(files) > 1:
        skip(f"the weights are in {len(files)} .ptd files, and the Python runtime loads only one")
    trial.quote('lowered.write_tensor_data_to_file(".")')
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
