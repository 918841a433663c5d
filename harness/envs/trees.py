"""Read the files of a commit or a work tree through one interface, following symbolic links."""

import hashlib
import os
import posixpath
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.envs.clones import LINK, SUBMODULE, Clone
from harness.envs.git import list_files, staged_entries


@dataclass(frozen=True)
class File:
    """A file of a source tree: its path in the repository after following links, and its git id."""

    path: str
    id: str


def read_text(tree: "Tree", path: str) -> str | None:
    """Give the text of a tree's file, or None if it has no such file."""
    file = tree.file(path)
    return tree.read([file])[file.id].decode(errors="replace") if file else None


def blob_id(content: bytes) -> str:
    """Give the object id that git would give to a file with this content."""
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class GitTree:
    """The files of a commit or a tree object in a clone."""

    def __init__(self, clone: Clone, tree: str) -> None:
        self._clone, self.id = clone, tree
        self._entries = clone.entries(tree)
        links = [object_id for mode, object_id in self._entries.values() if mode == LINK]
        self._links = {key: os.fsdecode(to) for key, to in clone.blobs(links, tree).items()}

    def file(self, path: str) -> File | None:
        return self._expand(path, ()).get("") if path in self._entries else None

    def walk(self, folder: str, wanted: Callable[[str], bool]) -> dict[str, File | None]:
        """Map each `wanted` path below `folder` to its file, and each submodule to None."""
        found = self._expand(folder, ())
        return {path[1:]: f for path, f in found.items() if path and (not f or wanted(path[1:]))}

    def read(self, chosen: Iterable[File]) -> dict[str, bytes]:
        """Read these files, and give their contents by git id."""
        return self._clone.blobs((file.id for file in chosen), self.id)

    def ids(self) -> dict[str, str]:
        """Give the id of every file, link and submodule, by its own path."""
        return {path: object_id for path, (_, object_id) in self._entries.items()}

    def untracked(self) -> set[str]:
        return set()

    def _expand(self, top: str, followed: tuple[str, ...]) -> dict[str, File | None]:
        """Give the files at or below `top`, by the rest of their path, following links.

        A link that leads out of the tree matches nothing.
        """
        found: dict[str, File | None] = {}
        below = (path for path in self._entries if path.startswith(f"{top}/"))
        for path in [top] if top in self._entries else below:
            mode, object_id = self._entries[path]
            rest = path[len(top) :]
            if mode != LINK:
                found[rest] = None if mode == SUBMODULE else File(path, object_id)
                continue
            target = posixpath.normpath(posixpath.join(path, "..", self._links[object_id]))
            if path not in followed and not path.startswith(f"{target}/"):
                inner = self._expand(target, (*followed, path))
                found.update({rest + name: file for name, file in inner.items()})
        return found


class FolderTree:
    """The files of a folder on disk, which may be a git work tree with uncommitted edits."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()

    def file(self, path: str) -> File | None:
        # Not pathlib, which would take seconds over a whole package.
        real, inside = os.path.realpath(f"{self._root}/{path}"), os.path.join(self._root, "")
        if not (real.startswith(inside) and os.path.isfile(real)):
            return None
        with open(real, "rb") as file:
            return File(real.removeprefix(inside), blob_id(file.read()))

    def walk(self, folder: str, wanted: Callable[[str], bool]) -> dict[str, File | None]:
        """Map each `wanted` path below `folder` to its file.

        A submodule, and a file that git ignores, map to None: the wheel's copy of those stays.
        """
        found: dict[str, File | None] = {}

        def visit(prefix: str, above: tuple[Path, ...]) -> None:
            real = (self._root / folder / prefix).resolve()
            if not real.is_relative_to(self._root) or any(p.is_relative_to(real) for p in above):
                return
            # A submodule, which is an empty folder until it is checked out.
            if (real / ".git").exists() or not (any(real.iterdir()) or self._ignores(real)):
                found[prefix.removesuffix("/")] = None
                return
            for child in real.iterdir():
                name = prefix + child.name
                if child.is_dir():
                    if not child.name.startswith((".", "__pycache__")):
                        visit(f"{name}/", (*above, real))
                elif wanted(name) and self._ignores(child):
                    found[name] = None
                elif wanted(name) and (file := self.file(f"{folder}/{name}")):
                    found[name] = file

        if (self._root / folder).is_dir():
            visit("", ())
        return found

    def read(self, chosen: Iterable[File]) -> dict[str, bytes]:
        contents = [(self._root / file.path).read_bytes() for file in chosen]
        return {blob_id(content): content for content in contents}

    def ids(self) -> dict[str, str]:
        """Give the git id of each file by its path, leaving out those that git ignores."""
        if (self._root / ".git").exists():
            found = {path: id_ for path, (_, id_) in staged_entries(self._root).items()}
            edited = list_files(self._root, "--modified", "--others", "--exclude-standard")
        else:
            found = {}
            edited = [
                path.relative_to(self._root).as_posix()
                for path in self._root.rglob("*")
                if path.is_symlink() or path.is_file()
            ]
        for name in edited:
            path = self._root / name
            if path.is_symlink():
                found[name] = blob_id(os.fsencode(os.readlink(path)))
            elif path.is_file():
                found[name] = blob_id(path.read_bytes())
            elif path.exists():
                found[name] = "a submodule at another commit"
            else:
                found.pop(name, None)
        return found

    def untracked(self) -> set[str]:
        """Give the paths that git does not track yet, and does not ignore."""
        if not (self._root / ".git").exists():
            return set()
        return set(list_files(self._root, "--others", "--exclude-standard"))

    def _ignores(self, path: Path) -> bool:
        """Say whether git neither tracks this path nor would add it."""
        known = self._known_to_git
        return known is not None and path.relative_to(self._root).as_posix() not in known

    @cached_property
    def _known_to_git(self) -> set[str] | None:
        if not (self._root / ".git").exists():
            return None
        return set(list_files(self._root, "--cached", "--others", "--exclude-standard"))


Tree = GitTree | FolderTree
"""The files of a repository at one commit, or of a folder. Both have the same methods."""
