"""Have uv read a project's own files, and say which packages they come to on this machine."""

import contextlib
import os
import platform
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path

import msgspec
from packaging.version import Version

from harness import files
from harness.envs import pylock, uv
from harness.envs.cache import Cache
from harness.envs.copies import Copies, Copy, mentioned, work_tree_of
from harness.envs.kept import day_of
from harness.envs.pylock import Entries
from harness.errors import InputError, MachineError
from harness.pins.lock import Frozen, Preferred
from harness.pins.model import PACKAGES, PROJECT_FILES, Manifest, Pin
from harness.pins.packages import TRACKED
from harness.progress import Progress

SETTINGS = (*PROJECT_FILES, "uv.lock", "uv.toml", ".python-version")
"""The names of the files that tell uv what a project needs."""
CROSSED = "it overrides what other packages require of torch"
"""The note on a project whose requirements have no solution as they are written."""

_OTHER_LOCKS = ("poetry.lock", "pdm.lock", "Pipfile.lock")
# uv has no exit status of its own for a file that it cannot read.
_BAD_FILE = re.compile(r"(?i)\bparse\b|file not found|unexpected|not a valid|not defined|decod")


class Reading(msgspec.Struct, frozen=True):
    """What uv made of a project's files. Paths are relative to the root of its copy.

    `lock` names the file that fixes every version. Without one, `inputs` were resolved `as_of` a
    day. `installed` are the folders to install, and `imported` those that only go on the path.
    """

    python: str
    entries: Entries
    installed: dict[str, str]  # By package name.
    imported: list[str]
    lock: str | None = None
    inputs: list[str] = []
    as_of: date | None = None
    notes: list[str] = []


@dataclass(frozen=True)
class Declared:
    """A project's `reading`, with the copy that was read and the `folder` in it where uv runs.

    `key` identifies the files that tell uv what to install, and none of the project's code.
    """

    manifest: Manifest
    copy: Copy
    folder: Path
    key: str
    reading: Reading

    @property
    def versions(self) -> dict[str, str]:
        return pylock.versions(self.reading.entries)

    @property
    def inputs(self) -> list[str]:
        """The arguments with which `uv pip compile` reads the project's requirements."""
        return _arguments(self.manifest, self.copy.root, self.reading.inputs)

    @cached_property
    def indexes(self) -> tuple[list[str], dict[str, str]]:
        """The indexes that the project always searches, and each known package's own."""
        arguments = [*self.inputs, *uv.for_python(self.reading.python)]
        usual, origins = pylock.indexes(self.folder, arguments)
        locked = {n: pylock.index_of(e, self.copy.root) for n, e in self.reading.entries.items()}
        return usual, origins | {name: url for name, url in locked.items() if url}

    def index_of(self, package: str) -> str | None:
        """Give the index that supplies a package, with the password that the project has for it."""
        usual, origins = self.indexes
        own = origins.get(package)
        return next((url for url in usual if own and not pylock.beyond([url], [own])), own)


def read_manifest(
    pin: Pin, frozen: Frozen | None, copies: Copies, cache: Cache, progress: Progress, refresh: bool
) -> Declared:
    """Read a pin's `project` or `requirements`. Where they leave a choice, `frozen` makes it."""
    manifest = pin.manifest
    assert manifest
    if not manifest.files:
        what = "pyproject.toml in" if manifest.is_project else "file"
        raise InputError(f"pin {pin.name}: there is no {what} {os.path.normpath(manifest.path)}")
    copy = copies.take(pin, _workspace(manifest))
    folder, starts = copy.of(manifest.folder), [copy.of(path) for path in manifest.files]
    if not any(path.is_file() for path in starts):
        raise MachineError(
            f"commit {str(copy.commit)[:10]} has no {manifest.files[0].name} in "
            f"{os.path.normpath(manifest.folder)}; compare with a commit that has it"
        )
    starts += [copy.root / name for name in copy.ids if name.endswith(SETTINGS)]
    starts += [folder / ".python-version", *copy.root.rglob("*.whl")]
    read = [path for path in mentioned(starts, folder) if path.suffix not in (".md", ".rst")]
    texts = {os.path.relpath(p, copy.root): files.file_key(p) for p in read if p.is_file()}
    key = files.key(manifest, texts, uv.index_settings(), platform.system(), platform.machine())
    if pin.kept and not frozen:
        day = pin.kept.as_of.isoformat() if pin.kept.as_of else None
        frozen = Preferred("", dict(pin.kept.packages), as_of=day)
    reader = _Reader(pin, manifest, copy, folder, frozen)

    def make() -> Reading:
        with progress.task(f"{pin.name}: reading {manifest.files[0].name}"):
            return reader.read()

    choices = pin.python, uv.OWN_PYTHON, pin.as_of, type(frozen), msgspec.to_builtins(frozen)
    reading = cache.value("manifests", files.key(key, choices), Reading, make, refresh)
    for package in (p for p in PACKAGES if p not in reading.entries and p not in pin.sources):
        raise InputError(f"pin {pin.name}: {_lacks(manifest, reading, package)}")
    return Declared(manifest, copy, folder, key, reading)


