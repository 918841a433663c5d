"""Judge a pin bump: can it land, and if not, whose change is in the way?"""

import os
import time
from collections.abc import Sequence
from dataclasses import replace as replace_field
from datetime import date
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness.diagnose.run import run_pins
from harness.engine.execute import execute
from harness.engine.prepare import survey
from harness.engine.session import Session
from harness.envs.resolve import latest_version
from harness.errors import InputError, MachineError, unknown
from harness.pins.file import load_project, write_pin
from harness.pins.lock import Frozen, lock_path, read_lock, still_locked, write_lock
from harness.pins.model import (
    PACKAGES,
    Build,
    Commit,
    Pin,
    PinnedBy,
    Project,
    Release,
    Source,
    WorkTree,
    binaries_of,
)
from harness.pins.sources import as_version, is_revision, parse_source
from harness.plan.cells import plan
from harness.results.assess import assess
from harness.results.blame import blame_causes, lands_first
from harness.results.known import KnownFailures
from harness.results.record import Blame, Bump, PinRecord, Record, Verdict
from harness.tables import Value


def bump(
    session: Session, moves: Sequence[str], start: str | None = None, write: bool = False
) -> Record:
    """`moves` are `PACKAGE=SOURCE`. Nothing is edited, unless `write` is set and it can land."""
    clock, project = time.monotonic(), session.project
    old = project.pin(start or project.baseline)
    if old.interpreter:
        raise InputError(f"pin {old.name} is an existing interpreter, which cannot be bumped")
    frozen = read_lock(project, [old])
    sources = _parse_moves(session, old, moves, frozen.get(old.name))
    name = next(n for n in ("candidate", f"{old.name}-candidate") if n != old.name)
    new = replace_field(old.moved(name, sources), as_of=_as_of_for(old, sources))
    # What does not move must stay at its locked commit, though its branch may have gone on.
    record = run_pins(session, [old, _held(new, sources, frozen.get(old.name))], frozen, "bump")

    before, after = record.pins[old.name], record.pins[new.name]
    changed = {
        package: (before.describe(package), after.describe(package))
        for package in PACKAGES
        if package in sources or before.describe(package) != after.describe(package)
    }
    findings = _blame(session, record, old, new, Bump(candidate=new.name, moves=changed))
    if write and record.exit_code == 0:
        _write(project, replace_field(new, name=old.name), after)
        findings = replace(findings, written=True)
    return assess(replace(record, bump=findings, seconds=round(time.monotonic() - clock, 2)))


def parse_target(package: str, text: str, current: Source, python: str | None = None) -> Source:
    """Read what follows `PACKAGE=`: a version, `latest`, a wheel, a folder or a git revision."""
    binaries = binaries_of(current)
    index = binaries.index if isinstance(binaries, Release) else None
    if text == "latest":
        return Release(latest_version(package, python, index), index)
    # A hash may be all digits, or look like 1234567b0; a version has a dot.
    if (version := as_version(text)) and "." in text:
        unreleased = "dev" in version or "+" in version
        return Release(version, index if unreleased else None)
    if text.endswith(".whl") or "://" in text:
        return parse_source(package, Value({"wheel": text}, Path.cwd() / "bump", package))
    if text.startswith((".", "/", "~")):
        if isinstance(binaries, Build):
            raise InputError(f"{package}={text}: a folder runs over a wheel, and this pin has none")
        return WorkTree(Path(os.path.abspath(os.path.expanduser(text))), binaries)
    revision = text.removeprefix("git:")
    if not is_revision(revision):
        raise InputError(
            f"{package}={text}: give a version, latest, a git revision, a wheel or a ./folder"
        )
    return Commit(revision, binaries, current.patches if isinstance(current, Commit) else ())


