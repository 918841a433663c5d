"""Copy a user's project into the cache, as it is or as a commit had it.

uv, build backends and Python write beside the files that they read, so they only get a copy.
"""

import functools
import hashlib
import os
import re
import shutil
import threading
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from harness import files
from harness.envs.cache import Cache, read_json
from harness.envs.clones import EXECUTABLE, LINK, SUBMODULE
from harness.envs.git import borrow_objects, git_folder, git_in, list_files, run_git, state_of
from harness.errors import InputError, MachineError
from harness.pins.model import PROJECT_FILES, Pin

_STAMPS = "stamps.json"
_LARGEST_COPIED, _MOST_UNTRACKED = 2**23, 100_000
_PROGRAMS = (".pte", ".ptd")  # An export function may write them anew, so they are never linked.
_CODE = (".py", ".so", ".toml", ".pyx", ".c", ".cpp", ".rs", *_PROGRAMS)
_BUILT = re.compile(r"\..*|__pycache__|build|dist|target|node_modules|.*\.egg-info")
_REPORTS = (".html", ".json", ".log", ".md", ".xml")
# Each finds a path in another way: as a word, in quotes, or as the rest of an option's line.
_MENTIONS = [r"[\w.+/-]+", r"""(?<=["'])[^"'\n]+(?=["'])""", r"(?m)^-\S+[ =]+(.*\S)"]


@dataclass(frozen=True)
class _Entry:
    """One path of a copy: a link to `target`, a copy of `source`, or else `content`."""

    source: Path | None = None
    target: str | None = None
    content: bytes = b""
    executable: bool = False
    tracked: bool = True

    @property
    def id(self) -> str:
        if self.target:
            return self.target
        return (
            files.file_key(self.source) if self.source else hashlib.sha256(self.content).hexdigest()
        )


@dataclass(frozen=True)
class Copy:
    """A copy at `root` of the files below `original`. `ids` identifies each by its path.

    Large files and data that git ignores are links to the originals, and have no id. `commit` is
    that of the files, or else the one from which their work tree may differ, and so be `dirty`.
    """

    original: Path
    root: Path
    ids: dict[str, str]
    commit: str | None
    dirty: bool
    written: int  # When, in nanoseconds.

    def of(self, path: Path) -> Path:
        """Give the copy's counterpart of an original path."""
        return self.root / _real(path).relative_to(self.original)


Made = dict[tuple[Path, str | None], Copy]
"""Copies, by the folder that was copied and the `at` of the pin that it is for."""


