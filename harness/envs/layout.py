"""Which files of a repository become which files of its installed package."""

import posixpath
from collections.abc import Collection
from fnmatch import fnmatchcase
from functools import partial

from harness.envs.trees import File, Tree
from harness.errors import MachineError
from harness.pins.packages import TRACKED

_SOURCE = (".py", ".fbs", ".yaml", ".yml", ".json", ".csv", ".jinja", ".tmpl", ".glsl", ".b64")
# Arm's Python reads its shaders, but Vulkan's are native code. Examples hold tokenizers of many
# megabytes, which no wheel has and a partial clone may lack.
_NOT_SOURCE = ("*/vulkan/*.glsl", "*/examples/*.json", "*/examples/*.csv")
_NATIVE = (".so", ".dylib", ".lib", ".a", ".pyi")
LAYOUTS = {name: package.layout for name, package in TRACKED.items()}


def matches(path: str, patterns: Collection[str]) -> bool:
    """Say whether a path matches any of these shell patterns."""
    return any(fnmatchcase(path, pattern) for pattern in patterns)


def package_files(
    package: str, tree: Tree, installed: Collection[str], only_those: bool = False
) -> dict[str, File | None]:
    """Map each path of the installed package to the file of `tree` that supplies it.

    A submodule or a file that git ignores maps to None, and the wheel's copy of it stays.
    `installed` holds the wheel's paths: a file that is neither Python nor a usual kind of data is
    taken only if the wheel has it too, or has one with its suffix in its folder. With `only_those`,
    no file is taken but the `installed`, which saves reading the rest.
    """
    layout = LAYOUTS[package]
    shipped = {_folder_and_suffix(path) for path in installed if posixpath.splitext(path)[1]}

    def is_source(path: str) -> bool:
        usual = path.endswith(_SOURCE) and not matches(path, _NOT_SOURCE)
        return usual or _folder_and_suffix(path) in shipped

    def wanted(target: str, name: str) -> bool:
        path = f"{target}/{name}"
        suits = path in installed or (path == layout.landmark if only_those else is_source(path))
        return suits and not (path.endswith(_NATIVE) or matches(path, layout.bound))

    def take(target: str, folder: str) -> dict[str, File | None]:
        found = tree.walk(folder, partial(wanted, target))
        return {f"{target}/{name}": file for name, file in found.items()}

    for folders in layout.trees:
        found: dict[str, File | None] = {}
        for target, folder in folders.items():
            found |= take(target, folder)
        if layout.landmark in found:
            copies = {target: tree.file(path) for target, path in layout.copies.items()}
            return found | {target: file for target, file in copies.items() if file}
    folder, _, name = layout.landmark.rpartition("/")
    raise MachineError(
        f"this is not a tree of {package}: it has no {layout.trees[-1][folder]}/{name}"
    )


def _folder_and_suffix(path: str) -> tuple[str, str]:
    return posixpath.dirname(path), posixpath.splitext(path)[1]
