"""A kept file: a zip of a program's files, its inputs and the outputs that it must give."""

from __future__ import annotations

import dataclasses
import hashlib
import io
import os
import shutil
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import torch

from harness.probe.authoring.calls import Call, Place, Reference
from harness.probe.authoring.cases import Example
from harness.probe.flows.definition import Stored

_CONTENTS = "contents"
_CHUNK = 2**20


@dataclass(frozen=True)
class Expected:
    """What one case did where it was lowered. `other_runs` show how far rounding moves it."""

    example: Example
    eager: list[Call]
    reference: Reference | None
    other_runs: list[list[Call]]
    place: Place | None = None


@dataclass(frozen=True)
class Kept:
    """`example` has the program's inputs, and `cases` has each case in it by name."""

    stored: Stored
    example: Example
    cases: dict[str, Expected]


def write(kept: Kept, folder: Path) -> str:
    """Give the new file's name, which is the hash of its content."""
    paths = {field: path for field, path in vars(kept.stored).items() if isinstance(path, Path)}
    contents = io.BytesIO()
    # Names are kept as text, since a pickled `Path` does not load in every Python.
    names = {field: path.name for field, path in paths.items()}
    torch.save((_with_files(kept, names), names), contents)
    contents.seek(0)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        draft, sha = Path(scratch, "draft"), hashlib.sha256()
        with zipfile.ZipFile(draft, "w") as archive:
            _add(archive, _CONTENTS, contents)
            for path in paths.values():
                with path.open("rb") as stream:
                    _add(archive, path.name, stream)
        with draft.open("rb") as stream:
            while chunk := stream.read(_CHUNK):
                sha.update(chunk)
        os.replace(draft, folder / sha.hexdigest())
    return sha.hexdigest()


def read(path: Path) -> Kept:
    """Unpack the program's files into the working directory."""
    with zipfile.ZipFile(path) as archive:
        kept, names = torch.load(io.BytesIO(archive.read(_CONTENTS)), weights_only=False)
        paths = {field: Path(archive.extract(name)) for field, name in names.items()}
    return _with_files(kept, paths)


def _add(archive: zipfile.ZipFile, name: str, source: IO[bytes]) -> None:
    # A bare ZipInfo has a fixed date, so the same content always gets the same name.
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as target:
        shutil.copyfileobj(source, target, _CHUNK)


def _with_files(kept: Kept, files: dict[str, Any]) -> Kept:
    return dataclasses.replace(kept, stored=dataclasses.replace(kept.stored, **files))
