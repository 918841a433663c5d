"""All that there is to say about a built-in flow, for the probe and for the controller."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from harness.probe.authoring.calls import Runner
from harness.probe.flows.fresh_process import FreshProcess
from harness.probe.flows.trial import Flow, Trial
from harness.probe.protocol import Traits


@dataclass(frozen=True)
class Stored:
    """A program's file, and all else that `run` needs, since that may be on another pin.

    Its runtime returns the inputs at `mutated` ahead of the outputs of `forward`, and `methods`
    says the same of each further method. `data` is a file of weights that the program refers to.
    `shared_memory` says that the methods were planned to share their mutable buffers.
    A field is either a `Path`, whose file is kept for a replay, or a plain value.
    """

    path: Path
    mutated: tuple[int, ...] = ()
    data: Path | None = None
    methods: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    shared_memory: bool = False


class Line(NamedTuple):
    """A line of a script. `program` is an expression for the `ExportedProgram` that it makes."""

    stage: str
    code: str
    imports: tuple[str, ...] = ()
    program: str | None = None


@dataclass(frozen=True)
class Recipe:
    """A flow as the lines that a user would write, for `repro --script`.

    `lines` go on from `exported` until `call` can be called, which must equal `reference`. A `flat`
    call takes a list of inputs and returns a list of outputs. `first` precedes the case.
    """

    lines: Callable[[Traits], list[Line]]
    call: str = "method.execute"
    flat: bool = True
    reference: str = "model"
    first: str = ""


@dataclass(frozen=True, kw_only=True)
class Definition:
    """A flow has three parts: `lower` a case to a program, `store` that in a file, and `run` it.

    A flow without `store` runs the program in memory. `warm_up` names the steps that a server takes
    once for all of the flow's cells. `compiles` says that its results depend on the C++ compiler,
    and `packs` that it can lower many cases as one program. `runtime` is the package that loads
    its file, which a `fresh_process` flow does in another process than the one that made it.
    """

    name: str
    lower: Callable[[Trial], Any]
    store: Callable[[Trial, Any], Stored] | None = None
    run: Callable[[Any], Runner]
    recipe: Recipe
    warm_up: tuple[str, ...]
    timeout: float = 300.0
    compiles: bool = False
    packs: bool = True
    since: Mapping[str, str] = field(default_factory=dict)
    tensors: Literal["real", "meta", "either"] = "real"
    honours: tuple[str, ...] = ()
    runtime: str = "executorch"
    fresh_process: bool = False

    @property
    def flow(self) -> Flow:
        return Flow(self.all_parts, since=self.since, tensors=self.tensors, honours=self.honours)

    def all_parts(
        self, trial: Trial, keep: Callable[[Trial, Stored], None] | None = None
    ) -> Runner:
        load = FreshProcess(self.run).load if self.fresh_process else self.run
        program = self.lower(trial)
        if self.store:
            program = self.store(trial, program)
            if keep:
                keep(trial, program)
        with trial.stage("load"):
            return load(program)


def export_line(traits: Traits, module: str = "model", stage: str = "export") -> Line:
    strict = "" if traits.strict is None else f", strict={traits.strict}"
    code = f"exported = torch.export.export({module}, {example_arguments(traits)}{strict})"
    return Line(stage, code, (), "exported")


def example_arguments(traits: Traits) -> str:
    dynamic = ", dynamic_shapes=dynamic_shapes" if traits.dynamic_shapes else ""
    return f"inputs{', kwargs' if traits.kwargs else ''}{dynamic}"
