"""Find suite files, and learn what they need without running them."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import harness
from harness import files
from harness.envs.cache import Cache
from harness.errors import InputError, unknown
from harness.pins.model import Project, RepoTests
from harness.plan.needs import read_needs
from harness.probe.imports import IMPORTS
from harness.results.names import CaseId

CORE = ("float_conversion", "device_to_mutation", "assert_removal", "memory_format")
WIDE = "builtin:wide"
OPTIONAL = ("entry_points", "llm", "imports")
"""The members of `builtin:wide` that give way to a project's own suites and flows."""
GROUPS = {
    "core": CORE,
    "wide": (
        *(*CORE, "metadata", "dynamic_shapes", "control_flow", "state"),
        *("options", "programs", "sweep", *OPTIONAL),
    ),
}
TESTS = "tests:"
PYTEST_FLOW = "pytest"
"""The one flow of a repository's own tests."""
_PACKAGE = Path(harness.__file__).parent
# Inside the package in a wheel, beside it in a checkout.
BUILTIN = _PACKAGE / "suites" if (_PACKAGE / "suites").is_dir() else _PACKAGE.parent / "suites"

_NOT_INPUT = {".git", ".harness", ".mypy_cache", ".pytest_cache", ".ruff_cache", "__pycache__"}


@dataclass(frozen=True)
class Suite:
    """A suite file, with the packages, data and options that its `needs` declares.

    `root` is the folder that was named, or else the file's own.
    """

    path: Path
    root: Path
    packages: tuple[str, ...] = ()
    data: tuple[Path, ...] = ()
    preload: tuple[str, ...] = ()
    generated: bool = False
    packed: bool = False

    @property
    def name(self) -> str:
        return self.path.stem

    @property
    def is_users(self) -> bool:
        """Whether this is the user's own file, and not a built-in suite or a repository's tests."""
        return bool(self.inputs) and self.root != BUILTIN

    @property
    def is_sweep(self) -> bool:
        return self.path == BUILTIN / "sweep.py"

    @property
    def is_llm(self) -> bool:
        return self.path == BUILTIN / "llm.py"

    @property
    def is_imports(self) -> bool:
        """Whether this is `builtin:imports`, whose cases are modules in a flow of their own."""
        return self.path == BUILTIN / f"{IMPORTS}.py"

    @property
    def steps(self) -> tuple[str, ...]:
        """The warm-up steps that import this suite's `preload` modules in a fork server."""
        return tuple(f"import:{module}" for module in self.preload)

    @property
    def inputs(self) -> tuple[Path, ...]:
        """The project's files and folders that this suite's results depend on."""
        return self.root, *self.data

    @property
    def not_listed(self) -> str:
        """The message for a pin on which this suite's cases cannot be listed."""
        return f"{self.path.name} does not import"

    def flows_among(self, flows: Iterable[str]) -> list[str]:
        """Give those of `flows` in which this suite can run."""
        if self.is_imports:
            return [IMPORTS]
        return [flow for flow in flows if flow not in (PYTEST_FLOW, IMPORTS)]


@dataclass(frozen=True, kw_only=True)
class RepoSuite(Suite):
    """A suite made of a repository's own tests, from `[tests.NAME]`. `path` is the pins file.

    If it is `apart`, pytest and its `packages` go into an environment beside the pin's.
    """

    label: str
    tests: RepoTests
    apart: bool = False

    @property
    def name(self) -> str:
        return self.label

    @property
    def inputs(self) -> tuple[Path, ...]:
        return ()  # Each pin has its own checkout.

    @property
    def not_listed(self) -> str:
        return f"pytest does not start on [tests.{self.name}]"

    def flows_among(self, flows: Iterable[str]) -> list[str]:
        return [PYTEST_FLOW]


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("[!_]*.py"))


def with_bump_suites(project: Project) -> Project:
    """Give the project with the suites of `[bump]` added to its own."""
    return replace(project, suites=(*project.suites, *project.bump_suites))


def with_suites_of(project: Project, cases: Iterable[str]) -> Project:
    """Add to a project's suites those of `[bump]` in which these ids lie, and only those."""
    wanted = {CaseId.parse(case).suite for case in cases if "::" in case} - project.tests.keys()
    if not wanted:
        return project
    wanted -= {suite.name for suite in find_suites(project.suites, project.folder)}
    more = [
        f"builtin:{suite.name}" if suite.root == BUILTIN else entry
        for entry in project.bump_suites
        for suite in find_suites([entry], project.folder)
        if suite.name in wanted
    ]
    return replace(project, suites=(*project.suites, *dict.fromkeys(more)))


