"""Recognise a pass by the frame in which it runs."""

from __future__ import annotations

import sys
from pathlib import Path
from traceback import walk_stack
from types import CodeType, FrameType
from typing import Any

import torch

from harness.probe.checks import graphs
from harness.probe.passes.guilt import Pass

_METHODS = frozenset(["__call__", "call", "run"])
_BASES = frozenset(["PassBase", "ExportedProgramPassBase"])
# A backend is handed each of its partitions through one of these.
_BACKEND_ENTRIES = ("preprocess", "preprocess_multimethod")


def may_be_pass(code: CodeType) -> bool:
    """Say from its name alone whether a function could be a pass.

    This is asked at every call of a lowering, so it must be quick.
    """
    return code.co_name in _METHODS or code.co_name.endswith("_pass")


def pass_in(frame: FrameType) -> tuple[Pass, Any] | None:
    """Give the pass that a frame runs, and the graph module or program that it works on.

    torch's own passes are left out: they are steps of an export, and see half-made graphs.
    """
    code = frame.f_code
    if not may_be_pass(code):
        return None
    arguments = [frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount][:2]]
    if code.co_name in _METHODS:
        kind = type(arguments.pop(0)) if arguments else object
        if not any(c.__name__ in _BASES or c.__name__.endswith("Pass") for c in kind.__mro__):
            return None
        if _is_adapter(frame.f_locals[code.co_varnames[0]]):
            return None
        name, module = kind.__name__, kind.__module__
    else:
        name, module = code.co_name, str(frame.f_globals.get("__name__"))
    if module.partition(".")[0] == "torch" or not (arguments and graph_in(arguments[0])):
        return None
    return Pass(name, _file_of(module)), arguments[0]


def _is_adapter(instance: Any) -> bool:
    """Say whether a pass is a private one of a pass manager's, which only runs those it holds."""
    return type(instance).__name__.startswith("_") and any("pass" in key for key in vars(instance))


def graph_in(value: Any) -> Any:
    """Give the graph module in whatever a pass takes or returns, or None."""
    if isinstance(value, torch.fx.GraphModule):
        return value
    if isinstance(value, tuple):  # A PassResult is one.
        return graph_in(value[0]) if value else None
    return program.graph_module if (program := _program_in(value)) else None


def partition_of(frame: FrameType) -> FrameType | None:
    """Give the frame in which a backend lowers the partition that this frame works on, if any."""
    return next((f for f, _ in walk_stack(frame) if f.f_code.co_name in _BACKEND_ENTRIES), None)


def program_for(graph: Any, frame: FrameType, returned: Any = None) -> Any:
    """Find the `ExportedProgram` that says what a graph's placeholders are, or give None.

    Most passes are given the bare graph, so it is looked for among their callers' variables.
    """
    programs, last = [_program_in(returned)], partition_of(frame)
    for each, _ in walk_stack(frame):
        programs += map(_program_in, list(each.f_locals.values()))
        if each is last:
            break
    names, returns = [node.name for node in graphs.placeholders(graph)], graphs.returned_by(graph)
    fitting = [
        program
        for program in filter(None, programs)
        if len(program.graph_signature.input_specs) == len(names)
        if len(program.graph_signature.output_specs) == len(returns)
    ]
    named = (p for p in fitting if [s.arg.name for s in p.graph_signature.input_specs] == names)
    return next(named, fitting[0] if fitting else None)


def _program_in(value: Any) -> Any:
    """Give the `ExportedProgram` that a value is, or that a pass or its result holds, or None."""
    if type(value).__name__.endswith("PassResult") or any(
        kind.__name__ in _BASES for kind in type(value).__mro__
    ):
        value = getattr(value, "exported_program", None)
    return value if type(value) is torch.export.ExportedProgram else None


def _file_of(module: str) -> str:
    """Give a module's file as a path from its package's folder, or as a bare name for a user's."""
    path = Path(getattr(sys.modules.get(module), "__file__", None) or module)
    return "/".join(path.parts[-(module.count(".") + 1 + (path.name == "__init__.py")) :])
