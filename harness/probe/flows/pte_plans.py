"""Read the methods of a `.pte` file: their memory, their operators, and the inputs they change.

A field is named by its place in its table, as executorch's schema/program.fbs orders them.
"""

from __future__ import annotations

import mmap
import struct
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.probe.flows.pte_file import field, follow, mapped, number, tables
from harness.probe.stages import DELEGATE_CALL

_PLANS, _INLINE_DATA, _SEGMENTS = 1, 3, 4  # Of a Program.
_NAME, _INPUTS, _OUTPUTS, _CHAINS, _OPERATORS, _DELEGATES, _ARENAS = 0, 3, 4, 5, 6, 7, 8
_INSTRUCTIONS = 2  # Of a Chain.
_KERNEL_CALL, _DELEGATE_CALL = 1, 2  # Kinds of instruction.
_SHARED_ARENA = 2  # Where `share_mutable_buffers` puts the buffers.


@dataclass(frozen=True)
class Plan:
    """One method of a program.

    `mutated_inputs` are the positions of the inputs that it returns ahead of its outputs, having
    changed them. `delegated` counts, by backend, XNNPACK's nodes or another backend's calls.
    """

    arenas: list[int]
    operators: Counter[str]
    delegated: Counter[str]
    mutated_inputs: tuple[int, ...]


def read(path: Path) -> dict[str, Plan]:
    """Give each method of a program by its name."""
    with mapped(path) as file:
        plans = tables(file, follow(file, 0), _PLANS)
        return {_text(file, plan, _NAME): _plan(file, plan) for plan in plans}


def share_state(plans: Iterable[Plan]) -> bool:
    """Say whether the methods were planned under `share_mutable_buffers`."""
    beyond = [tuple(plan.arenas[_SHARED_ARENA:]) for plan in plans if any(plan.arenas)]
    return len(set(beyond)) == 1 and len(beyond[0]) == 1


def _plan(file: mmap.mmap, plan: int) -> Plan:
    names = [(_text(file, op, 0), _text(file, op, 1)) for op in tables(file, plan, _OPERATORS)]
    delegates = list(tables(file, plan, _DELEGATES))
    operators, delegated = Counter[str](), Counter[str]()
    written: dict[int, int] = {}  # By the result of an in-place kernel, the value that it changed.
    for chain in tables(file, plan, _CHAINS):
        for instruction in tables(file, chain, _INSTRUCTIONS):
            kind, call = _scalar(file, instruction, 0, "B"), _child(file, instruction, 1)
            if kind == _DELEGATE_CALL:
                delegate = delegates[_scalar(file, call, 0, "i")]
                operators[DELEGATE_CALL] += 1
                delegated[_text(file, delegate, 0)] += _nodes_in(file, delegate)
            elif kind == _KERNEL_CALL:
                (name, overload), args = names[_scalar(file, call, 0, "i")], _vector(file, call, 1)
                operators[f"{name.replace('::', '.')}.{overload or 'default'}"] += 1
                if name.endswith("_") and not name.endswith("__"):
                    written[args[-1]] = written.get(args[0], args[0])
    inputs, mutated = _vector(file, plan, _INPUTS), []
    for value in map(written.get, _vector(file, plan, _OUTPUTS)):
        if value not in inputs or value in mutated:  # The module's own outputs begin here.
            break
        mutated.append(value)
    arenas = _vector(file, plan, _ARENAS, "q")
    return Plan(arenas, operators, delegated, tuple(map(inputs.index, mutated)))


def _nodes_in(file: mmap.mmap, delegate: int) -> int:
    """Count the nodes of XNNPACK's graph. What another backend holds is opaque, and counts as 1."""
    root, reference = follow(file, 0), _child(file, delegate, 1)
    in_a_segment, index = _scalar(file, reference, 0, "B"), _scalar(file, reference, 1, "I")
    holder = list(tables(file, root, _SEGMENTS if in_a_segment else _INLINE_DATA))[index]
    if in_a_segment:  # The extended header says where the segments begin.
        start = number(file, "Q", 24) + _scalar(file, holder, 0, "Q")
    else:
        start = _child(file, holder, 0) + 4
    if file[start + 4 : start + 8] != b"XH00":
        return 1
    graph = follow(file, start + number(file, "I", start + 10))
    return max(len(list(tables(file, graph, 1))), 1)


def _child(file: mmap.mmap, table: int, place: int) -> int:
    return follow(file, field(file, table, place) or -1)


def _scalar(file: mmap.mmap, table: int, place: int, kind: str) -> int:
    return number(file, kind, at) if (at := field(file, table, place)) else 0


def _vector(file: mmap.mmap, table: int, place: int, kind: str = "i") -> list[int]:
    if not field(file, table, place):
        return []
    start = _child(file, table, place)
    return list(struct.unpack_from(f"<{number(file, 'I', start)}{kind}", file, start + 4))


def _text(file: mmap.mmap, table: int, place: int) -> str:
    return bytes(_vector(file, table, place, "B")).decode()
