"""The steps of `pte.py` as the lines that a user would write, for `repro --script`.

The case's options are variables of their own names. `further` has each method but `forward`.
"""

from __future__ import annotations

from collections.abc import Mapping

from harness.probe.flows.definition import Line, example_arguments, export_line
from harness.probe.protocol import Traits

_INITIALISING = (
    "from executorch.exir import ExecutorchBackendConfig",
    "from executorch.exir.passes.init_mutable_pass import InitializedMutableBufferPass",
)
_KERNELS = (
    "import executorch.extension.pybindings.portable_lib\n"
    "import executorch.kernels.quantized  # For what no delegate took."
)
_FURTHER = """further = {{}}
for name, args in calls:
    if name != "forward" and name not in further:
        view = copy.copy(model)
        view.forward = getattr({owner}, name)
        further[name] = torch.export.export(view, args{strict})"""
_OWN_MEMORY = """methods, programs = {{"forward": method}}, {{}}
for name in further:  # Each method has its own memory, as in the C++ Module.
    programs[name] = {loading}
    methods[name] = programs[name].load_method(name)"""


def programs(traits: Traits) -> str:
    """Give the expression for what goes to the edge dialect."""
    return '{"forward": exported, **further}' if "calls" in traits.options else "exported"


def keyword(traits: Traits, option: str, name: str = "") -> str:
    """Give the argument that passes an option on, if the case has it."""
    return f", {name or option}={option}" if option in traits.options else ""


def lines(
    traits: Traits, edge: str, imports: tuple[str, ...], int8: Mapping[str, bool] | None = None
) -> list[Line]:
    """Give a script's lines up to the run. `edge` is the expression for the edge program."""
    found = []
    if "calls" in traits.options:
        code = _FURTHER.format(owner="view" if traits.strict else "model", strict=_strict(traits))
        found.append(Line("export", code, ("import copy",)))
    if int8 or "quantizer" in traits.options:
        found += _quantizing(traits, int8 or {})
    found.append(Line("edge", f"edge = {edge}", imports, "edge.exported_program()"))
    return [*found, *_finishing(traits), *_loading(traits)]


def _strict(traits: Traits) -> str:
    return "" if traits.strict is None else f", strict={traits.strict}"


def _quantizing(traits: Traits, int8: Mapping[str, bool]) -> list[Line]:
    prepare = "prepare_qat_pt2e" if traits.qat else "prepare_pt2e"
    imports, steps = [f"from {traits.pt2e} import convert_pt2e, {prepare}"], []
    if "quantizer" not in traits.options:
        names = "XNNPACKQuantizer, get_symmetric_quantization_config"
        imports.insert(0, f"from {traits.quantizer} import {names}")
        settings = ", ".join(f"{name}={value}" for name, value in int8.items())
        steps.append("quantizer = XNNPACKQuantizer()")
        steps.append(f"quantizer.set_global(get_symmetric_quantization_config({settings}))")
    graph = "exported"
    if traits.export_for_training:
        graph = f"torch.export.export_for_training(model, {example_arguments(traits)})"
    module = "module(check_guards=False)" if traits.guards_optional else "module()"
    steps.append(f"prepared = {prepare}({graph}.{module}, quantizer)")
    keywords = ", **kwargs" if traits.kwargs else ""
    steps.append(
        f"for args in [inputs, *more_args]:\n    prepared(*args{keywords})"
        if traits.more_args
        else f"prepared(*inputs{keywords})"
    )
    again = [export_line(traits, "converted", "reexport")]
    if "calls" in traits.options:
        steps += [
            f"graphs = {{n: {prepare}(p.{module}, quantizer) for n, p in further.items()}}",
            "for name, args in calls:\n    graphs.get(name, prepared)(*args)",
            "graphs = {name: convert_pt2e(graph) for name, graph in graphs.items()}",
        ]
        each = f"torch.export.export(graphs[n], p.example_inputs[0]{_strict(traits)})"
        again.append(Line("reexport", f"further = {{n: {each} for n, p in further.items()}}"))
    steps.append("converted = convert_pt2e(prepared)")
    return [Line("quantize", "\n".join(steps), tuple(imports)), *again]


def _finishing(traits: Traits) -> list[Line]:
    config, imports = "backend_config" if "backend_config" in traits.options else "", []
    if traits.mutable_buffers:
        passes = f"passes=[InitializedMutableBufferPass({traits.mutable_buffers})]"
        config, imports = f"ExecutorchBackendConfig({passes})", list(_INITIALISING)
    finishing = f"lowered = edge.to_executorch({config})"
    writing = 'Path("repro.pte").write_bytes(lowered.buffer)'
    return [
        *[Line("program", _KERNELS)] * traits.quantized_kernels,
        Line("program", finishing, tuple(imports), "lowered.exported_program()"),
        Line("program", writing, ("from pathlib import Path",)),
        *[Line("program", 'lowered.write_tensor_data_to_file(".")')] * bool(traits.data_file),
    ]


def _loading(traits: Traits) -> list[Line]:
    data = f", data_path={traits.data_file!r}" if traits.data_file else ""
    if data and not traits.runtime_loads_data:
        binding = "from executorch.extension.pybindings.portable_lib import _load_for_executorch"
        return [Line("load", f'program = _load_for_executorch("repro.pte"{data})', (binding,))]
    source = 'Path("repro.pte").read_bytes()' if traits.from_bytes else 'Path("repro.pte")'
    loading = f"Runtime.get().load_program({source}{data})"
    found = [
        Line("load", f"program = {loading}", ("from executorch.runtime import Runtime",)),
        Line("load", 'method = program.load_method("forward")'),
    ]
    if "calls" not in traits.options:
        return found
    if traits.shared_memory:
        return [*found, Line("load", "methods = {n: program.load_method(n) for n, _ in calls}")]
    return [*found, Line("load", _OWN_MEMORY.format(loading=loading))]
