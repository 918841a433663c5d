"""What a host receives of a project: its files, laid out below one folder as they are here."""

import contextlib
import itertools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from harness.engine.session import Session
from harness.envs.cache import Cache
from harness.envs.copies import Copy, Made, work_tree_of
from harness.envs.git import list_files
from harness.errors import InputError, MachineError
from harness.pins.model import (
    PACKAGES,
    PROJECT_FILES,
    Commit,
    Pin,
    PinnedBy,
    Project,
    Wheel,
    WorkTree,
)
from harness.plan.flows import available_flows
from harness.plan.options import Options
from harness.plan.selection import Selection
from harness.plan.suites import TESTS, RepoSuite, choose_suites, files_below

_MOST_FILES, _MOST_BYTES = 20_000, 2**30
_WEIGHTS = (".bin", ".ckpt", ".gguf", ".npy", ".npz", ".pt", ".ptd", ".pte", ".pth", ".safetensors")
_SENT = (*_WEIGHTS, ".py", ".so", ".lock")


def below(mirror: Path, path: Path) -> Path:
    """Give the place in `mirror` of a path of the controller's. It cannot lie outside."""
    return mirror / os.path.abspath(path).lstrip("/")


def pin_below(mirror: Path, pin: Pin) -> Pin:
    """Give a pin whose wheels, patches and own code are the copies in `mirror`."""
    pin = replace(pin, folders=tuple(below(mirror, path.resolve()) for path in pin.folders))
    if manifest := pin.manifest:
        path = manifest.path.parent.resolve() / manifest.path.name
        path = below(mirror, path.resolve() if manifest.is_project else path)
        pin = replace(pin, manifest=replace(manifest, path=path))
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
    copies: Made = field(default_factory=dict)

    def copies_in(self, mirror: Path) -> Made:
        """Give the copies of the user's own code as a host sees them."""
        there = partial(below, mirror)
        return {
            (there(top), at): replace(copy, original=there(copy.original), root=there(copy.root))
            for (top, at), copy in self.copies.items()
        }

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


def choose_upload(selection: Selection, pins: Sequence[Pin], copies: Made | None = None) -> Upload:
    """Choose what to send: suites and their data, flows, wheels, patches and the user's code."""
    flows = available_flows(selection.project).values()
    tops = [path for flow in flows if flow.file for path in (flow.file.parent, *flow.data)]
    suites = choose_suites(selection.project, selection.options.suites)  # A host looks for all.
    tops += [path for suite in suites for path in suite.inputs]
    copies = copies or {}
    tops += [copy.root for copy in copies.values()]
    for pin in pins:  # A host looks for these before it turns to the copies.
        tops += [
            path.parent.resolve() / path.name
            for path in (pin.manifest.files if pin.manifest else ())
        ]
        tops += [folder.resolve() / name for folder in pin.folders for name in PROJECT_FILES]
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
    declared = [p for flow in flows for p in flow.data] + [p for s in suites for p in s.data]
    private = {path for copy in copies.values() for path in _private(copy, paths, declared)}
    sent = tuple(path for path in dict.fromkeys(paths) if path not in private)
    return Upload(selection.project, selection.options, sent, copies)


def _private(copy: Copy, paths: Sequence[Path], declared: Sequence[Path]) -> list[Path]:
    """List a copy's files that git ignores, and that are neither code, a model nor declared data.

    That is where a project keeps its secrets.
    """
    if not (top := work_tree_of(copy.original)):
        return []
    names = list_files(top, "--others", "--ignored", "--exclude-standard", "--directory")
    ignored, wanted = {top / name for name in names}, {path.resolve() for path in declared}
    inside = [path for path in paths if path.is_relative_to(copy.root)]
    models = {path.parent for path in inside if path.suffix in _WEIGHTS} - {copy.root}
    found = []
    for path in inside:
        original = copy.original / path.relative_to(copy.root)
        places = {original, *original.parents}
        # A model's own folder has its configuration and its tokenizer too.
        of_a_model = path.parent in models and original not in ignored
        if places & ignored and not (places & wanted or path.suffix in _SENT or of_a_model):
            found.append(path)
    return found


def copy_own_code(session: Session, pins: Sequence[Pin]) -> Made:
    """Copy the user's code and tests as these pins have them."""
    builder, repos = (
        session.builder,
        [s.tests.repo for s in session.suites if isinstance(s, RepoSuite)],
    )
    for pin in pins:
        with contextlib.suppress(MachineError):  # The run will say why.
            if pin.home:
                builder.settle(pin, session.packages)
            for repo in (repo for repo in repos if repo not in PACKAGES):
                builder.copies.take(pin, session.project.folder / os.path.expanduser(repo))
    return dict(builder.copies.made)
