"""Find what else shares a folder's known failures and snapshots: other pins files and suites."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from harness import files
from harness.errors import InputError
from harness.pins.file import load_project
from harness.pins.model import Project
from harness.plan.suites import RepoSuite, Suite, builtin_names, expand
from harness.results.record import Settings


@dataclass(frozen=True)
class Neighbours:
    """The other pins files of a folder. `complete` is false if one of them does not load."""

    projects: list[Project]
    complete: bool

    @property
    def pins(self) -> set[str]:
        return {name for project in self.projects for name in project.pins}


def neighbours(project: Project) -> Neighbours:
    """Load the other pins files in a project's folder."""
    projects, complete = [], True
    for path in sorted(project.folder.glob("*.toml")):
        if path == project.file or path.name == "known-failures.toml" or not path.is_file():
            continue
        try:
            projects.append(load_project(path))
        except InputError:
            complete &= not _may_hold_pins(path)
    return Neighbours(projects, complete)


def with_neighbours(settings: Settings, project: Project, suites: Sequence[Suite]) -> Settings:
    """Add to a run's settings its suites' hashes, and the names that other files share.

    A case's id holds only its file's name, so two suites may have the same ids.
    """
    ran = {suite.name: suite.path.resolve() for suite in suites if not isinstance(suite, RepoSuite)}
    others = neighbours(project)
    owners = _suite_files(project, [f"builtin:{name}" for name in builtin_names()])
    for each in (*others.projects, project):  # The last to have a name owns it.
        owners |= _own_suites(each) | dict.fromkeys(each.tests, each.file)
    # Another pins file may have a pin of the same name, and other cases under the same suite name.
    shared = {
        name
        for other in others.projects
        if other.pins.keys() & project.pins.keys()
        for name, path in _own_suites(other).items()
        if ran.get(name, path) != path
    }
    return replace(
        settings,
        other_pins=sorted(others.pins - project.pins.keys()),
        suite_hashes={name: files.file_key(path) for name, path in ran.items()},
        namesakes=sorted(name for name, path in ran.items() if owners.get(name, path) != path),
        other_suites=sorted({*settings.other_suites, *shared}),
    )


def edited_suites(project: Project, settings: Settings) -> set[str]:
    """Name the project's suites whose file has changed since a run with these settings."""
    return {
        name
        for name, path in _own_suites(project).items()
        if name in settings.suite_hashes and files.file_key(path) != settings.suite_hashes[name]
    }


def _own_suites(project: Project) -> dict[str, Path]:
    return _suite_files(project, [*project.bump_suites, *project.suites])


def _suite_files(project: Project, entries: Sequence[str]) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for entry in entries:
        with contextlib.suppress(InputError):  # It names no file.
            found |= {path.stem: path.resolve() for path, _ in expand(entry, project.folder)}
    return found


def _may_hold_pins(path: Path) -> bool:
    try:
        return "[pins" in files.read_text(path)
    except InputError:
        return True
