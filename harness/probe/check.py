"""`harness.check`: take one example through a flow in the caller's own process."""

from __future__ import annotations

import contextlib
import os
import random
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from harness.probe.authoring.cases import Example, Skip, Unsuited
from harness.probe.authoring.shipped import OWN
from harness.probe.channel import Channel
from harness.probe.failure import Mismatch, describe
from harness.probe.flows import registry
from harness.probe.flows.flow import Flow
from harness.probe.flows.trial import Trial

# torch's settings, each as its getter and its setter.
_SETTINGS = (
    ("get_rng_state", "set_rng_state"),
    ("is_grad_enabled", "set_grad_enabled"),
    ("get_default_dtype", "set_default_dtype"),
    ("get_num_threads", "set_num_threads"),
    ("get_deterministic_debug_mode", "set_deterministic_debug_mode"),
    ("get_float32_matmul_precision", "set_float32_matmul_precision"),
)


def check(example: Example, flow: str | os.PathLike[str] | Flow | None = None) -> None:
    """Check an example as a cell does, with the torch and executorch that are installed here.

    Raise `AssertionError` where the cell would fail, and `unittest.SkipTest` where it would be
    skipped. `flow` is a built-in flow's name, a flow's file or a `Flow`. The default is `own` for
    an example with `lower`, and else the first of its `flows`, or `xnnpack`.
    """
    __tracebackhide__ = True  # pytest then shows the caller's line.
    if not isinstance(example, Example):
        raise TypeError(f"check takes an Example, not {type(example).__name__}")
    from harness.probe import cell, culprit

    chosen, trial = _choose(example, flow), Trial(example, Channel())
    try:
        with _in_an_empty_folder(), _keeping_settings():
            trial.begin("build")
            cell.require_release(chosen)
            trial.example = cell.suited(example, chosen)
            cell.carry_out(trial, chosen)
    except Unsuited as unsuited:
        raise ValueError(f"{unsuited}; choose another flow") from None
    except Skip as skipping:
        from unittest import SkipTest

        raise SkipTest(str(skipping)) from None
    except Exception as error:
        failed, named = describe(error), None
        with contextlib.suppress(Exception):
            named = culprit.from_error(error, trial)
        lines = [f"{trial.current_stage}: {failed.exception}", failed.message]
        lines += [f"culprit: {named}"] if named else []
        raise AssertionError("\n".join(lines)) from (None if isinstance(error, Mismatch) else error)


def _choose(example: Example, flow: str | os.PathLike[str] | Flow | None) -> Flow:
    if flow is None:
        flow = OWN if example.lower else (example.flows or ["xnnpack"])[0]
    if not isinstance(flow, Flow):
        name, known = os.fspath(flow), registry.built_in_flows()
        if not (name in known or (name.endswith(".py") and Path(name).is_file())):
            raise ValueError(f"there is no flow {name!r}; use {', '.join(known)} or a flow's file")
        flow = registry.find(name if name in known else os.path.abspath(name))
    if example.lower and flow.name != OWN:
        raise ValueError(f"an example with lower has only the flow {OWN}; leave out flow")
    if flow.name == OWN and not example.lower:
        raise ValueError(f"the flow {OWN} is for an example with lower; choose another flow")
    # The caller may have started threads, and a fork of such a process can deadlock.
    return replace(flow, fresh_process=False, name=flow.name or "given")


@contextlib.contextmanager
def _in_an_empty_folder() -> Iterator[None]:
    """Work in a folder that takes temporary files too, as an attempt does, and then delete it."""
    home, temporary, variables = os.getcwd(), tempfile.tempdir, dict(os.environ)
    search = list(sys.path)
    with tempfile.TemporaryDirectory() as folder:
        sys.path[:] = map(os.path.abspath, search)  # `python -c` puts "" there.
        os.chdir(folder)
        tempfile.tempdir = folder
        try:
            yield
        finally:
            os.chdir(home)
            tempfile.tempdir, sys.path[:] = temporary, search
            for name in os.environ.keys() - variables.keys():
                if folder in os.environ[name]:  # torch notes where it has made its cache.
                    del os.environ[name]


@contextlib.contextmanager
def _keeping_settings() -> Iterator[None]:
    """Put back the random generators, which each call seeds, and what a lowering may have set."""
    import torch

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        if numpy := sys.modules.get("numpy"):
            stack.callback(numpy.random.set_state, numpy.random.get_state())
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())
        for getter, setter in _SETTINGS:
            stack.callback(getattr(torch, setter), getattr(torch, getter)())
        yield
