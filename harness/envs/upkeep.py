"""Measure and prune the cache."""

import contextlib
import os
import re
import shutil
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.envs.cache import COMPLETE, Cache

_DAY = 86_400
_KEPT_NAME = re.compile(r"\b[0-9a-f]{64}\b")  # A kept program is named by its SHA-256.


@dataclass(frozen=True)
class Entry:
    """One folder of the cache, with its last use and the size of each file.

    `sizes` is by inode, since entries share hard-linked files.
    """

    folder: Path
    last_used: float | None  # None where its build never finished.
    sizes: dict[int, int]


@dataclass(frozen=True)
class Pruned:
    """The counts of a cache prune. `results` counts files removed from entries that remain."""

    removed: int
    results: int
    in_use: int
    bytes_before: int
    bytes_after: int


def entries(cache: Cache) -> list[Entry]:
    """List the cache's entries, least recently used first, skipping folders that are not ours."""
    folders = [path.with_suffix("") for path in cache.root.glob("*/*.use")]
    found = [_measure(folder) for folder in folders if folder.is_dir()]
    return sorted(found, key=lambda entry: entry.last_used or 0)


def total_size(found: list[Entry]) -> int:
    """Give the bytes that these entries take, counting a hard-linked file once."""
    return sum({inode: size for entry in found for inode, size in entry.sizes.items()}.values())


def prune(
    cache: Cache,
    days: float | None,
    most_bytes: int | None,
    outdated: Callable[[Path], bool] = lambda result: False,
) -> Pruned:
    """Remove cache entries that are unfinished or unused for `days`, and `outdated` results.

    Then remove the least recently used entries until the rest fit in `most_bytes`.
    """
    found, dead = entries(cache), list[Path]()
    before, oldest = total_size(found), 0 if days is None else time.time() - days * _DAY

    def thin_out(folder: Path) -> None:
        dead.extend(_prune_results(folder, oldest, outdated))

    for number, entry in enumerate(found):
        if entry.folder.parent.name == "results":
            cache.if_unused(entry.folder, thin_out)
            found[number] = _measure(entry.folder)
    holders = Counter(inode for entry in found for inode in entry.sizes)
    size = total_size(found)
    removed = in_use = 0
    for entry in found:
        too_old = entry.last_used is None or entry.last_used < oldest
        if not (too_old or (most_bytes is not None and size > most_bytes)):
            continue
        if not cache.remove(entry.folder):
            in_use += 1
            continue
        removed += 1
        holders.subtract(entry.sizes.keys())
        size -= sum(bytes_ for inode, bytes_ in entry.sizes.items() if not holders[inode])
    return Pruned(removed, len(dead), in_use, before, size)


def _prune_results(folder: Path, oldest: float, outdated: Callable[[Path], bool]) -> list[Path]:
    """Delete an environment's old or outdated results, and programs that no other result names."""
    stored = list(folder.glob("*.json"))
    dead = [path for path in stored if path.stat().st_mtime < oldest or outdated(path)]
    for path in (*dead, *folder.glob(".*.tmp")):
        path.unlink()
    if programs := list(folder.glob("files/*")):
        texts = (path.read_text("utf-8", "replace") for path in {*stored} - {*dead})
        named = {name for text in texts for name in _KEPT_NAME.findall(text)}
        for path in programs:
            if path.is_dir():  # A draft of an attempt that was killed.
                shutil.rmtree(path)
            elif path.name not in named:
                path.unlink()
    return dead


def _measure(folder: Path) -> Entry:
    sizes, last_used = {}, None
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):  # A run may be at work in it.
                status = os.lstat(f"{parent}/{name}")
                sizes[status.st_ino] = status.st_size
    with contextlib.suppress(FileNotFoundError):
        last_used = (folder / COMPLETE).stat().st_mtime
    return Entry(folder, last_used, sizes)
