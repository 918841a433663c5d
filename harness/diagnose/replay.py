"""Run the files that passed on the baseline on each other pin."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import asdict, replace

from harness.engine import kept_files
from harness.engine.ending import only_operator
from harness.engine.execute import run_cells
from harness.engine.ledger import Policy
from harness.engine.packs.splitting import smaller_files
from harness.engine.session import Session
from harness.plan.cells import Cell, ListedPin
from harness.results.attempts import lost
from harness.results.known import KnownFailures
from harness.results.record import CellId, Outcome, Record, Result, Verdict
from harness.results.replays import (
    judged_replay,
    notes_if_nothing_replayed,
    promise,
    replayed_flow,
)
from harness.results.waivers import waivers_by_pin
from harness.results.wording import plural

Made = tuple[Cell, Result]
"""A cell of the baseline that kept its file, and its result."""

# About this many cells are lowered again at a time, so that --maxfail can stop it.
_ROUND = 200
# A failure on an older runtime blocks nothing, so only this many are worth lowering again.
_MOST_ON_AN_OLDER_RUNTIME = 16


def keep_files(session: Session, cells: list[Cell], baseline: str) -> list[Cell]:
    """Have the baseline's cells keep their files, if there will be a replay."""
    if not session.options.replay or all(cell.id.pin == baseline for cell in cells):
        return cells
    return [kept_files.keeping(session, c) if c.id.pin == baseline else c for c in cells]


def with_replays(session: Session, record: Record, cells: Sequence[Cell]) -> Record:
    """Add a cell on each other pin for each file that passed. A bump that has stopped adds none."""
    if not session.options.replay or record.not_run:
        return record
    results = {result.id: result for result in record.results}
    made = [(c, results[c.id]) for c in cells if c.keep and c.id in results]
    made = [(cell, result) for cell, result in made if result.outcome is Outcome.PASSED]
    pins = {c.id.pin: c.pin for c in cells if c.id.pin != record.baseline and c.pin.environment}
    for pin in pins.values():
        record = _Replay(session, record, pin).run(made)
    return replace(record, notes=[*record.notes, *notes_if_nothing_replayed(record)])


