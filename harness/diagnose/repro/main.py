"""`repro`: run one cell in the foreground, keep what it made, and write a script if asked."""

import contextlib
import os
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from harness import files
from harness.diagnose.guilty_pass import may_be_a_pass, watch_again, with_watched
from harness.diagnose.repro.proof import ScriptWriter
from harness.diagnose.repro.script import WatchedAttempt
from harness.diagnose.repro.target import Target, replaying
from harness.engine.execute import job_for, run_job
from harness.engine.jobs import Job
from harness.engine.servers import FIRST_HASH_SEED
from harness.engine.session import Session
from harness.engine.supervise import Foreground, Show
from harness.errors import InputError
from harness.history.store import Store
from harness.plan.cells import Cell
from harness.plan.suites import RepoSuite
from harness.probe.authoring.shipped import SHIPPED
from harness.probe.imports import IMPORTS
from harness.probe.protocol import PassesWatched, RunCase, RunTest, WatchCase
from harness.results import drift
from harness.results.culprits import regressions
from harness.results.names import DRIFT, Signature
from harness.results.record import CellId, Drift, Outcome, Result
from harness.results.replays import is_replayed
from harness.results.wording import guilty_pass_diff, guilty_pass_sentence, lowered_sentence

DEFAULT_BUDGET = 300.0
# Our metadata, and then our caption: a user's own uv script starts in the same way.
_OURS = re.compile(rb"\Z|# /// script\n(#.*\n)+\n# (With|This passes with) torch ")


@dataclass(frozen=True)
class ReproOptions:
    """What `repro` does besides running the cell. It shrinks for `budget` seconds, if given."""

    pdb: bool = False
    script: Path | None = None
    budget: float | None = None

    @property
    def scripting(self) -> bool:
        return self.script is not None or self.budget is not None


def check_options(session: Session, options: ReproOptions, flows: list[str]) -> None:
    """Refuse options that these flows cannot serve, before anything slow begins."""
    if flows == [IMPORTS] and (options.scripting or options.pdb):
        raise InputError(
            f"--pdb, --script and --shrink do not serve the flow {IMPORTS}, whose reproducer is "
            "the import itself; leave them out"
        )
    if options.scripting and not any(_has_script(session, flow) for flow in flows):
        if flows == ["pytest"]:
            why = "a repository's own test is its reproducer"
        elif all(flow == SHIPPED or is_replayed(flow) for flow in flows):
            why = "it runs a finished file; leave those options out"
        else:
            why = "quote its steps with trial.quote(...), and give its Flow script=True"
        raise InputError(f"--script and --shrink cannot write the flow {', '.join(flows)}: {why}")
    if options.pdb and all(flow == SHIPPED or is_replayed(flow) for flow in flows):
        raise InputError(f"--pdb: the flow {flows[0]} only runs a finished file; leave --pdb out")
    path = options.script
    if path and path.is_file() and not _OURS.match(files.read_bytes(path)):
        raise InputError(
            f"--script {path}: that file is not an earlier script, and would be overwritten; "
            "name another"
        )


def repro(
    session: Session, target: Target, cells: list[Cell], options: ReproOptions, show: Show
) -> int:
    """Run the cells in turn until one does not pass, report on it, and give the exit code."""
    if target.lowered_on:
        cells = [replaying(session, target, cells[0])]
    check_options(session, options, [cell.id.flow for cell in cells])
    if options.scripting:
        cells = [cell for cell in cells if _has_script(session, cell.id.flow)]
    if (settled := cells[0].settled) and isinstance(cells[0].suite, RepoSuite):
        show("summary", f"{settled.outcome}: {settled.signature}\n{settled.message}")
        return _exit_code(settled)  # pytest did not get as far as the test, so there is no job.
    tried, drifts = [], list[Drift]()
    for cell in cells:
        job, folder = _job(session, target, cell), _folder(session, cell.id)
        show("stdout", f"{cell.id}\n")
        seen = _attempt(session, job, folder, options.pdb, show)
        show("summary", "\n".join(_summary(seen.result, target.as_recorded(cell.id), folder)))
        tried.append((cell, job, folder, seen))
        if baseline := target.drifted_from(cell.id):
            drifts = drift.drifted(baseline, seen.result)
            show("summary", "\n".join(_drift_summary(drifts, baseline, seen.result)))
        if drifts or not (seen.result.succeeded or seen.result.outcome is Outcome.SKIPPED):
            break
    # One flow may skip a case that is meant for another.
    ran = [each for each in tried if each[-1].result.outcome is not Outcome.SKIPPED]
    cell, job, folder, seen = (ran or tried)[-1]
    result = seen.result
    if options.scripting and (result.failing or result.succeeded):
        path = options.script or _near(folder / "repro.py")
        lines = ScriptWriter(session, target, cell, job, seen).write(path, options.budget)
        show("summary", "\n".join(lines))
    before = target.as_recorded(cell.id)
    # The record may be of a regression in which a cell that used to run is only lowered.
    lost_its_run = before and result.outcome in regressions(before)
    return 1 if drifts or (result.succeeded and lost_its_run) else _exit_code(result)


