"""Stored graphs: `snapshots/<pin>/<suite>/<case>.<flow>.txt`, with a section for each stage."""

import difflib
import functools
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from harness import files
from harness.errors import InputError
from harness.results.names import CaseId
from harness.results.record import CellId, Result

FORMAT = 1
_LARGEST = 256 * 2**20
_HEADER = re.compile(r"# snapshot format (\d+)\n# (case|quoted case) (.*)\n# flow (.*)\n")
_SECTION = re.compile(r"^\[(\w+)\]$", re.MULTILINE)
_PLAIN = re.compile(r"[a-z0-9_][a-z0-9_.\[\]-]{0,99}")


@dataclass(frozen=True)
class Snapshot:
    """The stored graphs of one cell, by stage."""

    cell: CellId
    graphs: dict[str, str]


def snapshot_path(folder: Path, cell: CellId) -> Path:
    suite, case = CaseId.parse(cell.case)
    return folder / "snapshots" / cell.pin / _safe(suite) / f"{_safe(case)}.{_safe(cell.flow)}.txt"


def write_snapshots(folder: Path, snapshots: Iterable[Snapshot]) -> None:
    """Write all the snapshots, or none if one would not read back."""
    files.replace_together(
        *(
            (snapshot_path(folder, each.cell), _text(each), functools.partial(_check, each))
            for each in snapshots
        )
    )


def _text(snapshot: Snapshot) -> str:
    cell = snapshot.cell
    case = (
        f"case {cell.case}" if cell.case.isprintable() else f"quoted case {json.dumps(cell.case)}"
    )
    header = f"# snapshot format {FORMAT}\n# {case}\n# flow {cell.flow}\n"
    return header + "".join(f"\n[{stage}]\n{graph}" for stage, graph in snapshot.graphs.items())


def _check(snapshot: Snapshot, draft: Path) -> None:
    found = read_snapshot(draft)
    if (found.cell.case, found.graphs) != (snapshot.cell.case, snapshot.graphs):
        raise InputError(f"it does not hold the graphs of {snapshot.cell}")


def read_snapshot(path: Path) -> Snapshot:
    text = files.read_text(path, _LARGEST)
    header = _HEADER.match(text)
    _, *parts = _SECTION.split(text)
    case = header and (header[3] if header[2] == "case" else _unquoted(header[3]))
    if not (header and case and parts):
        raise InputError(f"{path}: not a snapshot; delete it, then run `harness accept` again")
    files.check_format(path, int(header[1]), FORMAT)
    graphs = {
        stage: body.strip("\n") + "\n" for stage, body in zip(parts[::2], parts[1::2], strict=True)
    }
    return Snapshot(CellId(path.parents[1].name, case, header[4]), graphs)


def stored_snapshots(folder: Path) -> Iterator[Path]:
    return (folder / "snapshots").glob("*/*/*.txt")


def with_snapshot_diff(folder: Path, result: Result, namesakes: Collection[str] = ()) -> Result:
    """Add to a result how its graphs differ from its snapshot, at the stages that both have.

    The suites in `namesakes` have no snapshots: those under their name are another suite's.
    """
    path = snapshot_path(folder, result.id)
    if result.suite in namesakes or not path.exists():
        return result
    stored = read_snapshot(path).graphs
    diff = "".join(
        graph_diff(stored[stage], graph, f"stored {stage} graph", "this run")
        for stage, graph in result.graphs.items()
        if stage in stored
    )
    return replace(result, snapshot_diff=diff or None)


def graph_diff(old: str, new: str, old_name: str, new_name: str) -> str:
    return "".join(
        difflib.unified_diff(old.splitlines(True), new.splitlines(True), old_name, new_name)
    )


def _unquoted(text: str) -> str | None:
    try:
        return str(json.loads(text))
    except ValueError:
        return None


def _safe(name: str) -> str:
    """Make a file name that stays in its folder, and is unique on a disk that ignores case."""
    if _PLAIN.fullmatch(name):
        return name
    return re.sub(r"[^A-Za-z0-9_\[\]-]", "_", name)[:100] + "-" + files.key(name)[:8]
