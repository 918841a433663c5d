"""Results and listings that need not be measured again."""

import contextlib
import functools
import os
import sys
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

import harness
from harness import files
from harness.engine.read_sets import CHANGED, ReadSets, file_hash
from harness.envs.cache import Cache, read_json
from harness.envs.contents import Contents, Difference, contents_of
from harness.machine import cpu_key
from harness.plan.cells import ListedPin
from harness.probe import reads

T = TypeVar("T")
# A pin takes entries from so many others on the same wheels, those that were used last.
_RELATIVES = 8
# Variables that native code may read, which the probe cannot see, and those set aside for suites.
_STEERING = (
    "ATEN_",
    "CUDA_VISIBLE",
    "DNNL_",
    "ET_",
    "EXECUTORCH",
    "EXIR",
    "FLATC",
    "HARNESS_SUITE_",
    "LD_",
    "MKL_",
    "ONEDNN_",
    "OPENBLAS_",
    "PYTORCH",
    "TORCH",
    "XNN",
)


class _Entry(msgspec.Struct):
    """A stored value. `reads` names the sets of reads that it depends on besides its key."""

    value: msgspec.Raw
    checksum: int
    reads: list[str]


class ResultCache:
    """Values by pin and key. An entry counts only while all that its attempt read is unchanged.

    That holds across pins on the same wheels too: one commit takes another's entry unless that read
    a file in which they differ. A damaged or unwritable entry only costs a miss.
    """

    def __init__(self, cache: Cache, read_sets: ReadSets) -> None:
        self._cache, self._read_sets = cache, read_sets
        self._folders: dict[str | None, Path | None] = {None: None}
        self._contents: dict[str, Contents] = {}
        self._differences: dict[tuple[str, str], Difference | None] = {}
        self._relatives: dict[Path, dict[Path, Difference]] = {}

    def folder(self, pin: ListedPin) -> Path | None:
        """Give the folder of a pin's entries. An interpreter can change unseen, and so has none."""
        if (key := pin.environment.key if pin.environment else None) not in self._folders:
            folder = self._cache.entry("results", files.key(key, context_key()))
            with contextlib.suppress(OSError):
                contents = self._contents_of(pin)
                files.write(folder / _family(contents), msgspec.json.encode(contents))
            self._folders[key] = folder
        return self._folders[key]

    def difference(self, first: ListedPin, second: ListedPin) -> Difference | None:
        """Give the files in which two pins differ, if they are other sources on the same wheels."""
        one, other = (pin.environment and pin.environment.key for pin in (first, second))
        if not (one and other) or one == other:
            return None
        if (one, other) not in self._differences:
            found = self._contents_of(first).difference(self._contents_of(second))
            self._differences[one, other] = found
        return self._differences[one, other]

    def get(self, pin: ListedPin, key: str | None, kind: type[T]) -> tuple[T, list[str]] | None:
        """Give a value with the names of its sets of reads."""
        if not (key and (folder := self.folder(pin))):
            return None
        own = folder / f"{key}.json"
        for path, difference in self._places(pin, own):
            with contextlib.suppress(OSError, ValueError, RecursionError):
                entry = msgspec.json.decode(stored := path.read_bytes(), type=_Entry)
                whole = entry.checksum == _checksum(key, bytes(entry.value), entry.reads)
                if not (whole and all(map(self._read_sets.is_current, entry.reads))):
                    continue
                if difference is None:
                    os.utime(own)  # `cache prune` goes by the last use.
                elif self._read_sets.touch(entry.reads, difference):
                    continue
                else:
                    files.write(own, stored)  # The next commit takes it from here.
                return msgspec.json.decode(entry.value, type=kind), entry.reads
        return None

    def put(self, pin: ListedPin, key: str | None, value: object, sets: Collection[str]) -> None:
        """Store a value, unless something in its `sets` of reads has changed since it was read."""
        if key and (folder := self.folder(pin)):
            encoded, names = msgspec.json.encode(value), self._read_sets.keep(sets)
            entry = _Entry(msgspec.Raw(encoded), _checksum(key, encoded, names), names)
            if {CHANGED, reads.UNKNOWN}.isdisjoint(names):
                with contextlib.suppress(OSError):
                    files.write(folder / f"{key}.json", msgspec.json.encode(entry))

    def drop(self, pin: ListedPin, key: str) -> None:
        """Remove an entry, also from the pins that this one would take it from again."""
        if folder := self.folder(pin):
            for path, _ in self._places(pin, folder / f"{key}.json"):
                path.unlink(missing_ok=True)

    def _contents_of(self, pin: ListedPin) -> Contents:
        assert pin.environment and pin.environment.key
        if (key := pin.environment.key) not in self._contents:
            self._contents[key] = contents_of(pin.environment.python, key)
        return self._contents[key]

    def _places(self, pin: ListedPin, own: Path) -> Iterator[tuple[Path, Difference | None]]:
        """Yield where an entry may be: the pin's `own` path, then those of related pins."""
        yield own, None
        if own.parent not in self._relatives:
            self._relatives[own.parent] = dict(_relatives(own.parent, self._contents_of(pin)))
        for folder, difference in self._relatives[own.parent].items():
            yield folder / own.name, difference