def _has_script(session: Session, flow: str) -> bool:
    return flow in session.flows and session.flow(flow).script


def _exit_code(result: Result) -> int:
    return 1 if result.failing else 0 if result.succeeded else 3


def _job(session: Session, target: Target, cell: Cell) -> Job:
    before = target.as_recorded(cell.id)
    # A flake may depend on the hash seed of the attempt that failed.
    for attempt in before.attempts if before else []:
        if attempt.signature and attempt.hash_seed:
            return job_for(session, cell, attempt.hash_seed - FIRST_HASH_SEED)
    return job_for(session, cell)


def _attempt(session: Session, job: Job, folder: Path, pdb: bool, show: Show) -> WatchedAttempt:
    request = job.request
    if isinstance(request, RunCase):
        request = WatchCase(request, pdb)
    elif isinstance(request, RunTest):
        request = replace(request, foreground=True, pdb=pdb)
    with open(folder / "output.log", "w", encoding="utf-8") as log:

        def tee(kind: str, text: str) -> None:
            log.write(f"-- {text}\n" if kind == "stage" else text)
            show(kind, text)

        ending = run_job(session, replace(job, request=request), Foreground(folder, tee, pdb))
    seen = WatchedAttempt.of(job, ending)
    result = with_watched(seen.result, watched := ending.last(PassesWatched))
    if not (watched or pdb) and may_be_a_pass(result) and (folder / "passes").is_dir():
        result = watch_again(session, job, result)  # The failure may have damaged that process.
    seen = replace(seen, result=result)
    files.write(folder / "result.json", msgspec.json.format(msgspec.json.encode(result)) + b"\n")
    if pdb and isinstance(request, WatchCase) and result.outcome is Outcome.CRASHED:
        show("summary", f"{result.message}; running it again, to stop as {result.stage} begins")
        again = replace(job, request=replace(request, stop_before=result.stage))
        run_job(session, again, Foreground(folder, show, pdb))
    return seen


def _folder(session: Session, cell: CellId) -> Path:
    """Make an empty folder for a cell's files. A hash tells apart ids that are spelt alike."""
    readable = re.sub(r"[^\w.]+", "-", f"{cell.pin} {cell.flow} {cell.case}", flags=re.ASCII)
    store = Store(session.project.folder).folder
    folder = store / "repro" / f"{readable[:100].strip('-.')}-{files.key(str(cell))[:6]}"
    with contextlib.suppress(FileNotFoundError):
        shutil.rmtree(folder)
    folder.mkdir(parents=True)
    if not (store / ".gitignore").exists():
        files.write(store / ".gitignore", "*\n")
    return folder


def _summary(result: Result, before: Result | None, folder: Path) -> list[str]:
    lines = [f"{result.outcome}: {result.signature or result.id}"]
    if result.message and not result.traceback:  # A traceback has been shown, and ends with it.
        lines.append(f"  {result.message}")
    if said := guilty_pass_sentence(result) or lowered_sentence(result):
        lines += [f"  {said}", *(f"    {line}" for line in guilty_pass_diff(result))]
    if before and (before.signature or before.outcome) == (result.signature or result.outcome):
        lines.append("  as in the record")
    elif before:
        lines.append(f"  but the record has {before.outcome}: {before.signature or 'no failure'}")
    kept = sorted(path.name for path in folder.iterdir() if path.is_file())
    kept += ["passes/"] * (folder / "passes").is_dir()
    return [*lines, f"kept in {_near(folder)}", f"  {' '.join(kept)}"]


def _drift_summary(drifts: list[Drift], baseline: Result, result: Result) -> list[str]:
    if not drifts:
        now = "are the baseline's again" if result.answers else "were not reached"
        return [f"the record has drift, but here eager's answers {now}"]
    return [
        *(f"{Signature.spell(DRIFT, each.kind)}\n  {each.message}" for each in drifts),
        "  the case itself has changed with the pin, before any export",
        f"  to keep the baseline's outputs too, run this again with --pin {baseline.pin}",
    ]


def _near(path: Path) -> Path:
    return Path(os.path.relpath(path)) if path.is_relative_to(Path.cwd()) else path
