"""Compile a commit into a cached wheel, in a build tree that later commits reuse."""

import contextlib
import os
import platform
import re
import shutil
import tomllib
from collections import deque
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TextIO
from zipfile import is_zipfile

from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from uv import find_uv_bin

from harness import files
from harness.credentials import redact
from harness.envs import uv, venv
from harness.envs.build_variables import asks_for_qualcomm, build_settings, without_qualcomm
from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.envs.processes import run_build
from harness.envs.resolve import Wanted, current_hashes, python_for
from harness.envs.whole_checkout import OpenClone, WholeCheckout
from harness.errors import MachineError
from harness.pins.model import Build, Wheel
from harness.progress import Progress

_CMAKE_FILES = ("CMakeLists.txt", ".cmake", "CMakePresets.json", "setup.py", "pyproject.toml")
_LEFT_OUT = "left-out.txt"
_LINES_SHOWN, _WIDEST = 12, 400
_COMPILER = re.compile(r":\d+(?::\d+)?: (?:fatal )?error\b")
_TOOL = re.compile(
    r"^\s*CMake Error|undefined reference to|^\s*(?:ninja|(?:\S*/)?ld\S*|\S*(?:cc|\+\+)): "
    r"(?:(?:fatal )?error|cannot find)|No rule to make target|No space left on device"
)
# Builds also print these and then go on, so they count only where nothing else does.
_ANY = re.compile(r"^\s*(?:[\w.]+Error:|(?:error|fatal|FAILED):)|: (?:command )?not found$", re.I)


@dataclass(frozen=True)
class Recipe:
    """The inputs of a source build: a package's commit, its patches and its build settings.

    `against` has the Python, and for executorch the torch, to compile against.
    """

    package: str
    commit: str
    patches: tuple[Path, ...]
    against: Wanted
    build: Build


def build_wheel(recipe: Recipe, clone: Clone, cache: Cache, progress: Progress) -> Wheel:
    """Build a commit's wheel, unless it is cached. The log is kept even if the build fails."""
    tree = clone.patched(recipe.commit, recipe.patches)
    against = recipe.against
    settings = build_settings(clone, tree, str(recipe.build.command or ""))
    setup = files.key(
        (recipe.package, python_for(against.python), platform.system(), platform.machine()),
        ({name: wheel.version for name, wheel in against.binaries.items()}, against.origins()),
        current_hashes(against, python_for(against.python), cache),
        (settings, recipe.build.env, recipe.build.submodules, recipe.build.command),
    )
    key, what = files.key(recipe.commit, tree, setup), f"{recipe.package} {recipe.commit[:10]}"

    def build(output: Path) -> None:
        path = cache.entry("build-logs", key) / "build.log"
        kept = cache.entry("build-trees", files.key(clone.folder, setup))
        progress.say(f"{what}: the build's log is {path}")
        if recipe.package == "executorch" and not (recipe.build.command or shutil.which("ccache")):
            progress.say(f"{what}: each commit is compiled in full; install ccache to avoid that")
        open_clone = partial(Clone, cache=cache, progress=progress)
        with (
            progress.task(f"{what}: building"),
            cache.lock(kept),
            path.open("w", 1, "utf-8") as log,
        ):
            error = _BuildTree(recipe, settings, kept, output, log).build(clone, tree, open_clone)
        if error:
            raise MachineError(f"{what} did not build; the log is {path}\n{error}")

    folder = cache.entry("builds", key, build, lambda f: any(map(is_zipfile, f.glob("*.whl"))))
    if (folder / _LEFT_OUT).exists():
        for line in files.read_text(folder / _LEFT_OUT).splitlines():
            progress.say(f"{what} was built without {line}")
    wheel = next(folder.glob("*.whl"))
    return Wheel(wheel, str(parse_wheel_filename(wheel.name)[1]))


