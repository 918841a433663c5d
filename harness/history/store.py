"""Records on disk: one file for each run in `.harness/runs/`, named so that they sort by time."""

import contextlib
import os
import re
import uuid
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec.structs import replace

from harness import files
from harness.errors import InputError
from harness.results.migrations import upgraded
from harness.results.record import SCHEMA, Record

LARGEST_RECORD = 2**30
_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,199}")


class _Versioned(msgspec.Struct):
    schema: object = None


def new_id(now: datetime) -> str:
    return f"{now:%Y%m%dT%H%M%S.%fZ}-{uuid.uuid4().hex[:6]}"


def started_at(record: Record) -> datetime | None:
    """Give a run's start in UTC, or None if its record has no valid time."""
    try:
        moment = datetime.fromisoformat(record.started)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


def encode(document: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def load_whole(path: Path) -> Record:
    """Load a run's record, but refuse a shard's: the merged record would count its cells again."""
    record = load(path)
    if record.shard:
        raise InputError(f"{path}: this is one shard of a run; join them with `harness merge`")
    return record


def _read(path: Path) -> bytes:
    return files.read_bytes(path, LARGEST_RECORD).removeprefix(b"\xef\xbb\xbf")


def load(path: Path) -> Record:
    """Read a run's record from a JSON file, and check it."""
    content = _read(path)
    try:
        files.check_format(path, msgspec.json.decode(content, type=_Versioned).schema, SCHEMA)
        record = msgspec.json.decode(content, type=Record)
        _check_references(record)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a whole run record: {error}") from None
    return upgraded(record)


def _check_references(record: Record) -> None:
    """Check that a record's id is usable, and that it has the pins and cells that it names."""
    if not _ID.fullmatch(record.id):  # It becomes a file's name.
        raise ValueError(f"{record.id[:100]!r} is not a run's id")
    if missing := {record.baseline, *(r.pin for r in record.results)} - record.pins.keys():
        raise ValueError(f"pin {min(missing)!r} is not among its pins")
    if missing_cells := {c.example for c in record.causes} - {r.id for r in record.results}:
        raise ValueError(f"it has no result for {str(min(missing_cells))!r}")


class Store:
    """A project's stored runs. Each is written once under its own name, so no lock is needed."""

    def __init__(self, project_folder: Path) -> None:
        self.folder = project_folder / ".harness"

    def save(self, record: Record) -> Path:
        """Store a record as the project's last run, and give its file."""
        path = self._write(record.id, encode(record))
        self._mark("stored", instead_of="not-stored")
        # Merged shards are dated by their start, which may lie before other runs here.
        (self.folder / "stored").write_text("" if path == self.paths()[-1] else record.id)
        return path

    def keep(self, record: Record) -> Record:
        """Store a run's record and give it back, with a note if it could not be stored."""
        try:
            if record.shard is None:
                self.save(record)
            else:  # Aside, so that `accept` and `history` see only whole runs.
                name = f"{record.shard.number}-of-{record.shard.count}.json"
                files.write(files.own_folder(self.folder.parent) / "shards" / name, encode(record))
        except OSError as error:
            if record.shard is None:
                with contextlib.suppress(OSError):  # Then `accept` cannot take its lock either.
                    self._mark("not-stored", instead_of="stored")
            note = f"this run was not stored: {files.explained(error)}"
            return replace(record, notes=[*record.notes, note])
        return record

    def take_in(self, paths: Sequence[Path]) -> int:
        """Import other machines' records, all or none, and give the number that were new here."""
        new: dict[str, Path] = {}
        for path in paths:
            record = load_whole(path)
            twin = new.get(record.id, self._path(record.id))
            try:
                same = load(twin) == record
            except InputError:  # It is absent, or damaged and about to be replaced.
                new[record.id] = path
                continue
            if not same:
                raise InputError(
                    f"{path}: {twin} is another record with the id {record.id}, so nothing was "
                    "imported; remove the one that is wrong"
                )
        for id, path in new.items():
            if not self._path(id).exists():
                files.write(self.folder / "imported" / id, "")
            self._write(id, _read(path))  # As it came, with the fields of a newer harness.
        return len(new)

    def paths(self) -> list[Path]:
        """List the files of the stored runs, oldest first."""
        return sorted((self.folder / "runs").glob("*.json"))

    def last(self) -> Record:
        """Load the last run made on this machine. `accept` must not take an imported one for it."""
        if (self.folder / "not-stored").exists():
            raise InputError(
                f"the last run could not be stored in {self.folder}, and the one before it may "
                "be out of date; run again"
            )
        if not (path := self._last_path()):
            raise InputError(f"{self.folder} holds no run yet; start with `harness run`")
        return load(path)

    def prune(self, kept: int) -> int:
        """Remove all but the newest `kept` runs and the last one made here, and count them."""
        last = self._last_path()
        old = [path for path in self.paths()[::-1][kept:] if path != last]
        for path in old:
            path.unlink(missing_ok=True)
            (self.folder / "imported" / path.stem).unlink(missing_ok=True)
            (self.folder / "index" / f"{path.stem}.msgpack").unlink(missing_ok=True)
        return len(old)

    def find(self, name: str | None) -> Record:
        """Load a run by its file, its id or a part of its id. With no name, load the last."""
        paths = self.paths()
        if name is None:
            return load(paths[-1]) if paths and not self._own() else self.last()
        if os.path.exists(file := os.path.expanduser(name)):  # A report's command quotes its `~`.
            return load(Path(file))
        found = [p for p in paths if name == p.stem] or [p for p in paths if name in p.stem]
        if len(found) != 1:
            problem = f"{len(found)} stored runs match" if found else "no such file or stored run"
            raise InputError(f"{name}: {problem}; `harness history` lists the runs")
        return load(found[0])

    def _mark(self, name: str, instead_of: str) -> None:
        """Note whether the last run was stored, by a rename, which a full disk still allows."""
        try:
            (self.folder / instead_of).replace(self.folder / name)
        except FileNotFoundError:
            (self.folder / name).touch()

    def _last_path(self) -> Path | None:
        paths, named = self._own(), ""
        with contextlib.suppress(OSError, ValueError):
            named = (self.folder / "stored").read_text()
        return next((path for path in paths if path.stem == named), paths[-1] if paths else None)

    def _own(self) -> list[Path]:
        return [p for p in self.paths() if not (self.folder / "imported" / p.stem).exists()]

    def _path(self, id: str) -> Path:
        return self.folder / "runs" / f"{id}.json"

    def _write(self, id: str, content: bytes) -> Path:
        files.write(self._path(id), content)
        files.own_folder(self.folder.parent)
        return self._path(id)
