"""Run generated programs as cells of the engine."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from harness.engine.execute import attempt, job_for, run_cells, run_job
from harness.engine.ledger import Policy
from harness.engine.packs.splitting import pack_job
from harness.engine.session import Session
from harness.plan.cells import Cell, ListedPin, in_its_environment
from harness.plan.suites import Suite
from harness.probe.programs.model import Program
from harness.probe.programs.source import CASE, render
from harness.probe.protocol import Passed
from harness.progress import Progress
from harness.results.record import CellId, Result

_SUITE_OF_MANY = """from harness import cases_from
from harness.probe.programs.source import load

SOURCES = {sources!r}
cases_from(SOURCES.keys, lambda name: load(SOURCES[name]))
"""


class ProgramCells:
    """Runs generated programs on pins, by writing them as suite files in the scratch folder.

    Only the programs of one file can share a pack.
    """

    def __init__(self, session: Session, pins: Sequence[ListedPin], progress: Progress) -> None:
        self._session, self._pins = session, {pin.name: pin for pin in pins}
        self._progress, self.cancelled = progress, session.cancelled
        self._folder = session.scratch / "programs"
        self._folder.mkdir()
        self._numbers = itertools.count(1)

    def screen(self, pin: str, packs: Sequence[tuple[Sequence[Program], str]]) -> list[Result]:
        """Give each program one attempt in its pack's flow, with no search for a culprit."""
        cells = [cell for programs, flow in packs for cell in self._pack(pin, programs, flow)]
        # The engine searches for culprits in no packed suite of a comparison.
        results = run_cells(self._session, cells, Policy(comparing=True))
        for pack in results[len(cells) :]:
            self._progress.say(f"some programs pass alone, but fail together: {pack.signature}")
        return results[: len(cells)]

    def attempt(self, pin: str, program: Program, flow: str) -> Result:
        """Run one program once. Several threads may do so at once."""
        return attempt(self._session, self._alone(pin, program, flow), 0, [])

    def passing(self, pin: str, programs: Sequence[Program], flow: str) -> list[Program]:
        """Try programs as one pack, and give those that pass in it. Threads may do so at once."""
        session, cells = self._session, self._pack(pin, programs, flow)
        if not (cells and session.flow(flow).packs):
            return []
        replies = run_job(session, pack_job([job_for(session, cell) for cell in cells])).members
        return [p for p, c in zip(programs, cells, strict=True) if Passed() in replies[c.id.name]]

    def confirm(self, pin: str, wanted: Sequence[tuple[Program, str]]) -> list[Result]:
        """Run programs as `run` would: a failure is retried, and its culprit is searched for."""
        cells = [self._alone(pin, program, flow) for program, flow in wanted]
        policy = Policy(doubts=lambda results: [cell for cell in results if results[cell].failing])
        return run_cells(self._session, cells, policy)

    def _alone(self, pin: str, program: Program, flow: str) -> Cell:
        """Make a cell for one program, from the exact text that its finding would have."""
        suite = Suite(self._write(render(program, is_suite=True)), self._folder)
        cell = CellId(pin, f"{suite.name}::{CASE}", flow)
        return in_its_environment(Cell(cell, suite, self._pins[pin]))

    def _pack(self, pin: str, programs: Sequence[Program], flow: str) -> list[Cell]:
        sources = {f"{CASE}{number}": render(each) for number, each in enumerate(programs)}
        path = self._write(_SUITE_OF_MANY.format(sources=sources))
        suite = Suite(path, self._folder, packed=True)
        ids = [CellId(pin, f"{suite.name}::{name}", flow) for name in sources]
        return [in_its_environment(Cell(cell, suite, self._pins[pin])) for cell in ids]

    def _write(self, text: str) -> Path:
        path = self._folder / f"programs_{next(self._numbers)}.py"
        path.write_text(text, "utf-8")
        return path
