"""Lay a tree's Python over an installed wheel's native code, with no compiler.

An overlay is a virtual environment of its own. The package is hard links to the wheel's files,
but for those that the tree changes; every other package is a symbolic link to the base.
Nothing is ever written in place: uv's cache shares those files with every environment.
"""

import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from harness import files
from harness.envs import integrity, venv
from harness.envs.cache import Cache
from harness.envs.contents import Contents, laid_paths
from harness.envs.layout import LAYOUTS, matches, package_files
from harness.envs.trees import File, Tree, blob_id
from harness.errors import MachineError


@dataclass(frozen=True)
class Overlay:
    """The changes that a source tree makes to an installed package: files to add and remove."""

    package: str
    tree: Tree
    supplied: dict[str, File]
    removed: frozenset[str]

    @property
    def ids(self) -> dict[str, str]:
        """The git object id of each supplied file, by its installed path."""
        return {path: file.id for path, file in self.supplied.items()}


def plan_overlay(package: str, tree: Tree, base: Path, wheel_tree: Tree | None = None) -> Overlay:
    """Work out which files `tree` supplies to, and removes from, the package in `base`.

    `wheel_tree` is the commit that the wheel was built from, if the repository has it. Without it
    only Python is removed, since nothing tells a deleted data file from one that the build made.
    """
    layout = LAYOUTS[package]
    installed = set(_installed(venv.site_packages(base), layout.folders))
    found = package_files(package, tree, installed)
    submodules = tuple(f"{path}/" for path, file in found.items() if file is None)
    # torch's wheel holds three packages. One that the tree does not have at all stays as it is.
    present = tuple({path.partition("/")[0] + "/" for path in found})
    removed = {
        path
        for path in installed - found.keys()
        if (wheel_tree or path.endswith(".py"))
        and path.startswith(present)
        and not path.startswith(submodules)
        and not matches(path, layout.bound + layout.generated)
    }
    if wheel_tree:  # What the wheel's own commit lacks too was made by its build.
        removed &= package_files(package, wheel_tree, installed).keys()
    supplied = {path: file for path, file in found.items() if file}
    return Overlay(package, tree, supplied, frozenset(removed))


def lay_over(base: Path, overlays: list[Overlay], cache: Cache) -> Path:
    """Give the folder of an environment that is `base` with these overlays."""

    def build(folder: Path) -> None:
        venv.create_venv(folder, venv.python_of(base))
        theirs, ours = venv.site_packages(base), venv.site_packages(folder)
        laid = {name for overlay in overlays for name in LAYOUTS[overlay.package].folders}
        for source, target in ((theirs, ours), (base / "bin", folder / "bin")):
            for entry in source.iterdir():
                if entry.name not in laid and not (target / entry.name).exists():
                    (target / entry.name).symlink_to(entry)
        paths = [_lay(overlay, theirs, ours) for overlay in overlays]
        Contents(base.name, {path: each[path] for each in paths for path in each}).write(folder)
        integrity.write_manifest(folder, integrity.stamp_files(folder, integrity.read_stamps(base)))

    # Trees that differ only in files that an overlay does not use share one entry.
    key = files.key(base.name, [(o.package, files.key(o.ids, sorted(o.removed))) for o in overlays])
    return cache.entry("overlays", key, build, integrity.intact)


def _lay(overlay: Overlay, theirs: Path, ours: Path) -> dict[str, tuple[str, str]]:
    """Make a package in site-packages `ours`, and give the paths that differ from the wheel's."""
    folders = LAYOUTS[overlay.package].folders
    installed = set(_installed(theirs, folders))
    changed = {
        path: file
        for path, file in overlay.supplied.items()
        if path not in installed or blob_id((theirs / path).read_bytes()) != file.id
    }
    contents = overlay.tree.read(changed.values())
    kept = installed - overlay.removed - changed.keys()
    # The bytecode of unchanged files comes along: compiling torch afresh takes ten seconds.
    for path in _installed(theirs, folders, bytecode=True):
        parent, _, name = path.rpartition("/__pycache__/")
        if name.endswith(".pyc") and f"{parent}/{name.partition('.')[0]}.py" in kept:
            kept.add(path)
    # Only folders with files: an empty one would import as a namespace package.
    for parent in {os.path.dirname(path) for path in kept | changed.keys()}:
        (ours / parent).mkdir(parents=True, exist_ok=True)
    for path in kept:
        os.link(f"{theirs}/{path}", f"{ours}/{path}")
    for path, file in changed.items():
        if file.id not in contents:
            raise MachineError(f"{file.path} changed while it was being read; run again")
        (ours / path).write_bytes(contents[file.id])
    return laid_paths(installed, overlay.removed, {path: f.id for path, f in changed.items()})


def _installed(site: Path, folders: Collection[str], bytecode: bool = False) -> list[str]:
    """List the files in these folders of site-packages, or with `bytecode` only their bytecode."""
    found = []
    for folder in folders:
        for parent, _, names in os.walk(site / folder):
            if parent.endswith("__pycache__") == bytecode:
                prefix = os.path.relpath(parent, site)
                found += [f"{prefix}/{name}" for name in names]
    return found
