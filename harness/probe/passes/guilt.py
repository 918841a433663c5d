"""Say which pass is guilty, from what each one did to the graph."""

from __future__ import annotations

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from harness.credentials import redact
from harness.probe.protocol import PassesWatched

State = Literal["right", "wrong", "unknown"]
MOST_LINES = 12
_NUMBER = re.compile(r"%\d+")


class Pass(NamedTuple):
    """A lowering pass: the name of its class or function, and the file that defines it."""

    name: str
    file: str


@dataclass(frozen=True)
class GraphChange:
    """A new form of a graph that was seen at the pass `by`, and whether it is still correct.

    `graph` is 0 for the whole program, and counts partitions from 1. The pass made the change if it
    had `ended`. Otherwise the graph came to the pass like this.
    """

    graph: int
    by: Pass
    ended: bool
    state: State
    before: str = ""
    after: str = ""


def find_guilt(changes: Sequence[GraphChange], raised: Pass | None, passes: int) -> PassesWatched:
    """Name the pass that made the graph wrong, or else the pass that `raised` an exception.

    A pass may leave a graph that only a later one makes sense of. So a change counts only if that
    graph is never right again.
    """
    right = {c.graph: number for number, c in enumerate(changes) if c.state == "right"}
    lasting = [c for number, c in enumerate(changes) if number > right.get(c.graph, -1)]
    if raised and lasting and lasting[-1].ended and lasting[-1].by.name == raised.name:
        lasting.pop()  # It left its work half done.
    wrong = next((change for change in lasting if change.state == "wrong"), None)
    first = next((c for c in lasting if wrong is None or c.graph == wrong.graph), None)
    if wrong and wrong is first:
        lines = changed_lines(wrong.before, wrong.after) if wrong.before else []
        finding: Literal["wrong", "outside"] = "wrong" if wrong.ended else "outside"
        return PassesWatched(finding, passes, *wrong.by, lines)
    if raised:
        return PassesWatched("raised", passes, *raised)
    if first:
        return PassesWatched("unknown", passes, *first.by)
    return PassesWatched("right", passes)


def changed_lines(before: str, after: str) -> list[str]:
    """Give a short diff of two graphs' texts, for a report.

    A node that comes or goes renumbers all later ones, which is no change to those.
    """
    old, new = before.splitlines(), after.splitlines()
    was, now = (
        [_NUMBER.sub("%", line) for line in side] if len(old) != len(new) else side
        for side in (old, new)
    )
    lines = []
    for kind, a, b, c, d in difflib.SequenceMatcher(None, was, now, autojunk=False).get_opcodes():
        if kind != "equal":
            lines += [f"- {line.strip()}" for line in old[a:b]]
            lines += [f"+ {line.strip()}" for line in new[c:d]]
    if len(lines) > MOST_LINES:
        lines[MOST_LINES - 1 :] = [f"... and {len(lines) - MOST_LINES + 1:,} more lines"]
    return [redact(line)[:300] for line in lines]
