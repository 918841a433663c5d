"""Read a `.pte` file without a runtime. It may come from another process, or from the user."""

from __future__ import annotations

import mmap
import struct
from collections.abc import Iterator
from pathlib import Path

# Fields by their place in the tables of executorch's schema/program.fbs.
_PLANS, _SEGMENTS, _MUTABLE_SEGMENTS, _FIELDS_OF_A_PLAN = 1, 4, 6, 9
_DELEGATES_OF_A_PLAN = 7


def mapped(path: Path) -> mmap.mmap:
    with path.open("rb") as stream:
        return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)


def names_quantized_kernels(path: Path) -> bool:
    """Say whether the program names an operator of the library of quantised kernels."""
    if not path.stat().st_size:
        return False
    with mapped(path) as file:
        return file.find(b"quantized_decomposed::") >= 0


def has_initial_state(path: Path) -> bool:
    """Say whether the program holds the initial value of a mutable buffer."""
    if not path.stat().st_size:
        return False
    with mapped(path) as file:
        return file[4:6] == b"ET" and any(_tables(file, _follow(file, 0), _MUTABLE_SEGMENTS))


def backends(path: Path) -> set[str]:
    """Name the backends to which any method of the program delegates."""
    if not path.stat().st_size:
        return set()
    with mapped(path) as file:
        plans = _tables(file, _follow(file, 0), _PLANS) if file[4:6] == b"ET" else ()
        delegates = [d for plan in plans for d in _tables(file, plan, _DELEGATES_OF_A_PLAN)]
        names = [_follow(file, place) for each in delegates if (place := _field(file, each, 0))]
        return {file[at + 4 : at + 4 + _number(file, "I", at)].decode() for at in names}


def end_of_program(file: mmap.mmap) -> int:
    """Give the size that a `.pte` file must have, going by the offsets in its tables.

    The Python runtime does not verify a program, and reads wherever its offsets point.
    """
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
