"""List the lines of `exir`, `backends/xnnpack` and `backends/transforms` that a bump never runs.

A line is a statement, docstrings aside. Other arguments go to `harness bump`.
"""

import argparse
import ast
import itertools
from collections.abc import Iterator
from pathlib import Path
from statistics import mean

from line_recorder import FOLDERS
from recorded_release import FOLDER, RecordedRelease


def statements(tree: ast.AST) -> Iterator[range]:
    """Give the lines of each statement that does something, without the statements inside it."""
    for node in ast.walk(tree):
        if not isinstance(node, ast.stmt) or isinstance(node, ast.Global | ast.Nonlocal):
            continue
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        inner = [n.lineno for n in ast.iter_child_nodes(node) if isinstance(n, ast.stmt)]
        end = min(inner, default=(node.end_lineno or node.lineno) + 1)
        yield range(node.lineno, max(end, node.lineno + 1))


def spans(ran: dict[int, bool]) -> str:
    """Spell the statements that did not run, by their first lines, such as `12-20 31`."""
    runs = [list(run) for has_run, run in itertools.groupby(sorted(ran), ran.get) if not has_run]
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
    reach, totals = release.reach(), []
    for folder in FOLDERS:
        ran, tested = list[bool](), list[bool]()
        for file in release.sources(folder):
            tree = ast.parse((release.repository / file).read_bytes())
            own = {s.start: any((file, n) in reach.lines for n in s) for s in statements(tree)}
            if missed := sum(not has_run for has_run in own.values()):
                print(f"{file}: {missed} of {len(own)}: {spans(own)}")
            ran += own.values()
            functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
            inside = {s for function in functions for n in function.body for s in statements(n)}
            tested += [any((file, n) in reach.cells for n in lines) for lines in inside]
        totals.append(
            f"{folder}: {sum(ran):,} of {len(ran):,} lines ran ({mean(ran):.1%}); of those in "
            f"functions, a passing cell ran {mean(tested):.1%}"
        )
    print(*totals, sep="\n")


if __name__ == "__main__":
    main()
