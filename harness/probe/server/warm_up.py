"""The steps that a server can take once, so that its children need not.

A step pays for imports and first-use caches, and runs nothing of a suite's. None loads the
runtime, whose thread pool would not survive a fork.
"""

from __future__ import annotations

import gc
import importlib
import os
import sys
import threading
import time
from typing import Any

from harness.probe import compat
from harness.probe.checks import deprecations


def take(step: str) -> None:
    """Take `torch`, `edge`, `xnnpack`, `pt2e` or `import:MODULE`. Raise if forking is unsafe."""
    deprecations.watch()
    gc.disable()  # Imports make no garbage worth the search.
    kind, _, argument = step.partition(":")
    if kind == "import":
        importlib.import_module(argument)
    elif kind == "pt2e":
        compat.pt2e()
    else:
        _lower_something(kind)
    for thread in threading.enumerate():
        if thread.name == "tqdm_monitor":  # Decomposing starts one; a child can start its own.
            thread.exit()  # type: ignore[attr-defined]
    gc.freeze()  # A child's collector would otherwise touch, and so copy, every shared page.
    gc.enable()
    deadline = time.monotonic() + 10  # A thread that was joined takes a moment to leave the list.
    while sys.platform == "linux" and len(os.listdir("/proc/self/task")) > 1:
        if time.monotonic() > deadline:
            raise RuntimeError(f"{step} left threads running, which would deadlock a forked child")
        time.sleep(0.01)


def _lower_something(step: str) -> None:
    import torch

    from harness.probe import cell
    from harness.probe.flows import built_in as flows

    cell.seed_everything(0)
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.ReLU())
    exported: Any = torch.export.export(module, (torch.ones(1, 2),))
    if step == "torch":
        exported.run_decompositions().module()
    else:
        lower = {"edge": flows.to_edge, "xnnpack": flows.to_xnnpack}[step]
        compat.to_executorch(lower(exported))
