"""Which results of cells may stand for another attempt, in a later run or on another pin."""

import os
import shutil
import sys
from collections.abc import Sequence

from msgspec.structs import replace

from harness import files
from harness.engine.jobs import Attempted
from harness.engine.read_sets import file_hash
from harness.engine.result_cache import is_whole
from harness.engine.session import Session
from harness.plan.cells import Cell
from harness.plan.suites import BUILTIN
from harness.probe import reads
from harness.probe.flows.flow import Flow
from harness.results.attempts import is_steady
from harness.results.record import Outcome, Result
from harness.results.verdicts import differ


def key(session: Session, cell: Cell) -> str:
    """Hash what a cell is asked to do. The code and data that do it are among its reads."""
    tests, options, flow = cell.pin.collections.get(cell.suite), session.options, cell.id.flow
    suite = tests.key if tests else cell.pin.place_of(cell.suite)
    chosen = session.flow(flow)
    how = (compiler_key(chosen), chosen.file, options.memory, options.isolation)
    file = (cell.file and cell.file.name, cell.together, cell.examine)
    return files.key(suite, cell.id.case, flow, options.seed, how, file)


def compiler_key(flow: Flow) -> str:
    """Hash the C++ compiler, for a flow whose results depend on it."""
    if not flow.compiles:
        return ""
    compiler = os.environ.get("CXX", "clang++" if sys.platform == "darwin" else "g++")
    found = shutil.which(compiler)
    return files.key(compiler, found and file_hash(found, reads.stamp(reads.FILE, found)))


def is_cacheable(session: Session, cell: Cell) -> bool:
    """Say whether a cell's result can stand later. A generated file or a live checkout's cannot."""
    tests = cell.pin.collections.get(cell.suite)
    return bool(tests.key) if tests else session.scratch not in cell.suite.path.parents


def recall(session: Session, cell: Cell) -> Attempted | None:
    """Give a cell's cached result, if it meets this command's limits."""
    found = _stored(session, cell) if session.options.reuses else None
    timeout = session.options.timeout or session.flow(cell.id.flow).timeout
    if found is None or any(attempt.seconds > timeout for attempt in found.result.attempts):
        return None
    kept, passed = found.result.kept, found.result.outcome is Outcome.PASSED
    if cell.keep and passed and not (kept and is_whole(cell.keep / kept)):
        return None
    return replace(found, result=replace(found.result, pin=cell.id.pin, cached=True))


def remember(
    session: Session,
    cell: Cell,
    result: Result,
    attempts: Sequence[Attempted],
    expected: bool = False,
) -> None:
    """Store the result of a cell's attempts, or else drop an entry that it contradicts.

    A failure is stored only if it is `expected` and was seen twice: any other may be the machine's
    fault. A user's case may skip for a reason that no read shows, such as a server being down.
    """
    if result.outcome is Outcome.ERROR or not is_cacheable(session, cell):
        return
    ours = cell.suite.root == BUILTIN and not session.flow(cell.id.flow).file
    skipped = ours and result.outcome is Outcome.SKIPPED
    lasting = result.succeeded or skipped or (expected and is_steady(result))
    if session.options.reuses and lasting:
        data = (*cell.suite.data, *session.flow(cell.id.flow).data)
        sets = [*(name for each in attempts for name in each.reads), *session.reads.declared(data)]
        sets += [session.reads.whole_pin()] if lost_reads(result) else []
        failed_pack = next((each.failed_pack for each in attempts if each.failed_pack), None)
        stored = Attempted(result, [], failed_pack, ran=[r for each in attempts for r in each.ran])
        session.results.put(cell.pin, key(session, cell), stored, sets)
    elif (found := _stored(session, cell)) and differ(found.result, result):
        session.results.drop(cell.pin, key(session, cell))


def carries_over(session: Session, source: Cell, target: Cell, found: Attempted) -> bool:
    """Say whether a cell's result holds on another pin, because it read nothing that differs."""
    result, difference = found.result, session.results.difference(source.pin, target.pin)
    settled = result.succeeded or result.outcome is Outcome.SKIPPED or is_steady(result)
    return (
        difference is not None
        and session.options.reuses
        and settled
        and not lost_reads(result)
        and not (source.settled or target.settled or source.keep or target.keep)
        and is_cacheable(session, source)
        and key(session, source) == key(session, target)
        and not session.reads.touch(found.reads, difference)
    )


def lost_reads(result: Result) -> bool:
    """Say whether an attempt may have read files that it never reported.

    A crash, a kill or a timeout loses the reads of its stage. Only a program's run imports nothing.
    """
    cut_short = (Outcome.CRASHED, Outcome.TIMEOUT)
    return any(each.outcome in cut_short and each.stage != "run" for each in result.attempts)


def _stored(session: Session, cell: Cell) -> Attempted | None:
    found = session.results.get(cell.pin, key(session, cell), Attempted)
    return found and replace(found[0], reads=found[1])
