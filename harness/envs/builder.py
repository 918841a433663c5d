"""From a pin to an environment that is ready to run."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.version import Version

from harness.envs import install
from harness.envs.cache import Cache
from harness.envs.resolve import Resolution, Wanted, python_for, resolve
from harness.errors import InputError, MachineError
from harness.pins.lock import Frozen
from harness.pins.model import (
    PACKAGES,
    Binaries,
    Build,
    Commit,
    Pin,
    PinnedBy,
    Source,
    WorkTree,
    binaries_of,
    other,
)
from harness.pins.sources import as_version
from harness.pins.upstream import executorch_pinned, torch_pinned
from harness.progress import Progress

if TYPE_CHECKING:  # GitPython is slow to import, and most pins need no repository.
    from harness.envs.clones import Clone
    from harness.envs.overlay import Overlay
    from harness.envs.trees import Tree


@dataclass(frozen=True)
class Laid:
    """What one package's Python came from, and the wheel whose native code runs under it."""

    binaries: str
    commit: str | None = None
    patches: tuple[str, ...] = ()
    path: str | None = None
    built: bool = False  # Then `binaries` is the version of the commit's own wheel.


@dataclass(frozen=True)
class Environment:
    """`key` names its whole content. It is None for an interpreter, which can change unseen."""

    python: Path
    key: str | None = None
    frozen: Frozen | None = None
    overlays: dict[str, Laid] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Settled:
    """A pin with nothing left that can move, but for the edits in a work tree."""

    sources: dict[str, Source]
    wanted: Wanted
    resolution: Resolution
    commits: dict[str, str]
    notes: tuple[str, ...]

    @property
    def frozen(self) -> Frozen:
        # Without local labels, a lock made on CUDA builds also holds for CPU builds.
        packages = {name: Version(v).public for name, v in self.resolution.packages.items()}
        return Frozen(self.resolution.python, packages, self.commits, self.resolution.as_of)


