"""Choose flows. The built-in ones are defined in `harness.probe.flows.built_in`."""

import os
import re
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from harness import files
from harness.errors import InputError, unknown
from harness.pins.model import Project
from harness.plan.suites import PYTEST_FLOW, find_suites
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.flows.definition import Definition
from harness.probe.flows.registry import definitions

DEFAULT_FLOWS = ("aten", "portable", "xnnpack")
TORCH_STEPS = definitions()["aten"].warm_up
"""The warm-up of a server that has torch, and nothing of executorch."""
# A flow's name is also a part of file names and of commands.
_NAME = re.compile(r"\w[\w.+-]{0,63}")


@dataclass(frozen=True)
class FlowSpec:
    """`steps` warm up the server that its children are forked from. A user's flow has a `file`.

    `key` hashes the C++ compiler of a flow that `compiles`. `choose_flows` fills it in.
    """

    name: str
    steps: tuple[str, ...]
    packages: tuple[str, ...] = ()
    timeout: float = Definition.timeout
    file: Path | None = None
    key: str = ""
    inputs: tuple[Path, ...] = ()
    compiles: bool = False
    packs: bool = False

    @property
    def data(self) -> tuple[Path, ...]:
        """The files that a user's flow declares with `needs`."""
        return self.inputs[1:]


def available_flows(project: Project) -> dict[str, FlowSpec]:
    """Give every flow that this project can ask for, by name."""
    available = {
        name: FlowSpec(name, d.warm_up, timeout=d.timeout, compiles=d.compiles, packs=d.packs)
        for name, d in definitions().items()
    }
    available[SHIPPED] = FlowSpec(SHIPPED, available["portable"].steps)
    for entry in filter(_is_file, project.flows):
        flow = _from_file(entry, project)
        if flow.name == PYTEST_FLOW or available.setdefault(flow.name, flow) != flow:
            raise InputError(
                f"{project.file.name}: flows: {entry}: there is already a flow called "
                f"{flow.name!r}; rename the file"
            )
    return available


def choose_flows(project: Project, names: tuple[str, ...] = ()) -> dict[str, FlowSpec]:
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
    return {name: _with_key(available[name]) for name in names or listed or DEFAULT_FLOWS}


def _is_file(entry: str) -> bool:
    return entry.endswith(".py")


def _from_file(entry: str, project: Project) -> FlowSpec:
    where = f"{project.file.name}: flows: {entry}"
    path = Path(os.path.normpath(project.folder / Path(entry).expanduser()))
    if not path.is_file():
        raise InputError(f"{where}: there is no file {path}")
    if not _NAME.fullmatch(path.stem):
        raise InputError(f"{where}: a flow's name is up to 64 letters, digits and . _ + -")
    (needs,) = find_suites([str(path)], project.folder)  # It says what it needs as a suite does.
    return FlowSpec(
        path.stem,
        (*TORCH_STEPS, *needs.steps),
        needs.packages,
        file=path,
        inputs=(path.parent, *needs.data),
    )


def _with_key(flow: FlowSpec) -> FlowSpec:
    if not flow.compiles:
        return flow
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    found = shutil.which(compiler)
    return replace(flow, key=files.key(compiler, found and files.file_key(Path(found))))
