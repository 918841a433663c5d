"""The other pins files of a folder, which share its known failures and snapshots."""

from dataclasses import dataclass
from pathlib import Path

from harness import files
from harness.errors import InputError
from harness.pins.file import load_project
from harness.pins.model import Project


@dataclass(frozen=True)
class Neighbours:
    """`complete` is false if a pins file does not load, so that its pins are not known."""

    projects: list[Project]
    complete: bool


def neighbours(project: Project) -> Neighbours:
    projects, complete = [], True
    for path in sorted(project.folder.glob("*.toml")):
        if path == project.file or path.name == "known-failures.toml" or not path.is_file():
            continue
        try:
            projects.append(load_project(path))
        except InputError:
            complete &= not _may_hold_pins(path)
    return Neighbours(projects, complete)


def _may_hold_pins(path: Path) -> bool:
    try:
        return "[pins" in files.read_text(path)
    except InputError:
        return True
