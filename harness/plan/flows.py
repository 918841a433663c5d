"""What the controller knows of each flow. The flows themselves are in the probe."""

import os
import re
import shutil
import uuid
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import files
from harness.envs.cache import Cache
from harness.errors import InputError, unknown
from harness.pins.model import Project
from harness.plan.suites import content_key, find_suites

DEFAULT_FLOWS = ("aten", "portable", "xnnpack")
# A flow's name is also a part of file names and of commands.
_NAME = re.compile(r"\w[\w.+-]{0,63}")


@dataclass(frozen=True)
class FlowSpec:
    """`steps` warm up the server that its children are forked from, and `request` joins each job.

    `key` hashes whatever outside the probe decides its results. `choose_flows` fills it in.
    """

    name: str
    steps: tuple[str, ...]
    packages: tuple[str, ...] = ()
    timeout: float = 300.0
    request: dict[str, str] = field(default_factory=dict)
    key: str = ""
    inputs: tuple[Path, ...] = ()
    compiles: bool = False


_BUILT_IN = (
    FlowSpec("aten", ("torch",)),
    FlowSpec("portable", ("torch", "edge")),
    FlowSpec("xnnpack", ("torch", "edge", "xnnpack")),
    FlowSpec("xnnpack-int8", ("torch", "edge", "xnnpack", "pt2e")),
    FlowSpec("aoti", ("torch", "import:torch._inductor.compile_fx"), timeout=1200, compiles=True),
    FlowSpec("meta", ("torch",)),
)


def available_flows(project: Project) -> dict[str, FlowSpec]:
    """Give every flow that this project can ask for, by name."""
    available = {flow.name: flow for flow in _BUILT_IN}
    for entry in filter(_is_file, project.flows):
        flow = _from_file(entry, project)
        # A repository's own tests are cells of the flow "pytest".
        if flow.name == "pytest" or available.setdefault(flow.name, flow) != flow:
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
        raise InputError(where + unknown("flow", name, available))
    return {name: _with_key(available[name], project) for name in names or listed or DEFAULT_FLOWS}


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
        ("torch", *(f"import:{module}" for module in needs.preload)),
        needs.packages,
        request={"flow_file": str(path)},
        inputs=(path.parent, *needs.data),
    )


def _with_key(flow: FlowSpec, project: Project) -> FlowSpec:
    if flow.compiles:
        compiler = os.environ.get("CXX", "g++")
        found = shutil.which(compiler)
        return replace(flow, key=files.key(compiler, found and files.file_key(Path(found))))
    if not flow.inputs:
        return flow
    own = [project.file, project.file.with_suffix(".lock"), Cache().root]
    own += [project.folder / "known-failures.toml", project.folder / "snapshots"]
    content = content_key(flow.inputs, [path.resolve() for path in own])
    # What is too large to hash gets a key that nothing was ever stored under.
    return replace(flow, key=content or uuid.uuid4().hex)