def _parse_moves(
    session: Session, old: Pin, moves: Sequence[str], frozen: Frozen | None
) -> dict[str, Source]:
    sources: dict[str, Source] = {}
    for move in moves:
        package, _, text = move.partition("=")
        if package not in PACKAGES:
            raise InputError(f"{unknown('package', package, PACKAGES)} Write PACKAGE=SOURCE")
        if package in sources:
            raise InputError(f"{package} is named twice")
        current = old.sources[package]
        if isinstance(current, PinnedBy):
            current = session.builder.settle(old, session.packages, frozen).sources[package]
        sources[package] = parse_target(package, text.lstrip("= "), current, old.python)
    return sources


def _as_of_for(old: Pin, sources: dict[str, Source]) -> date | None:
    """A day that suited the old wheels may be before the new ones' dependencies existed."""
    same_wheels = all(
        not isinstance(current := old.sources[package], PinnedBy)
        and binaries_of(current) == binaries_of(source)
        for package, source in sources.items()
    )
    return old.as_of if same_wheels else None


def _held(pin: Pin, moved: dict[str, Source], frozen: Frozen | None) -> Pin:
    held: dict[str, Source] = {
        package: replace_field(source, revision=frozen.commits[package])
        for package, source in pin.sources.items()
        if frozen and package not in moved and isinstance(source, Commit)
    }
    return pin.moved(pin.name, held)


def _blame(session: Session, record: Record, old: Pin, new: Pin, findings: Bump) -> Bump:
    regressed = [result for result in record.results if result.verdict is Verdict.REGRESSED]
    if not regressed:
        return findings
    moved = [
        package
        for package, (was, now) in findings.moves.items()
        if was != now or old.sources[package] != new.sources[package]
    ]
    if len(moved) < 2:
        sole: Blame = "unknown" if not moved else "torch" if moved == ["torch"] else "executorch"
        return replace(findings, blame={str(result.signature): sole for result in regressed})

    def exact(pin: Pin) -> dict[str, Source]:
        frozen = msgspec.convert(record.pins[pin.name].frozen, Frozen)
        settled = session.builder.settle(pin, session.packages, frozen)
        return {
            package: replace_field(s, revision=settled.commits[package])
            if isinstance(s, Commit)
            else s
            for package, s in settled.sources.items()
        }

    try:
        before, after = exact(old), exact(new)
    except MachineError as error:  # The verdict stands without the blame.
        session.progress.say(f"the crossed pairs could not be set up: {error}")
        return replace(findings, blame={str(result.signature): "unknown" for result in regressed})
    pins = {p: new.moved(f"only-{p}", {**before, p: after[p]}) for p in PACKAGES}
    surveyed = survey(session, list(pins.values()), {})
    wanted = {(result.case, result.flow) for result in regressed}
    records = {pin.name: pin.record for pin in surveyed}
    cells = [
        cell
        for cell in plan(surveyed, surveyed[0].name, session.suites, session.flows, None)
        if (cell.id.case, cell.id.flow) in wanted
    ]
    # A flake may pass once by luck, which would clear the guilty side.
    flaky = {(r.case, r.flow) for r in regressed if r.passes}
    results = execute(
        session,
        cells,
        KnownFailures([], records),
        lambda first: {cell for cell in first if (cell.case, cell.flow) in flaky},
    )
    crossed = {
        package: {(r.case, r.flow): r for r in results if r.pin == pin.name}
        for package, pin in pins.items()
    }
    baseline = [r for r in record.results if r.pin == old.name and (r.case, r.flow) in wanted]
    return replace(
        findings,
        blame=blame_causes(regressed, crossed),
        lands_first=lands_first(baseline, crossed),
        crossed=records,
        crossed_results=results,
    )


def _write(project: Project, pin: Pin, tested: PinRecord) -> None:
    """Move the pin, and lock it to the very packages that were tested."""
    locked = still_locked(project)
    write_pin(project, pin)
    if lock_path(project).exists():
        frozen = msgspec.convert(tested.frozen, Frozen)
        write_lock(load_project(project.file), {**locked, pin.name: frozen})