def _family(contents: Contents) -> str:
    """Name the file that marks the folders of all pins on the same wheels."""
    return f"wheels-{files.key(contents.wheels, context_key())}"


def _relatives(folder: Path, contents: Contents) -> Iterator[tuple[Path, Difference]]:
    """Yield the folders of other pins on the same wheels, with the files in which they differ."""
    marks = [path for path in folder.parent.glob(f"*/{_family(contents)}") if path.parent != folder]
    with contextlib.suppress(OSError):  # One may be pruned meanwhile.
        marks = sorted(marks, key=lambda mark: -mark.stat().st_mtime)
    for mark in marks[:_RELATIVES]:
        if (other := read_json(mark, Contents)) and (found := contents.difference(other)):
            yield mark.parent, found


def outdated_entries(cache: Cache) -> set[Path]:
    """List the entries and sets of reads whose files have changed or gone, for `cache prune`.

    Variables do not count, since the next command may have other ones than this.
    """
    changes = functools.cache(ReadSets(cache, Path()).changes)

    def sets_of(path: Path) -> list[str]:
        with contextlib.suppress(OSError, ValueError):
            return msgspec.json.decode(path.read_bytes(), type=_Entry).reads
        return [path.stem]

    stored = cache.root.glob("results/*/*.json")
    return {
        path
        for path in stored
        if any(set(changes(name)) - {reads.VARIABLE} for name in sets_of(path))
    }


def _checksum(key: str, value: bytes, names: list[str]) -> int:
    return zlib.crc32(value + " ".join([key, *names]).encode())


def is_whole(kept: Path) -> bool:
    """Say whether a kept file still has the hash that it is named by."""
    return kept.is_file() and file_hash(str(kept), reads.stamp(reads.FILE, str(kept))) == kept.name


def code_key(*more: Path) -> str:
    """Hash every module of the harness, so that no move of a file can drop it from a key."""
    tops = (Path(harness.__file__).parent, *more)
    return files.key([files.file_key(path) for top in tops for path in sorted(top.rglob("*.py"))])


@functools.cache
def context_key() -> str:
    """Hash what every result depends on: our own code, the CPU, and variables."""
    return files.key(code_key(), cpu_key(), steering(os.environ))


def steering(variables: Mapping[str, str]) -> dict[str, str]:
    """Pick out the variables that steer native code, and so can change any result."""
    found = {name: value for name, value in variables.items() if name.startswith(_STEERING)}
    # CI adds its Python's own folder, whose name changes with each patch release.
    pythons = [top for top in (sys.base_prefix, variables.get("RUNNER_TOOL_CACHE")) if top]
    folders = [
        str(folder)
        for folder in dict.fromkeys(map(Path, found.pop("LD_LIBRARY_PATH", "").split(os.pathsep)))
        if folder.parts and os.path.isdir(folder) and not any(map(folder.is_relative_to, pythons))
    ]
    return found | ({"LD_LIBRARY_PATH": os.pathsep.join(folders)} if folders else {})
