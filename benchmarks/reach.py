"""List the lines of `exir`, `backends/xnnpack` and `backends/transforms` that a bump never runs.

A line is a statement, docstrings aside. Other arguments go to `harness bump`.
"""

import argparse
import ast
import itertools
from collections.abc import Iterator
from pathlib import Path

from line_recorder import FOLDERS
from recorded_release import FOLDER, RecordedRelease


def statements(source: bytes) -> Iterator[range]:
    """Give the lines of each statement that does something, without the statements inside it."""
    for node in ast.walk(ast.parse(source)):
        if not isinstance(node, ast.stmt) or isinstance(node, ast.Global | ast.Nonlocal):
            continue
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        inner = [n.lineno for n in ast.iter_child_nodes(node) if isinstance(n, ast.stmt)]
        end = min(inner, default=(node.end_lineno or node.lineno) + 1)
        yield range(node.lineno, max(end, node.lineno + 1))


def spans(missed: set[int], starts: list[int]) -> str:
    """Spell the missed statements as runs, such as `12-20 31`."""
    runs = [list(run) for gone, run in itertools.groupby(starts, missed.__contains__) if gone]
    return " ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--torch", default="2.15.0")
    parser.add_argument("--executorch", default="1.6.0")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="where the records are kept")
    parser.add_argument("--again", action="store_true", help="only list the last bump's lines")
    given, more = parser.parse_known_args()
    release = RecordedRelease(given.folder)
    if not given.again:
        release.create(given.torch, given.executorch)
        release.record(*more)
    ran, totals = release.reach().lines, []
    for folder in FOLDERS:
        count = reached = 0
        for file in release.sources(folder):
            every = list(statements((release.repository / file).read_bytes()))
            missed = [lines.start for lines in every if ran.isdisjoint((file, n) for n in lines)]
            count, reached = count + len(every), reached + len(every) - len(missed)
            if missed:
                listed = spans(set(missed), sorted({lines.start for lines in every}))
                print(f"{file}: {len(missed)} of {len(every)}: {listed}")
        totals.append(f"{folder}: {reached:,} of {count:,} lines ran ({reached / count:.1%})")
    print(*totals, sep="\n")


if __name__ == "__main__":
    main()
