"""What differs between two pins' code: each file, and each function of the Python files."""

import os
import subprocess
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import msgspec

from harness.envs import venv
from harness.envs.comments import only_comments_differ
from harness.envs.layout import LAYOUTS, matches
from harness.envs.native_files import is_bound, is_native
from harness.errors import MachineError
from harness.probe import edits
from harness.probe.edits import Comparison, Edit
from harness.results.changed_code import BUILD, DATA, NATIVE, OTHER_BUILD, PYTHON, TEST

_DOCUMENTS = ("*.md", "*.rst", "*.md.in", "*.rst.in")
# Other documents, CI files, and the settings of git and of linters.
_UNREAD = (
    *("docs/*", "website/*", "*.png", "*.jpg", "*.jpeg", "*.gif", "*.svg", "*.pdf", "*.ipynb"),
    *("*LICENSE", "*LICENSE.txt", "*README", "*README.txt", "NOTICE", "*CODEOWNERS", "*.cff"),
    *(".*", "*/.gitignore", "*/.gitattributes", "*/.clang-*", "mypy*.ini", "*-lintrunner.txt"),
)
_TESTS = ("test/*", "*/test/*", "*/tests/*", "test_*.py", "*/test_*.py", "*conftest.py")
_OTHER_BUILD = ("*.bzl", "*.bazel", "*TARGETS", "*BUCK", "*.pyi", "*.pyi.in")
_BINARY = ("*.so", "*.so.*", "*.dylib", "*.a", "*/bin/*")


@dataclass(frozen=True)
class ChangedFile:
    """A file that differs by more than comments. `file` is its path in the repository.

    `installed` are its paths in site-packages, of which a file may have none or several. `native`
    says that only a build gives the change its full effect. `error` is a new syntax error.
    """

    package: str
    file: str
    installed: tuple[str, ...]
    kind: str
    native: bool = False
    deleted: bool = False
    edits: list[Edit] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class CodeChange:
    """How a candidate's code differs from its baseline's.

    `cosmetic` are the files that changed only in comments, and documents and CI files. The change
    is `alone` if the pins differ in nothing else. `compiled` are the packages whose native code was
    built with it, and `uncounted` those of which only the installed files could be compared.
    """

    files: list[ChangedFile]
    cosmetic: list[str]
    alone: bool
    compiled: tuple[str, ...] = ()
    uncounted: tuple[str, ...] = ()

    @property
    def functions(self) -> list[tuple[ChangedFile, Edit]]:
        """The changed functions of the packages, which those of tests and build files are not."""
        return [(file, edit) for file in self.files if file.kind == PYTHON for edit in file.edits]

    @property
    def is_cosmetic(self) -> bool:
        """Whether the pins are known to differ only in comments, documents and CI files."""
        return bool(self.cosmetic) and self.alone and not (self.files or self.uncounted)

    @property
    def matters(self) -> bool:
        """Whether a file changed that a wheel, its build or its tests may read."""
        return any(file.kind != OTHER_BUILD for file in self.files)

    @property
    def syntax_errors(self) -> list[str]:
        return [f"{file.file}, {file.error}" for file in self.files if file.error]

    @property
    def installed(self) -> set[str]:
        """The paths in site-packages of the files that changed, came or went."""
        return {path for file in self.files for path in file.installed}


@dataclass(frozen=True)
class Versions:
    """A file's content before and after a change, which is None where it is absent."""

    old: bytes | None
    new: bytes | None
    installed: tuple[str, ...] = ()


def installed_differences(package: str, old: Path, new: Path) -> dict[str, Versions]:
    """Find a package's files that differ between two environments, by their installed paths."""
    sites = venv.site_packages(old), venv.site_packages(new)
    before, after = (dict(_files_of(package, site)) for site in sites)
    found = {}
    for path in sorted(before.keys() | after.keys()):
        # An overlay is hard links to its wheel. Every build writes its own version.py.
        if before.get(path) != after.get(path) and path != f"{package}/version.py":
            was, now = (
                (site / path).read_bytes() if path in has else None
                for site, has in zip(sites, (before, after), strict=True)
            )
            if was != now:
                found[path] = Versions(was, now, (path,))
    return found


