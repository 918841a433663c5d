"""The steps that a server can take once, so that its children need not.

A step pays for imports and first-use caches, and runs nothing of a suite's. None loads the
runtime, whose thread pool would not survive a fork.
"""

from __future__ import annotations

import contextlib
import ctypes
import gc
import importlib
import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path

from harness.probe import reads
from harness.probe.authoring.calls import seed_everything
from harness.probe.authoring.cases import Skip
from harness.probe.channel import Channel
from harness.probe.checks import deprecations
from harness.probe.flows import registry
from harness.probe.flows.trial import tiny_trial

_MADV_COLLAPSE = 25


def take(step: str) -> None:
    """Take one warm-up step, so that this server's children start with its work done.

    `flow:NAME` and `flow:FILE` lower a tiny model, `import:MODULE` imports a module, and
    `compact` makes forks cheap.
    """
    if step == "compact":
        _compact()
        return
    deprecations.watch()
    kind, _, name = step.partition(":")
    gc.disable()  # Imports make no garbage worth the search.
    try:
        importlib.import_module(name) if kind == "import" else _lower_something(name)
    finally:
        gc.freeze()  # A child's collector would otherwise touch, and so copy, every shared page.
        gc.enable()
    reads.sets()  # Written once here, and not by every child.


def check_threads(step: str) -> None:
    """Raise if a warm-up step has left threads running, which makes it unsafe to fork."""
    for thread in threading.enumerate():
        if thread.name == "tqdm_monitor":  # Decomposing starts one; a child can start its own.
            thread.exit()  # type: ignore[attr-defined]
    deadline = time.monotonic() + 10  # A thread that was joined takes a moment to leave the list.
    while sys.platform == "linux" and len(os.listdir("/proc/self/task")) > 1:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{step} left threads running, which would deadlock a forked child")
        time.sleep(0.01)


def _compact() -> None:
    """Have Linux move this process's heap to huge pages, for which a fork copies few tables."""
    maps = Path("/proc/self/maps").read_text() if sys.platform == "linux" else ""
    for bounds in re.findall(r"^(\w+)-(\w+) rw-p \w+ \S+ 0 ", maps, re.MULTILINE):
        start, end = (int(bound, 16) for bound in bounds)
        ctypes.CDLL(None).madvise(*map(ctypes.c_size_t, (start, end - start, _MADV_COLLAPSE)))


def _lower_something(flow: str) -> None:
    for module in ("cell", "pack"):
        importlib.import_module(f"harness.probe.{module}")
    seed_everything(0)
    home = os.getcwd()
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(Skip):
        os.chdir(folder)  # A flow writes its file into the working directory.
        try:
            registry.find(flow).lower(tiny_trial(Channel()))
        finally:
            os.chdir(home)
