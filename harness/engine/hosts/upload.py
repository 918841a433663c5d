"""What a host receives of a project: its files, laid out below one folder as they are here."""

import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.envs.cache import Cache
from harness.errors import InputError
from harness.pins.model import Commit, Pin, PinnedBy, Project, Wheel, WorkTree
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
    return _with_files(pin, partial(below, mirror))


def _with_files(pin: Pin, change: Callable[[Path], Any]) -> Pin:
    """Give a pin in which `change` is applied to the path of each wheel and patch."""

    def source(old: Any) -> Any:
        if isinstance(old, Wheel) and isinstance(old.location, Path):
            return replace(old, location=change(old.location))
        if isinstance(old, Commit):
            old = replace(old, patches=tuple(map(change, old.patches)))
        if isinstance(old, Commit | PinnedBy):
            return replace(old, binaries=source(old.binaries))
        return old

    return pin.moved(pin.name, {package: source(old) for package, old in pin.sources.items()})


@dataclass(frozen=True)
class Upload:
    """A project as it is sent to a host: its files at `paths`, but no clones or interpreters."""

    project: Project
    options: Options
    paths: tuple[Path, ...]

    def unpacked(self, mirror: Path) -> tuple[Project, Options]:
        """Give the project and the options as a host sees them whose files are in `mirror`."""
        project, options = self.project, self.options

        def there(entry: str, folder: Path = project.folder) -> str:
            named = entry.startswith(("builtin:", TESTS))
            return entry if named else str(below(mirror, folder / os.path.expanduser(entry)))

        pins = {name: pin_below(mirror, pin) for name, pin in project.pins.items()}
        file, suites = below(mirror, project.file), tuple(map(there, project.suites))
        flows = tuple(there(flow) if flow.endswith(".py") else flow for flow in project.flows)
        given = tuple(there(entry, Path.cwd()) for entry in options.suites)
        options = replace(options, hosts=(), part=None, suites=given)
        return replace(project, file=file, pins=pins, suites=suites, flows=flows), options


def choose_upload(selection: Selection, pins: Sequence[Pin]) -> Upload:
    """Choose what to send: the suites' folders and data, flow files, wheels and patches."""
    flows = available_flows(selection.project).values()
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
        if any(isinstance(source, WorkTree) for source in pin.sources.values()):
            raise InputError(
                f"--host: pin {pin.name} is a work tree, which only this machine has; "
                "commit it and name the commit, or give its edits as patches"
            )
        _with_files(pin, tops.append)
    paths = [
        Path(os.path.abspath(path))
        for top in dict.fromkeys(tops)
        for path in files_below(top, ours)
        # A suite may lie beside an .env file.
        if not any(part.startswith(".") for part in path.relative_to(top).parts)
    ]
    return Upload(selection.project, selection.options, tuple(dict.fromkeys(paths)))
