"""What a host receives of a project: its files, laid out below one folder as they are here."""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness.envs.cache import Cache
from harness.errors import InputError
from harness.pins.model import Commit, Pin, PinnedBy, Project, Source, Wheel, WorkTree
from harness.plan.flows import available_flows
from harness.plan.options import Options
from harness.plan.selection import Selection
from harness.plan.suites import TESTS, files_below

_MOST_FILES, _MOST_BYTES = 20_000, 2**30


def below(mirror: Path, path: Path) -> Path:
    """Give the place in `mirror` of a path of the controller's. It cannot lie outside."""
    return mirror / os.path.abspath(path).lstrip("/")


def pin_below(mirror: Path, pin: Pin) -> Pin:
    """Give a pin whose wheels and patches are the copies in `mirror`."""

    def source(old: Source) -> Source:
        if isinstance(old, Wheel) and isinstance(old.location, Path):
            return replace(old, location=below(mirror, old.location))
        if isinstance(old, Commit):
            old = replace(old, patches=tuple(below(mirror, patch) for patch in old.patches))
        if isinstance(old, Commit | PinnedBy) and isinstance(old.binaries, Wheel):
            wheel = source(old.binaries)
            assert isinstance(wheel, Wheel)
            return replace(old, binaries=wheel)
        return old

    return pin.moved(pin.name, {package: source(old) for package, old in pin.sources.items()})


@dataclass(frozen=True)
class Upload:
    """A project as it is sent to a host: its files at `paths`, but no clones or interpreters."""

    project: Project
    options: Options
    folder: Path  # Where the command was typed.
    paths: tuple[Path, ...]

    def unpacked(self, mirror: Path) -> tuple[Project, Options]:
        """Give the project and the options as the host sees them."""

        def entries(given: Sequence[str], folder: Path) -> tuple[str, ...]:
            return tuple(
                e if e.startswith(("builtin:", TESTS)) else str(below(mirror, folder / e))
                for e in given
            )

        project = self.project
        pins = {name: pin_below(mirror, pin) for name, pin in project.pins.items()}
        file, suites = below(mirror, project.file), entries(project.suites, project.folder)
        options = replace(self.options, suites=entries(self.options.suites, self.folder))
        flows = tuple(
            str(below(mirror, project.folder / flow)) if flow.endswith(".py") else flow
            for flow in project.flows
        )
        return replace(project, file=file, pins=pins, suites=suites, flows=flows), options


def choose_upload(selection: Selection, pins: Sequence[Pin]) -> Upload:
    """Choose what to send: the suites' folders and data, flow files, wheels and patches."""
    project, options = selection.project, selection.options
    flows = available_flows(project).values()
    tops = [path for flow in flows if flow.file for path in (flow.file.parent, *flow.data)]
    tops += [path for suite in selection.suites for path in suite.inputs]
    ours = [Cache().root.resolve()]
    for top in dict.fromkeys(tops):
        found = list(itertools.islice(files_below(top, ours), _MOST_FILES + 1))
        if len(found) > _MOST_FILES or sum(path.stat().st_size for path in found) > _MOST_BYTES:
            raise InputError(
                f"--host: {top} is too large to send; give suites and flows a folder of their own"
            )
    for pin in pins:
        tops += [path for source in pin.sources.values() for path in _files_of(pin, source)]
    paths = [
        path
        for top in dict.fromkeys(tops)
        for path in files_below(top, ours)
        # A suite may lie beside an .env file.
        if not any(part.startswith(".") for part in path.relative_to(top).parts)
    ]
    return Upload(
        replace(project, suites=_expanded(project.suites), flows=_expanded(project.flows)),
        replace(options, hosts=(), part=None, suites=_expanded(options.suites)),
        Path.cwd(),
        tuple(dict.fromkeys(Path(os.path.abspath(path)) for path in paths)),
    )


def _expanded(entries: Sequence[str]) -> tuple[str, ...]:
    """Expand `~` in each entry here, since the host has another home folder."""
    return tuple(os.path.expanduser(entry) for entry in entries)


def _files_of(pin: Pin, source: Source) -> list[Path]:
    if isinstance(source, WorkTree):
        raise InputError(
            f"--host: pin {pin.name} is a work tree, which only this machine has; "
            "commit it and name the commit, or give its edits as patches"
        )
    wheel = source.binaries if isinstance(source, Commit | PinnedBy) else source
    local = [wheel.location] if isinstance(wheel, Wheel) else []
    patches = source.patches if isinstance(source, Commit) else ()
    return [path for path in (*local, *patches) if isinstance(path, Path)]
