"""Take a case that has failed through its flow again, and run the graph after each pass."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType
from typing import Any

import torch

from harness.probe import cell
from harness.probe.authoring.calls import Call, call_all
from harness.probe.authoring.cases import Example, Skip
from harness.probe.channel import Channel
from harness.probe.checks import frozen_draws, graphs, tolerances
from harness.probe.comparison import Comparison
from harness.probe.culprit import quietly
from harness.probe.failure import describe, frames_of
from harness.probe.flows import steps
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial
from harness.probe.passes import arm, evaluate, frames
from harness.probe.passes.guilt import GraphChange, State, find_guilt
from harness.probe.passes.hook import PassEvent, PassWatcher
from harness.probe.protocol import FindPass, PassesWatched
from harness.probe.stages import BUILDING, RUNTIME

# A pass may round in another way, as when it folds a norm into a convolution. A partition's output
# may move by this many of its dtype's tolerances, or by this share of its size if it is quantised.
_ROUNDING, _QUANTISED = 4, 0.05


def find_pass(request: FindPass, channel: Channel) -> None:
    """Run a failed case again with its passes watched, and report the guilty pass.

    The attempt ends as the cell's did, so the controller can tell that the fault came again.
    """
    error, watched = _watch(*cell.begin(request.case, channel), cell.carry_out)
    if error:
        channel.send(watched)
        raise error


def report(error: Exception, failed: Trial, flow: Flow) -> None:
    """Find and report the guilty pass of a trial that has just failed, in the same process.

    This adds only `PassesWatched` to the attempt's result.
    """
    if failed.current_stage in (*BUILDING, "export", *RUNTIME) or not failed.programs:
        return
    failed.channel.send(failure := describe(error))  # Whatever becomes of this process.
    folder, trial = os.getcwd(), Trial(failed.example, Channel(), failed.seed)
    with contextlib.suppress(Exception, Skip), quietly(), tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)  # The files of the first trial stay as they are.
        again, watched = _watch(trial, flow, _lower)
        os.chdir(folder)
        expected = None if failed.current_stage == "compare" else failure.exception
        if (again and describe(again).exception) == expected:
            failed.channel.send(watched)


def _lower(trial: Trial, flow: Flow) -> None:
    """Take a trial through eager and the lowering, without running the program.

    A kernel that gives a wrong answer may also write out of bounds, so it is not run again.
    """
    cell.run_eager(trial, flow)
    trial.begin("lower")
    flow.lower(trial)


def _watch(
    trial: Trial, flow: Flow, attempt: Callable[[Trial, Flow], None]
) -> tuple[Exception | None, PassesWatched]:
    checker, failure = _GraphChecker(trial, flow), None
    trial.channel = watching = PassWatcher(trial.channel, checker.see)
    try:
        attempt(trial, flow)
    except Exception as error:
        failure = error
    watching.stop()
    running = map(frames.pass_in, frames_of(failure) if failure else ())
    raised = next((found[0] for found in running if found), None)
    return failure, find_guilt(checker.changes, raised, checker.passes)


@dataclass
class _Graph:
    """The whole program or one partition, as it was last seen.

    A partition has no eager to compare with. On `example` it must do what it did `first`.
    """

    number: int
    text: str = ""
    fingerprint: Any = None
    example: Example | None = None
    first: list[Call] | None = None


class _GraphChecker:
    """Runs each new form of a graph in eager, and lists in `changes` whether it was correct."""

    def __init__(self, trial: Trial, flow: Flow) -> None:
        self._trial, self._flow = trial, flow
        self._graphs: dict[FrameType | str | None, _Graph] = {None: _Graph(0)}
        self._values: dict[str, Any] = {}
        self.changes: list[GraphChange] = []
        self.passes = 0

    def see(self, event: PassEvent) -> None:
        """Check the graph at the start or the end of a pass, and note it if it has changed.

        This runs inside the lowering, so it must neither raise nor leave a trace.
        """
        stage, flow = self._trial.current_stage, self._flow
        if stage == "program" and not (flow.runtime or flow.file):
            return  # Such a built-in flow runs the edge graph, so these passes change no answer.
        preparing = stage == "quantize"
        # Quantising is meant to change the values, and a graph does not say which method it is.
        if self._trial.example.methods or (
            preparing and any(map(steps.quantizes, graphs.calls(event.graph)))
        ):
            return
        self.passes += event.ended
        key = "quantize" if preparing else frames.partition_of(event.frame)
        graph = self._graphs.setdefault(key, _Graph(len(self._graphs)))
        before, state = graph.text, None
        try:
            plain = torch.utils._python_dispatch._disable_current_modes()
            with plain, warnings.catch_warnings(), torch.random.fork_rng([]):
                warnings.simplefilter("ignore")
                state = (self._check_prepared if preparing else self._check)(graph, event)
        except Exception:
            state = "unknown"
        if state:
            change = GraphChange(graph.number, event.by, event.ended, state, before, graph.text)
            self.changes.append(change)

    def _check(self, graph: _Graph, event: PassEvent) -> State | None:
        """Run a graph and say whether it is right or wrong. Give None if it has not changed."""
        program = event.program
        last, graph.fingerprint = graph.fingerprint, None
        graph.text = event.text()
        graph.fingerprint = graph.text, _besides_text(event.graph, program)
        if graph.fingerprint == last:
            return None
        trial = self._trial
        if graph.number:
            inputs = evaluate.partition_inputs
            graph.example = graph.example or Example(
                torch.nn.Identity(), inputs(event.graph, program, self._values)
            )
        for reading in arm.readings(event.graph):
            runner = evaluate.GraphRunner(event.graph, program, reading)
            if graph.example:
                calls = call_all(runner, graph.example, trial.seed)
                graph.first = graph.first or calls
                if self._agree(graph.first[0], calls[0]):
                    return "right"
            else:
                calls, self._values = trial.call(runner), runner.values
                wrong = Comparison(trial, self._flow.tolerances).check(calls)
                if not (wrong or frozen_draws.mismatch(trial, calls)):
                    return "right"
        return "wrong"

    def _check_prepared(self, graph: _Graph, event: PassEvent) -> State | None:
        """Run the float graph that a quantizer's passes rewrite, and compare it with eager."""
        last, graph.fingerprint = graph.fingerprint, None
        graph.text = event.text()
        graph.fingerprint = graph.text, _besides_text(event.graph, None)
        if graph.fingerprint == last:
            return None
        calls = steps.interpreted({"forward": torch.fx.Interpreter(event.graph)}, self._trial)
        for eager, call in zip(self._trial.eager, calls, strict=True):
            if len(eager.outputs) != len(call.outputs):
                return "wrong"
            # A quantizer may replace infinity, which has no integer.
            if not all(map(self._close, map(_finite, eager.outputs, call.outputs), call.outputs)):
                return "wrong"
        return "right"

    def _agree(self, first: Call, now: Call) -> bool:
        old, new = first.outputs + first.inputs, now.outputs + now.inputs
        return len(old) == len(new) and all(map(self._close, old, new))

    def _close(self, old: Any, new: Any) -> bool:
        if not (isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor)):
            return type(old) is type(new) and bool(old == new)
        old = arm.channels_moved(old, new)
        if not old.dim() and new.numel() == 1:  # A backend may give a scalar a dimension.
            new = new.reshape(())
        if (old.dtype, old.shape) != (new.dtype, new.shape):
            return False
        if self._trial.reference:
            share = _QUANTISED
        elif old.is_floating_point():
            share = _ROUNDING * tolerances.default(tolerances.dtype_of(old))
        else:
            return bool(old.equal(new))
        old, new = old.double(), new.double()
        return bool(tolerances.Limits(share * tolerances.largest(old), 0).close(new, old).all())


def _finite(old: Any, new: Any) -> Any:
    """Give `old` with the elements of `new` wherever its own are not finite."""
    alike = all(isinstance(each, torch.Tensor) for each in (old, new)) and old.shape == new.shape
    return old.where(old.isfinite(), new.to(old.dtype)) if alike else old


def _besides_text(module: Any, program: Any) -> list[Any]:
    """Fingerprint what a graph's text does not show: its weights and its fused activations.

    A tensor's version counts the writes to it.
    """
    weights = evaluate.weights_of(program) if program else {}
    held = [*weights.values(), *module.buffers(), *module.parameters()]
    tensors = [t for t in held if isinstance(t, torch.Tensor)]
    return [
        [(id(t), t.untyped_storage()._cdata, t._version) for t in tensors],
        [(node.name, evaluate.fused_limits(node)) for node in module.graph.nodes],
    ]
