"""What a flow is written with."""

from __future__ import annotations

import contextlib
import copy
import hashlib
import math
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal

from harness.probe.authoring.calls import Call, Reference, Runner, call_all
from harness.probe.authoring.cases import OPTIONS, Example
from harness.probe.channel import Channel
from harness.probe.protocol import Began, FileMade, GraphMade, Measured, Timed


@dataclass(frozen=True)
class Flow:
    """A way through the stack: `lower` takes a trial through its stages and returns a `Runner`.

    `tolerances` replace the default ones, by the name of a dtype. `since` gives, by package, the
    first release that had this way at all. `tensors` says which the flow works on: a case on meta
    tensors is skipped by a "real" flow, and every case is moved to them for a "meta" one.
    `keeps_layout=False` is for a runtime whose outputs have no strides of their own. `honours` has
    the options of an `Example` that `lower` applies: a case that gives any other is skipped.
    """

    lower: Callable[[Trial], Runner]
    tolerances: Mapping[str, float] = field(default_factory=dict)
    _: KW_ONLY
    since: Mapping[str, str] = field(default_factory=dict)
    tensors: Literal["real", "meta", "either"] = "real"
    keeps_layout: bool = True
    honours: Sequence[str] = ()

    def __post_init__(self) -> None:
        if self.tensors not in ("real", "meta", "either"):
            raise ValueError(f'tensors is {self.tensors!r}; use "real", "meta" or "either"')
        if isinstance(self.honours, str) or not set(self.honours) <= set(OPTIONS):
            raise ValueError(f"honours is {self.honours!r}; list some of {', '.join(OPTIONS)}")
        for name in self.tolerances:
            if not re.fullmatch(r"(b?float|complex)\d\w*", str(name)):
                raise ValueError(f'tolerances: no dtype {name!r}; name one such as "float32"')
        for package, version in self.since.items():
            if not (isinstance(version, str) and version[:1].isdigit()):
                raise TypeError(f'since: write the version of {package} as a string, e.g. "2.10"')


@contextlib.contextmanager
def stage(channel: Channel, name: str) -> Iterator[None]:
    """Whatever goes wrong from here until the next stage begins is put down to this one."""
    channel.send(Began(name))
    start = time.perf_counter()
    try:
        yield
    finally:
        channel.send(Timed(name, round(time.perf_counter() - start, 4)))


class Trial:
    """One case on its way through one flow."""

    def __init__(self, example: Example, channel: Channel, seed: int = 0) -> None:
        self.example, self.seed = example, seed
        self.eager: list[Call] = []
        self.reference: Reference | None = None  # Eager, unless the flow names another.
        self.current_stage = ""
        self.programs: list[Any] = []
        self.copies: list[Any] = []
        self.channel = channel

    def stage(self, name: str) -> contextlib.AbstractContextManager[None]:
        self.current_stage = name
        return stage(self.channel, name)

    def begin(self, name: str) -> None:
        """Start a stage that is not timed."""
        self.current_stage = name
        self.channel.send(Began(name))

    def fresh(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Copy the module, args and kwargs. A program shares buffers with its module."""
        example = self.example
        fresh = copy.deepcopy((example.module, example.args, dict(example.kwargs or {})))
        self.copies.append(fresh[0])
        return fresh

    def export(self, module: Any = None, stage: str = "export") -> Any:
        """Export the case's module, as most flows begin, or another that takes the same inputs."""
        return self.export_methods(None if module is None else {"forward": module}, stage)[
            "forward"
        ]

    def export_methods(
        self, modules: Mapping[str, Any] | None = None, stage: str = "export"
    ) -> dict[str, Any]:
        """Export `forward` and each method of the case's `calls`, or else a module for each."""
        import torch

        with self.stage(stage):
            programs = self.exported_by(torch.export.export, modules)
            self.observe(stage, *programs.values())
        if modules is None and self.eager and self.reference is None:
            from harness.probe.flows import steps

            # Should the graph not run in Python, the program is held to eager with no slack.
            with contextlib.suppress(Exception):
                self.reference = steps.already_quantized(programs, self)
        return programs

    def exported_by(self, export: Any, modules: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Give a program for each method. They share the buffers of one copy of the module."""
        example, (own, args, kwargs) = self.example, self.fresh()
        strict = {} if example.strict is None else {"strict": example.strict}
        if modules is None:
            modules = {"forward": own, **{n: self._as_forward(own, n) for n in example.methods}}
        return {
            name: export(module, args, kwargs, dynamic_shapes=example.dynamic_shapes, **strict)
            if name == "forward"
            else export(module, copy.deepcopy(example.methods[name]), **strict)
            for name, module in modules.items()
        }

    def _as_forward(self, module: Any, method: str) -> Any:
        """Export takes only `forward`. A wrapper would rename the buffers, which methods share."""
        view = copy.copy(module)
        # Bound to the module, a method can call the real `forward`. Strict export would then
        # miss an assignment to a buffer.
        view.forward = getattr(view if self.example.strict else module, method)
        return view

    def call(self, runner: Runner) -> list[Call]:
        """Give a runner each of the case's inputs in turn, as for calibration."""
        return call_all(runner, self.example, self.seed)

    def observe(self, name: str, program: Any, *further: Any) -> None:
        """Record the `ExportedProgram` that stage `name` made, and run the case's checks on it.

        `further` are the programs of the case's other methods. They are recorded, not checked.
        """
        from harness.probe.checks import graphs, metadata

        self.programs.append(program)
        every = (program, *further)
        operators = dict(sorted(sum(map(graphs.operators, every), Counter[str]()).items()))
        taken = map(graphs.delegated, every)
        delegated = dict(sum(taken, Counter[str]())) if name == "edge" else None
        text = "".join(map(graphs.render, every)) if name in ("export", "edge") else None
        self.channel.send(GraphMade(name, operators, delegated, text))
        # After another method has run, a changed buffer need not be the work of `forward`.
        forward = self.eager[: 1 + len(self.example.more_args)]
        metadata.check_program(self.example, program, forward)
        if name in self.example.checks:
            self.example.checks[name](program)

    def observe_file(self, content: bytes) -> None:
        """Record the size and hash of the finished program."""
        digest = hashlib.sha256(content).hexdigest()[:16]
        self.channel.send(FileMade(len(content), digest))

    def note(self, **traits: Any) -> None:
        """Say what a script of this cell has to do as well. Only `repro` listens."""

    def measure(self, name: str, value: float) -> None:
        """Record a figure in the result's `metrics`. JSON cannot hold one that is not finite."""
        if math.isfinite(value):
            self.channel.send(Measured(name, float(value)))
