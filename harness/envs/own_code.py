"""Put the user's own packages into a thin environment, on top of the one that has torch.

They are installed as `uv sync` does it, editable, but from a copy. An edit of their code makes a
new thin environment, and so a new key for cached results, and leaves the large one alone.
"""

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness import files
from harness.envs import integrity, uv, venv
from harness.envs.cache import Cache
from harness.envs.copies import Copies, Copy
from harness.envs.manifest import SETTINGS, Declared
from harness.errors import InputError, MachineError
from harness.pins.model import PACKAGES, PROJECT_FILES, Pin
from harness.progress import Progress
from harness.results.record import ProjectRecord

# The harness's own files are none of the project's code, or a waiver would outdate itself.
_OURS = re.compile(r"(^|/)(known-failures\.toml|pins\.(toml|lock)|snapshots/.*\.txt)$")


@dataclass(frozen=True)
class Folder:
    """A folder of the user's code at `path` in a copy. It is `installed`, or only on the path."""

    copy: Copy
    path: Path
    installed: bool = True


def folders_of(pin: Pin, declared: Declared | None, copies: Copies) -> tuple[Folder, ...]:
    """Give the folders that a pin's project comes with, and then those of its `with`."""
    found = []

    def outside(path: Path) -> Folder:
        if not any((path / name).is_file() for name in PROJECT_FILES):
            raise InputError(
                f"pin {pin.name}: there is no pyproject.toml or setup.py in "
                f"{os.path.normpath(path)}; name the folder of a package"
            )
        copy = copies.take(pin, path)
        if not copy.of(path).is_dir():
            raise MachineError(f"commit {str(pin.at)[:10]} has no folder {os.path.normpath(path)}")
        return Folder(copy, copy.of(path))

    if declared:
        copy, reading = declared.copy, declared.reading
        for name, path in reading.installed.items():
            if name not in PACKAGES:
                found.append(
                    outside(Path(path)) if os.path.isabs(path) else Folder(copy, copy.root / path)
                )
        found += [Folder(copy, copy.root / path, installed=False) for path in reading.imported]
    return (*found, *map(outside, pin.folders))


def requirements_of(
    folders: Sequence[Folder], python: str, cache: Cache, progress: Progress
) -> list[str]:
    """Give what these packages require, but for torch, executorch and one another."""

    def read(folder: Folder) -> list[str]:
        with progress.task(f"reading {folder.path.name}"), tempfile.TemporaryDirectory() as site:
            options = ["--no-deps", f"--target={site}", *uv.for_python(python)]
            uv.run("pip", "install", *options, "-e", folder.path, folder=folder.path)
            (package,) = distributions(path=[site])
            return [package.name, *(package.requires or [])]

    names, lines = set(PACKAGES), list[Requirement]()
    for folder in folders:
        key = files.key(folder.path, python)
        name, *required = cache.value("requirements", key, list[str], partial(read, folder))
        names.add(canonicalize_name(name))
        lines += map(Requirement, required)
    needed = (line for line in lines if "extra ==" not in str(line.marker))
    return [str(line) for line in needed if canonicalize_name(line.name) not in names]


def add_own_code(
    base: Path, folders: Sequence[Folder], cache: Cache, progress: Progress, label: str
) -> Path:
    """Give the folder of an environment that is `base` with these folders of the user's."""

    def build(folder: Path) -> None:
        venv.create_venv(folder, venv.python_of(base))
        theirs, ours = venv.site_packages(base), venv.site_packages(folder)
        # A build may need torch. Links come only later, since uv would uninstall through them.
        _put_on_path(ours, [theirs])
        with progress.task(f"{label}: installing the project"):
            for each in (each for each in folders if each.installed):
                options = ["--no-deps", f"--python={venv.python_of(folder)}"]
                with cache.lock(each.copy.root.parent):  # Two builds in one folder would clash.
                    uv.run("pip", "install", *options, "-e", each.path, folder=each.path)
        imported = [p for f in folders if not f.installed for p in (f.path / "src", f.path)]
        _put_on_path(ours, list(filter(Path.is_dir, imported)))
        replaced = _replaced(theirs, ours)
        for source, target in ((theirs, ours), (base / "bin", folder / "bin")):
            for entry in source.iterdir():
                if entry.name not in replaced and not (target / entry.name).exists():
                    (target / entry.name).symlink_to(entry)
        integrity.write_manifest(folder, integrity.stamp_files(folder, {}))

    # A copy that was made anew has lost what the build wrote into it.
    made = [(f.path, f.installed, f.copy.written) for f in folders]
    return cache.entry("overlays", files.key(base.name, made), build, integrity.intact)


def _put_on_path(site: Path, folders: Sequence[Path]) -> None:
    lines = [f"import sys; sys.path.append({str(folder)!a})\n" for folder in folders]
    (site / "harness-project.pth").write_text("".join(lines), "ascii")


def _replaced(theirs: Path, ours: Path) -> set[str]:
    """Name what a package has in the pin's site-packages, if the user's code has its name."""
    own = {canonicalize_name(package.name) for package in distributions(path=[str(ours)])}
    same = (p for p in distributions(path=[str(theirs)]) if canonicalize_name(p.name) in own)
    return {file.parts[0] for package in same for file in package.files or ()}


def describe(folders: Sequence[Folder], declared: Declared | None) -> ProjectRecord | None:
    """Describe the user's code for the run's record."""
    if not folders:
        return None
    copies = list({folder.copy.root: folder.copy for folder in folders}.values())
    own = [{name: id_ for name, id_ in c.ids.items() if not _OURS.search(name)} for c in copies]
    listed = {path.name for path in declared.manifest.files} if declared else set()
    code = [
        {name: id_ for name, id_ in ids.items() if Path(name).name not in {*SETTINGS, *listed}}
        for ids in own
    ]
    content = files.key(own)
    return ProjectRecord(
        commit=copies[0].commit, dirty=copies[0].dirty, content=content, code=files.key(code)
    )
