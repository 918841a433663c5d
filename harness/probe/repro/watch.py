"""One attempt at a cell, as `run` makes it, but watched: for a person, or for a script's writer."""

from __future__ import annotations

import contextlib
import dataclasses
import linecache
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from harness.probe import cell
from harness.probe.authoring.calls import Outputs, Runner, snapshot
from harness.probe.authoring.cases import OPTIONS, Example
from harness.probe.channel import Channel
from harness.probe.failure import Mismatch
from harness.probe.flows import meta, registry
from harness.probe.flows.trial import Trial, stage
from harness.probe.passes import search
from harness.probe.passes.hook import Watching
from harness.probe.passes.keep import Keeper
from harness.probe.protocol import Began, Reply, RunCase, RunCut, Traits, WatchCase
from harness.probe.repro import source

_PLUMBING = [
    *(__name__, "contextlib", "harness.probe.channel", "harness.probe.flows.trial"),
    Watching.__module__,
]


def watch_case(request: WatchCase, channel: Channel) -> None:
    """Keep what each stage makes in the working directory, and stop where the request asks."""
    case, watcher = request.case, None
    if request.stop_before:
        channel = _Stopping(channel, request.stop_before)
    try:
        with stage(channel, "build"):
            try:
                example = cell.build(case)
            finally:
                with contextlib.suppress(Exception):  # A script can still be made from the graph.
                    channel.send(source.quote(case))
        watcher = _Watcher(case, channel, keep=True)
        watcher.attempt(example)
    except Exception as error:
        if not isinstance(error, Mismatch):
            # A signature reads the runtime's words from stderr, so ours must stay out of it.
            traceback.print_exc(file=sys.stdout)
        if request.pdb and not request.stop_before:
            import pdb

            print(f"\n{type(error).__name__}: {error}\nEntering pdb; `q` leaves it.")
            with contextlib.suppress(KeyboardInterrupt):
                pdb.post_mortem(error.__traceback__)
        elif watcher and watcher.trial and not request.pdb and Path("passes").is_dir():
            search.report(error, watcher.trial, registry.find(case.flow))
        raise


def run_cut(request: RunCut, channel: Channel) -> None:
    with stage(channel, "build"):
        flow = registry.find(request.case.flow)
        module = sys.modules["cut"] = ModuleType("cut")
        names, code = vars(module), request.code
        names["recorded"] = torch.load(request.values, mmap=True, weights_only=True)
        linecache.cache["cut"] = (len(code), None, code.splitlines(keepends=True), "cut")
        exec(compile(code, "cut", "exec", dont_inherit=True), names)
        optional: dict[str, Any] = {
            name: names[name] for name in ("dynamic_shapes", "more_args") if name in names
        }
        for name in ("strict", "atol", "rtol", "min_snr_db", "check_values"):
            optional[name] = getattr(request.traits, name)
        optional |= {name: names[name] for name in OPTIONS if name in request.traits.options}
        example = Example(names["model"], names["inputs"], **optional)
    _Watcher(request.case, channel, keep=False).attempt(meta.suited(example, flow))


class _Stopping(Channel):
    """Opens the debugger as a stage begins, since after a crash there is nothing left to open."""

    def __init__(self, channel: Channel, before: str) -> None:
        self._channel, self._before = channel, before

    def send(self, reply: Reply) -> None:
        self._channel.send(reply)
        if reply == Began(self._before):
            import pdb

            self._before = ""
            pdb.Pdb(skip=_PLUMBING).set_trace()


