"""Jobs that look but run nothing: what a pin really loads, and which cases a suite has on it."""

from __future__ import annotations

import importlib.metadata
import platform
import sys
from typing import Any

from harness.probe import compat
from harness.probe.authoring import suites
from harness.probe.channel import Channel


def describe_pin(job: dict[str, Any], channel: Channel) -> None:
    found = {name: compat.identify(name) for name in ("torch", "executorch")}
    # Importing setuptools puts the packages that it vendors on the path.
    folders = [folder for folder in reversed(sys.path) if not folder.endswith("_vendor")]
    installed = {
        (package.metadata["Name"] or "").lower().replace("_", "-"): package.version
        for package in importlib.metadata.distributions(path=folders)
    }
    channel.send(
        python=platform.python_version(),
        loaded={name: about.version for name, about in found.items() if about},
        paths={name: about.path for name, about in found.items() if about},
        wheel_commits={
            name: about.commit for name, about in found.items() if about and about.commit
        },
        packages={name: version for name, version in sorted(installed.items()) if name and version},
    )


def list_cases(job: dict[str, Any], channel: Channel) -> None:
    from harness.probe.authoring.calls import seed_everything

    seed_everything(job["seed"])  # As for a cell, since parameters may be drawn at random.
    cases = suites.load(job["suite"], job["root"])
    if not cases:
        raise LookupError("the file defines no @case; if it is shared code, start its name with _")
    channel.send(cases=[case.name for case in cases])
