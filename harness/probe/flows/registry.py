"""Find a flow. Each file of `built_in/` defines one or more in its `FLOWS`.

The controller imports these too, so a flow imports torch only inside its functions.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from pathlib import Path

from harness.probe.authoring import suites
from harness.probe.flows import built_in
from harness.probe.flows.definition import Definition
from harness.probe.flows.trial import Flow


@functools.cache
def definitions() -> dict[str, Definition]:
    """Give the built-in flows by name, those that build on the fewest others first."""
    modules = pkgutil.iter_modules(built_in.__path__, f"{built_in.__name__}.")
    found = [flow for module in modules for flow in importlib.import_module(module.name).FLOWS]
    return {flow.name: flow for flow in sorted(found, key=lambda flow: len(flow.warm_up))}


@functools.cache
def find(name: str) -> Flow:
    """Give a built-in flow by its name, or a user's by the path of its file."""
    if not name.endswith(".py"):
        return definitions()[name].flow
    flow = getattr(suites.import_file(name, str(Path(name).parent)), "FLOW", None)
    if not isinstance(flow, Flow):
        raise TypeError(f"{Path(name).name} defines no flow; end it with FLOW = Flow(lower)")
    return flow
