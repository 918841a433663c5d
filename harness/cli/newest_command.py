import shlex
from pathlib import Path
from typing import Any

import click
import msgspec
from packaging.version import Version

from harness import files
from harness.cli.shared import open_session, output_file, pins_option, replay_option, run_options
from harness.diagnose.bump.candidate import Candidate
from harness.diagnose.bump.write import pin_to_write, write_bump
from harness.diagnose.newest import Newest, Search, spelt
from harness.history.store import Store
from harness.pins.packages import TRACKED
from harness.report.text import printable
from harness.results.record import Record

# This many regressions show what stands in a pair's way, and the next pair is waiting.
_MAXFAIL = 50


@click.command()
@pins_option
@click.option(
    "--from", "--pin", "start", metavar="PIN", help="The pin to move.  [default: baseline]"
)
@click.option(
    "--write", is_flag=True, help="Move the pin there; for a project, print the uv command."
)
@output_file("json", "the newest pair and those that were tried")
@run_options
@replay_option
def command(start: str | None, write: bool, json: Path | None, **arguments: Any) -> int:
    """Find the newest pair of releases that installs and can land, and say what stops newer ones.

    A pair installs if no package's requirement has to be overridden. Each pair that does is judged
    by a bump, from the newest executorch and torch down.

    Exits 0 if a newer pair can land, 1 if none can, 2 on bad input, 3 if it could not search.
    """
    found = Newest()
    with open_session(for_bump=True, maxfail=_MAXFAIL, **arguments) as session:
        search, store = Search.starting_at(session, start), Store(session.project.folder)
        landing = search.run(found, store.keep)
        moving = landing and write and not search.pin.manifest
        pin = pin_to_write(session, landing[0]) if landing and moving else None
    lines = [
        f"{spelt(msgspec.structs.asdict(each))} {each.verdict}: {each.reason}"
        + (f"\n  harness report {each.run}" if each.run and each.verdict != "can land" else "")
        for each in found.tried
    ]
    lines += [*(f"Note: {note}" for note in found.notes), _headline(search, found)]
    try:
        if landing:
            candidate, record = landing
            try:
                record = write_bump(session.project, pin, record) if pin else record
            finally:  # The verdict stands, even if the pins file could not take it.
                lines += _next_steps(candidate, store.keep(record))
    finally:
        click.echo(printable("\n".join(lines)))
        if json:
            files.write(json, msgspec.json.format(msgspec.json.encode(found)) + b"\n")
    return 0 if landing else 1


def _headline(search: Search, found: Newest) -> str:
    if found.newest:
        return f"Newest: {spelt(found.newest)}"
    if not found.tried:
        return f"Nothing is newer than {spelt(search.start)}"
    undecided = any(each.verdict == "could not tell" for each in found.tried)
    return f"Nothing newer than {spelt(search.start)} {'is known to' if undecided else 'can'} land"


def _next_steps(candidate: Candidate, record: Record) -> list[str]:
    """Say that the pin has moved, or how to move it. A project's own files are never written."""
    assert record.bump
    notes, manifest = [f"Note: {note}" for note in record.notes], candidate.old.manifest
    if record.bump.written:
        return [f"The pin {candidate.old.name} has moved there.", *notes]
    if not manifest:
        return ["Add --write to move the pin there.", *notes]
    before, after = (record.pins[name].packages for name in (record.baseline, candidate.new.name))
    tested = {name: Version(version).public for name, version in after.items()}
    companions = TRACKED["torch"].companions(Version(tested["torch"]))
    along = [name for name in companions if name in after and before.get(name) != after[name]]
    lines = [f"{name}=={tested[name]}" for name in dict.fromkeys([*candidate.moved, *along])]
    if manifest.is_project:
        elsewhere = [] if manifest.path == Path.cwd() else ["--project", str(manifest.path)]
        how = f"run: {shlex.join(['uv', 'add', *elsewhere, *lines])}"
        places = [f"--optional {name}" for name in manifest.extras]
        if places := places + [f"--group {name}" for name in manifest.groups]:
            notes.insert(
                0, f"If these are declared in an extra or a group, add {' or '.join(places)}."
            )
    else:
        how = f"put these versions in {manifest.path.name}: {' '.join(lines)}"
    if own := [package for package in candidate.moved if package in candidate.old.sources]:
        notes.insert(0, f"The pin names its own {' and '.join(own)}, so change that too.")
    return [f"To move the project there, {how}", *notes]