class _Replay:
    """Runs the baseline's files on one other pin, and adds the results to a record.

    A file of several cases can only show that they pass. If it fails, its cases are lowered again
    into smaller files, until each failure has a file of its own.
    """

    def __init__(self, session: Session, record: Record, pin: ListedPin) -> None:
        self._session, self._record, self._pin = session, record, pin
        self._room = session.options.maxfail or math.inf  # For further regressions.
        self._known = KnownFailures(record.known_failures, record.pins)
        self._waivers = waivers_by_pin(record)[pin.name]
        self._results: dict[CellId, Result] = {}  # By the baseline's cell.
        self._parts: list[list[Cell]] = []  # Each is still to be lowered as one file.
        self._failed_packs: list[list[Cell]] = []
        self._fileless: list[CellId] = []
        self._on_older = 0

    def run(self, made: list[Made]) -> Record:
        record, order = self._record, [cell.id for cell, _ in made]
        self._replay(made)
        while self._parts and self._room > 0:
            batch: list[Cell] = []
            while self._parts and len(batch) < _ROUND:
                batch += kept_files.in_one_file(self._session, self._parts.pop())
            self._replay(self._lower(batch))
        not_run = [self._replayed(cell.id) for part in self._parts for cell in part]
        results = [self._results[cell] for cell in order if cell in self._results]
        notes = [
            f"{plural(len(self._fileless), 'file')} could not be replayed on {self._pin.name}: the "
            f"baseline passes the case only in a pack, e.g. {cell}; run with --no-pack to see why"
            for cell in self._fileless[:1]
        ]
        present = {result.id for result in record.results}
        results += [result for result in self._whole_packs() if result.id not in present]
        return replace(
            record,
            results=[*record.results, *results],
            not_run=[*record.not_run, *not_run],
            notes=[*record.notes, *notes],
        )

    def _lower(self, cells: list[Cell]) -> list[Made]:
        results = {
            result.id: result for result in run_cells(self._session, cells, kept_files.QUIET)
        }
        return [(cell, results[cell.id]) for cell in cells]

    def _replay(self, made: list[Made]) -> None:
        """Run these kept files on the pin. Record each result, or queue its pack to be split."""
        runnable = []
        for cell, result in made:
            if result.outcome is Outcome.PASSED and result.kept:
                runnable.append((cell, result))
            elif result.outcome in (Outcome.PASSED, Outcome.ERROR):
                why = f"the baseline's file could not be kept: {result.message}"
                self._results[cell.id] = lost(self._replayed(cell.id), why, "no file")
            else:
                self._fileless.append(cell.id)
        cells = [kept_files.replaying(cell, result, self._pin) for cell, result in runnable]
        policy = Policy(comparing=True, known=self._known, doubts=self._doubts)
        found = run_cells(self._session, cells, policy)
        packs: dict[str | None, list[Made]] = defaultdict(list)
        for (cell, source), result in zip(runnable, found, strict=True):
            if source.packed:
                packs[source.kept].append((cell, result))
            if result.outcome is Outcome.PASSED or not source.packed:
                self._settle(cell, replace(result, operators=source.operators))
        for members in packs.values():
            self._queue_failed(members)

    def _settle(self, cell: Cell, result: Result) -> None:
        """Record a cell's final result, and count it towards --maxfail if it has regressed."""
        result = self._results[cell.id] = replace(result, culprit=only_operator(result))
        judged = judged_replay(result, self._record.baseline, self._record.pins)
        self._room -= judged.verdict is Verdict.REGRESSED and not self._waivers.reason(judged, None)

    def _queue_failed(self, members: list[Made]) -> None:
        """Queue the members of a replayed pack that did not pass, to be lowered again."""
        failed = [cell for cell, result in members if result.outcome is not Outcome.PASSED]
        if failed and self._is_older(failed[0].id):
            for cell in failed:
                self._on_older += 1
                if self._on_older <= _MOST_ON_AN_OLDER_RUNTIME:
                    self._parts.append([cell])
                else:
                    self._results[cell.id] = self._skipped(cell)
        elif failed:
            self._failed_packs.append([cell for cell, _ in members])
            self._parts += smaller_files(failed, len(members))

    def _whole_packs(self) -> list[Result]:
        """Give the results of packs that fail although all their members pass, each as a case."""
        unexplained = {cell for cell, r in self._results.items() if r.outcome is Outcome.PASSED}
        cells = []
        for members in reversed(self._failed_packs):  # The smallest come first.
            if len(members) > 1 and unexplained >= {cell.id for cell in members}:
                unexplained -= {cell.id for cell in members}
                cells.append(kept_files.pack_as_case(self._session, members))
        made = [each for each in self._lower(cells) if each[1].outcome is Outcome.PASSED]
        self._replay(made)
        pairs = [(result, self._results[cell.id]) for cell, result in made]
        return [side for pair in pairs if pair[1].outcome is not Outcome.PASSED for side in pair]

    def _doubts(self, results: Mapping[CellId, Result]) -> set[CellId]:
        """Name the replayed cells whose failures could block, and so need retries."""
        return {
            cell
            for cell, result in results.items()
            if result.failing and not result.packed
            if not (self._is_older(cell) or self._known.reason(result))
        }

    def _skipped(self, cell: Cell) -> Result:
        return Result(
            **asdict(self._replayed(cell.id)),
            outcome=Outcome.SKIPPED,
            message="it shares a file with other cases, and that file fails on this older runtime; "
            "run with --no-pack to replay each case alone",
        )

    def _is_older(self, cell: CellId) -> bool:
        """Say whether the pin's runtime is older than the one that the baseline's file is for."""
        baseline = self._record.pins[self._record.baseline]
        return promise(cell.flow, baseline, self._pin.record) == "older"

    def _replayed(self, cell: CellId) -> CellId:
        return CellId(self._pin.name, cell.case, replayed_flow(cell.flow, cell.pin))