class _Watcher:
    """Wraps a flow. It sends the traits that a script must allow for, and changes no outcome."""

    def __init__(self, case: RunCase, channel: Channel, keep: bool) -> None:
        self._case, self._channel, self._keep = case, channel, keep
        self._inner, self._traits = registry.find(case.flow), Traits()
        self.trial: Trial | None = None

    def _note(self, traits: dict[str, Any]) -> None:
        self._traits = dataclasses.replace(self._traits, **traits)
        self._channel.send(self._traits)

    def attempt(self, example: Example) -> None:
        with _aside("look at the case"):
            self._look_at_case(example)
        watched = dataclasses.replace(self._inner, lower=self._lower)
        passes = Watching(self._channel, Keeper(Path("passes")).see)
        self.trial = Trial(example, passes if self._keep else self._channel, self._case.seed)
        try:
            cell.carry_out(self.trial, watched)
        finally:
            passes.stop()

    def _lower(self, trial: Trial) -> Runner:
        with _aside("look at what eager did"):
            self._look_at_eager(trial)
        observe = trial.observe

        def observe_too(name: str, program: Any, *more: Any, **options: Any) -> None:
            with _aside(f"look at the {name} graph"):
                self._look_at_program(name, program)
            observe(name, program, *more, **options)

        trial.observe = observe_too  # type: ignore[method-assign]
        trial.note = lambda **traits: self._note(traits)  # type: ignore[method-assign]
        runner = self._inner.lower(trial)
        if trial.reference:
            self._save("expected", [call.outputs for call in trial.reference.calls])
        actual: list[Any] = []

        def run(args: tuple[Any, ...], kwargs: dict[str, Any], *method: str) -> Any:
            returned = runner(args, kwargs, *method)
            with _aside("look at the outputs"):
                outputs = returned if isinstance(returned, Outputs) else Outputs(returned, {})
                if not method:
                    self._note({"returned_inputs": list(outputs.mutated)})
                actual.append(snapshot(outputs.values))
                self._save("actual", actual)
            return returned

        return run

    def _look_at_case(self, example: Example) -> None:
        kwargs = dict(example.kwargs or {})
        calls = [(args, kwargs) for args in (example.args, *example.more_args)]
        self._note(
            {
                "kwargs": bool(kwargs),
                "dynamic_shapes": example.dynamic_shapes is not None,
                "more_args": bool(example.more_args),
                "checks": list(example.checks),
                "options": list(example.options),
                "strict": example.strict,
                "atol": example.atol,
                "rtol": example.rtol,
                "min_snr_db": example.min_snr_db and float(example.min_snr_db),
                "check_values": example.check_values,
                "flat_inputs": not kwargs and all(map(_is_leaf, example.args)),
            }
        )
        self._save("inputs", calls)

    def _look_at_eager(self, trial: Trial) -> None:
        example, expected = trial.example, [call.outputs for call in trial.eager]
        self._save("expected", expected)
        given = [(args, dict(example.kwargs or {})) for args in (example.args, *example.more_args)]
        self._note(
            {
                "nan": any(tensor.isnan().any() for tensor in _tensors(expected)),
                "mutates_inputs": _differ(given, [call.inputs for call in trial.eager]),
                "mutates_state": _differ(_state(example.module), _state(trial.copies[0])),
            }
        )

    def _look_at_program(self, name: str, program: Any) -> None:
        if self._keep:
            Path(f"{name}.txt").write_text(f"{program}\n", "utf-8")
        found: dict[str, Any] = {}
        if name == "export" and hasattr(program, "call_spec"):
            spec = program.call_spec.out_spec
            shape = torch.utils._pytree.tree_unflatten([0] * spec.num_leaves, spec)
            flat = isinstance(shape, (tuple, list)) and all(map(_is_leaf, shape))
            found["outputs"] = "one" if _is_leaf(shape) else "flat" if flat else "tree"
        self._note(found)

    def _save(self, name: str, calls: list[Any]) -> None:
        if self._keep:
            with _aside(f"keep {name}"):
                text = "".join(f"call {n}: {call!r}\n" for n, call in enumerate(calls, 1))
                Path(f"{name}.txt").write_text(text, "utf-8")
                torch.save(calls, f"{name}.pt")


@contextlib.contextmanager
def _aside(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        print(f"harness: could not {what}: {type(error).__name__}: {error}")


def _is_leaf(value: Any) -> bool:
    return [id(leaf) for leaf in tree_leaves(value)] == [id(value)]


def _tensors(tree: Any) -> list[Any]:
    return [
        leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and not leaf.is_meta
    ]


def _state(module: Any) -> list[Any]:
    return [*module.parameters(), *module.buffers()] if hasattr(module, "buffers") else []


def _differ(before: Any, after: Any) -> bool:
    return any(
        old.shape != new.shape or not ((old == new) | (old.isnan() & new.isnan())).all()
        for old, new in zip(_tensors(before), _tensors(after), strict=False)
    )
