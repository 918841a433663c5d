"""Tell what a user's file is, and whether it is whole, before a runtime can crash on it."""

from __future__ import annotations

import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from harness.probe.failure import Mismatch
from harness.probe.flows import pte_file

_PROGRAM, _DATA, _ZIP = rb".{4}ET\d\d", rb".{4}FT\d\d", rb"PK\x03\x04"
_KINDS = {
    _PROGRAM: "an ExecuTorch program",
    _DATA: "a file of ExecuTorch weights",
    _ZIP: "a zip archive, such as torch saves",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"\Z": "empty",
}


def flow_for(path: Path, data: Path | None) -> str:
    """Name a flow that runs this file, or raise a `Mismatch` that says what is wrong with it."""
    if path.suffix == ".pt2":
        if data:
            raise Mismatch("foreign file", f"{path} holds its own weights; leave out data")
        _require(path, _ZIP, "a .pt2 archive")
        return _flow_of_archive(path)
    _require(path, _PROGRAM, "an ExecuTorch program")
    _require_whole(path, pte_file.end_of_program)
    if data:
        _require(data, _DATA, "a .ptd file of weights")
        _require_whole(data, _end_of_data)
    return "portable"


def _require(path: Path, magic: bytes, wanted: str) -> None:
    try:
        with path.open("rb") as stream:
            head = stream.read(64)
    except OSError as error:
        hint = "a path in Shipped is relative to the suite's file"
        raise Mismatch("missing file", f"{path}: {error.strerror}; {hint}") from None
    if not re.match(magic, head, re.DOTALL):
        kinds = (kind for start, kind in _KINDS.items() if re.match(start, head, re.DOTALL))
        found = next(kinds, f"something that starts with {head[:8]!r}")
        raise Mismatch("foreign file", f"{path} is not {wanted}: it is {found}")


def _damaged(path: Path, how: str) -> Mismatch:
    return Mismatch("damaged file", f"{path} is damaged: {how}; copy or export it again")


def _flow_of_archive(path: Path) -> str:
    try:
        with zipfile.ZipFile(path) as archive:
            names = " ".join(archive.namelist())
            # Where the end is missing, zipfile finds the index of an archive that lies inside.
            if all(entry.header_offset for entry in archive.infolist()):
                raise zipfile.BadZipFile
            # torch can be told to write no checksums.
            bad = any(entry.CRC for entry in archive.infolist()) and archive.testzip()
    except (zipfile.BadZipFile, zlib.error, OSError, EOFError):
        raise _damaged(path, "it is cut short, or its index is unreadable") from None
    if bad:
        raise _damaged(path, f"{bad} does not match its checksum")
    if "/aotinductor/" in names:
        return "aoti"
    if not re.search(r"/models/|serialized_exported_program\.json", names):
        raise Mismatch("foreign file", f"{path} is a zip archive, but not from torch.export.save")
    return "pt2"


def _require_whole(path: Path, end_of: Callable[[mmap.mmap], int]) -> None:
    with pte_file.mapped(path) as file:
        size = len(file)
        try:
            end = end_of(file)
        except struct.error:
            raise _damaged(path, f"its tables point beyond its {size:,} bytes") from None
    if end > size:
        raise _damaged(path, f"it has {size:,} bytes, and needs at least {end:,}")


def _end_of_data(file: mmap.mmap) -> int:
    if file[8:12] != b"FH01":
        return 0
    return int(sum(struct.unpack_from("<QQ", file, 32)))  # The segments' offset and size.
