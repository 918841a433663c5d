"""Find a flow: one from the `FLOWS` of a file in `built_in/`, or the `FLOW` of a user's file.

The controller imports the built-in flows too, so they import torch only inside their functions.
"""

from __future__ import annotations

import ast
import functools
import importlib
import pkgutil
from dataclasses import replace
from pathlib import Path

from harness.probe.authoring import suites
from harness.probe.flows import built_in
from harness.probe.flows.flow import Flow

PLANNED = ("runtime", "packs", "script", "warm_up", "timeout", "compiles")
"""The fields that the controller reads from the source of a user's flow, which it cannot import."""


@functools.cache
def built_in_flows() -> dict[str, Flow]:
    """Give the built-in flows by name, those that build on the fewest others first."""
    modules = pkgutil.iter_modules(built_in.__path__, f"{built_in.__name__}.")
    found = [flow for module in modules for flow in importlib.import_module(module.name).FLOWS]
    found.sort(key=lambda flow: (len(flow.steps), "-" in flow.name))  # A twin follows its flow.
    return {flow.name: flow for flow in found}


@functools.cache
def find(address: str) -> Flow:
    """Give a built-in flow by its name, or import a user's by the path of its file."""
    if not address.endswith(".py"):
        return built_in_flows()[address]
    path = Path(address)
    flow = getattr(suites.import_file(address, str(path.parent)), "FLOW", None)
    if not isinstance(flow, Flow):
        raise TypeError(f"{path.name} defines no flow; end it with FLOW = Flow(lower)")
    # A setting that the controller could not see would otherwise be ignored in silence.
    written, plain = planned_settings(ast.parse(path.read_bytes())), Flow(flow.lower)
    for name in (*PLANNED, "packages", "preload", "data"):
        seen = ast.literal_eval(written[name]) if name in written else getattr(plain, name)
        if getattr(flow, name) != seen:
            call = "FLOW = Flow(...)" if name in PLANNED else "needs(...)"
            raise TypeError(f"{path.name}: {name} is read before the file runs; put it in {call}")
    return replace(flow, name=path.stem, file=path)


def planned_settings(source: ast.Module) -> dict[str, ast.expr]:
    """Give the `PLANNED` arguments of the last `FLOW = Flow(...)` at the top level of a file."""
    found: dict[str, ast.expr] = {}
    for statement in source.body:
        match statement:
            case ast.Assign([ast.Name("FLOW")], ast.Call(function, _, keywords)) | ast.AnnAssign(
                ast.Name("FLOW"), _, ast.Call(function, _, keywords)
            ) if ast.unparse(function).rpartition(".")[2] == "Flow":
                found = {str(k.arg): k.value for k in keywords if k.arg in PLANNED}
    return found
