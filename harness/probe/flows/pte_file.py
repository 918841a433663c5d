"""Read a `.pte` file without a runtime. It may come from another process, or from the user."""

from __future__ import annotations

import contextlib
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
        return file[4:6] == b"ET" and any(tables(file, follow(file, 0), _MUTABLE_SEGMENTS))


def backends(path: Path) -> set[str]:
    """Name the backends to which any method of the program delegates."""
    if not path.stat().st_size:
        return set()
    with mapped(path) as file:
        plans = tables(file, follow(file, 0), _PLANS) if file[4:6] == b"ET" else ()
        delegates = [d for plan in plans for d in tables(file, plan, _DELEGATES_OF_A_PLAN)]
        names = [follow(file, place) for each in delegates if (place := field(file, each, 0))]
        return {file[at + 4 : at + 4 + number(file, "I", at)].decode() for at in names}


def is_whole(path: Path) -> bool:
    """Say whether a file is a program, and has all that its tables point to."""
    if not path.stat().st_size:
        return False
    with mapped(path) as file, contextlib.suppress(struct.error):
        return file[4:6] == b"ET" and end_of_program(file) <= len(file)
    return False


def end_of_program(file: mmap.mmap) -> int:
    """Give the size that a `.pte` file must have, going by the offsets in its tables.

    The Python runtime does not verify a program, and reads wherever its offsets point.
    """
    root = follow(file, 0)
    end, base = struct.unpack_from("<QQ", file, 16) if file[8:12] == b"eh00" else (0, 0)
    ends = [end]
    for segment in tables(file, root, _SEGMENTS):
        places = (field(file, segment, n) for n in (0, 1))
        offset, size = (number(file, "Q", place) if place else 0 for place in places)
        ends += [base + offset + size] if size else []
    for plan in tables(file, root, _PLANS):
        name, *others = (field(file, plan, n) for n in range(_FIELDS_OF_A_PLAN))
        ends += [follow(file, place) + 4 for place in others if place]
        # A flatbuffer is written from its end, and a method's name comes first.
        ends += [(text := follow(file, name)) + 5 + number(file, "I", text)] if name else []
    return int(max(ends))


def tables(file: mmap.mmap, table: int, which: int) -> Iterator[int]:
    if place := field(file, table, which):
        vector = follow(file, place)
        for index in range(number(file, "I", vector)):
            yield follow(file, vector + 4 + 4 * index)


def field(file: mmap.mmap, table: int, which: int) -> int | None:
    """Give the place of a field, or None where it has its default."""
    layout, entry = table - number(file, "i", table), 4 + 2 * which
    offset = number(file, "H", layout + entry) if entry < number(file, "H", layout) else 0
    return table + offset if offset else None


def follow(file: mmap.mmap, place: int) -> int:
    return place + number(file, "I", place)


def number(file: mmap.mmap, kind: str, place: int) -> int:
    return int(struct.unpack_from(f"<{kind}", file, place if place >= 0 else len(file))[0])