class _BuildTree:
    """A checkout and its build tools, kept at one path because ccache and CMake depend on it."""

    def __init__(
        self, recipe: Recipe, settings: dict[str, str], folder: Path, output: Path, log: TextIO
    ) -> None:
        self._recipe, self._settings, self._output, self._log = recipe, settings, output, log
        # executorch builds only in a folder of its own name.
        self._source, self._tools = folder / recipe.package, folder / "tools"

    def build(self, clone: Clone, tree: str, open_clone: OpenClone) -> str | None:
        """Check out `tree` and build it. Give the first error, if the build fails."""
        reused = self._source.exists()
        checkout = WholeCheckout(self._source, self._recipe.build.submodules, open_clone)
        self._say(f"Checking out {self._recipe.commit} of {clone.name} in {self._source}")
        try:
            checkout.move_to(clone, self._recipe.commit, tree)
            self._refuse_unasked_download()
            self._install_tools()
        except MachineError as problem:
            self._say(str(problem))
            return str(problem)
        self._forget_stale(checkout.changed)
        left_out = [f"The tree is without {line}" for line in checkout.left_out]
        self._say("\n".join([*left_out, f"Building with {self._settings}"]))
        start = self._log.tell()
        if (ending := self._compile()) is None:
            files.write(self._output / _LEFT_OUT, "\n".join(checkout.left_out))
            return None
        self._say(ending)
        error = first_error(Path(self._log.name), start)
        # A commit that does not compile would not do so from scratch either, hours later.
        if reused and not _COMPILER.search(error.partition("\n")[0]):
            self._say("An earlier build may have left something in the way, so starting afresh")
            shutil.rmtree(self._source)
            return self.build(clone, tree, open_clone)
        return "\n".join([error, *left_out])

    def _say(self, text: str) -> None:
        self._log.write(redact(text.removesuffix("\n") + "\n"))

    def _forget_stale(self, changed: list[str]) -> None:
        """Delete staged files and CMake caches that another commit's build left behind."""
        # setuptools never removes a file that it has staged, and it overlooks changed headers.
        for bdist in list(self._source.glob("*/bdist.*-*")):
            staged = [bdist, *bdist.parent.glob("lib.*-*")]
            if not bdist.with_name("CMakeFiles").exists():  # Otherwise `lib` is CMake's.
                staged.append(bdist.with_name("lib"))
            for folder in staged:
                shutil.rmtree(folder, ignore_errors=True)
        # CMake keeps an option's value when its default changes. The object files stay.
        if any(path.endswith(_CMAKE_FILES) for path in changed):
            for path in self._source.rglob("CMakeCache.txt"):
                if path.with_name("CMakeFiles").is_dir():
                    path.unlink()

    def _refuse_unasked_download(self) -> None:
        """Refuse a setup.py that always downloads Qualcomm's SDK, unless the user wants it."""
        setup = self._source / "setup.py"
        if self._recipe.build.command or asks_for_qualcomm(self._variables()) or not setup.exists():
            return
        if b"_download_qnn_sdk(" in setup.read_bytes():
            raise MachineError(
                "this commit's setup.py always downloads Qualcomm's SDK; to allow that, set "
                'build = { env = { CMAKE_ARGS = "-DEXECUTORCH_BUILD_QNN=ON" } }'
            )

    def _install_tools(self) -> None:
        """Install the build's requirements, and torch, which executorch's build needs too."""
        against, tools = self._recipe.against, self._tools
        pinned = [against.line(package) for package in against.binaries]
        lines = self._requirements() + pinned
        self._say(f"Installing {', '.join(lines)}")
        if not venv.python_of(tools).exists():
            shutil.rmtree(tools, ignore_errors=True)
            tools.mkdir()
            venv.create_venv(tools, python_for(against.python))
        uv.install(lines, [f"--python={venv.python_of(tools)}"], against.indexes, overrides=pinned)

    def _requirements(self) -> list[str]:
        """Give the build requirements that the commit's pyproject.toml lists."""
        try:
            project = tomllib.loads((self._source / "pyproject.toml").read_text("utf-8-sig"))
            lines = [str(line) for line in project["build-system"]["requires"]]
        except (FileNotFoundError, KeyError):
            own_way = self._recipe.build.command and not (self._source / "setup.py").exists()
            return [] if own_way else ["setuptools", "wheel"]
        except (ValueError, TypeError) as error:
            raise MachineError(f"pyproject.toml cannot be read: {error}") from None
        if any(line.lstrip().startswith("-") or "\n" in line for line in lines):
            raise MachineError(
                "pyproject.toml: build-system.requires has an option or a line break; "
                "each item must be one requirement"
            )
        return lines

    def _compile(self) -> str | None:
        """Run the build's command. Give None if it made the wheel, or else what went wrong."""
        for earlier in self._output.glob("*.whl"):
            earlier.unlink()
        if status := run_build(self._command(), self._source, self._variables(), self._say):
            return f"The build ended with status {status}"
        made, package = [wheel.name for wheel in self._output.glob("*.whl")], self._recipe.package
        with contextlib.suppress(InvalidWheelFilename):
            names = [parse_wheel_filename(name)[0] for name in made]
            if names == [package] and is_zipfile(self._output / made[0]):
                return None
        found = ", ".join(made) or "no wheel"
        return f"error: the build left {found} in $HARNESS_WHEEL_DIR, not one wheel of {package}"

    def _command(self) -> list[str]:
        if command := self._recipe.build.command:
            return ["/bin/sh", "-ec", command] if isinstance(command, str) else list(command)
        options = ["--wheel", "--no-build-isolation", "--no-config", "--color=never"]
        options += [f"--python={venv.python_of(self._tools)}", f"--out-dir={self._output}"]
        return [find_uv_bin(), "build", *options]

    def _variables(self) -> dict[str, str]:
        found = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        found = {
            "CCACHE_BASEDIR": str(self._source.parent),
            **found,
            **dict(self._recipe.build.env),
        }
        if self._recipe.package == "executorch" and not asks_for_qualcomm(found):
            found = without_qualcomm(found)
        return found | {
            "PATH": f"{self._tools / 'bin'}{os.pathsep}{found.get('PATH', os.defpath)}",
            "VIRTUAL_ENV": str(self._tools),
            "UV": find_uv_bin(),
            "HARNESS_WHEEL_DIR": str(self._output),
        }


def first_error(log: Path, start: int = 0) -> str:
    """Give the first error in a build's log after byte `start`, or else the log's last lines.

    The real error comes early, and the tools above it then add their own.
    """
    with log.open(encoding="utf-8", errors="replace") as stream:
        for patterns in ((_COMPILER, _TOOL), (_ANY,)):
            stream.seek(start)
            for line in stream:
                if any(pattern.search(line[:2000]) for pattern in patterns):
                    return _shown(list(islice(chain([line], stream), _LINES_SHOWN)))
        stream.seek(start)
        return _shown(list(deque(stream, _LINES_SHOWN)))


def _shown(lines: list[str]) -> str:
    return "\n".join(line.rstrip()[-_WIDEST:] for line in lines).strip()