def _files_of(package: str, site: Path) -> Iterator[tuple[str, tuple[int, int]]]:
    """Yield each installed file of a package, with its device and inode."""
    for folder in LAYOUTS[package].folders:
        for parent, _, names in os.walk(site / folder):
            if not parent.endswith("__pycache__"):
                prefix = os.path.relpath(parent, site)
                for name in names:
                    status = os.stat(f"{parent}/{name}")
                    yield f"{prefix}/{name}", (status.st_dev, status.st_ino)


def counts_untracked(package: str, path: str) -> bool:
    """Say whether a file that is neither installed nor tracked by git is part of a change.

    Tests, native code and documents are. Anything else is taken for a stray, such as a report.
    """
    return matches(path, _TESTS + _DOCUMENTS + _UNREAD) or is_native(package, path)


def describe(
    package: str, versions: Mapping[str, Versions], python: Path
) -> tuple[list[ChangedFile], list[str]]:
    """Sort files that differ, by their paths in the repository, into the changed and the cosmetic.

    `python` is the candidate's interpreter.
    """
    read = {path: each for path, each in versions.items() if not _is_unread(path, each)}
    sources = {path: each for path, each in read.items() if path.endswith(".py")}
    moved = _moved(sources)
    pairs = [(sources[moved.get(path, path)].old, each.new) for path, each in sources.items()]
    compared = dict(zip(sources, _compare(python, pairs), strict=True))
    changed = []
    for path, each in read.items():
        found = compared.get(path, Comparison([]))
        if path in moved and not any(edit.function == edits.MODULE for edit in found.edits):
            found = replace(
                found, edits=[Edit(edits.MODULE, 1, [], "", "", passive=True), *found.edits]
            )
        if not found.edits and (path in sources or only_comments_differ(path, each.old, each.new)):
            continue
        kind, deleted = _kind(package, path, each.installed), each.new is None
        native = kind == NATIVE or is_native(package, path)
        # A new file that is not installed may be a template, or a test's input.
        error = found.error if each.installed or each.old or is_bound(package, path) else None
        changed.append(
            ChangedFile(package, path, each.installed, kind, native, deleted, found.edits, error)
        )
    return changed, sorted(versions.keys() - {file.file for file in changed})


def _is_unread(path: str, versions: Versions) -> bool:
    unread = matches(path, _UNREAD) and not versions.installed and path != ".gitmodules"
    return unread or matches(path, _DOCUMENTS)


def _kind(package: str, path: str, installed: Collection[str]) -> str:
    if matches(path, _OTHER_BUILD):
        return OTHER_BUILD
    if matches(path, _TESTS):
        return TEST
    if path.endswith(".py") and (installed or "/" in path):
        return PYTHON
    if installed and not matches(path, _BINARY):
        return DATA
    return NATIVE if installed or is_native(package, path) else BUILD


def _moved(sources: Mapping[str, Versions]) -> dict[str, str]:
    """Pair each new file with the one deleted file that had its content, or else its name."""
    found: dict[str, str] = {}
    traits: list[Callable[[str], object]] = [
        lambda path: PurePosixPath(path).name,
        lambda path: sources[path].old or sources[path].new,
    ]
    gone = [path for path, each in sources.items() if each.new is None]
    for trait in traits:
        counts, origins = Counter(map(trait, gone)), {trait(path): path for path in gone}
        added = (path for path, each in sources.items() if each.old is None)
        found |= {path: origins[trait(path)] for path in added if counts[trait(path)] == 1}
    return found


def _compare(python: Path, pairs: list[tuple[bytes | None, bytes | None]]) -> list[Comparison]:
    command = [str(python), "-I", "-S", edits.__file__]
    done = subprocess.run(command, input=msgspec.json.encode(pairs), capture_output=True)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-2000:]
        raise MachineError(f"{python} could not compare the changed files: {said}")
    return msgspec.json.decode(done.stdout, type=list[Comparison])
