"""Move a kept folder to a commit, submodules included, for a build to work in.

Only the files that differ are written, so that a build tool sees the others as unchanged.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness import files
from harness.envs.clones import SUBMODULE, Clone
from harness.envs.git import borrow_objects, git_in, read_config, run_git, staged_entries
from harness.errors import MachineError

# A wheel that was built without one of these would not be that commit's.
_SOURCES = (
    *(".py", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".yaml", ".fbs", ".toml"),
    *(".cmake", "CMakeLists.txt", ".gitmodules"),
)
_REMOTE = re.compile(r"(?!file:)[^/]+:")

OpenClone = Callable[[str | Path], Clone]


@dataclass
class WholeCheckout:
    """A build's folder, which `move_to` brings to a commit along with its submodules.

    `chosen` are the paths of the submodules to take, or None for all that can be fetched. `changed`
    and `left_out` collect the paths that were rewritten, and what could not be checked out.
    """

    root: Path
    chosen: Sequence[str] | None
    open_clone: OpenClone
    changed: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)

    def move_to(self, clone: Clone, commit: str, tree: str) -> None:
        """Check out `tree`, which is the commit's own tree or what patches made of it."""
        submodules = self._check_out(clone, commit, tree, "")
        for path in self.chosen or ():
            if not any(_within(submodule, path) for submodule in submodules):
                self.left_out.append(f"{path}, which is not a submodule of this commit")

    def _check_out(self, clone: Clone, commit: str, tree: str, prefix: str) -> list[str]:
        """Check out one repository below `prefix`, and give its submodules' paths, at any depth."""
        folder, entries = self.root / prefix, clone.entries(tree)
        _borrow(clone, commit, folder)
        before = staged_entries(folder)
        for path, (mode, _) in before.items():
            if mode == SUBMODULE and entries.get(path, ("",))[0] != mode:
                shutil.rmtree(folder / path, ignore_errors=True)
        tree = self._without_lacking(clone, tree, entries, prefix)
        index = {"GIT_INDEX_FILE": str(folder / ".git/index")}
        update = ["read-tree", "--reset", "-u", "--no-recurse-submodules", tree]
        clone.git(f"--work-tree={folder}", *update, env=index)
        self.changed += {prefix + path for path, _ in before.items() ^ entries.items()}

        met = []
        for path, (mode, object_id) in entries.items():
            if mode == SUBMODULE and self._wanted(prefix + path):
                met += [prefix + path, *self._submodule(clone, prefix, path, object_id)]
        return met

    def _wanted(self, path: str) -> bool:
        return self.chosen is None or any(_within(path, c) or _within(c, path) for c in self.chosen)

    def _submodule(self, parent: Clone, prefix: str, path: str, commit: str) -> list[str]:
        try:
            clone = self._clone_of(parent, self.root / prefix, path, commit)
            return self._check_out(clone, clone.commit(commit), commit, f"{prefix}{path}/")
        except MachineError as error:
            # What is there is another commit's, and must not be built as this one's.
            shutil.rmtree(self.root / prefix / path, ignore_errors=True)
            (self.root / prefix / path).mkdir(parents=True, exist_ok=True)
            if any(_within(chosen, prefix + path) for chosen in self.chosen or ()):
                raise MachineError(f"the submodule {prefix}{path} was not found: {error}") from None
            self.left_out.append(f"the submodule {prefix}{path}: {str(error).splitlines()[0]}")
            return []

    def _clone_of(self, parent: Clone, folder: Path, path: str, commit: str) -> Clone:
        """Give a submodule's clone: the user's own copy if it has the commit, or else its URL's."""
        if isinstance(parent.location, Path) and (parent.location / path / ".git").exists():
            own = self.open_clone(parent.location / path)
            if own.find(commit):
                return own
        url = _absolute(_url_of(folder, path), _origin(parent))
        if _REMOTE.match(url):
            return self.open_clone(url)
        if isinstance(parent.location, str) and _REMOTE.match(parent.location):
            raise MachineError(f"a remote repository may not name the local folder {url}")
        return self.open_clone(url if url.startswith("file:") else Path(url))

    def _without_lacking(
        self, clone: Clone, tree: str, entries: dict[str, tuple[str, str]], prefix: str
    ) -> str:
        """Give `tree` without the files that a partial clone cannot fetch. Source is required."""
        missing = clone.unavailable(tree)
        if not (lacking := [path for path, (_, id_) in entries.items() if id_ in missing]):
            return tree
        if vital := [path for path in lacking if path.endswith(_SOURCES)]:
            raise MachineError(f"{clone.name} lacks {vital[0]} and cannot fetch it; fetch it there")
        more = f" and {len(lacking) - 1:,} more files" if len(lacking) > 1 else ""
        self.left_out.append(f"{prefix}{lacking[0]}{more}, which {clone.name} lacks")
        removals = b"".join(b"0 %s\t%s\0" % (b"0" * 40, os.fsencode(path)) for path in lacking)
        return clone.edited(tree, removals, "update-index", "-z", "--index-info")


def _borrow(clone: Clone, commit: str, folder: Path) -> None:
    """Make a folder a git repository at `commit`, since a build asks git which commit it is."""
    git = folder / ".git"
    if not (git / "HEAD").exists():
        run_git("init", "--quiet", "--template=", folder)
    borrow_objects(git, clone.folder)
    files.write(git / "HEAD", f"{commit}\n")
    (git / "index.lock").unlink(missing_ok=True)


def _within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder}/")


def _url_of(folder: Path, path: str) -> str:
    settings = read_config("config", "--file", folder / ".gitmodules")
    for key, value in settings.items():
        if value == path and (url := settings.get(f"{key.removesuffix('.path')}.url")):
            return url
    raise MachineError(".gitmodules gives no URL for it")


def _absolute(url: str, origin: str) -> str:
    """Resolve a submodule's relative URL against the URL of its parent repository."""
    if not url.startswith(("./", "../")):
        return url
    base = origin.rstrip("/")
    while url.startswith(("./", "../")):
        step, _, url = url.partition("/")
        if step == "..":
            base = re.sub(r"/?[^/:]*$", "", base, count=1)
    return base + url if base.endswith(":") else f"{base}/{url}"


def _origin(clone: Clone) -> str:
    if isinstance(clone.location, Path):
        with contextlib.suppress(MachineError):
            return git_in(clone.location, "config", "--get", "remote.origin.url")
        return str(clone.location.resolve())
    return clone.location
