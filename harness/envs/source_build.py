"""Compile a commit into a wheel, once."""

import os
import platform
import subprocess
import tempfile
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO
from zipfile import is_zipfile

from packaging.utils import parse_wheel_filename
from uv import find_uv_bin

from harness import files
from harness.credentials import redact
from harness.envs import install, uv
from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.envs.kill_with_parent import group_killed_with_parent
from harness.envs.resolve import Wanted, python_for
from harness.envs.whole_checkout import check_out_whole
from harness.errors import MachineError
from harness.pins.model import Wheel
from harness.progress import Progress

# Variables that change what a build makes. MAX_JOBS and its like change only how fast.
_STEERING = ("BUILD_", "CMAKE_", "EXECUTORCH_", "PYTORCH_BUILD_", "TORCH_CUDA_", "USE_")
_COMPILER = ("CC", "CFLAGS", "CPPFLAGS", "CXX", "CXXFLAGS", "DEBUG", "LDFLAGS", "REL_WITH_DEB_INFO")
# CI services set some of these to a new value for each job.
_NOT_STEERING = ("BUILD_ID", "BUILD_NUMBER", "BUILD_TAG", "BUILD_URL", "CMAKE_BUILD_PARALLEL_LEVEL")
_LINES_SHOWN = 15


@dataclass(frozen=True)
class Recipe:
    """`against` gives the Python, and for executorch the torch, to compile against."""

    package: str
    commit: str
    patches: tuple[Path, ...]
    against: Wanted


def build_wheel(recipe: Recipe, clone: Clone, cache: Cache, progress: Progress) -> Wheel:
    """The log is an entry of its own, so that it outlives a build that fails."""
    tree = clone.patched(recipe.commit, recipe.patches) if recipe.patches else recipe.commit
    against = recipe.against
    key = files.key(
        (recipe.package, recipe.commit, tree),
        (python_for(against.python), platform.system(), platform.machine()),
        ({name: wheel.version for name, wheel in against.binaries.items()}, against.origins()),
        _settings(),
    )
    what = f"{recipe.package} {recipe.commit[:10]}"

    def build(folder: Path) -> None:
        path = cache.entry("build-logs", key) / "build.log"
        progress.say(f"{what}: the build's log is {path}")
        try:
            with progress.task(f"{what}: building"), path.open("w", 1, "utf-8") as log:
                _build(recipe, clone, tree, folder, log)
        except MachineError:
            end = "\n".join(path.read_text("utf-8").splitlines()[-_LINES_SHOWN:])
            raise MachineError(f"{what} did not build; the log is {path}\n{end}") from None

    folder = cache.entry("builds", key, build, lambda f: any(map(is_zipfile, f.glob("*.whl"))))
    wheel = next(folder.glob("*.whl"))
    return Wheel(wheel, str(parse_wheel_filename(wheel.name)[1]))


def _settings() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if (name.startswith(_STEERING) or name in _COMPILER) and name not in _NOT_STEERING
    }


def _build(recipe: Recipe, clone: Clone, tree: str, output: Path, log: TextIO) -> None:
    with tempfile.TemporaryDirectory(prefix="harness-build-", ignore_cleanup_errors=True) as top:
        # executorch builds only in a folder of its own name.
        source, tools = Path(top, recipe.package), Path(top, "tools")
        try:
            log.write(redact(f"Checking out {recipe.commit} of {clone.name}; {_settings()}\n"))
            check_out_whole(clone, recipe.commit, tree, source)
            _install_tools(recipe.against, source, tools, log)
            _compile(source, tools, output, log)
            made = [wheel.name for wheel in output.glob("*.whl")]
            if [parse_wheel_filename(name)[0] for name in made] != [recipe.package]:
                raise MachineError(f"the build made {made}, not one wheel of {recipe.package}")
        except MachineError as error:
            log.write(f"{error}\n")
            raise


def _install_tools(against: Wanted, source: Path, tools: Path, log: TextIO) -> None:
    """executorch's build imports torch without asking for it, so uv's isolation will not do."""
    try:
        requires = tomllib.loads((source / "pyproject.toml").read_text("utf-8-sig"))
        lines = [str(line) for line in requires["build-system"]["requires"]]
    except (FileNotFoundError, KeyError):
        lines = ["setuptools", "wheel"]
    except (ValueError, TypeError) as error:
        raise MachineError(f"pyproject.toml cannot be read: {error}") from None
    if any(line.lstrip().startswith("-") or "\n" in line for line in lines):
        raise MachineError("pyproject.toml: build-system.requires holds more than requirements")
    pinned = [against.line(package) for package in against.binaries]
    log.write(redact(f"Installing {', '.join(lines + pinned)}\n"))
    tools.mkdir()
    install.create_venv(tools, python_for(against.python))
    wanted, overrides = tools / "wanted.txt", tools / "overrides.txt"
    wanted.write_text("\n".join(lines + pinned), "utf-8")
    overrides.write_text("\n".join(pinned), "utf-8")
    options = [f"--python={install.python_of(tools)}", f"--overrides={overrides.as_uri()}"]
    uv.run("pip", "install", *options, "-r", wanted, folder=tools, indexes=against.indexes)


def _compile(source: Path, tools: Path, output: Path, log: TextIO) -> None:
    """It may take hours, so there is no time limit, and the log can be read as it grows."""
    options = ["--wheel", "--no-build-isolation", "--no-config", "--color=never"]
    options += [f"--python={install.python_of(tools)}", f"--out-dir={output}"]
    environment = {name: v for name, v in os.environ.items() if not name.startswith("PYTHON")}
    environment["PATH"] = f"{tools / 'bin'}{os.pathsep}{os.environ.get('PATH', os.defpath)}"
    environment["VIRTUAL_ENV"] = str(tools)
    process = subprocess.Popen(
        [find_uv_bin(), "build", *options],
        cwd=source,
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        process_group=group_killed_with_parent(),
    )
    with process:
        try:
            log.writelines(map(redact, process.stdout or ()))
        except BaseException:
            process.kill()
            raise
    if process.returncode:
        raise MachineError(f"the build ended with status {process.returncode}")
