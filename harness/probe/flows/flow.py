"""`Flow`, with which the built-in flows and those of users are both written."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, Literal

from harness.probe.authoring.calls import Runner
from harness.probe.authoring.cases import OPTIONS
from harness.probe.flows.fresh_process import FreshProcess
from harness.probe.flows.trial import Trial
from harness.probe.protocol import NotRun

TORCH_STEPS = ("flow:aten",)
"""The warm-up of a server that has torch, and nothing of executorch."""


@dataclass(frozen=True)
class Stored:
    """A program's file, with all else that loading it takes, since that may be on another pin.

    `data` is a file of weights that the program refers to. `details` are plain values. With
    `missing_backends`, which the program needs and the runtime lacks, it is not loaded.
    """

    path: Path
    data: Path | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    missing_backends: Sequence[str] = ()

    def __post_init__(self) -> None:
        if not (isinstance(self.path, Path) and isinstance(self.data, Path | None)):
            raise TypeError('Stored takes its files as paths, such as Path("model.bin")')


@dataclass(frozen=True)
class Flow:
    """A way to lower a case and run the result.

    `lower` takes a trial through its stages. It returns a `Runner`, or else a program from which
    `load` makes one. With `runtime`, the package that loads it, that program is a `Stored` file,
    which other pins can replay. `fresh_process` loads it in a process that did not lower it.
    `runs=False` is for a program that this host cannot run: its cells end as `lowered`.

    `tolerances` replace the default ones, by the name of a dtype. `since` gives, by package, the
    first release that had this way at all. `tensors` says which the flow works on: a case on meta
    tensors is skipped by a "real" flow, and every case is moved to them for a "meta" one.
    `keeps_layout=False` is for a runtime whose outputs have no strides of their own. `honours` has
    the options of an `Example` that `lower` applies: a case that gives any other is skipped.

    `packs` lets many cases be lowered as one program. `script` says that `lower` quotes its steps,
    for `repro --script`. A server lowers a tiny module in each flow of `warm_up` before it forks.
    `compiles` says that results depend on the C++ compiler.

    `operators` is called in the pin, and names the ATen operators that the backend supports, such
    as "aten.add.Tensor". `sources` are the paths of executorch that the flow exists to test.
    `static` says that its backend has no dynamic sizes, and `delegates=False` that there is none.
    """

    lower: Callable[[Trial], Any]
    tolerances: Mapping[str, float] = field(default_factory=dict)
    _: KW_ONLY
    load: Callable[[Any], Runner] | None = None
    runtime: str | None = None
    fresh_process: bool = False
    runs: bool = True
    since: Mapping[str, str] = field(default_factory=dict)
    tensors: Literal["real", "meta", "either"] = "real"
    keeps_layout: bool = True
    honours: Sequence[str] = ()
    packs: bool = False
    script: bool = False
    warm_up: Sequence[str] = ()
    timeout: float = 300.0
    compiles: bool = False
    operators: Callable[[], Collection[str]] | None = None
    sources: Sequence[str] = ()
    static: bool = False
    delegates: bool = True

    # For a user's flow, the harness takes these from its file and from the `needs` in it.
    name: str = ""
    file: Path | None = None
    packages: tuple[str, ...] = ()
    preload: tuple[str, ...] = ()
    data: tuple[Path, ...] = ()

    def __post_init__(self) -> None:
        if self.tensors not in ("real", "meta", "either"):
            raise ValueError(f'tensors is {self.tensors!r}; use "real", "meta" or "either"')
        if isinstance(self.honours, str) or not set(self.honours) <= set(OPTIONS):
            raise ValueError(f"honours is {self.honours!r}; list some of {', '.join(OPTIONS)}")
        for name in self.tolerances:
            if not re.fullmatch(r"(b?float|complex)\d\w*", str(name)):
                raise ValueError(f'tolerances: no dtype {name!r}; name one such as "float32"')
        for package, version in self.since.items():
            if not (isinstance(version, str) and version[:1].isdigit()):
                raise TypeError(f'since: write the version of {package} as a string, e.g. "2.10"')
        if (self.runtime or self.fresh_process) and not self.load:
            raise TypeError("runtime and fresh_process need load, a function that gives the runner")
        if self.load and not self.runs:
            raise TypeError("with runs=False nothing is loaded; leave out load")
        if isinstance(self.sources, str):
            raise TypeError(f"sources is a list of folders; write [{self.sources!r}]")

    @property
    def address(self) -> str:
        """The text by which a request names this flow: its file, or else its name."""
        return str(self.file or self.name)

    @property
    def steps(self) -> tuple[str, ...]:
        """The warm-up steps of the server that this flow's attempts are forked from."""
        flows = (f"flow:{self.address if name == self.name else name}" for name in self.warm_up)
        return (*TORCH_STEPS, *flows, *(f"import:{module}" for module in self.preload))

    def is_meant_for(self, path: str) -> bool:
        """Say whether a file of executorch's repository is in one of this flow's `sources`."""
        return any(f"{path}/".startswith(f"{source}/") for source in self.sources)

    def runner(self, trial: Trial) -> Runner | None:
        """Lower the trial's case and load the program, and give the function that calls it.

        Where this host cannot run the program, report that and give None.
        """
        load = FreshProcess(self.load).load if self.load and self.fresh_process else self.load
        made = self.lower(trial)
        if self.runtime and not isinstance(made, Stored):
            raise TypeError(f"with runtime, lower must return a Stored, not {type(made).__name__}")
        missing = list(made.missing_backends) if isinstance(made, Stored) else []
        if missing or not self.runs:
            trial.channel.send(NotRun(missing))
            return None
        if load:
            with trial.stage("load"):
                made = load(made)
        if not callable(made):
            kind = type(made).__name__
            raise TypeError(f"a flow must return a function of (args, kwargs), not {kind}")
        runner: Runner = made
        return runner
