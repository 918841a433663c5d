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

from harness.probe.authoring.calls import buffers_of
from harness.probe.authoring.cases import Example
from harness.probe.channel import Channel
from harness.probe.checks import constants, frozen_draws, standard
from harness.probe.flows.flow import Flow, Stored
from harness.probe.flows.fresh_process import in_plain_containers
from harness.probe.flows.trial import Trial
from harness.probe.protocol import FileKept, RunCase

_CONTENTS = "contents"
_CHUNK = 2**20


def keeping(flow: Flow, request: RunCase, members: Mapping[str, Trial] | None = None) -> Flow:
    """Give the flow that also keeps its file, if the request asks for that.

    The file is kept before it is loaded, so that it outlasts a crash of the runtime.
    `members` are the cases of a pack, by name.
    """

    def lower(whole: Trial) -> Any:
        stored, trials = flow.lower(whole), members or {request.case: whole}
        if isinstance(stored, Stored) and stored.missing_backends:
            return stored  # Only a file that passes is replayed.
        with whole.stage("keep"):
            try:
                cases = {name: _kept(whole, trial) for name, trial in trials.items()}
                example = _without_module(whole.example)
                reply = FileKept(_write(stored, example, cases, Path(str(request.keep))))
            except Exception as error:  # The cell has not failed, and its replay will say why.
                reply = FileKept(None, f"{type(error).__name__}: {error}")
        for trial in trials.values():
            trial.channel.send(reply)
        return stored

    return replace(flow, lower=lower) if request.keep else flow


def read(path: Path) -> tuple[Stored, Example, dict[str, Trial]]:
    """Unpack a kept program into the working directory, and give it with its inputs and cases."""
    with zipfile.ZipFile(path) as archive:
        contents = io.BytesIO(archive.read(_CONTENTS))
        names, details, example, cases = torch.load(contents, weights_only=False)
        program, data = (name and Path(archive.extract(name)) for name in names)
    return Stored(program, data, details), example, cases


def _write(stored: Stored, example: Example, cases: dict[str, Trial], folder: Path) -> str:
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


def _kept(whole: Trial, trial: Trial) -> Trial:
    """Copy what a replay needs of a case's trial. It has no module, and so can run nothing."""
    kept, place = Trial(_without_module(trial.example), Channel()), trial.place
    kept.eager, kept.place = trial.eager, place
    kept.reference = whole.reference.part(place) if whole.reference and place else whole.reference
    rounds = trial.example.check_values and any(call.has_tensors for call in trial.eager)
    kept.other_runs = trial.other_runs if rounds else []
    kept.draws_anew = bool(frozen_draws.equal_calls(trial)) and trial.draws_anew
    return kept


@dataclass(frozen=True)
class _Buffers:
    """A module reduced to what a comparison reads of it: the first value of each buffer."""

    buffers: dict[str, Any]

    def named_buffers(self) -> Any:
        return self.buffers.items()


def _without_module(example: Example) -> Example:
    """Reduce an example to what calls a program and judges it. The rest belongs to this pin."""
    return Example(
        _Buffers(buffers_of(example.module)),
        in_plain_containers(example.args),
        kwargs=in_plain_containers(example.kwargs),
        more_args=in_plain_containers(list(example.more_args)),
        atol=example.atol,
        rtol=example.rtol,
        min_snr_db=example.min_snr_db,
        check_values=example.check_values,
        outputs=example.outputs,
        calls=in_plain_containers(list(example.calls)),
        constant_methods=constants.as_stored(example),
        expected=standard.expected_outputs(example),
        lower=example.lower and standard.left_behind,
        judge=example.judge and standard.left_behind,
    )
