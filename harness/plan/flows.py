"""Choose flows. The built-in ones are defined in `harness.probe.flows.built_in`."""

import os
import re
from pathlib import Path
from typing import Any

from harness.errors import InputError, unknown
from harness.pins.model import Project
from harness.plan.needs import read_flow_settings
from harness.plan.suites import PYTEST_FLOW, find_suites
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.flows.built_in import options
from harness.probe.flows.flow import Flow
from harness.probe.flows.registry import built_in_flows
from harness.probe.imports import IMPORTS

DEFAULT_FLOWS = ("aten", "portable", "xnnpack")
# A flow's name is also a part of file names and of commands.
_NAME = re.compile(r"\w[\w.+-]{0,63}")


def in_a_pin(_: object) -> Any:
    """Stand for the functions of a flow that the controller plans with, but never imports."""
    raise NotImplementedError


def available_flows(project: Project) -> dict[str, Flow]:
    """Give every flow that this project can ask for, by name."""
    available = built_in_flows() | {SHIPPED: Flow(in_a_pin, name=SHIPPED, warm_up=["portable"])}
    available[IMPORTS] = Flow(in_a_pin, name=IMPORTS, packs=True)
    for entry in filter(_is_file, project.flows):
        flow = _from_file(entry, project)
        # A project may have its own way to a device, or to set an option, under the same name.
        if (taken := available.get(flow.name)) and (taken.operators or taken in options.FLOWS):
            del available[flow.name]
        if flow.name == PYTEST_FLOW or available.setdefault(flow.name, flow) != flow:
            raise InputError(
                f"{project.file.name}: flows: {entry}: there is already a flow called "
                f"{flow.name!r}; rename the file"
            )
    return available


def choose_flows(project: Project, names: tuple[str, ...] = ()) -> dict[str, Flow]:
    """Give the named flows, or else those of the pins file, or else the default ones."""
    available = available_flows(project)
    listed = [Path(entry).stem if _is_file(entry) else entry for entry in project.flows]
    for name in (*listed, *names):
        if name in available:
            continue
        if _is_file(name):
            raise InputError(
                f"--flow takes a name, not a file: list {name} under flows in "
                f"{project.file.name}, and pass --flow {Path(name).stem}"
            )
        where = f"{project.file.name}: flows: " if name in listed else ""
        if (lowering := name.partition("@")[0]) in available:
            raise InputError(
                f"{where}{name} is a replayed flow, which only repro takes; "
                f"for run or bump, name {lowering} and pass --replay"
            )
        raise InputError(where + unknown("flow", name, available))
    return {name: available[name] for name in names or listed or DEFAULT_FLOWS}


def own_packages(flow: Flow) -> tuple[str, ...]:
    """Give the packages for which a flow has its own environment. A user's go into the pin's."""
    return flow.packages if built_in_flows().get(flow.name) is flow else ()


def _is_file(entry: str) -> bool:
    return entry.endswith(".py")


def _from_file(entry: str, project: Project) -> Flow:
    where = f"{project.file.name}: flows: {entry}"
    path = Path(os.path.normpath(project.folder / Path(entry).expanduser()))
    if not path.is_file():
        raise InputError(f"{where}: there is no file {path}")
    if not _NAME.fullmatch(path.stem):
        raise InputError(f"{where}: a flow's name is up to 64 letters, digits and . _ + -")
    (needs,) = find_suites([str(path)], project.folder)  # It says what it needs as a suite does.
    declared = {name: getattr(needs, name) for name in ("packages", "preload", "data")}
    settings = declared | read_flow_settings(path)
    return Flow(in_a_pin, load=in_a_pin, name=path.stem, file=path, **settings)
