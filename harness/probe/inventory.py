"""Requests that run no case: what a pin really loads, and which cases a suite has on it."""

from __future__ import annotations

import importlib.metadata
import platform
import sys

from harness.probe import compat
from harness.probe.authoring import suites
from harness.probe.authoring.calls import seed_everything
from harness.probe.authoring.cases import all_cases
from harness.probe.authoring.own_flows import own_flows
from harness.probe.channel import Channel
from harness.probe.flows import registry
from harness.probe.flows.trial import tiny_trial
from harness.probe.protocol import (
    CasesListed,
    DescribePin,
    ListCases,
    LoadRuntime,
    PinDescribed,
    RuntimeLoaded,
)


def describe_pin(request: DescribePin, channel: Channel) -> None:
    found = {name: about for name in ("torch", "executorch") if (about := compat.identify(name))}
    # Importing setuptools puts the packages that it vendors on the path.
    folders = [folder for folder in reversed(sys.path) if not folder.endswith("_vendor")]
    installed = {
        (package.metadata["Name"] or "").lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions(path=folders)
    }
    described = PinDescribed(
        python=platform.python_version(),
        loaded={name: about.version for name, about in found.items()},
        paths={name: about.path for name, about in found.items()},
        wheel_commits={name: about.commit for name, about in found.items() if about.commit},
        packages={name: version for name, version in sorted(installed.items()) if name and version},
        core_operators=_core_operators(),
    )
    channel.send(described)


def list_cases(request: ListCases, channel: Channel) -> None:
    seed_everything(request.seed)  # As for a cell, since parameters may be drawn at random.
    before = set(sys.modules)
    suites.load(request.suite, request.root)
    if not (cases := all_cases()):
        raise LookupError("the file defines no @case; if it is shared code, start its name with _")
    flows = own_flows(cases, set(sys.modules) - before, request.root, request.seed)
    channel.send(CasesListed([case.name for case in cases], flows=flows))


def load_runtime(request: LoadRuntime, channel: Channel) -> None:
    registry.find("portable").runner(tiny_trial(channel))
    channel.send(RuntimeLoaded())


def _core_operators() -> list[str]:
    import torch

    if not hasattr(torch, "Tag"):
        return []
    names = [name for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::")]
    found = []
    for name in names:
        packet, _, overload = name.removeprefix("aten::").partition(".")
        operator = getattr(getattr(torch.ops.aten, packet, None), overload or "default", None)
        if torch.Tag.core in getattr(operator, "tags", ()):
            found.append(f"aten.{packet}.{overload or 'default'}")
    return sorted(found)
