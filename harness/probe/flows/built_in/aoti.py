"""`aoti`: compile with AOTInductor, and load the package."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from harness.probe.authoring.calls import Runner, runner_of
from harness.probe.flows.definition import (
    Definition,
    Line,
    Recipe,
    Stored,
)
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Traits


def _compile(trial: Trial, exported: Any) -> Stored:
    with trial.stage("compile"):
        from torch._inductor import aoti_compile_and_package

        path = str(Path("program.pt2").absolute())
        return Stored(Path(aoti_compile_and_package(exported, package_path=path)))


def _run(stored: Stored) -> Runner:
    from torch._inductor import aoti_load_package

    return runner_of(aoti_load_package(str(stored.path)))


def _lines(traits: Traits) -> list[Line]:
    imports = ("from torch._inductor import aoti_compile_and_package, aoti_load_package",)
    return [
        Line("compile", "package = aoti_compile_and_package(exported)", imports),
        Line("load", "module = aoti_load_package(package)"),
    ]


FLOWS = [
    Definition(
        name="aoti",
        lower=Trial.export,
        store=_compile,
        run=_run,
        recipe=Recipe(_lines, "module", flat=False),
        warm_up=("flow:aten", "import:torch._inductor.compile_fx"),
        timeout=1200,
        compiles=True,
        runtime="torch",
        since={"torch": "2.6"},
    )
]
