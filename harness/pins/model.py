"""The checked contents of a pins file, as frozen records. Paths are absolute."""

from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.errors import InputError, unknown
from harness.pins.packages import TRACKED

PACKAGES = tuple(TRACKED)
OFFICIAL_REPOS = {name: package.repo for name, package in TRACKED.items()}
PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
"""A folder with one of these can be installed."""


@dataclass(frozen=True)
class Release:
    """A version of a package on the usual indexes, or on its own `index`."""

    version: str
    index: str | None = None


@dataclass(frozen=True)
class Wheel:
    """A package given as one wheel."""

    location: str | Path  # A URL or a file.
    version: str


Binaries = Release | Wheel


@dataclass(frozen=True)
class Build:
    """The settings for compiling a commit's native code, in place of taking it from a wheel.

    `submodules` is None for all of them. A `command` is a line for the shell, or else a program and
    its arguments.
    """

    env: tuple[tuple[str, str], ...] = ()
    submodules: tuple[str, ...] | None = None
    command: str | tuple[str, ...] | None = None


@dataclass(frozen=True)
class Commit:
    """A package given as a git revision, whose Python runs over a wheel or is built in full."""

    revision: str
    binaries: Binaries | Build
    patches: tuple[Path, ...] = ()


@dataclass(frozen=True)
class WorkTree:
    """A package given as a folder, whose Python runs over a wheel's native code."""

    path: Path
    binaries: Binaries


@dataclass(frozen=True)
class PinnedBy:
    """A package whose version or commit is the one that the other package's repository pins."""

    binaries: Binaries | None = None


Source = Release | Wheel | Commit | WorkTree | PinnedBy


@dataclass(frozen=True)
class Kept:
    """The package versions that a pin takes over from another, unless something forces a move.

    `as_of` is that pin's date. The `unbound` ones may have a version that other packages rule out.
    """

    packages: tuple[tuple[str, str], ...]
    as_of: date | None = None
    unbound: tuple[str, ...] = ()


@dataclass(frozen=True)
class Manifest:
    """The files in which a project lists its packages: its folder, or a file of requirements."""

    path: Path
    is_project: bool
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()

    @property
    def folder(self) -> Path:
        """The folder of the project's code. For requirements/dev.txt, that is the one above."""
        if self.is_project:
            return self.path
        return self.path.parents[self.path.parent.name == "requirements"]

    @property
    def files(self) -> list[Path]:
        """Those of the files that exist, the main one first."""
        paths = [self.path / name for name in PROJECT_FILES] if self.is_project else [self.path]
        return [path for path in paths if path.is_file()]


@dataclass(frozen=True)
class Pin:
    """A named pair of torch and executorch: `sources` for both, or an existing `interpreter`.

    With a `manifest`, the packages are a project's own, and `sources` only those that move. That
    project and the `folders` of local packages are taken as they are now, or `at` a commit.
    Only a pin that was made from another, as a bump's candidate is, has `kept`.
    """

    name: str
    sources: dict[str, Source] = field(default_factory=dict)
    interpreter: Path | None = None
    as_of: date | None = None
    requirements: tuple[str, ...] = ()
    python: str | None = None
    kept: Kept | None = None
    manifest: Manifest | None = None
    folders: tuple[Path, ...] = ()
    at: str | None = None

    @property
    def home(self) -> Path | None:
        """The folder of the user's own code that the pin installs, or the first of several."""
        return self.manifest.folder if self.manifest else next(iter(self.folders), None)

    def moved(self, name: str, sources: dict[str, Source]) -> "Pin":
        """Give a copy of this pin with another name, and other sources for some packages.

        A package that is not tracked can only be a release, which becomes an exact requirement.
        """
        tracked = {package: source for package, source in sources.items() if package in PACKAGES}
        requirements = self.requirements
        for package, source in sources.items():
            if package not in PACKAGES:
                assert isinstance(source, Release)
                requirements = _requiring(requirements, package, source.version)
        return replace(
            self, name=name, sources={**self.sources, **tracked}, requirements=requirements
        )


@dataclass(frozen=True)
class RepoTests:
    """A `[tests.NAME]` table: a repository's own pytest files, to run at each pin's commit.

    `repo` is torch, executorch, or a folder of the user's, relative to the pins file.
    """

    repo: str
    paths: tuple[str, ...]
    requirements: tuple[str, ...] = ()
    args: tuple[str, ...] = ()


@dataclass(frozen=True)
class Project:
    """The contents of a pins file. `suites` and `flows` are empty if left to the default."""

    file: Path
    pins: dict[str, Pin]
    baseline: str
    suites: tuple[str, ...] = ()
    bump_suites: tuple[str, ...] = ()  # What `bump` runs besides, with the default filled in.
    flows: tuple[str, ...] = ()
    budgets: dict[str, float | str] = field(default_factory=dict)
    replay: bool = False
    tests: dict[str, RepoTests] = field(default_factory=dict)
    repos: dict[str, str | Path] = field(default_factory=lambda: dict(OFFICIAL_REPOS))

    @property
    def folder(self) -> Path:
        return self.file.parent

    def pin(self, name: str) -> Pin:
        if name not in self.pins:
            raise InputError(unknown("pin", name, self.pins))
        return self.pins[name]


def other(package: str) -> str:
    """Give the other tracked package: executorch for torch, and torch for executorch."""
    return PACKAGES[1 - PACKAGES.index(package)]


def binaries_of(source: Source) -> Binaries | Build:
    """Give the release, wheel or build that supplies a source's native code."""
    assert not isinstance(source, PinnedBy), "follow the pin files first"
    return source if isinstance(source, Release | Wheel) else source.binaries


def _requiring(requirements: tuple[str, ...], package: str, version: str) -> tuple[str, ...]:
    """Give the requirements with `package` fixed to `version`, keeping its extras and place."""
    found = [(canonicalize_name(Requirement(line).name), line) for line in requirements]
    extras = sorted(
        {e for name, line in found if name == package for e in Requirement(line).extras}
    )
    exact = f"{package}[{','.join(extras)}]=={version}" if extras else f"{package}=={version}"
    lines = [exact if name == package else line for name, line in found]
    return tuple(dict.fromkeys([*lines, exact]))
