"""Run a cell for `repro`: keep what it makes, open the debugger, and collect a script's facts."""

from __future__ import annotations

import contextlib
import dataclasses
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import cell
from harness.probe.authoring.calls import Call, Outputs, Runner, identical, snapshot
from harness.probe.authoring.cases import Example
from harness.probe.channel import Channel
from harness.probe.failure import Mismatch
from harness.probe.flows import meta, registry
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial, run_source, stage
from harness.probe.passes import search
from harness.probe.passes.hook import GraphWriter, PassWatcher
from harness.probe.protocol import Began, Reply, RunCut, Traits, WatchCase
from harness.probe.repro import source

_PLUMBING = [
    *(__name__, "contextlib", "harness.probe.channel", "harness.probe.flows.trial"),
    PassWatcher.__module__,
]
# The fields of an `Example` that `Traits` carries over to a part of its graph.
_SETTINGS = ("strict", "atol", "rtol", "min_snr_db", "check_values")
# A script's expression for the graph that each stage makes, to which a case's `checks` apply.
_GRAPHS = {
    "export": "exported",
    "decompose": "decomposed",
    "edge": "edge.exported_program({})",
    "program": "lowered.exported_program({})",
}
_GIVEN = ("kwargs", "more_args", "checks", "method_shapes", "lower", "judge")


def watch_case(request: WatchCase, channel: Channel) -> None:
    """Run a cell, keep what each stage makes in the working directory, and stop where asked."""
    case, trial = request.case, None
    if request.stop_before:
        channel = _Stopping(channel, request.stop_before)
    try:
        with stage(channel, "build"):
            flow = registry.find(case.flow)
            channel.send(Traits(on_meta=flow.tensors == "meta"))
            try:
                example = cell.build(case)
            finally:
                with contextlib.suppress(Exception):  # A script can still be made from the graph.
                    channel.send(source.quote(case))
        passes = PassWatcher(channel, GraphWriter(Path("passes")).see)
        # The hook has to be off during an export, and a case's own lowering hides when that is.
        watching = channel if example.lower else passes
        trial = _WatchedTrial(example, watching, case.seed, flow, keep=True)
        try:
            cell.carry_out(trial, flow)
        finally:
            passes.stop()
    except Exception as error:
        if not isinstance(error, Mismatch):
            # A signature reads the runtime's words from stderr, so ours must stay out of it.
            traceback.print_exc(file=sys.stdout)
        if request.pdb and not request.stop_before:
            import pdb

            print(f"\n{type(error).__name__}: {error}\nEntering pdb; `q` leaves it.")
            with contextlib.suppress(KeyboardInterrupt):
                pdb.post_mortem(error.__traceback__)
        elif trial and not request.pdb and Path("passes").is_dir():
            search.report(error, trial, flow)
        raise


def run_cut(request: RunCut, channel: Channel) -> None:
    """Take the model that `request.code` makes through the flow, with the case's own settings."""
    with stage(channel, "build"):
        flow, traits = registry.find(request.case.flow), request.traits
        module = sys.modules["cut"] = ModuleType("cut")
        names = vars(module)
        names["recorded"] = torch.load(request.values, mmap=True, weights_only=True)
        run_source(request.code, "cut", names)
        given = [name for name in ("dynamic_shapes", "more_args") if name in names]
        optional = {name: names[name] for name in (*given, *traits.options)}
        optional |= {name: getattr(traits, name) for name in _SETTINGS}
        example = meta.suited(Example(names["model"], names["inputs"], **optional), flow)
    cell.carry_out(_WatchedTrial(example, channel, request.case.seed, flow, keep=False), flow)


class _Stopping(Channel):
    """A channel that opens the debugger as a stage begins, since a crash leaves nothing to open."""

    def __init__(self, channel: Channel, before: str) -> None:
        self._channel, self._before = channel, before

    def send(self, reply: Reply) -> None:
        self._channel.send(reply)
        if reply == Began(self._before):
            import pdb

            self._before = ""
            pdb.Pdb(skip=_PLUMBING).set_trace()


