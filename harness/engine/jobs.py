"""What a worker is given, and what it gives back."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from harness.engine.servers import Server
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.protocol import (
    ExamineCase,
    ImportModule,
    Ran,
    ReplayFile,
    Request,
    RunCase,
    RunShipped,
    Search,
)
from harness.results.record import CellId, Result

if TYPE_CHECKING:  # Every worker imports this module, and these would add a third to its start.
    from harness.plan.cells import Cell
    from harness.plan.selection import Selection
    from harness.plan.suites import Suite


@dataclass(frozen=True)
class Job:
    """One attempt. `steps` are the warm-up of the server that its child is forked from.

    Paths in its result are relative to `project`. It depends on the files opened below `watched`.
    """

    cell: CellId
    server: Server
    steps: tuple[str, ...]
    request: Request
    timeout: float
    memory: int | None = None
    search: Search = "never"
    project: str | None = None
    watched: tuple[str, ...] = ()
    skipped: int | None = None  # The points of a change not to watch for; by default those seen.
    hurried: bool = False  # Its failure is to be reported before the rest of its pack has run.


Task = tuple[Job, ...]
"""One job, or several that are tried as a pack before any runs alone."""


class Attempted(Struct, frozen=True):
    """A result, with the names of the sets of files and variables that its attempt has read.

    `failed_pack` names a pack of this cell that failed, although its members pass without it.
    """

    result: Result
    reads: list[str] = []
    failed_pack: str | None = None
    workers: int = 1  # How many attempts shared the machine.
    solo: bool = False  # It was given the machine to itself, after a timeout.
    resumed: bool = False  # It comes from the log of a stopped command.
    ran: list[Ran] = []  # What it ran of a change that was watched.


def make_job(selection: "Selection", cell: "Cell", server: Server, search: Search = "never") -> Job:
    flow, options = selection.flow(cell.id.flow), selection.options
    suite, case = cell.suite, cell.id.name
    request: Request
    if tests := cell.pin.collections.get(suite):
        request, steps = tests.request_for(case), tests.steps
    elif suite.is_imports:
        held = cell.pin.preload.get(cell.id.case, ())
        request, steps = ImportModule(case), (*(f"import:{module}" for module in held), "compact")
    else:
        where = cell.pin.place_of(suite)
        keep = str(cell.keep) if cell.keep else None
        # A cell that is lowered again for its file has had its search.
        search = "never" if cell.together else search
        request = fresh = RunCase(*where, options.seed, case, flow.address, search, keep=keep)
        if cell.file:
            request = ReplayFile((fresh,), str(cell.file), packed=bool(cell.together))
        elif cell.examine:
            request = ExamineCase(fresh)
        elif flow.name == SHIPPED:
            request = RunShipped(fresh)
        steps = (*flow.steps, *suite.steps)
    timeout = options.timeout or flow.timeout
    folders = folders_of(selection, suite, flow.file)
    return Job(cell.id, server, steps, request, timeout, options.memory, search, *folders)


def folders_of(
    selection: "Selection", suite: "Suite", flow_file: Path | None = None
) -> tuple[str, tuple[str, ...]]:
    """Give a job's `project` and `watched`. Built-in code opens nothing of the project's."""
    project = selection.project.folder
    own = [suite.root] if suite.is_users else []
    own += [flow_file.parent] if flow_file else []
    # The pins file may lie in a folder of its own, beside the models of its repository.
    repository = [top for top in (project, *project.parents) if (top / ".git").exists()][:1]
    return str(project), tuple(map(str, dict.fromkeys([*own, project, *repository] if own else [])))
