"""Turn a pin into an environment that is ready to run."""

import contextlib
import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

from harness import files
from harness.envs import install, own_code, uv, venv
from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.envs.copies import Copies
from harness.envs.departures import resolve_declared
from harness.envs.extras import with_extras
from harness.envs.git import state_of
from harness.envs.manifest import read_manifest
from harness.envs.overlay import Overlay, lay_over, plan_overlay
from harness.envs.releases import paired_release, wheel_facts
from harness.envs.resolve import Resolution, Wanted, python_for, resolve
from harness.envs.source_build import Recipe, build_wheel
from harness.envs.trees import FolderTree, GitTree, Tree, read_text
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
from harness.pins.packages import TRACKED
from harness.pins.sources import as_version
from harness.progress import Progress
from harness.results.record import OverlayRecord, ProjectRecord


@dataclass(frozen=True)
class Environment:
    """An installed pin: its interpreter, its exact packages, and the sources laid over them.

    `key` identifies its content, and is None for a user's own interpreter.
    """

    python: Path
    key: str | None = None
    frozen: Frozen | None = None
    overlays: dict[str, OverlayRecord] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    wheel_hashes: dict[str, str] = field(default_factory=dict)
    project: ProjectRecord | None = None


@dataclass(frozen=True)
class Settled:
    """A pin with every commit and package version chosen, before anything is installed.

    Each commit among its `sources` is named by its full hash. `folders` hold the user's own code.
    """

    sources: dict[str, Source]
    wanted: Wanted
    resolution: Resolution
    notes: tuple[str, ...]
    folders: tuple[own_code.Folder, ...] = ()

    @property
    def frozen(self) -> Frozen:
        """The pin's exact packages and commits, as pins.lock holds them."""
        # Without local labels, a lock made on CUDA builds also holds for CPU builds.
        packages = {name: Version(v).public for name, v in self.resolution.packages.items()}
        commits = {name: s.revision for name, s in self.sources.items() if isinstance(s, Commit)}
        return Frozen(self.resolution.python, packages, commits, self.resolution.as_of)

    @property
    def kept(self) -> Kept:
        """The package versions that a pin derived from this one, such as a candidate, keeps."""
        day = self.resolution.as_of
        packages = tuple(sorted(self.frozen.packages.items()))
        return Kept(packages, date.fromisoformat(day) if day else None)


