"""Tell what a user's file is, and whether it is whole, before a runtime can crash on it."""

from __future__ import annotations

import mmap
import re
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from harness.probe.failure import Mismatch

_PROGRAM, _DATA, _ZIP = rb".{4}ET\d\d", rb".{4}FT\d\d", rb"PK\x03\x04"
_KINDS = {
    _PROGRAM: "an ExecuTorch program",
    _DATA: "a file of ExecuTorch weights",
    _ZIP: "a zip archive, such as torch saves",
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file with `git lfs pull`",
    rb"\Z": "empty",
}
# Fields by their place in the tables of executorch's schema/program.fbs.
_PLANS, _SEGMENTS, _FIELDS_OF_A_PLAN = 1, 4, 9


def flow_for(path: Path, data: Path | None) -> str:
    """Name a flow that runs this file, or raise a `Mismatch` that says what is wrong with it."""
    if path.suffix == ".pt2":
        if data:
            raise Mismatch("foreign file", f"{path} holds its own weights; leave out data")
        _require(path, _ZIP, "a .pt2 archive")
        return _flow_of_archive(path)
    _require(path, _PROGRAM, "an ExecuTorch program")
    _require_whole(path, _end_of_program)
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
    with path.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as file:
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


def _end_of_program(file: mmap.mmap) -> int:
    """The Python runtime does not verify a program, and reads wherever its offsets point."""
    root = _follow(file, 0)
    end, base = struct.unpack_from("<QQ", file, 16) if file[8:12] == b"eh00" else (0, 0)
    ends = [end]
    for segment in _tables(file, root, _SEGMENTS):
        places = (_field(file, segment, number) for number in (0, 1))
        offset, size = (_number(file, "Q", place) if place else 0 for place in places)
        ends += [base + offset + size] if size else []
    for plan in _tables(file, root, _PLANS):
        name, *others = (_field(file, plan, number) for number in range(_FIELDS_OF_A_PLAN))
        ends += [_follow(file, place) + 4 for place in others if place]
        # A flatbuffer is written from its end, and a method's name comes first.
        ends += [(text := _follow(file, name)) + 5 + _number(file, "I", text)] if name else []
    return int(max(ends))


def _tables(file: mmap.mmap, table: int, number: int) -> Iterator[int]:
    if place := _field(file, table, number):
        vector = _follow(file, place)
        for index in range(_number(file, "I", vector)):
            yield _follow(file, vector + 4 + 4 * index)


def _field(file: mmap.mmap, table: int, number: int) -> int | None:
    """Give the place of a field, or None where it has its default."""
    layout, entry = table - _number(file, "i", table), 4 + 2 * number
    offset = _number(file, "H", layout + entry) if entry < _number(file, "H", layout) else 0
    return table + offset if offset else None


def _follow(file: mmap.mmap, place: int) -> int:
    return place + _number(file, "I", place)


def _number(file: mmap.mmap, kind: str, place: int) -> int:
    return int(struct.unpack_from(f"<{kind}", file, place if place >= 0 else len(file))[0])