def choose_suites(project: Project, given: Sequence[str] = ()) -> list[Suite]:
    """Give the suites named by `--suite`, or else all of the pins file's, its tests included."""
    entries = given or [*project.suites, *(TESTS + name for name in project.tests)]
    names = [entry.removeprefix(TESTS).strip() for entry in entries if entry.startswith(TESTS)]
    only_tests = bool(entries) and len(names) == len(entries)
    suites = [] if only_tests else find_suites(entries, Path.cwd() if given else project.folder)
    suites = [s for s in suites if not (s.name in names and is_optional(s.path, entries))]
    for name in dict.fromkeys(names):
        if not project.tests:
            raise InputError(f"suite {TESTS}{name}: {project.file.name} has no [tests.{name}]")
        if name not in project.tests:
            raise InputError(f"suite {TESTS}{name}: {unknown('name', name, project.tests)}")
        if same := [suite.path for suite in suites if suite.name == name]:
            raise InputError(
                f"{same[0]} and [tests.{name}] would give their cases the same ids; rename one"
            )
        tests = project.tests[name]
        suites.append(
            RepoSuite(project.file, project.folder, tests.requirements, label=name, tests=tests)
        )
    return suites


def find_suites(entries: Sequence[str], folder: Path) -> list[Suite]:
    """Give the suites that `entries` name: `builtin:NAME`, or a path relative to `folder`."""
    found: dict[str, Suite] = {}
    for entry in entries or ["builtin:core"]:
        for path, root in [] if entry.startswith(TESTS) else expand(entry, folder):
            earlier = found.get(path.stem)
            if earlier and is_optional(path, entries):
                continue
            if earlier and is_optional(earlier.path, entries):
                earlier = None
            if earlier and earlier.path != path:
                raise InputError(
                    f"{earlier.path} and {path} would give their cases the same ids; rename one"
                )
            found[path.stem] = earlier or Suite(path, root, **read_needs(path))
    return list(found.values())


def is_optional(path: Path, entries: Sequence[str]) -> bool:
    """Say whether a suite is one of `OPTIONAL` that `entries` have only through `builtin:wide`."""
    unnamed = WIDE in entries and f"builtin:{path.stem}" not in entries
    return unnamed and path.parent == BUILTIN and path.stem in OPTIONAL


def code_of(suite: Suite) -> list[object]:
    """Give the hashes of a suite's file, shared code and data, but not of reports beside them."""
    if isinstance(suite, RepoSuite):
        return [suite.name, suite.tests]
    shared = [
        path
        for path in files_below(suite.root, [Cache().root.resolve()])
        if path.suffix == ".py"
        and "_" in (initials := {part[0] for part in path.relative_to(suite.root).parts})
        and "." not in initials
    ]
    data = [path for top in suite.data for path in files_below(top)]
    return [suite.name, *map(files.file_key, filter(Path.is_file, [suite.path, *shared, *data]))]


def files_below(top: Path, leave_out: Sequence[Path] = ()) -> Iterator[Path]:
    """Yield the files at or below `top`, skipping tools' caches and virtual environments."""
    if top.is_file():
        yield top
    visited = set()
    for parent, folders, names in os.walk(top, followlinks=True):
        real = Path(parent).resolve()
        if real in visited or real in leave_out or "pyvenv.cfg" in names:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if name not in _NOT_INPUT)
        paths = [Path(parent, name) for name in sorted(names) if real / name not in leave_out]
        yield from filter(Path.is_file, paths)


def expand(entry: str, folder: Path) -> list[tuple[Path, Path]]:
    """List the suite files that an entry names, each with its root folder."""
    if entry.startswith("builtin:"):
        name, names = entry.removeprefix("builtin:").strip(), [*GROUPS, *builtin_names()]
        if name not in names:
            raise InputError(unknown("built-in suite", name, names))
        return [(BUILTIN / f"{n}.py", BUILTIN) for n in GROUPS.get(name, [name])]
    path = Path(os.path.normpath(folder / os.path.expanduser(entry)))
    if not path.exists() and Path(f"{path}.py").is_file():
        path = Path(f"{path}.py")
    if path.is_file():
        if path.suffix != ".py":
            raise InputError(f"suite {entry}: a suite is a .py file, or a folder of them")
        return [(path, path.parent)]
    if not path.is_dir():
        hint = f'; did you mean "builtin:{entry}"?' if entry in builtin_names() else ""
        raise InputError(f"suite {entry}: there is no file or folder {path}{hint}")
    suites = [
        (file, path)
        for file in files_below(path)
        if file.suffix == ".py"
        and not any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
    ]
    if not suites:
        raise InputError(f"suite {entry}: the folder {path} holds no suite (a .py file)")
    return suites
