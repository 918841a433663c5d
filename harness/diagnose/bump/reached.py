"""Work out which of a change's functions, lines and files the candidate ran."""

import dataclasses

from msgspec.structs import replace

from harness.engine.execute import run_cells
from harness.engine.ledger import Policy
from harness.engine.session import Session
from harness.engine.watch import Watch, WatchedEdit
from harness.envs.code_change import ChangedFile
from harness.plan.flows import available_flows
from harness.probe.edits import MODULE
from harness.results.changed_code import NATIVE, PYTHON, TEST, evidence, with_files
from harness.results.names import CaseId
from harness.results.record import Bump, CellId, ChangedCode, FileUse, Record


def points_that_ran(session: Session, watch: Watch, record: Record) -> int:
    """Give the points that the record's evidence ran.

    An attempt skips the points that another has seen. If that other is no part of the evidence, as
    after a narrower `-k` on cached results, the cells that skipped are run again until it is known.
    """
    cells, tried, size = [result.id for result in evidence(record)], set[CellId](), 4
    while True:
        ran, blind = watch.outcome(cells)
        blind = [pair for pair in blind if pair[0].id not in tried][:size]
        if not blind or session.time_is_up:
            return ran
        wanted = 0
        for _, points in blind:
            wanted |= points
        again = dataclasses.replace(session, watch=dataclasses.replace(watch, wanted=wanted))
        run_cells(again, [cell for cell, _ in blind], Policy())
        tried, size = tried | {cell.id for cell, _ in blind}, size * 4


def with_reach(bump: Bump, watch: Watch, record: Record, ran: int) -> Bump:
    """Fill in what ran of each changed function and file, given the points that `ran`."""
    # An import alone shows nothing of the code that it brings in, unless nothing else changed.
    active = [each for each in watch.edits if each.users or not each.edit.passive]
    imports_count = not active or any(_has_run(each, ran) for each in active)
    functions = []
    for each in watch.edits:
        has_run = _has_run(each, ran) and (imports_count or each in active)
        lines = zip(each.edit.lines, each.lines, strict=True)
        missed = [span for span, point in lines if has_run and not point & ran]
        file = each.file
        functions.append(ChangedCode(file.package, file.file, each.edit.function, has_run, missed))

    results, change = evidence(record), watch.change
    tests = {CaseId.parse(result.case).file for result in results if result.flow == "pytest"}
    files = [
        FileUse(file.package, file.file, file.kind, bool(point & ran) or file.file in tests)
        for file, point in watch.used
        if file.kind != NATIVE
    ]
    files += [
        FileUse(file.package, file.file, NATIVE, file.package in change.compiled and bool(results))
        for file in change.files
        if file.native
    ]
    # An overlay with none of the package's files changed is the baseline over again.
    laid = any(file.installed and file.kind != TEST for file in change.files)
    unknown = bool(change.uncounted) and not any(f.endswith(".py") for f in change.cosmetic)
    same = change.alone and not (laid or change.compiled) and (unknown or change.matters)
    return with_files(replace(bump, changed_code=functions, same_code=same), files)


def _has_run(each: WatchedEdit, ran: int) -> bool:
    """Say whether a function was called.

    Code outside functions runs on import, which tests little. So one of its changed lines has to
    run, and so does a function that uses what changed, if its file has any.
    """
    if not each.start & ran:
        return False
    if each.edit.function != MODULE:
        return True
    return all(points & ran or not points for points in (sum(each.lines), each.users))


def untested_files(bump: Bump, watch: Watch) -> list[ChangedFile]:
    """List the changed files with a function or a line that did not run, or that nothing used."""
    names = {(c.package, c.file) for c in bump.changed_code if c.unreached_lines or not c.ran}
    names |= {(f.package, f.file) for f in bump.changed_files if not f.used and f.kind != NATIVE}
    return [file for file in watch.change.files if (file.package, file.file) in names]


def flows_for(session: Session, files: list[ChangedFile]) -> list[str]:
    """Name the flows that exist to test the folders of these files."""
    paths = [f.file for f in files if f.package == "executorch" and f.kind == PYTHON]
    flows = available_flows(session.project)
    return [name for name, flow in flows.items() if any(map(flow.is_meant_for, paths))]


def is_beyond_the_flows(session: Session, file: ChangedFile) -> bool:
    """Say whether a file is Python of executorch that neither every flow nor one of them tests."""
    core = file.package != "executorch" or file.file.startswith("exir/")
    return file.kind == PYTHON and not (core or flows_for(session, [file]))
