"""Time one lowering of a case, and calls of the program that it makes."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import gc
import time
from collections.abc import Iterator
from typing import Any

from harness.probe import cell
from harness.probe.authoring.calls import Runner
from harness.probe.authoring.cases import Example
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.channel import Channel
from harness.probe.flows import meta
from harness.probe.flows.trial import Trial
from harness.probe.protocol import TimeCase
from harness.probe.replay import shipped

# Calls are timed in batches. A batch is long enough to measure, and short enough that many of
# them run undisturbed on a busy machine.
_BATCH_SECONDS = 0.002
_FEWEST_CALLS = 4  # So that a batch also holds the cost of work that only some calls do.
_FEWEST_BATCHES = 3
_CALLING_SECONDS = 0.2
_SLOW_CALL_SECONDS = 0.05


def time_case(request: TimeCase, channel: Channel) -> None:
    if request.case.flow == SHIPPED:  # It was lowered elsewhere.
        trial, _, loaded = shipped.load(request.case, channel)
        with trial.stage("run"):
            trial.measure("latency", _latency(loaded, trial.example))
        return
    built, flow = cell.begin(request.case, channel)
    # Messages to another process would take longer than the program.
    flow = dataclasses.replace(flow, fresh_process=False)
    trial = _TimedTrial(built.example, channel, built.seed)
    cell.run_eager(trial, flow)
    with meta.device_of(flow):
        trial.begin("lower")
        start = clock()
        runner = flow.runner(trial)
        trial.measure("lowering_time", clock() - start - trial.left_out)
        if request.latency and runner:
            with trial.stage("run"):
                trial.measure("latency", _latency(runner, trial.example))


def clock() -> float:
    """Give the time in seconds, less what this thread has spent waiting for a free core.

    Only Linux reports that wait. Sleeping, reading and waiting for other threads all count.
    """
    while True:
        waited, now = _waited(), time.perf_counter()
        if _waited() == waited:
            return now - waited


def _waited() -> float:
    try:
        with open("/proc/thread-self/schedstat", "rb", buffering=0) as file:
            return int(file.read(100).split()[1]) / 1e9
    except (OSError, IndexError, ValueError):
        return 0.0


class _TimedTrial(Trial):
    """A trial that adds up, in `left_out`, the time for loading and for inspecting graphs."""

    left_out = 0.0

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        with super().stage(name), self._leaving_out(name == "load"):
            yield

    def observe(self, name: str, program: Any, *further: Any) -> None:
        with self._leaving_out(True):
            super().observe(name, program, *further)

    @contextlib.contextmanager
    def _leaving_out(self, applies: bool) -> Iterator[None]:
        before, start = self.left_out, clock()
        yield
        if applies:
            self.left_out = before + clock() - start


def _latency(runner: Runner, example: Example) -> float:
    """Give the mean time of a call in the fastest batch, since noise only ever adds time."""
    import torch

    def batch(calls: int) -> float:
        method, args, kwargs = copy.deepcopy(example.all_calls[0])
        further = [] if method == "forward" else [method]
        start = clock()
        for _ in range(calls):
            runner(args, kwargs, *further)
        return (clock() - start) / calls

    gc.freeze()  # A collection must not walk all that the lowering has left behind.
    with torch.no_grad():
        batch(1)  # The first call may set things up.
        calls = 1 if batch(1) > _SLOW_CALL_SECONDS else _FEWEST_CALLS
        while (first := batch(calls)) * calls < _BATCH_SECONDS:
            calls *= 2
        batches = [first]
        while len(batches) < _FEWEST_BATCHES or sum(batches) * calls < _CALLING_SECONDS:
            batches.append(batch(calls))
    return min(batches)