class _WatchedTrial(Trial):
    """A trial that sends the `Traits` for a script, and with `keep` saves its graphs and values.

    Watching never changes the outcome.
    """

    def __init__(
        self, example: Example, channel: Channel, seed: int, flow: Flow, keep: bool
    ) -> None:
        super().__init__(example, channel, seed)
        self._keep, self._traits = keep, Traits(on_meta=flow.tensors == "meta")
        with _reporting_errors("look at the case"):
            given = [name for name in _GIVEN if getattr(example, name)]
            given += [n for n in ("dynamic_shapes", "expected") if getattr(example, n) is not None]
            self.note(
                given=given,
                options=list(example.options),
                forward=example.args is not None,
                flat_inputs=not example.kwargs and all(map(_is_leaf, example.args or ())),
                **{name: getattr(example, name) for name in _SETTINGS}
                | {"min_snr_db": example.min_snr_db and float(example.min_snr_db)},
            )
            self._save("inputs", [call[1:] for call in example.all_calls])

    def note(self, **traits: Any) -> None:
        self._traits = dataclasses.replace(self._traits, **traits)
        self.channel.send(self._traits)

    def quote(self, *statements: str, stage: str | None = None) -> None:
        lines = [(stage or self.current_stage, statement) for statement in statements]
        self.note(lines=[*self._traits.lines, *lines])

    def begin(self, name: str) -> None:
        eager_has_run = self.current_stage == "eager"
        super().begin(name)
        if not eager_has_run:
            return
        with _reporting_errors("look at what eager did"):
            expected = [call.outputs for call in self.eager]
            self._save("expected", expected)
            self.note(
                nan=any(tensor.isnan().any() for tensor in _tensors(expected)),
                mutates_inputs=_differ(self.example.inputs, [call.inputs for call in self.eager]),
                mutates_state=_differ(_state(self.example.module), _state(self.copies[0])),
            )

    def observe(self, name: str, program: Any, *further: Any) -> None:
        with _reporting_errors(f"look at the {name} graph"):
            if name in self.example.checks:
                self.quote(f'checks["{name}"]({_graph(name, self.example)})')
            if self._keep:
                Path(f"{name}.txt").write_text(f"{program}\n", "utf-8")
            if name == "export" and hasattr(program, "call_spec"):
                spec = program.call_spec.out_spec
                shape = torch.utils._pytree.tree_unflatten([0] * spec.num_leaves, spec)
                flat = isinstance(shape, (tuple, list)) and all(map(_is_leaf, shape))
                self.note(outputs="one" if _is_leaf(shape) else "flat" if flat else "tree")
        super().observe(name, program, *further)

    def call(self, runner: Runner) -> list[Call]:
        if self.current_stage != "run":
            return super().call(runner)
        if self.reference:
            self._save("expected", [call.outputs for call in self.reference.calls])
        actual: list[Any] = []

        def run(args: tuple[Any, ...], kwargs: dict[str, Any], *method: str) -> Any:
            returned = runner(args, kwargs, *method)
            with _reporting_errors("look at the outputs"):
                outputs = returned if isinstance(returned, Outputs) else Outputs(returned, {})
                if not method:
                    self.note(returned_inputs=list(outputs.mutated))
                actual.append(snapshot(outputs.values))
                self._save("actual", actual)
            return returned

        return super().call(run)

    def _save(self, name: str, calls: list[Any]) -> None:
        if self._keep:
            with _reporting_errors(f"keep {name}"):
                text = "".join(f"call {n}: {call!r}\n" for n, call in enumerate(calls, 1))
                Path(f"{name}.txt").write_text(text, "utf-8")
                torch.save(calls, f"{name}.pt")


@contextlib.contextmanager
def _reporting_errors(what: str) -> Iterator[None]:
    """Print an error of the enclosed code instead of raising it, so that the cell goes on."""
    try:
        yield
    except Exception as error:
        print(f"harness: could not {what}: {type(error).__name__}: {error}")


def _graph(stage: str, example: Example) -> str:
    """Spell a script's expression for a stage's graph of the case's first method."""
    if example.args is not None:
        return _GRAPHS[stage].format("")
    first = repr(example.method_names[0])
    return f"further[{first}]" if stage == "export" else _GRAPHS[stage].format(first)


def _is_leaf(value: Any) -> bool:
    return [id(leaf) for leaf in tree_leaves(value)] == [id(value)]


def _tensors(tree: Any) -> list[Any]:
    return [
        leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and not leaf.is_meta
    ]


def _state(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()] if hasattr(module, "buffers") else []


def _differ(before: Any, after: Any) -> bool:
    return not all(map(identical, _tensors(before), _tensors(after)))
