"""`bump --write`: move the pin in the pins file, and in the lock."""

import dataclasses
import shlex

import msgspec
from msgspec.structs import replace

from harness import files
from harness.diagnose.bump.candidate import Candidate
from harness.engine.session import Session
from harness.errors import InputError
from harness.pins.file import load_project, moving_pin
from harness.pins.lock import Frozen, lock_path, locking, still_locked
from harness.pins.model import Commit, Pin, PinnedBy, Project, Release, Source, other
from harness.results.record import Record

_UNLOCKED = (
    "there is no lock, so the moved pin takes the other packages of its own day, which may not be "
    "those that were tested; run `harness lock` before a bump to keep them"
)


def pin_to_write(session: Session, candidate: Candidate) -> Pin:
    """Give the pin as `--write` will store it. Call this before the run, since it may refuse.

    A package that is `pinned_by` the other stays so. A move may name it only to say where the
    other's pin files lead anyway, or else the file would hold a pin that was never tested.
    """
    old = candidate.old
    if manifest := old.manifest:
        lines = [f"{p}=={s.version}" for p, s in candidate.moved.items() if isinstance(s, Release)]
        how = f"run `{shlex.join(['uv', 'add', *lines])}`" if lines and manifest.is_project else ""
        raise InputError(
            f"pin {old.name} takes its versions from the project's own files, which are never "
            f"written to; leave out --write, and if the bump can land, {how or 'edit them'}"
        )
    following: dict[str, Source] = {p: s for p, s in old.sources.items() if isinstance(s, PinnedBy)}
    for package in following.keys() & candidate.moved.keys():
        followed = session.builder.settle(
            candidate.held.moved(candidate.new.name, following), session.packages
        )
        named, reached = candidate.moved[package], followed.sources[package]
        if isinstance(named, Commit) and isinstance(reached, Commit):
            named = dataclasses.replace(
                named, revision=session.builder.clone(package).commit(named.revision)
            )
        if named != reached:
            raise InputError(
                f"{session.project.file.name}: pins.{old.name}.{package} is pinned_by "
                f"{other(package)}, and --write keeps that; move {other(package)} instead, or "
                f"leave out --write to try this {package}"
            )
    return dataclasses.replace(candidate.new.moved(old.name, following), kept=None)


def write_bump(project: Project, pin: Pin, record: Record) -> Record:
    """If the bump can land, store `pin`, and lock it to the very packages that were tested."""
    if record.exit_code != 0 or record.bump is None:
        return record
    candidate = record.pins[record.bump.candidate]
    tested = msgspec.convert(candidate.frozen, Frozen)
    with files.locked(project.folder):
        now = load_project(project.file)  # A bump takes minutes, in which the file may change.
        if now.pins.get(pin.name) not in (project.pins[pin.name], pin):
            raise InputError(
                f"{project.file.name} was left as it is, because pin {pin.name!r} changed while "
                "this bump ran; run the bump again"
            )
        changes = [moving_pin(now, pin)]
        if lock_path(now).exists():
            moved = dataclasses.replace(now, pins={**now.pins, pin.name: pin})
            changes.append(locking(moved, {**still_locked(now), pin.name: tested}))
        files.replace_together(*changes)
    # Where only a commit or a folder moved, the pin resolves as it did before.
    notes = [_UNLOCKED] if len(changes) == 1 and candidate.package_changes else []
    return replace(record, bump=replace(record.bump, written=True), notes=record.notes + notes)
