"""Run uv."""

import os
import subprocess
import sys
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import uv

from harness.credentials import redact
from harness.envs.kill_with_parent import group_killed_with_parent
from harness.errors import MachineError

LONGEST_SECONDS = 3600
_UV = uv.find_uv_bin()  # Once: it reads sysconfig, whose first use is not thread-safe.
# uv's own settings are let through. These ones decide which files a name and version stand for.
_INDEX_SETTINGS = (
    "UV_CONFIG_FILE",
    "UV_DEFAULT_INDEX",
    "UV_EXCLUDE_NEWER",
    "UV_EXTRA_INDEX_URL",
    "UV_FIND_LINKS",
    "UV_INDEX",
    "UV_INDEX_STRATEGY",
    "UV_INDEX_URL",
    "UV_TORCH_BACKEND",
)
# These would put something else than the pin into its environment.
_IGNORED = ("UV_CONSTRAINT", "UV_EXCLUDE", "UV_OVERRIDE", "UV_PYTHON", "UV_SYSTEM_PYTHON")


class UnresolvableError(MachineError):
    """uv read the indexes, and no set of packages meets the requirements."""


def index_settings() -> dict[str, str]:
    return {name: redact(os.environ[name]) for name in _INDEX_SETTINGS if os.environ.get(name)}


def has_other_indexes() -> bool:
    """Say whether the user's variables add an index or a folder of wheels, or replace the index."""
    return not index_settings().keys() <= {
        "UV_EXCLUDE_NEWER",
        "UV_INDEX_STRATEGY",
        "UV_TORCH_BACKEND",
    }


def offline() -> bool:
    return os.environ.get("UV_OFFLINE", "").lower() in ("1", "true", "t", "yes", "y", "on")


def refreshing(packages: Iterable[str]) -> list[str]:
    """Give the options that make uv revalidate its cached copies of these packages."""
    return [] if offline() else [f"--refresh-package={name}" for name in packages]


def run(*arguments: str | Path, folder: Path, indexes: tuple[str, ...] = ()) -> str:
    """Give uv's output. It looks for project settings in `folder`, not where the user stands."""
    environment = {name: value for name, value in os.environ.items() if name not in _IGNORED}
    # Two pins that share a wheel wait for one download. By default uv waits only 300 s.
    environment["UV_LOCK_TIMEOUT"] = str(LONGEST_SECONDS)
    if indexes:
        # Through the environment, because a URL may hold a password. A nightly index also has
        # stray versions of other packages, so the next index must be tried where none fits.
        environment["UV_INDEX"] = " ".join([*indexes, os.environ.get("UV_INDEX", "")]).strip()
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        environment.pop("UV_TORCH_BACKEND", None)  # With it, uv ignores every index for torch.
    try:
        done = subprocess.run(
            [_UV, "--quiet", "--color=never", f"--project={folder}", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=LONGEST_SECONDS,
            process_group=group_killed_with_parent(),
        )
    except subprocess.TimeoutExpired:
        raise MachineError(f"uv did not finish in {LONGEST_SECONDS} s") from None
    if done.returncode:
        said = redact(done.stderr.strip())[-3000:] or f"exit status {done.returncode}"
        # uv has no exit status of its own for this.
        kind = UnresolvableError if "No solution found" in done.stderr else MachineError
        raise kind(redact(f"uv failed: {said}"))
    return done.stdout


def compile_requirements(
    folder: Path, lines: list[str], options: list[str], indexes: tuple[str, ...]
) -> list[dict[str, Any]]:
    """Resolve, and give the packages as pylock.toml lists them."""
    folder.mkdir(exist_ok=True)
    output = folder / "pylock.toml"
    wanted = listing(folder / "wanted.txt", lines)
    ours = f"--python-version={sys.version_info.major}.{sys.version_info.minor}"
    # uv's search for an interpreter takes a second among pyenv's shims, and only a build needs it.
    if {"--only-binary=:all:", ours} & set(options):
        options = [*options, f"--python={sys.executable}"]
    run("pip", "compile", wanted, "-o", output, *options, folder=folder, indexes=indexes)
    packages: list[dict[str, Any]] = tomllib.loads(output.read_text("utf-8"))["packages"]
    return packages


def listing(path: Path, lines: list[str]) -> str:
    """Write a requirements file, and give the argument that names it."""
    path.write_text("\n".join(lines) + "\n", "utf-8")
    return path.as_uri()  # uv splits these options at spaces.
