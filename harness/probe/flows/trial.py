"""`Trial`, through which a flow reaches its case, and reports its stages and what they make."""

from __future__ import annotations

import contextlib
import copy
import functools
import hashlib
import linecache
import math
import mmap
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from harness.probe.authoring.calls import (
    Call,
    Place,
    Reference,
    Runner,
    call_all,
    copy_of,
    runner_of,
)
from harness.probe.authoring.cases import Example
from harness.probe.channel import Channel
from harness.probe.protocol import Began, FileMade, GraphMade, Measured, Timed

_EXPORT_FURTHER = """further = {{}}
for name, args in calls:
    if name != "forward" and name not in further:
        view = copy.copy(model)
        view.forward = getattr({owner}, name)
        further[name] = torch.export.export(view, args{shapes}{strict})"""


@contextlib.contextmanager
def stage(channel: Channel, name: str) -> Iterator[None]:
    """Announce and time a stage. Any failure until the next stage begins is attributed to it."""
    channel.send(Began(name))
    start = time.perf_counter()
    try:
        yield
    finally:
        channel.send(Timed(name, round(time.perf_counter() - start, 4)))


class Trial:
    """One case on its way through one flow, with what eager gave and the graphs made so far."""

    def __init__(self, example: Example, channel: Channel, seed: int = 0) -> None:
        self.example, self.seed = example, seed
        self.eager: list[Call] = []
        self.reference: Reference | None = None  # Eager, unless the flow names another.
        self.current_stage = ""
        self.programs: list[Any] = []
        self.copies: list[Any] = []
        self.channel = channel
        self.place: Place | None = None  # Only a member of a pack has one.

    @functools.cached_property
    def other_runs(self) -> list[list[Call]]:
        """The case's calls in eager with other roundings, which show how far those move it."""
        from harness.probe.checks import rounding

        return rounding.other_runs(self.example, self.seed)

    @functools.cached_property
    def draws_anew(self) -> bool:
        """Whether the case gives other random values in eager each time that it is called."""
        from harness.probe.checks import frozen_draws

        return frozen_draws.draws_anew(self)

    def stage(self, name: str) -> contextlib.AbstractContextManager[None]:
        """Give a `with` block that is timed, and to which a failure is attributed."""
        self.current_stage = name
        return stage(self.channel, name)

    def begin(self, name: str) -> None:
        """Start a stage that is not timed."""
        self.current_stage = name
        self.channel.send(Began(name))

    def fresh(self) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
        """Copy the module and its first call's inputs, since a program shares its buffers."""
        fresh = copy_of(self.example.module, *self.example.all_calls[0][1:])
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
            if modules is None:
                self._quote_export()
            programs = self.exported_by(torch.export.export, modules)
            self.observe(stage, *programs.values())
        if modules is None and self.eager and self.reference is None:
            from harness.probe.flows import steps

            # Should the graph not run in Python, the program must equal eager with no slack.
            with contextlib.suppress(Exception):
                self.reference = steps.already_quantized(programs, self)
        return programs

    def _quote_export(self) -> None:
        example, strict = self.example, strict_argument(self.example)
        if example.args is not None:
            self.quote(f"exported = torch.export.export(model, {input_arguments(example)}{strict})")
        if example.calls:
            owner, shapes = "view" if example.strict else "model", shapes_argument(example)
            self.quote(_EXPORT_FURTHER.format(owner=owner, shapes=shapes, strict=strict))

    def exported_by(self, export: Any, modules: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Export each method with `export`. The programs share the buffers of one module."""
        example, (own, args, kwargs) = self.example, self.fresh()
        strict = {} if example.strict is None else {"strict": example.strict}
        if modules is None:
            modules = {name: self._as_forward(own, name) for name in example.method_names}
        further = {name: copy.deepcopy(given) for name, given in example.methods.items()}
        shapes = example.method_shapes or {}
        return {
            name: export(module, args, kwargs, dynamic_shapes=example.dynamic_shapes, **strict)
            if name == "forward"
            else export(module, further[name], dynamic_shapes=shapes.get(name), **strict)
            for name, module in modules.items()
        }

    def _as_forward(self, module: Any, method: str) -> Any:
        """Give a view of a module whose `forward` is `method`, since export takes only `forward`.

        A wrapper would rename the buffers, which methods share.
        """
        if method == "forward":
            return module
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

        It is that of the case's first method. The `further` ones are recorded, and not checked.
        """
        from harness.probe.checks import graphs, metadata

        self.programs.append(program)
        every = (program, *further)
        operators = dict(sorted(sum(map(graphs.operators, every), Counter[str]()).items()))
        taken = map(graphs.delegated, every)
        delegated = dict(sum(taken, Counter[str]())) if name == "edge" else None
        text = "".join(map(graphs.render, every)) if name in ("export", "edge") else None
        self.channel.send(GraphMade(name, operators, delegated, text))
        # After another method has run, a changed buffer need not be the work of the first.
        first = self.eager[: 1 + len(self.example.more_args)]
        metadata.check_program(self.example, program, first)
        if name in self.example.checks:
            self.example.checks[name](program)

    def observe_file(self, content: bytes | mmap.mmap) -> None:
        """Record the size and hash of the finished program."""
        digest = hashlib.sha256(content).hexdigest()[:16]
        self.channel.send(FileMade(len(content), digest))

    def quote(self, *statements: str, stage: str | None = None) -> None:
        """Add statements to the script that `repro` writes, in `stage` or else the current one.

        Quote a step before taking it, since it may fail. The statements go on from `exported`, and
        define `module`, which the script calls as it does the model. A one-line import goes on top.
        """

    def execute(self, *statements: str, **variables: Any) -> dict[str, Any]:
        """Quote statements, run them with these variables, and give the variables afterwards."""
        self.quote(*statements)
        run_source("\n".join(statements), f"<{self.current_stage}>", variables)
        return variables

    def note(self, **traits: Any) -> None:
        """Set fields of the `Traits` that `repro` writes a script from."""

    def measure(self, name: str, value: float) -> None:
        """Record a figure in the result's `metrics`. JSON cannot hold one that is not finite."""
        if math.isfinite(value):
            self.channel.send(Measured(name, float(value)))


def tiny_trial(channel: Channel) -> Trial:
    """Make the trial of a tiny module that has run in eager, to try a flow without a suite."""
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    trial = Trial(Example(model, (torch.ones(1, 2),)), channel)
    trial.eager = trial.call(runner_of(model))
    return trial


def run_source(code: str, filename: str, variables: dict[str, Any]) -> None:
    """Run code that is in no file, in such a way that tracebacks and pdb can show its lines."""
    linecache.cache[filename] = (len(code), None, code.splitlines(keepends=True), filename)
    exec(compile(code, filename, "exec", dont_inherit=True), variables)


def input_arguments(example: Example) -> str:
    """Spell the arguments by which a script passes the case's inputs to an export."""
    dynamic = ", dynamic_shapes=dynamic_shapes" * (example.dynamic_shapes is not None)
    return f"inputs{', kwargs' * bool(example.kwargs)}{dynamic}"


def shapes_argument(example: Example) -> str:
    """Spell the dynamic shapes of the method `name` in a script, with a comma, if there are any."""
    return ", dynamic_shapes=method_shapes.get(name)" * bool(example.method_shapes)


def strict_argument(example: Example) -> str:
    """Spell the `strict` argument of a script's export, with its comma, if the case sets it."""
    return "" if example.strict is None else f", strict={example.strict}"