def is_package(folder: Path) -> bool:
    """Say whether `uv sync` installs a folder's project, as it does one with a build system."""
    if not (folder / "pyproject.toml").is_file():
        return True
    settings = files.read_toml(folder / "pyproject.toml")
    built = "build-system" in settings or "project" not in settings
    return bool(settings.get("tool", {}).get("uv", {}).get("package", built))


def _workspace(manifest: Manifest) -> Path:
    """Give the folder to copy for a manifest. Outside git, only uv knows of a workspace above."""
    folder = manifest.folder.resolve()
    with contextlib.suppress(MachineError):
        if manifest.is_project and not work_tree_of(folder):
            return Path(uv.run("workspace", "dir", folder=folder).strip())
    return folder


def _lacks(manifest: Manifest, reading: Reading, package: str) -> str:
    """Say that a project's files bring no wheel of torch or executorch, and what to do."""
    name = reading.lock or manifest.files[0].name
    if package in reading.installed:
        source = f'{package} = {{ path = "...", binaries = "VERSION" }}'
        return f"{name} takes {package} from a folder; add {source} to the pin"
    extras = "name the extra or group that has it in the pin's `extras` or `groups`, "
    return (
        f"{name} has no {package} for this machine; add it to the project, "
        f'{extras if manifest.is_project else ""}or add {package} = "VERSION" to the pin'
    )


def _arguments(manifest: Manifest, root: Path, inputs: list[str]) -> list[str]:
    chosen = [
        *(f"--extra={e}" for e in manifest.extras),
        *(f"--group={g}" for g in manifest.groups),
    ]
    return [*(str(root / name) for name in inputs), *chosen] if inputs else []