class Builder:
    """Builds pins, from several threads at once if need be. Every fault is a `MachineError`."""

    def __init__(self, repos: dict[str, str | Path], cache: Cache, progress: Progress) -> None:
        self._repos, self._cache, self._progress = repos, cache, progress
        self._clones: dict[str, Clone] = {}
        self._cloning = threading.Lock()

    def clone(self, package: str) -> "Clone":
        from harness.envs.clones import Clone

        with self._cloning:
            if package not in self._clones:
                self._clones[package] = Clone(self._repos[package], self._cache, self._progress)
            return self._clones[package]

    def build(
        self, pin: Pin, packages: Sequence[str] = (), frozen: Frozen | None = None
    ) -> Environment:
        """`packages` are what the suites need on top of the pin's own requirements."""
        if pin.interpreter:
            if not (pin.interpreter.is_file() and os.access(pin.interpreter, os.X_OK)):
                raise MachineError(f"there is no interpreter at {pin.interpreter}")
            return Environment(pin.interpreter)

        settled = self.settle(pin, packages, frozen)
        folder = install.install(
            settled.wanted, settled.resolution, self._cache, self._progress, pin.name
        )
        laid, overlays, notes = {}, [], list(settled.notes)
        for package, source in settled.sources.items():
            if isinstance(source, Commit | WorkTree):
                commit = settled.commits.get(package)
                built = isinstance(source.binaries, Build)
                if not built:
                    overlays.append(self._plan(package, source, commit, folder, notes))
                wheel = settled.resolution.packages[package]
                laid[package] = (
                    Laid(wheel, commit, tuple(patch.name for patch in source.patches), built=built)
                    if isinstance(source, Commit)
                    else Laid(wheel, path=os.path.normpath(source.path))
                )
        if overlays:
            from harness.envs.overlay import lay_over

            folder = lay_over(folder, overlays, self._cache)
        return Environment(
            install.python_of(folder), folder.name, settled.frozen, laid, tuple(notes)
        )

    def settle(
        self,
        pin: Pin,
        packages: Sequence[str] = (),
        frozen: Frozen | None = None,
        refresh: bool = False,
    ) -> Settled:
        """Choose exact commits and versions, and install nothing."""
        sources = dict(pin.sources)
        notes: list[str] = []
        commits = dict(frozen.commits) if frozen else {}

        def fix(package: str, source: Source) -> None:
            if isinstance(source, Commit):
                revision = commits.get(package, source.revision)
                commits[package] = self.clone(package).commit(revision)

        for package, source in pin.sources.items():
            fix(package, source)
        for package, source in pin.sources.items():
            if isinstance(source, PinnedBy):
                leader = sources[other(package)]
                sources[package], notes = self._follow(package, source, leader, commits)
                fix(package, sources[package])
        python = pin.python
        if any(isinstance(binaries_of(source), Build) for source in sources.values()):
            python = python_for(frozen.python if frozen else python)
        wanted = Wanted(
            self._binaries(sources, commits, python),
            tuple(sorted({*pin.requirements, *packages})),
            python,
            pin.as_of,
            frozen,
        )
        resolution = resolve(wanted, self._cache, self._progress, pin.name, refresh)
        return Settled(sources, wanted, resolution, commits, (*notes, *resolution.notes))

    def _binaries(
        self, sources: dict[str, Source], commits: dict[str, str], python: str | None
    ) -> dict[str, Binaries]:
        found: dict[str, Binaries] = {}
        for package in PACKAGES:  # torch first: executorch is compiled against it.
            source = sources[package]
            binaries = binaries_of(source)
            if isinstance(binaries, Build):
                from harness.envs.source_build import Recipe, build_wheel

                if not isinstance(source, Commit):  # A bump of a built pin to a folder.
                    raise InputError(f"{package}: a folder needs a pin with a wheel to run over")
                against = Wanted(dict(found), python=python)
                recipe = Recipe(package, commits[package], source.patches, against, binaries)
                binaries = build_wheel(recipe, self.clone(package), self._cache, self._progress)
            found[package] = binaries
        return found

    def _follow(
        self, package: str, source: PinnedBy, leader: Source, commits: dict[str, str]
    ) -> tuple[Source, list[str]]:
        from harness.envs.trees import read_text

        name = other(package)
        binaries, commit = binaries_of(leader), commits.get(name)
        if isinstance(binaries, Build):  # Its wheel does not exist yet.
            stated = read_text(self.tree(name, leader, commit), "version.txt")
            version = as_version(stated or "") or "0"
        else:
            version = Version(binaries.version).public
        if not isinstance(leader, Commit | WorkTree):
            commit = self.clone(name).commit(f"v{version}")
        read = partial(read_text, self.tree(name, leader, commit))
        if package == "torch":
            return torch_pinned(read)
        return executorch_pinned(read, version, source.binaries)

    def tree(self, package: str, source: Source, commit: str | None) -> "Tree":
        """Give a source's files: those of its folder, or of `commit` with its patches."""
        from harness.envs.trees import FolderTree, GitTree

        if isinstance(source, WorkTree):
            if not source.path.is_dir():
                raise MachineError(f"there is no folder {source.path}")
            return FolderTree(source.path)
        assert commit is not None
        clone = self.clone(package)
        patches = source.patches if isinstance(source, Commit) else ()
        return GitTree(clone, clone.patched(commit, patches) if patches else commit)

    def _plan(
        self,
        package: str,
        source: Commit | WorkTree,
        commit: str | None,
        base: Path,
        notes: list[str],
    ) -> "Overlay":
        from harness.envs.overlay import plan_overlay, wheel_commit
        from harness.envs.trees import GitTree

        tree = self.tree(package, source, commit)
        if isinstance(source, WorkTree):
            return plan_overlay(package, tree, base)
        clone = self.clone(package)
        built_from = wheel_commit(package, base)
        wheel_tree = GitTree(clone, built_from) if built_from and clone.find(built_from) else None
        overlay = plan_overlay(package, tree, base, wheel_tree)
        if source.patches and isinstance(tree, GitTree):
            diff = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", str(commit), tree.id]
            touched = set(os.fsdecode(clone.git(*diff)).split("\0")[:-1])
            if unused := sorted(touched - {file.path for file in overlay.supplied.values()}):
                notes.append(f"an overlay does not use these patched files: {', '.join(unused)}")
        return overlay
