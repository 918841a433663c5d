"""`aoti`: compile with AOTInductor, and load the package."""

from __future__ import annotations

from pathlib import Path

from harness.probe.authoring.calls import Runner, runner_of
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial


def _lower(trial: Trial) -> Stored:
    exported = trial.export()
    with trial.stage("compile"):
        trial.quote(
            "from torch._inductor import aoti_compile_and_package, aoti_load_package",
            "package = aoti_compile_and_package(exported)",
        )
        trial.quote("module = aoti_load_package(package)", stage="load")
        from torch._inductor import aoti_compile_and_package

        path = str(Path("program.pt2").absolute())
        return Stored(Path(aoti_compile_and_package(exported, package_path=path)))


def _load(stored: Stored) -> Runner:
    from torch._inductor import aoti_load_package

    return runner_of(aoti_load_package(str(stored.path)))


FLOWS = [
    Flow(
        _lower,
        name="aoti",
        load=_load,
        runtime="torch",
        since={"torch": "2.6"},
        packs=True,
        script=True,
        preload=("torch._inductor.compile_fx",),
        timeout=1200,
        compiles=True,
    )
]
