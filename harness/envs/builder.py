"""Turn a pin into an environment that is ready to run."""

import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from packaging.requirements import Requirement
from packaging.version import Version

from harness.envs import contents, install, uv, venv
from harness.envs.cache import Cache
from harness.envs.follow import Followed, follow, paired_release
from harness.envs.resolve import Resolution, Wanted, python_for, resolve
from harness.envs.wheels import recorded_commit, wheel_facts
from harness.errors import InputError, MachineError, NoSuchCommitError
from harness.pins import upstream
from harness.pins.lock import Frozen
from harness.pins.model import (
    PACKAGES,
    Binaries,
    Build,
    Commit,
    Kept,
    Pin,
    PinnedBy,
    Release,
    Source,
    Wheel,
    WorkTree,
    binaries_of,
    other,
)
from harness.pins.sources import as_version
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
    head: str | None = None  # What a work tree has checked out, and whether it differs from that.
    dirty: bool = False
    content: str | None = None  # A hash of the patches, or of the work tree's files.


@dataclass(frozen=True)
class Environment:
    """A built pin. `key` identifies its content, and is None for a user's own interpreter."""

    python: Path
    key: str | None = None
    frozen: Frozen | None = None
    overlays: dict[str, Laid] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    wheel_hashes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Settled:
    """A pin whose commits and versions are all chosen. Only a work tree's edits can change it."""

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

    @property
    def kept(self) -> Kept:
        """What a pin that is made from this one starts from."""
        day = self.resolution.as_of
        packages = tuple(sorted(self.frozen.packages.items()))
        return Kept(packages, date.fromisoformat(day) if day else None)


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

    def use_repository(self, package: str, location: Path) -> None:
        """Take a package's commits from here, in place of the pins file's repository."""
        with self._cloning:
            self._repos = {**self._repos, package: location}
            self._clones.pop(package, None)

    def build(
        self, pin: Pin, packages: Sequence[str] = (), frozen: Frozen | None = None
    ) -> Environment:
        """Install a pin, with the `packages` that the suites need, and lay its overlays."""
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
                if not isinstance(source.binaries, Build):
                    overlays.append(self._plan(package, source, commit, folder, notes))
                wheel = settled.resolution.packages[package]
                laid[package] = (
                    _laid_commit(wheel, source, commit)
                    if isinstance(source, Commit)
                    else _laid_tree(wheel, source, overlays[-1])
                )
        if overlays:
            from harness.envs.overlay import lay_over

            folder = lay_over(folder, overlays, self._cache)
        python, hashes = venv.python_of(folder), contents.wheel_hashes(settled.sources, folder)
        return Environment(python, folder.name, settled.frozen, laid, tuple(notes), hashes)

    def settle(
        self,
        pin: Pin,
        packages: Sequence[str] = (),
        frozen: Frozen | None = None,
        refresh: bool = False,
    ) -> Settled:
        """Choose exact commits and versions, and install nothing."""
        commits = dict(frozen.commits) if frozen else {}
        commits |= self._commits(pin.sources, commits)
        package = next((p for p, s in pin.sources.items() if isinstance(s, PinnedBy)), None)
        if package is None:
            return self._settle(pin, commits, (), packages, frozen, refresh)

        followed = self._follow(pin, package, commits, frozen, refresh)
        exact = pin.moved(pin.name, {package: followed.source})
        commits |= self._commits({package: followed.source}, commits)
        try:
            return self._settle(exact, commits, followed.notes, packages, frozen, refresh)
        except uv.UnresolvableError:
            if followed.unreleased is None:
                raise
        early = pin.moved(pin.name, {package: followed.unreleased})
        notes = (*followed.notes, f"its {package} is from the index of release candidates")
        return self._settle(early, commits, notes, packages, frozen, refresh)

    def _commits(self, sources: dict[str, Source], locked: dict[str, str]) -> dict[str, str]:
        return {
            package: self.clone(package).commit(locked.get(package, source.revision))
            for package, source in sources.items()
            if isinstance(source, Commit)
        }

    def _settle(
        self,
        pin: Pin,
        commits: dict[str, str],
        notes: tuple[str, ...],
        packages: Sequence[str],
        frozen: Frozen | None,
        refresh: bool,
    ) -> Settled:
        sources = pin.sources
        python = pin.python
        if any(isinstance(binaries_of(source), Build) for source in sources.values()):
            python = python_for(frozen.python if frozen else python)
        wanted = Wanted(
            self._binaries(sources, commits, python, frozen),
            tuple(sorted({*pin.requirements, *packages})),
            python,
            pin.as_of,
            frozen,
            None if frozen else pin.kept,
        )

        def settle(wanted: Wanted, *more: str) -> Settled:
            resolution = resolve(wanted, self._cache, self._progress, pin.name, refresh)
            return Settled(sources, wanted, resolution, commits, (*notes, *more, *resolution.notes))

        def adding(requirement: str, index: str | None = None) -> Wanted:
            lines = (*wanted.requirements, requirement)
            return replace(wanted, requirements=lines, last_index=index)

        torchao = self._undeclared_torchao(sources["executorch"], commits, wanted)
        if torchao is None:
            return settle(wanted)
        release, asked = torchao, "builds torchao from a submodule"
        if exact := torchao.partition("==")[2]:
            version = Version(exact)
            index = upstream.NIGHTLY_INDEX if version.is_devrelease else None
            with contextlib.suppress(MachineError):  # A nightly leaves its index after 60 days.
                if not frozen or frozen.packages.get("torchao", exact) == exact:
                    return settle(adding(torchao, index))
            release, asked = f"torchao<={version.base_version}", f"takes torchao {exact}"
        note = f"executorch's installer {asked}, but the pin has the nearest release of torchao"
        return settle(adding(release), note)

    def _undeclared_torchao(
        self, source: Source, commits: dict[str, str], wanted: Wanted
    ) -> str | None:
        """Give the torchao that a built executorch needs, unless its wheel or the pin names one.

        Only release branches declare torchao. On main, the repository's installer adds it.
        """
        if not isinstance(binaries_of(source), Build):
            return None
        from harness.envs.trees import read_text

        wheel = wanted.binaries["executorch"]
        facts = wheel_facts("executorch", wheel, wanted.python, self._cache, self._progress)
        lines = map(Requirement, [*facts.requires, *wanted.requirements])
        if any(
            line.name.lower() == "torchao" and "extra" not in str(line.marker) for line in lines
        ):
            return None
        tree = self.tree("executorch", source, commits["executorch"])
        return upstream.installed_torchao(partial(read_text, tree))

    def _binaries(
        self,
        sources: dict[str, Source],
        commits: dict[str, str],
        python: str | None,
        frozen: Frozen | None,
    ) -> dict[str, Binaries]:
        found: dict[str, Binaries] = {}
        for package in PACKAGES:  # torch first: executorch is compiled against it.
            source = sources[package]
            binaries = binaries_of(source)
            if isinstance(binaries, Build):
                from harness.envs.source_build import Recipe, build_wheel

                if not isinstance(source, Commit):  # A bump of a built pin to a folder.
                    raise InputError(f"{package}: a folder needs a pin with a wheel to run over")
                against = Wanted(dict(found), python=python, frozen=frozen)
                recipe = Recipe(package, commits[package], source.patches, against, binaries)
                binaries = build_wheel(recipe, self.clone(package), self._cache, self._progress)
            found[package] = binaries
        return found

    def _follow(
        self, pin: Pin, package: str, commits: dict[str, str], frozen: Frozen | None, refresh: bool
    ) -> Followed:
        from harness.envs.trees import read_text

        name, python = other(package), frozen.python if frozen else pin.python
        leader, follower, commit = pin.sources[name], pin.sources[package], commits.get(name)
        if isinstance(leader, Release | Wheel):
            commit = self._commit_of(name, leader, python, frozen)
        read = partial(read_text, self.tree(name, leader, commit))

        def wheel() -> Binaries:
            if isinstance(follower, PinnedBy) and follower.binaries:
                return follower.binaries
            if frozen and package in frozen.packages:
                return Release(frozen.packages[package])
            binaries = binaries_of(leader)  # A build's wheel does not exist yet.
            stated = read("version.txt") if isinstance(binaries, Build) else binaries.version
            version = Version(as_version(stated or "") or "0")
            return paired_release(package, version, python, self._cache, self._progress, refresh)

        return follow(name, read, wheel)

    def _commit_of(
        self, package: str, binaries: Binaries, python: str | None, frozen: Frozen | None
    ) -> str:
        """Find a wheel's commit: a release's tag, or else the commit that the wheel records."""
        clone, version = self.clone(package), Version(binaries.version)
        if not version.is_prerelease:
            with contextlib.suppress(NoSuchCommitError):
                return clone.release(version.public)
        commit = wheel_facts(package, binaries, python, self._cache, self._progress, frozen).commit
        if commit is None:
            raise NoSuchCommitError(
                f"{clone.name} has no tag v{version.public}, and the wheel records no commit"
            )
        return clone.commit(commit)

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
        from harness.envs.clones import Clone
        from harness.envs.overlay import plan_overlay
        from harness.envs.trees import GitTree

        tree = self.tree(package, source, commit)
        if isinstance(source, Commit):
            clone = self.clone(package)
        else:
            try:  # A clean work tree must get the same overlay as its commit.
                clone = Clone(source.path, self._cache, self._progress)
            except MachineError:  # It is a plain folder.
                return plan_overlay(package, tree, base)
        built_from = recorded_commit(package, venv.site_packages(base))
        wheel_tree = GitTree(clone, built_from) if built_from and clone.find(built_from) else None
        overlay = plan_overlay(package, tree, base, wheel_tree)
        if isinstance(source, Commit) and source.patches and isinstance(tree, GitTree):
            diff = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", str(commit), tree.id]
            touched = set(os.fsdecode(clone.git(*diff)).split("\0")[:-1])
            if unused := sorted(touched - {file.path for file in overlay.supplied.values()}):
                notes.append(f"an overlay does not use these patched files: {', '.join(unused)}")
        return overlay


def _laid_commit(wheel: str, source: Commit, commit: str | None) -> Laid:
    names, built = tuple(patch.name for patch in source.patches), isinstance(source.binaries, Build)
    return Laid(wheel, commit, names, built=built, content=contents.patches_hash(source))


def _laid_tree(wheel: str, source: WorkTree, overlay: "Overlay") -> Laid:
    from harness.envs.work_tree import state_of

    head, dirty = state_of(source.path, [file.path for file in overlay.supplied.values()])
    content = contents.tree_hash(overlay.supplied)
    return Laid(wheel, path=os.path.normpath(source.path), head=head, dirty=dirty, content=content)
