"""Which installed files differ between two environments that are built on the same wheels."""

import posixpath
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from harness import files
from harness.envs.cache import read_json

ABSENT, FOLDER, WHEELS_OWN = "", "folder", "wheel"
"""What may be at a path, besides a file of a source tree, which goes by its git id."""

_FILE = "contents.json"


@dataclass(frozen=True)
class Difference:
    """The paths, relative to site-packages, at which two environments differ.

    `listings` are the folders that gained or lost an entry. `near_data` are those in or just above
    which a file differs that is not Python.
    """

    paths: frozenset[str]
    listings: frozenset[str]
    near_data: frozenset[str]


class Contents(msgspec.Struct, frozen=True):
    """An environment, as the key of the `wheels` in it and the paths that are `laid` over them.

    Each of those has what the wheels have there, and then what the environment has.
    """

    wheels: str
    laid: dict[str, tuple[str, str]] = {}

    def write(self, environment: Path) -> None:
        files.write(environment / _FILE, msgspec.json.encode(self))

    def difference(self, other: "Contents") -> Difference | None:
        """Compare with another environment. Give None if its wheels are not the same."""
        if self.wheels != other.wheels:
            return None
        found = {
            path: [each.laid.get(path, (usual, usual))[1] for each in (self, other)]
            for path, (usual, _) in (self.laid | other.laid).items()
        }
        differing = {path: both for path, both in found.items() if both[0] != both[1]}
        came_or_went = {path for path, both in differing.items() if ABSENT in both}
        # With an __init__.py, the folder's own entry in its parent means something else.
        came_or_went |= {posixpath.dirname(p) for p in came_or_went if p.endswith("/__init__.py")}
        data = {
            posixpath.dirname(path)
            for path, both in differing.items()
            if FOLDER not in both and not path.endswith(".py")
        }
        return Difference(
            frozenset(differing),
            frozenset(map(posixpath.dirname, came_or_went)),
            frozenset([*data, *map(posixpath.dirname, data)]),
        )


def contents_of(python: Path, key: str) -> Contents:
    """Give the contents of the environment that has this interpreter and key."""
    return read_json(python.parent.parent / _FILE, Contents) or Contents(key)


def laid_paths(
    installed: Collection[str], removed: Collection[str], changed: Mapping[str, str]
) -> dict[str, tuple[str, str]]:
    """Make `Contents.laid` from a wheel's files, those that go, and the ids of those that come."""
    laid = {
        path: (WHEELS_OWN if path in installed else ABSENT, changed.get(path, ABSENT))
        for path in [*removed, *changed]
    }
    before, after = _folders(installed), _folders({*installed, *changed} - {*removed})
    gone = dict.fromkeys(before - after, (FOLDER, ABSENT))
    return gone | dict.fromkeys(after - before, (ABSENT, FOLDER)) | laid


def _folders(paths: Collection[str]) -> set[str]:
    """Give every folder above these paths."""
    parents = set(filter(None, map(posixpath.dirname, paths)))
    return parents | _folders(parents) if parents else parents
