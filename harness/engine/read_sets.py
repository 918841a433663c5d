"""Keep what attempts have read, and tell later whether all of it is unchanged."""

import contextlib
import functools
import json
import os
import posixpath
import re
from collections.abc import Collection
from pathlib import Path

import msgspec

from harness import files
from harness.envs.cache import Cache, read_json
from harness.envs.contents import Difference
from harness.plan.suites import files_below
from harness.probe import reads

# These differ from one shell to the next, and the harness or a terminal is what reads them.
_IGNORED_VARIABLES = {"COLUMNS", "LD_LIBRARY_PATH", "LINES", "PATH", "PWD", "TERM", "TMPDIR"}
_VARIABLES = dict(os.environ)  # As the user set them: pytest adds its own while cells run.
# A larger file is known by its size and time, since hashing it would take too long.
_LARGEST_HASHED = 2**28

CHANGED = "changed"
"""Stands among the names of sets for one whose files changed before it was kept."""


class _ReadSet(msgspec.Struct):
    """A set of reads, each as its kind and its name.

    Those `outside` the pin come with a digest of what was found. Those in the `pin` are named
    relative to site-packages, and hold in every environment that has the same there.
    """

    outside: list[tuple[str, str, str]]
    pin: list[tuple[str, str]]

    @property
    def name(self) -> str:
        return f"reads-{files.key(self.outside, self.pin)}"


class ReadSets:
    """Copies the sets that the probe writes to the scratch folder into the cache, with digests."""

    def __init__(self, cache: Cache, scratch: Path) -> None:
        self._cache, self._scratch = cache, scratch
        # Only its entries: the cache's folder may be one that holds the user's files too.
        roots = "|".join(re.escape(str(root)) for root in (cache.root, cache.root.resolve()))
        self._in_cache = re.compile(rf"({roots})/[\w-]+/[0-9a-f]{{20}}").match
        self._kept: dict[str, str] = {}
        self._current: dict[str, bool] = {}
        self._touched: dict[tuple[str, Difference], bool] = {}
        self._loaded: dict[str, _ReadSet | None] = {}
        self._declared: dict[tuple[Path, ...], list[str]] = {(): []}

    def keep(self, sets: Collection[str]) -> list[str]:
        """Give the sets' names in the cache. Some become `CHANGED`, and lost ones `UNKNOWN`."""
        for name in sets:
            if name not in self._kept:
                self._kept[name] = name if self._current.get(name) else self._store(name)
        return sorted({self._kept[name] for name in sets})

    def is_current(self, name: str) -> bool:
        """Say whether all that a kept set has read is as it was."""
        if name not in self._current:
            self._current[name] = self.changes(name) == []
            with contextlib.suppress(OSError):
                os.utime(self._folder / f"{name}.json")  # `cache prune` goes by the last use.
        return self._current[name]

    def changes(self, name: str) -> list[str]:
        """Give the kind of each read of a kept set that has changed. A lost set is a file."""
        if (found := self._load(name)) is None:
            return [reads.FILE]
        return [kind for kind, what, was in found.outside if _digest(kind, what) != was]

    def touch(self, sets: Collection[str], difference: Difference) -> bool:
        """Say whether an attempt that read these sets may have met a difference between pins."""
        names = self.keep(sets)
        for name in (name for name in names if (name, difference) not in self._touched):
            found = self._load(name)
            met = found is None or any(_meets(*read, difference) for read in found.pin)
            self._touched[name, difference] = met
        return not names or any(self._touched[name, difference] for name in names)

    def installed(self, sets: Collection[str]) -> set[str]:
        """Give the paths in site-packages that these sets have read."""
        kept = filter(None, map(self._load, self.keep(sets)))
        return {path for found in kept for _, path in found.pin}

    def declared(self, data: tuple[Path, ...]) -> list[str]:
        """Make the set of a `needs(data=...)`, which counts as read whoever reads it."""
        if data not in self._declared:
            paths = [path for top in data for path in files_below(top)]
            folders = {*filter(Path.is_dir, data), *(p.parent for p in paths if p not in data)}
            found = [(reads.FILE, p) for p in paths] + [(reads.FOLDER, p) for p in folders]
            stamps = {(kind, str(path)): reads.stamp(kind, str(path)) for kind, path in found}
            self._declared[data] = [reads.write_set(str(self._scratch), stamps)]
        return self._declared[data]

    def whole_pin(self) -> str:
        """Make the set of an attempt that may have read any file of its pin."""
        return reads.write_set(str(self._scratch), {(reads.WHOLE_PIN, ""): ""})

    @functools.cached_property
    def _folder(self) -> Path:
        return self._cache.entry("results", files.key("reads"))

    def _load(self, name: str) -> _ReadSet | None:
        if name not in self._loaded:
            found = read_json(self._folder / f"{name}.json", _ReadSet)
            self._loaded[name] = found if found and found.name == name else None
        return self._loaded[name]

    def _store(self, name: str) -> str:
        found = _ReadSet([], [])
        with contextlib.suppress(OSError, ValueError):
            for kind, what, stamp in json.loads((self._scratch / name).read_bytes()):
                if self._in_cache(what) and "/projects/" in what and kind != reads.LINK:
                    what = os.path.realpath(what)  # A project's copy links to its large files.
                if kind == reads.WHOLE_PIN:
                    found.pin.append((kind, what))
                elif self._in_cache(what):
                    _, installed, inside = os.path.normpath(what).partition("/site-packages/")
                    found.pin += [(kind, inside)] if installed else []
                elif kind != reads.VARIABLE and reads.stamp(kind, what) != stamp:
                    return CHANGED
                elif what not in _IGNORED_VARIABLES:
                    found.outside.append((kind, what, _digest(kind, what)))
            files.write(self._folder / f"{found.name}.json", msgspec.json.encode(found))
            self._loaded[found.name] = found
            return found.name
        return reads.UNKNOWN


def _meets(kind: str, path: str, difference: Difference) -> bool:
    """Say whether one read of a pin's files depends on a difference between two pins.

    Native code opens data unseen, at a path that it gets from the Python beside it.
    """
    if kind == reads.WHOLE_PIN:
        return bool(difference.paths)
    if kind in (reads.FOLDER, reads.MODULES):
        return path in difference.listings or path in difference.paths
    beside_data = path.endswith(".py") and posixpath.dirname(path) in difference.near_data
    return beside_data or path in difference.paths


def _digest(kind: str, name: str) -> str:
    """Hash what a read would find now."""
    if kind == reads.VARIABLE:
        return files.key(_VARIABLES if name == reads.EVERY_VARIABLE else _VARIABLES.get(name))
    stamp = reads.stamp(kind, name)
    small = kind == reads.FILE and stamp[0].isdigit() and int(stamp.split()[0]) <= _LARGEST_HASHED
    return file_hash(name, stamp) if small and os.access(name, os.R_OK) else stamp


@functools.cache
def file_hash(path: str, stamp: str) -> str:
    """Hash a file, once for each `stamp` that it has."""
    return files.file_key(Path(path))