@dataclass(frozen=True)
class _Reader:
    """Runs uv on the copy of one pin's files."""

    pin: Pin
    manifest: Manifest
    copy: Copy
    folder: Path
    frozen: Frozen | None

    def read(self) -> Reading:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                return self._read(Path(scratch))
        except MachineError as error:
            said = str(error).replace(str(self.copy.root), str(self.copy.original))
            when = f" at {self.pin.at[:10]}" if self.pin.at else ""
            if "--locked" in said:
                raise InputError(
                    f"pin {self.pin.name}: uv.lock{when} is out of date; run `uv lock`, with the "
                    f"same indexes as here, and commit it\n{said}"
                ) from None
            if _BAD_FILE.search(said) and not isinstance(error, uv.UnresolvableError):
                name = self.manifest.files[0].name
                raise InputError(
                    f"pin {self.pin.name}: uv cannot read {name}{when}\n{said}"
                ) from None
            raise type(error)(said) from None

    def _read(self, scratch: Path) -> Reading:
        manifest, root, folder = self.manifest, self.copy.root, self.folder
        python, version = self._interpreter(scratch / "venv")
        file, members = self.copy.of(manifest.files[0]), self._members()
        lock = self._top() / "uv.lock" if manifest.is_project else file
        inputs, as_of, notes = list[str](), None, list[str]()
        if manifest.is_project and lock.is_file():
            file = scratch / "pylock.toml"
            chosen = _arguments(manifest, root, ["."])[1:]
            chosen += ["--all-packages"] if len(members) > 1 else []
            uv.run("export", "--locked", f"--python={python}", "-o", file, *chosen, folder=folder)
            entries = pylock.read(file, root, version)
        elif re.fullmatch(r"pylock\.(.+\.)?toml", file.name):
            uv.run("pip", "install", "--dry-run", f"--python={python}", "-r", file, folder=folder)
            entries = pylock.read(file, root, version)
        else:
            others = [member / "pyproject.toml" for member in members if member != folder]
            inputs = [os.path.relpath(path, root) for path in (file, *others)]
            entries, as_of, notes = self._resolve(_arguments(manifest, root, inputs), python)
            notes += [
                f"uv does not read {name}, so the pin may have other versions; export that to a "
                "file, and name it in the pin's `requirements`"
                for name in _OTHER_LOCKS
                if manifest.is_project and (folder / name).exists()
            ]
        installed = {n: e["directory"]["path"] for n, e in entries.items() if "directory" in e}
        rest = [os.path.relpath(m, root) for m in members or [folder]]
        rest = [name for name in rest if name not in installed.values()]
        built = [name for name in rest if inputs and members and is_package(root / name)]
        return Reading(
            python=version
            if (self.pin.python or "").count(".") > 1
            else version.rpartition(".")[0],
            entries={name: entry for name, entry in entries.items() if name not in installed},
            installed=installed | {f"./{name}": name for name in built},
            imported=[name for name in rest if name not in built],
            lock=None if inputs else lock.name,
            inputs=inputs,
            as_of=as_of,
            notes=notes,
        )

    def _interpreter(self, venv: Path) -> tuple[Path, str]:
        """Find the Python that the pin or else the project asks for, and give its full version."""
        exact = self.frozen and not isinstance(self.frozen, Preferred)
        wanted = self.frozen.python if self.frozen and exact else self.pin.python
        chosen = [f"--python={sys.executable if wanted == uv.OWN_PYTHON else wanted}"]
        # As for any pin, the harness's own Python comes first.
        search = os.path.dirname(os.path.realpath(sys.executable)), os.environ.get("PATH", "")
        ours = {"PATH": os.pathsep.join(search), "UV_PYTHON_PREFERENCE": "system"}
        uv.run("venv", *(chosen if wanted else []), venv, folder=self.folder, variables=ours)
        found = re.search(r"version_info = (\d+\.\d+)(\.\d+)?", (venv / "pyvenv.cfg").read_text())
        assert found
        return venv / "bin" / "python", found[1] + (found[2] or ".0")

    def _top(self) -> Path:
        """Give the top folder of the project's workspace."""
        with contextlib.suppress(MachineError):  # A project with only a setup.py has none.
            return Path(uv.run("workspace", "dir", folder=self.folder).strip())
        return self.folder

    def _members(self) -> list[Path]:
        """List the project's folder and, if that is the top of a workspace, its members."""
        if not self.manifest.is_project:
            return []
        with contextlib.suppress(MachineError):
            if self._top() == self.folder:
                listed = uv.run("workspace", "list", "--paths", folder=self.folder)
                return list(dict.fromkeys([self.folder, *map(Path, listed.splitlines())]))
        return [self.folder]

    def _resolve(self, inputs: list[str], python: Path) -> tuple[Entries, date | None, list[str]]:
        """Resolve requirements as a pin's are: as of the day of their torch and executorch."""
        pin, frozen, notes = self.pin, self.frozen, list[str]()
        prefer: Mapping[str, str] = frozen.packages if frozen else {}

        def solve(*options: str, lines: tuple[str, ...] = (), **listings: list[str]) -> Entries:
            arguments = [*inputs, f"--python={python}", *options]
            root, folder = self.copy.root, self.folder
            return pylock.compile(
                root, folder, arguments, lines, prefer, crossed_from, None, **listings
            )

        crossed: list[str] = []
        crossed_from: uv.Indexes = ()
        stated = pin.as_of or (
            date.fromisoformat(frozen.as_of) if frozen and frozen.as_of else None
        )
        try:
            found = solve(*uv.as_of(pin.as_of, PACKAGES))
        except uv.UnresolvableError as error:
            asked = pylock.versions(solve("--no-deps"))
            if "torch" not in asked:
                raise
            crossed = [f"torch=={asked['torch']}"]
            usual, origins = pylock.indexes(self.folder, [*inputs, f"--python={python}"])
            crossed_from = pylock.beyond(usual, [origins.get("torch")])
            try:
                found = solve(*uv.as_of(pin.as_of, PACKAGES), overrides=crossed)
            except uv.UnresolvableError:
                raise error from None
            notes.append(CROSSED)
        tracked = {name: v for name, v in pylock.versions(found).items() if name in PACKAGES}
        days = [pylock.day(found[name]) for name in tracked]
        day = stated if stated or frozen else day_of(tracked.values(), days)
        undeclared = tuple(r for n, v in tracked.items() for r in TRACKED[n].undeclared(Version(v)))
        by_version = [*PACKAGES, *TRACKED["torch"].companions(Version(tracked.get("torch", "2")))]
        exact = [f"{name}=={version}" for name, version in tracked.items()]
        for as_of in dict.fromkeys([day, pin.as_of]):
            with contextlib.suppress(uv.UnresolvableError):
                options = uv.as_of(as_of, by_version)
                dated = solve(*options, lines=undeclared, constraints=exact, overrides=crossed)
                return dated, as_of, notes
        return found, pin.as_of, notes
