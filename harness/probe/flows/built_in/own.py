"""`own`: the case's own `lower` makes the `.pte` file, and the file says how to run it."""

from __future__ import annotations

import contextlib
import os
import shutil
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from harness.probe.authoring.shipped import OWN
from harness.probe.authoring.validation import METHODS
from harness.probe.failure import Mismatch, frames_of
from harness.probe.flows import pte, pte_file, pte_plans
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.trial import Trial
from harness.probe.protocol import Glimpsed, GraphMade

# A stage, the packages that do its work, and the functions through which it is entered, if not all.
_ENTRIES = (
    ("decompose", ("torch.export.",), ("run_decompositions",)),
    ("export", ("torch.export.", "torch._export.", "torch._dynamo."), ()),
    ("quantize", ("torchao.", "torch.ao."), ()),
    ("edge", ("executorch.exir.",), ("to_edge", "transform", "to_backend")),
    ("program", ("executorch.exir.",), ("to_executorch", "buffer", "write_", "save")),
)
_DEFAULT_DATA = "_default_external_constant.ptd"
_COARSEST_FILE_TIME = 2  # In seconds.


def stage_of(error: BaseException) -> str:
    """Name the stage in which a case's `lower` raised, or give "lower" for its own code.

    The outermost step decides, since quantising and `to_edge` export graphs themselves.
    """
    return next(filter(None, map(_entered_by, frames_of(error))), "lower")


def _entered_by(frame: FrameType) -> str | None:
    module, function = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_name
    for stage, packages, functions in _ENTRIES:
        if module.startswith(packages) and function.startswith(functions or ""):
            return stage
    return None


@contextlib.contextmanager
def _showing_stages(trial: Trial) -> Iterator[None]:
    """Look at this thread's stack each second, and report the stage that it has entered."""
    ended, lowering = threading.Event(), threading.get_ident()

    def follow() -> None:
        while not ended.wait(1):
            frames = [frame for frame, _ in traceback.walk_stack(sys._current_frames()[lowering])]
            if stage := next(filter(None, map(_entered_by, reversed(frames))), None):
                trial.channel.send(Glimpsed(stage))

    (thread := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def _lower(trial: Trial) -> Stored:
    path = Path("program.pte").absolute()
    began, made = time.time(), _call(trial)
    with trial.stage("program"):
        if hasattr(made, "to_executorch"):
            made = trial.execute("lowered = lowered.to_executorch()", lowered=made)["lowered"]
        _write(trial, made, path)
        if not pte_file.is_whole(path):
            raise Mismatch("foreign file", "what lower returned is not a whole .pte file")
        _require_new(made, began)
        with pte_file.mapped(path) as file:
            trial.observe_file(file)
        plans = pte_plans.read(path)
        _require_methods(trial, list(plans))
        programs = {name: made.exported_program(name) for name in getattr(made, "methods", ())}
        _observe(trial, programs, plans)
    missing = pte.missing_backends(trial, path)
    is_path = isinstance(made, (str, os.PathLike))
    data = _data_beside(trial, Path(made)) if is_path else pte.store_data(trial, made, not missing)
    if missing:
        return Stored(path, data, missing_backends=missing)
    called = {name: plans[name] for name in trial.example.method_names}
    mutated = {name: plan.mutated_inputs for name, plan in called.items()}
    shared = pte_plans.share_state(plans.values()) and len(called) > 1
    return pte.runnable(trial, Stored(path, data), programs, mutated, shared)


def _call(trial: Trial) -> Any:
    """Call the case's `lower` on copies, since it may quantise or run the module in place."""
    example = trial.example
    assert example.lower is not None
    with trial.stage("lower"):
        module, args, _ = trial.fresh()
        trial.quote("lowered = lower(*copy.deepcopy((model, inputs)))")
        try:
            with _showing_stages(trial):
                made = example.lower(module, None if example.args is None else args)
        except Exception as error:
            trial.begin(stage_of(error))
            raise
        trial.copies.clear()
        if not (isinstance(made, (bytes, bytearray, str, os.PathLike)) or _manages(made)):
            raise TypeError(
                "lower must return the .pte file as bytes, a path or a program manager, "
                f"not {type(made).__name__}"
            )
    return made


def _manages(made: Any) -> bool:
    return hasattr(made, "buffer") or hasattr(made, "to_executorch")


def _write(trial: Trial, made: Any, path: Path) -> None:
    """Put the program that `lower` gave at `path`."""
    if not isinstance(made, (str, os.PathLike)):
        trial.quote(f'Path("repro.pte").write_bytes(lowered{".buffer" * _manages(made)})')
        path.write_bytes(made.buffer if _manages(made) else made)
    elif Path(made).is_file():
        trial.quote('Path("repro.pte").write_bytes(Path(lowered).read_bytes())')
        _copy(Path(made), path)
    else:
        raise Mismatch("missing file", f"lower returned the path {made}, where there is no file")


def _require_new(made: Any, began: float) -> None:
    """Refuse a file that `lower` only found, since another pin may have made it."""
    is_path = isinstance(made, (str, os.PathLike))
    if is_path and os.stat(made).st_ctime < began - _COARSEST_FILE_TIME:
        raise Mismatch(
            "old file",
            f"lower returned {made} without writing it, so this pin did not make that program; "
            "let lower export every time, or test a file that you already have with Shipped",
        )


def _data_beside(trial: Trial, source: Path) -> Path | None:
    """Copy the file of weights that lies beside a program, if there is one."""
    for weights in (source.with_suffix(".ptd"), source.with_name(_DEFAULT_DATA)):
        if weights.is_file():
            name = weights.name
            beside = f"Path(lowered).with_name({name!r})"
            trial.quote(f"Path({name!r}).write_bytes({beside}.read_bytes())")
            trial.measure("data_size", weights.stat().st_size)
            return _copy(weights, Path(name).absolute())
    return None


def _copy(source: Path, target: Path) -> Path:
    with contextlib.suppress(shutil.SameFileError):
        shutil.copyfile(source, target)
    return target


def _require_methods(trial: Trial, present: list[str]) -> None:
    for name in (*trial.example.method_names, *(trial.example.constant_methods or ())):
        if name not in present:
            message = f"the program that lower made has no method {name}, only {', '.join(present)}"
            raise Mismatch("missing method", message)


def _observe(trial: Trial, programs: dict[str, Any], plans: dict[str, pte_plans.Plan]) -> None:
    """Record the figures that budgets read. Only a manager knows the operators in a delegate."""
    from harness.probe.checks import graphs

    example = trial.example
    operators = sum((plan.operators for plan in plans.values()), Counter[str]())
    counts = [*map(graphs.delegated, programs.values())] or [p.delegated for p in plans.values()]
    delegated = dict(sum(counts, Counter[str]()))
    trial.channel.send(GraphMade("program", dict(sorted(operators.items())), delegated))
    trial.measure("planned_memory", sum(sum(plan.arenas) for plan in plans.values()))
    if check := example.checks.get("program"):
        if not programs:
            raise TypeError("checks needs a graph; let lower return its program manager")
        first = example.method_names[0]
        trial.quote(f'checks["program"](lowered.exported_program({first!r}))')
        check(programs[first])


FLOWS = [
    Flow(
        _lower,
        name=OWN,
        load=pte.load,
        runtime="executorch",
        honours=METHODS,
        script=True,
        warm_up=["portable"],
        timeout=1200,
    )
]