class Builder:
    """Turns pins into environments, on several threads if need be. Faults are `MachineError`s."""

    def __init__(self, repos: dict[str, str | Path], cache: Cache, progress: Progress) -> None:
        self._repos, self.cache, self._progress = repos, cache, progress
        self._clones: dict[str | Path, Clone] = {}
        self._cloning = threading.Lock()
        self.copies = Copies(cache)

    def clone(self, package: str) -> Clone:
        """Give the clone of a tracked package's repository, making it on first use."""
        with self._cloning:
            if (location := self._repos[package]) not in self._clones:
                self._clones[location] = Clone(location, self.cache, self._progress)
            return self._clones[location]

    def use_repository(self, package: str, location: Path) -> None:
        """Take a package's commits from `location`, in place of the pins file's repository."""
        self._repos = {**self._repos, package: location}

    def build(
        self, pin: Pin, packages: Sequence[str] = (), frozen: Frozen | None = None
    ) -> Environment:
        """Install a pin, with the `packages` that the suites need, and lay its overlays."""
        if pin.interpreter:
            if not (pin.interpreter.is_file() and os.access(pin.interpreter, os.X_OK)):
                raise MachineError(
                    f"there is no interpreter at {pin.interpreter}; "
                    "set the pin's `interpreter` to a Python executable"
                )
            return Environment(pin.interpreter)

        return self.install(self.settle(pin, packages, frozen), pin.name)

    def install(self, settled: Settled, label: str) -> Environment:
        """Install a settled pin, and lay its overlays."""
        folder = install.install(
            settled.wanted, settled.resolution, self.cache, self._progress, label
        )
        records, hashes, overlays, notes = {}, {}, [], list(settled.notes)
        for package, source in settled.sources.items():
            binaries, version = binaries_of(source), settled.resolution.packages[package]
            if isinstance(binaries, Wheel):
                hashes[package] = venv.wheel_hash(package, binaries, folder)
            if isinstance(source, Commit | WorkTree) and not isinstance(binaries, Build):
                overlays.append(self._plan(package, source, folder, notes))
            if isinstance(source, Commit):
                records[package] = _commit_record(version, source)
            elif isinstance(source, WorkTree):
                records[package] = _work_tree_record(version, source, overlays[-1])
        if own := settled.folders:
            folder = own_code.add_own_code(folder, own, self.cache, self._progress, label)
        if overlays:
            folder = lay_over(folder, overlays, self.cache)
        python, project = (
            venv.python_of(folder),
            own_code.describe(settled.folders, settled.wanted.declared),
        )
        return Environment(
            python, folder.name, settled.frozen, records, tuple(notes), hashes, project
        )

    def settle(
        self,
        pin: Pin,
        packages: Sequence[str] = (),
        frozen: Frozen | None = None,
        refresh: bool = False,
    ) -> Settled:
        """Choose a pin's exact commits and package versions, without installing them.

        `frozen` is the pin's entry in the lock. With `refresh`, cached resolutions are made anew.
        """
        wanted = Wanted({}, (), pin.python, pin.as_of, frozen, None if frozen else pin.kept)
        if pin.manifest:
            declared = read_manifest(pin, frozen, self.copies, self.cache, self._progress, refresh)
            theirs = {p: Release(declared.versions[p]) for p in PACKAGES if p not in pin.sources}
            pin = pin.moved(pin.name, {**theirs})
            wanted = replace(wanted, declared=declared, own=pin.requirements)
        folders = own_code.folders_of(pin, wanted.declared, self.copies)
        added, python = folders[len(folders) - len(pin.folders) :], python_for(wanted.stated_python)
        required = own_code.requirements_of(added, python, self.cache, self._progress)
        wanted = replace(
            wanted, requirements=tuple(sorted({*pin.requirements, *packages, *required}))
        )
        return replace(self._follow(pin, wanted, refresh), folders=folders)

    def _follow(self, pin: Pin, wanted: Wanted, refresh: bool) -> Settled:
        """Settle a pin, reading the other package's pin files for one that is `pinned_by` it."""
        frozen = wanted.frozen
        package = next((p for p, s in pin.sources.items() if isinstance(s, PinnedBy)), None)
        if package is None:
            return self._settle(pin, wanted, refresh)
        leader = other(package)
        source = self._exact(leader, pin.sources[leader], frozen)

        def settle_on(follower: Source, *notes: str) -> Settled:
            moved = pin.moved(pin.name, {leader: source, package: follower})
            return self._settle(moved, wanted, refresh, *notes)

        commit = source.revision if isinstance(source, Commit) else None
        if isinstance(source, Release | Wheel):
            commit = self._commit_of(leader, replace(wanted, binaries={leader: source}))
        read = partial(read_text, self.tree(leader, source, commit))
        if not TRACKED[leader].release_pins:
            revision = upstream.pinned_commit(leader, read)
            return settle_on(Commit(revision, self._wheel_for(pin, package, wanted, read, refresh)))
        release, notes = upstream.pinned_release(leader, read)
        try:
            return settle_on(release, *notes)
        except uv.UnresolvableError:
            if release.index or not upstream.uses_candidate_index(leader, read):
                raise
        note = f"its {package} is from the index of release candidates"
        return settle_on(Release(release.version, upstream.CANDIDATE_INDEX), *notes, note)

    def adding(
        self,
        settled: Settled,
        packages: Sequence[str],
        prefer: Mapping[str, str],
        label: str,
        refresh: bool = False,
    ) -> Settled:
        """Settle a pin with more `packages`. What it has, or `prefer` names, moves only by need."""
        wanted, kept = settled.wanted, settled.kept
        versions = tuple(sorted({**dict(kept.packages), **prefer}.items()))
        kept = replace(kept, packages=versions, unbound=wanted.kept.unbound if wanted.kept else ())
        lines, python = tuple(sorted({*wanted.requirements, *packages})), settled.resolution.python
        wanted = replace(wanted, requirements=lines, python=python, frozen=None, kept=kept)
        found = self._resolved(
            settled.sources, replace(wanted, apart=True), label, refresh, settled.notes
        )
        return replace(found, folders=settled.folders)

    def _resolved(
        self,
        sources: dict[str, Source],
        wanted: Wanted,
        label: str,
        refresh: bool,
        notes: tuple[str, ...],
    ) -> Settled:
        """Resolve `wanted`, with the extras that these sources declare."""

        def tree_of(package: str) -> Tree | None:
            source = sources[package]
            commit = source.revision if isinstance(source, Commit) else None
            return (
                None if isinstance(source, Release | Wheel) else self.tree(package, source, commit)
            )

        wanted = with_extras(wanted, tree_of, self.cache, self._progress, label)
        resolver = resolve_declared if wanted.declared else resolve
        resolution = resolver(wanted, self.cache, self._progress, label, refresh)
        return Settled(sources, wanted, resolution, (*notes, *resolution.notes))

    def _wheel_for(
        self, pin: Pin, package: str, wanted: Wanted, read: upstream.Reader, refresh: bool
    ) -> Binaries:
        """Choose the wheel over which a `pinned_by` package's commit runs."""
        follower, leader = pin.sources[package], binaries_of(pin.sources[other(package)])
        if isinstance(follower, PinnedBy) and follower.binaries:
            return follower.binaries
        if wanted.frozen and package in wanted.frozen.packages:
            return Release(wanted.frozen.packages[package])
        # A build's wheel does not exist yet.
        stated = read("version.txt") if isinstance(leader, Build) else leader.version
        version, python = Version(as_version(stated or "") or "0"), wanted.stated_python
        return paired_release(package, version, python, self.cache, self._progress, refresh)

    def _commit_of(self, package: str, wheel: Wanted) -> str:
        """Find a wheel's commit: a release's tag, or else the commit that the wheel records."""
        clone, version = self.clone(package), Version(wheel.binaries[package].version)
        if not version.is_prerelease:
            with contextlib.suppress(NoSuchCommitError):
                return clone.release(version.public)
        commit = wheel_facts(wheel, self.cache, self._progress).commit
        if commit is None:
            raise NoSuchCommitError(
                f"{clone.name} has no tag v{version.public}, and the wheel records no commit, "
                f"so pinned_by cannot be followed; give {other(package)} a version or a commit"
            )
        return clone.commit(commit)

    def _exact(self, package: str, source: Source, frozen: Frozen | None) -> Source:
        """Give a source with its commit as a full hash. A locked hash wins over a name."""
        if not isinstance(source, Commit):
            return source
        revision = frozen.commits.get(package, source.revision) if frozen else source.revision
        return replace(source, revision=self.clone(package).commit(revision))

    def _settle(self, pin: Pin, wanted: Wanted, refresh: bool, *notes: str) -> Settled:
        """Add the wheels of a pin without `pinned_by` to `wanted`, and resolve that.

        A commit that asks for a full build is compiled here.
        """
        frozen = wanted.frozen
        sources = {name: self._exact(name, source, frozen) for name, source in pin.sources.items()}
        for package in PACKAGES:  # torch first: executorch is compiled against it.
            source = sources[package]
            binaries = binaries_of(source)
            if isinstance(binaries, Build):
                if not isinstance(source, Commit):  # A bump of a built pin to a folder.
                    raise InputError(
                        f"{package}: a folder runs over a wheel, but this pin has build = true; "
                        "bump from a pin that has a version or `binaries`"
                    )
                wanted = replace(wanted, python=python_for(wanted.stated_python))
                against = Wanted(wanted.binaries, python=wanted.python, frozen=frozen)
                recipe = Recipe(package, source.revision, source.patches, against, binaries)
                binaries = build_wheel(recipe, self.clone(package), self.cache, self._progress)
            wanted = replace(wanted, binaries={**wanted.binaries, package: binaries})

        def settle(wanted: Wanted, *more: str) -> Settled:
            return self._resolved(sources, wanted, pin.name, refresh, (*notes, *more))

        def adding(requirement: str, index: str | None = None) -> Wanted:
            lines = (*wanted.requirements, requirement)
            return replace(wanted, requirements=lines, last_index=index)

        torchao = self._undeclared_torchao(sources["executorch"], wanted)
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

    def _undeclared_torchao(self, source: Source, wanted: Wanted) -> str | None:
        """Give the torchao that a built executorch needs, unless its wheel or the pin names one.

        Only release branches declare torchao. On main, the repository's installer adds it.
        """
        if not (isinstance(source, Commit) and isinstance(source.binaries, Build)):
            return None

        wheel = Wanted({"executorch": wanted.binaries["executorch"]}, python=wanted.python)
        facts = wheel_facts(wheel, self.cache, self._progress)
        lines = map(Requirement, [*facts.requires, *wanted.requirements])
        if any(
            line.name.lower() == "torchao" and "extra" not in str(line.marker) for line in lines
        ):
            return None
        tree = self.tree("executorch", source, source.revision)
        return upstream.installed_torchao(partial(read_text, tree))

    def tree(self, package: str, source: Source, commit: str | None) -> Tree:
        """Give a source's files: those of its folder, or of `commit` with its patches."""

        if isinstance(source, WorkTree):
            if not source.path.is_dir():
                raise MachineError(f"there is no folder {source.path}; check {package}'s path")
            return FolderTree(source.path)
        assert commit is not None
        clone = self.clone(package)
        patches = source.patches if isinstance(source, Commit) else ()
        return GitTree(clone, clone.patched(commit, patches))

    def _plan(
        self, package: str, source: Commit | WorkTree, base: Path, notes: list[str]
    ) -> Overlay:
        """Plan a source's overlay on the environment `base`, and note patches that it ignores."""
        commit = source.revision if isinstance(source, Commit) else None
        tree = self.tree(package, source, commit)
        if isinstance(source, Commit):
            clone = self.clone(package)
        else:
            try:  # A clean work tree must get the same overlay as its commit.
                clone = Clone(source.path, self.cache, self._progress)
            except MachineError:  # It is a plain folder.
                return plan_overlay(package, tree, base)
        built_from = venv.recorded_commit(package, venv.site_packages(base))
        wheel_tree = GitTree(clone, built_from) if built_from and clone.find(built_from) else None
        overlay = plan_overlay(package, tree, base, wheel_tree)
        if isinstance(source, Commit) and source.patches and isinstance(tree, GitTree):
            diff = ["diff-tree", "-r", "-z", "--name-only", "--diff-filter=d", str(commit), tree.id]
            touched = set(os.fsdecode(clone.git(*diff)).split("\0")[:-1])
            if unused := sorted(touched - {file.path for file in overlay.supplied.values()}):
                notes.append(f"an overlay does not use these patched files: {', '.join(unused)}")
        return overlay


def _commit_record(wheel: str, source: Commit) -> OverlayRecord:
    """Describe a commit and its patches for the run's record. `wheel` is the installed version."""
    names, built = [patch.name for patch in source.patches], isinstance(source.binaries, Build)
    content = files.key(*map(files.read_text, source.patches)) if names else None
    return OverlayRecord(wheel, source.revision, names, built=built, content=content)


def _work_tree_record(wheel: str, source: WorkTree, overlay: Overlay) -> OverlayRecord:
    """Describe a work tree for the run's record. `wheel` is the installed version."""
    head, dirty = state_of(source.path, [file.path for file in overlay.supplied.values()])
    path, content = os.path.normpath(source.path), files.key(overlay.ids)
    return OverlayRecord(wheel, path=path, head=head, dirty=dirty, content=content)
