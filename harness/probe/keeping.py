"""Keep a program for a replay: a zip of its files, its inputs and the outputs that it must give."""

from __future__ import annotations

import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import torch

from harness.probe.authoring.calls import Call, Place, Reference, buffers_of
from harness.probe.authoring.cases import Example
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.fresh_process import in_plain_containers
from harness.probe.flows.trial import Trial
from harness.probe.protocol import FileKept, RunCase

Members = Mapping[str, tuple[Trial, Place | None]]
"""The cases in a program, by name. Those of a pack have a place in it."""

_CONTENTS = "contents"
_CHUNK = 2**20


@dataclass(frozen=True)
class Expected:
    """What one case did where it was lowered. `other_runs` show how far rounding moves it."""

    example: Example
    eager: list[Call]
    reference: Reference | None
    other_runs: list[list[Call]]
    place: Place | None


def keeping(flow: Flow, request: RunCase, members: Members | None = None) -> Flow:
    """Give the flow that also keeps its file, if the request asks for that.

    The file is kept before it is loaded, so that it outlasts a crash of the runtime.
    """

    def lower(whole: Trial) -> Any:
        stored, trials = flow.lower(whole), members or {request.case: (whole, None)}
        with whole.stage("keep"):
            try:
                cases = {name: _expected(whole, *member) for name, member in trials.items()}
                example = _without_module(whole.example)
                reply = FileKept(_write(stored, example, cases, Path(str(request.keep))))
            except Exception as error:  # The cell has not failed, and its replay will say why.
                reply = FileKept(None, f"{type(error).__name__}: {error}")
        for trial, _ in trials.values():
            trial.channel.send(reply)
        return stored

    return replace(flow, lower=lower) if request.keep else flow


def read(path: Path) -> tuple[Stored, Example, dict[str, Expected]]:
    """Unpack a kept program into the working directory, and give it with its inputs and cases."""
    with zipfile.ZipFile(path) as archive:
        contents = io.BytesIO(archive.read(_CONTENTS))
        names, details, example, cases = torch.load(contents, weights_only=False)
        program, data = (name and Path(archive.extract(name)) for name in names)
    return Stored(program, data, details), example, cases


def _write(stored: Stored, example: Example, cases: dict[str, Expected], folder: Path) -> str:
    """Write a kept program into `folder`, and give its name, which is the hash of its content."""
    contents, paths = io.BytesIO(), (stored.path, stored.data)
    # Names are kept as text, since a pickled `Path` does not load in every Python.
    torch.save(([path and path.name for path in paths], stored.details, example, cases), contents)
    contents.seek(0)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft, sha = Path(scratch, "draft"), hashlib.sha256()
        with zipfile.ZipFile(draft, "w") as archive:
            _add(archive, _CONTENTS, contents)
            for path in filter(None, paths):
                with path.open("rb") as stream:
                    _add(archive, path.name, stream)
        with draft.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                sha.update(chunk)
        os.replace(draft, folder / sha.hexdigest())
    return sha.hexdigest()


def _add(archive: zipfile.ZipFile, name: str, source: IO[bytes]) -> None:
    # A bare ZipInfo has a fixed date, so the same content always gets the same name.
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as target:
        shutil.copyfileobj(source, target, _CHUNK)


def _expected(whole: Trial, trial: Trial, place: Place | None) -> Expected:
    reference = whole.reference.part(place) if whole.reference and place else whole.reference
    example = _without_module(trial.example)
    return Expected(example, trial.eager, reference, _other_runs(trial), place)


def _other_runs(trial: Trial) -> list[list[Call]]:
    """Make the runs that show how far rounding moves a case, since a replay has no module."""
    example, leaves = trial.example, [x for call in trial.eager for x in call.outputs + call.inputs]
    has_tensors = any(isinstance(leaf, torch.Tensor) for leaf in leaves)
    if not (has_tensors and example.check_values):
        return []
    from harness.probe.checks import rounding

    return rounding.other_runs(example, trial.seed)


@dataclass(frozen=True)
class _Buffers:
    """A module reduced to what a comparison reads of it: the first value of each buffer."""

    buffers: dict[str, Any]

    def named_buffers(self) -> Any:
        return self.buffers.items()


def _without_module(example: Example) -> Example:
    """Reduce an example to what calls a program and judges it. The rest belongs to this pin."""
    bare = Example(
        _Buffers(buffers_of(example.module)),
        in_plain_containers(example.args),
        kwargs=in_plain_containers(example.kwargs),
        more_args=in_plain_containers(list(example.more_args)),
        atol=example.atol,
        rtol=example.rtol,
        min_snr_db=example.min_snr_db,
        check_values=example.check_values,
        outputs=example.outputs,
    )
    # The constructor would look for these methods on the module.
    object.__setattr__(bare, "calls", in_plain_containers(list(example.calls)))
    return bare