class Copies:
    """Makes each copy once in a command, so that all its pins and steps see the same files.

    A host is sent those that the controller has `made`.
    """

    def __init__(self, cache: Cache) -> None:
        self._cache, self._lock = cache, threading.Lock()
        self.made: Made = {}

    def take(self, pin: Pin, folder: Path) -> Copy:
        """Copy the work tree that holds `folder`, or else the folder, as the pin has it.

        Whatever the files of a project there name outside it is copied too.
        """
        folder, starts = _real(folder), pin.manifest.files if pin.manifest else []
        top = work_tree_of(folder)
        with self._lock:
            for (root, at), copy in self.made.items():
                if at == pin.at and (root == top or (not top and folder.is_relative_to(root))):
                    return copy
            at_commit = pin.at and pin.home and top == work_tree_of(pin.home.resolve())
            copy = self._copy(top or folder, _commit(pin, top) if at_commit else None, starts)
            self.made[top or folder, pin.at] = copy
        return copy

    def with_suite(self, copy: Copy, file: Path, root: Path) -> Copy:
        """Give a view of a commit's copy that has a suite's code as it is in the work tree.

        What the suite finds from its own path is then the commit's. Only what is new in its own
        folders, and what no copy holds, is the work tree's.
        """
        file, top = _real(file), copy.original
        own, entries = {file.parent, _real(root)}, {file: _Entry(file)}
        above = [folder for folder in file.parents if folder.is_relative_to(top)]
        for folder in above:
            then = copy.of(folder)
            found = {folder / p.name: _Entry(target=str(p)) for p in _listing(then)}
            for path in _listing(folder):
                is_shared = folder in own and re.match("_[^_]", path.name)
                if is_shared and path.suffix == ".py":
                    found[path] = _Entry(path)
                elif is_shared and path.is_dir() and self._holds_code(path):
                    found = {p: e for p, e in found.items() if p != path} | self._walk(path, path)
                elif folder in own - {top} or (path.is_dir() and self._is_left_out(path)):
                    found.setdefault(path, _Entry(target=str(path)))
            entries |= {p: e for p, e in found.items() if p != file and p not in above}
        by_name = {str(path.relative_to(top)): entry for path, entry in entries.items()}
        ids = {name: entry.id for name, entry in sorted(by_name.items())}
        write = functools.partial(_write, entries=by_name, ids=ids)
        folder = self._cache.entry("projects", files.key(copy.root, ids), write, _intact)
        return replace(copy, root=(folder / "tree").resolve())

    def _copy(self, top: Path, commit: str | None, starts: Collection[Path]) -> Copy:
        entries, roots = self._list(top, commit), [top]
        while True:
            known = [*map(_real, starts), *(p for p in entries if p.name in PROJECT_FILES)]
            named = (p for p in mentioned(known, top) if not any(map(p.is_relative_to, roots)))
            outside = (p for p in named if _is_project(p) or not top.is_relative_to(p))
            if not (path := min(outside, default=None)):
                break
            roots.append(path)
            found = self._list(path, None) if _is_project(path) else {path: _Entry(None, str(path))}
            entries |= {p: entry for p, entry in found.items() if not p.is_relative_to(top)}
        original = Path(os.path.commonpath(roots))
        by_name = {str(path.relative_to(original)): entry for path, entry in entries.items()}
        ids = {name: entry.id for name, entry in sorted(by_name.items())}
        head, dirty = (commit, False) if commit else state_of(top, ())

        def write(folder: Path) -> None:
            _write(folder, by_name, ids)
            if head:
                _lend_history(top, folder / "tree" / top.relative_to(original), head)

        folder = self._cache.entry("projects", files.key(original, ids), write, _intact)
        own = {name: id_ for name, id_ in ids.items() if not os.path.isabs(id_)}
        written = (folder / _STAMPS).stat().st_mtime_ns
        return Copy(original, (folder / "tree").resolve(), own, head, dirty, written)

    def _list(self, top: Path, commit: str | None) -> dict[Path, _Entry]:
        """List what a copy holds of the folder `top`."""
        if work_tree_of(top) != top:
            return self._walk(top, top)
        found: dict[Path, _Entry] = {}
        others, left_out = ["--others", "--exclude-standard"], functools.cache(self._is_left_out)
        ignored = list_files(top, *others, "--ignored", "--directory")
        for name in ignored if commit else [*ignored, *list_files(top, *others)]:
            above = [top / folder for folder in Path(name).parents[:-1]]
            if not any(folder in found or left_out(folder) for folder in above):
                found |= self._other(top / name, top)
        for path in (top / name for name in list_files(top, "--cached")):
            if path.is_symlink():
                found |= self._link(path, os.readlink(path), top)
            elif (path / ".git").exists():
                found |= self._list(path, None)
            elif path.is_file():
                found[path] = _Entry(target=str(path)) if _is_large(path) else _Entry(path)
        # Only what differs is taken from git, so both sides share weights that git merely names.
        for path, mode in _differences(top, commit) if commit else ():
            for stale in [path, *path.parents]:
                found.pop(stale, None)
            if path.is_dir():
                found = {p: e for p, e in found.items() if not p.is_relative_to(path)}
            found |= self._committed(top, str(commit), path, mode)
        return found

    def _committed(self, top: Path, commit: str, path: Path, mode: str) -> dict[Path, _Entry]:
        """List what a commit has at a path, as a checkout would write it."""
        name = f"{commit}:{path.relative_to(top).as_posix()}"
        if mode == SUBMODULE:
            checked_out = (path / ".git").exists()
            return self._list(path, git_in(top, "rev-parse", name)) if checked_out else {}
        if mode == LINK:
            return self._link(path, git_in(top, "cat-file", "blob", name), top)
        if not mode.strip("0"):
            return {}
        content = run_git("-C", top, "cat-file", "--filters", name)
        return {path: _Entry(content=content, executable=mode == EXECUTABLE)}

    def _walk(self, folder: Path, top: Path) -> dict[Path, _Entry]:
        found: dict[Path, _Entry] = {}
        for path in folder.iterdir():
            found |= self._other(path, top)
            if len(found) > _MOST_UNTRACKED:
                raise InputError(
                    f"{folder} has over {_MOST_UNTRACKED:,} files that git does not track, too "
                    "many to copy; give the project a folder of its own, or make it a repository"
                )
        return found

    def _link(self, path: Path, target: str, top: Path) -> dict[Path, _Entry]:
        """List a symbolic link. Code that it brings in from outside `top` is copied too."""
        end = Path(os.path.realpath(path.parent / target))
        if end.is_relative_to(top):
            return {path: _Entry(target=os.path.relpath(end, path.parent))}
        above = any(folder.resolve().is_relative_to(end) for folder in path.parents)
        if above or not end.is_dir() or self._is_left_out(end) or not self._holds_code(end):
            is_code = end.suffix == ".py" and end.is_file()
            return {path: _Entry(end, tracked=False) if is_code else _Entry(target=str(end))}
        return {path / p.relative_to(end): entry for p, entry in self._walk(end, end).items()}

    def _other(self, path: Path, top: Path) -> dict[Path, _Entry]:
        """List a file or folder that git does not track. What no build would write is linked."""
        link = {path: _Entry(target=str(path))}
        if path.is_symlink():
            return self._link(path, os.readlink(path), top)
        if path.is_dir():
            if self._is_left_out(path) or not os.access(path, os.R_OK | os.X_OK):
                return {}
            return self._walk(path, top) if self._holds_code(path) else link
        if not path.is_file() or path.suffix == ".pyc":
            return {}
        if path.name.startswith(".") or path.suffix in _REPORTS or _is_large(path):
            return link
        return {path: _Entry(path, tracked=False)}

    def _is_left_out(self, folder: Path) -> bool:
        """Say whether a folder is a virtual environment, a tool's cache or a build's output."""
        built = _BUILT.fullmatch(folder.name) and not (folder / "__init__.py").exists()
        environment = (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()
        is_cache = folder == self._cache.root.resolve() or (folder / "CACHEDIR.TAG").exists()
        return bool(built) or environment or is_cache

    def _holds_code(self, folder: Path) -> bool:
        for parent, folders, names in os.walk(folder):
            folders[:] = [name for name in folders if not self._is_left_out(Path(parent, name))]
            if any(name.endswith(_CODE) for name in names):
                return True
        return False


def work_tree_of(folder: Path) -> Path | None:
    """Give the top of the git work tree that holds `folder`, unless git ignores that folder."""
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    if top in (None, folder):
        return top
    return top if list_files(folder, "--cached", "--others", "--exclude-standard") else None


def mentioned(starts: Iterable[Path], base: Path) -> set[Path]:
    """Give these files, and each path that they seem to name, directly or through one another.

    A name counts from its file's folder and from `base`. Too many paths only cost time.
    """
    found, pending = set[Path](), [path for path in starts if path.is_file()]
    while pending:
        if (path := pending.pop()) in found:
            continue
        found.add(path)
        if path.is_dir() or path.suffix in (".md", ".rst", ".lock", *_PROGRAMS) or _is_large(path):
            continue
        text = path.read_bytes().replace(b"\0", b"").decode(errors="ignore")  # It may be UTF-16.
        for name in {name for pattern in _MENTIONS for name in re.findall(pattern, text)}:
            for folder in () if name.startswith("/") else {path.parent, base}:
                other = Path(os.path.normpath(folder / name))
                is_data = os.path.isfile(other) and other.suffix != ".py"
                pending += [other] if is_data or os.path.isdir(other) else []
    return found


def _real(path: Path) -> Path:
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _listing(folder: Path) -> list[Path]:
    """List a folder, without what runs leave in it."""
    paths = folder.iterdir() if folder.is_dir() else ()
    return [path for path in paths if path.name not in ("__pycache__", ".harness")]


def _is_project(path: Path) -> bool:
    return any(os.path.isfile(path / name) for name in PROJECT_FILES)


def _is_large(path: Path) -> bool:
    return path.stat().st_size > _LARGEST_COPIED and not path.name.endswith((*_CODE, ".lock"))


def _commit(pin: Pin, top: Path | None) -> str:
    """Give the full hash of a pin's `at`."""
    if top is None:
        raise InputError(f"pin {pin.name} has `at`, but {pin.home} is not in a git work tree")
    try:
        return git_in(top, "rev-parse", "--verify", "--end-of-options", f"{pin.at}^{{commit}}")
    except MachineError:
        raise MachineError(f"{top} has no commit {pin.at!r}; fetch it there") from None


def _differences(top: Path, commit: str) -> Iterator[tuple[Path, str]]:
    """Yield each path at which a work tree may differ from a commit, and its mode in the commit."""
    options = ["--raw", "-z", "--no-renames", "--ignore-submodules=none"]
    words = git_in(top, "diff-index", *options, commit, "--").split("\0")[:-1]
    for about, name in zip(words[::2], words[1::2], strict=True):
        yield top / name, about[1:7]


def _write(folder: Path, entries: dict[str, _Entry], ids: dict[str, str]) -> None:
    """Write a copy's files, and record the sizes and times of those that no build may change."""
    stamps = {}
    (folder / "tree").mkdir()
    # Links come last, and the deepest first, so that nothing is written through one.
    for name, entry in sorted(entries.items(), key=lambda e: (bool(e[1].target), -len(e[0]))):
        path = folder / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if entry.target:
            if not path.exists():
                path.symlink_to(entry.target)
            continue
        if entry.source:
            shutil.copy2(entry.source, path)
        else:
            path.write_bytes(entry.content)
            path.chmod(0o755 if entry.executable else 0o644)
        if files.file_key(path) != ids[name]:
            raise MachineError(f"{entry.source} changed while it was being read; run again")
        if entry.tracked:
            stamps[os.fsencode(name).hex()] = _stamp(path)
    # Where a project has no configuration, pytest would go on looking above the cache.
    (folder / "pytest.ini").write_text("[pytest]\n")
    files.write(folder / _STAMPS, msgspec.json.encode(stamps))


def _lend_history(top: Path, copy: Path, commit: str) -> None:
    """Make a copy a repository of its own, for a build that takes its version from a git tag."""
    run_git("init", "--quiet", "--template=", copy)
    borrow_objects(copy / ".git", git_folder(top))
    tags = run_git("-C", top, "for-each-ref", "--format=%(objectname) %(refname)", "refs/tags")
    files.write(copy / ".git/packed-refs", tags)
    files.write(copy / ".git/HEAD", f"{commit}\n")
    git_in(copy, "read-tree", commit)


def _intact(folder: Path) -> bool:
    """Say whether a copy's tracked files are as they were written. A test may have edited one."""
    stamps, root = read_json(folder / _STAMPS, dict[str, str]), os.fsencode(folder / "tree") + b"/"
    try:
        pairs = (stamps or {}).items()
        return stamps is not None and all(_stamp(root + bytes.fromhex(n)) == s for n, s in pairs)
    except (OSError, ValueError):
        return False


def _stamp(path: Path | bytes) -> str:
    status = os.stat(path)
    return f"{status.st_size} {status.st_mtime_ns}"
