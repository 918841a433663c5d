"""Run uv to resolve and install packages."""

import os
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import uv
from packaging.version import Version

from harness.credentials import redact
from harness.envs.processes import group_killed_with_parent
from harness.errors import MachineError

LONGEST_SECONDS = 3600
OWN_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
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
_NO_NEW_INDEX = {"UV_EXCLUDE_NEWER", "UV_INDEX_STRATEGY", "UV_TORCH_BACKEND"}
# These would put something else than the pin into its environment.
_IGNORED = (
    *("UV_CONSTRAINT", "UV_EXCLUDE", "UV_OVERRIDE", "UV_PYTHON", "UV_SYSTEM_PYTHON"),
    *("UV_FROZEN", "UV_NO_EDITABLE", "UV_PROJECT_ENVIRONMENT"),
)


Indexes = tuple[str, ...]
"""The URLs of package indexes that are searched before the usual ones."""


@dataclass(frozen=True)
class Located:
    """The wheel that uv chose for a package: its version, URL, upload date and file hashes."""

    version: str
    url: str | None
    day: date | None
    hashes: list[str]


class UnresolvableError(MachineError):
    """The error raised when no set of packages on the indexes meets the requirements."""


def index_settings() -> dict[str, str]:
    """Give the user's UV_* variables that decide which files a name and version stand for."""
    return {name: redact(os.environ[name]) for name in _INDEX_SETTINGS if os.environ.get(name)}


def has_other_indexes() -> bool:
    """Say whether the user's variables add an index or a folder of wheels, or replace the index."""
    return not index_settings().keys() <= _NO_NEW_INDEX


def offline() -> bool:
    """Say whether the user has set UV_OFFLINE."""
    return os.environ.get("UV_OFFLINE", "").lower() in ("1", "true", "t", "yes", "y", "on")


def refreshing(packages: Iterable[str]) -> list[str]:
    """Give the options that make uv revalidate its cached copies of these packages."""
    return [] if offline() else [f"--refresh-package={name}" for name in packages]


def as_of(day: date | None, by_version: Iterable[str]) -> list[str]:
    """Give the options that hide what was published after `day`, but for those `by_version`."""
    exempt = [f"--exclude-newer-package={name}=false" for name in by_version]
    return [f"--exclude-newer={day.isoformat()}T23:59:59Z", *exempt] if day else []


def for_python(python: str) -> list[str]:
    """Give the options that choose packages for a version of Python."""
    own = [f"--python={sys.executable}"] if python == OWN_PYTHON else []
    return [f"--python-version={python}", *own]


def run(
    *arguments: str | Path,
    folder: Path,
    indexes: Indexes = (),
    here: bool = False,
    variables: Mapping[str, str] | None = None,
) -> str:
    """Run uv and give its output. It reads project settings from `folder`, not the current one.

    With `here`, the relative paths in a requirements file count from that folder too.
    """
    environment = {name: value for name, value in os.environ.items() if name not in _IGNORED}
    environment |= variables or {}
    for name in environment.keys() & {"UV_CACHE_DIR", "UV_CONFIG_FILE"} if here else ():
        environment[name] = environment[name] and os.path.abspath(environment[name])
    # Two pins that share a wheel wait for one download. By default uv waits only 300 s.
    environment["UV_LOCK_TIMEOUT"] = str(LONGEST_SECONDS)
    if indexes:
        # Through the environment, because a URL may hold a password. A nightly index also has
        # stray versions of other packages, so the next index must be tried where none fits.
        environment["UV_INDEX"] = " ".join([*indexes, os.environ.get("UV_INDEX", "")]).strip()
        environment.setdefault("UV_INDEX_STRATEGY", "unsafe-first-match")
        environment.pop("UV_TORCH_BACKEND", None)  # With it, uv ignores every index for torch.
    quiet = [] if arguments[0] == "workspace" else ["--quiet"]  # That would hide its answer.
    try:
        done = subprocess.run(
            [_UV, *quiet, "--color=never", f"--project={folder}", *arguments],
            env=environment,
            cwd=folder if here else None,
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


def install(
    lines: Iterable[str], options: list[str], indexes: Indexes, overrides: Collection[str] = ()
) -> None:
    """Run `uv pip install` on these requirements."""
    with tempfile.TemporaryDirectory() as scratch:  # A wheel's URL may hold a password.
        _pip(["install", *options, "-r"], Path(scratch), lines, indexes, overrides=overrides)


def locate(
    lines: Iterable[str],
    options: list[str],
    indexes: Indexes,
    prefer: Mapping[str, str] | None = None,
    project: Path | None = None,
    **listings: Collection[str],
) -> dict[str, Located]:
    """Resolve requirements with `uv pip compile`, and give the wheel chosen for each package.

    uv keeps to the versions in `prefer` wherever it can. `listings` are its constraints and
    overrides. Of a package that is resolved for several platforms, the highest version is given.
    The settings of a `project` apply, such as its indexes and their passwords.
    """
    # uv's search for an interpreter takes a second among pyenv's shims, and only a build needs it.
    if {"--only-binary=:all:", f"--python-version={OWN_PYTHON}"} & set(options):
        options = [*options, f"--python={sys.executable}"]
    with tempfile.TemporaryDirectory() as scratch:
        folder, output = Path(scratch), preferring(Path(scratch), prefer)
        _pip(["compile", "-o", output, *options], folder, lines, indexes, project, **listings)
        packages = tomllib.loads(output.read_text("utf-8"))["packages"]
        packages.sort(key=lambda package: (package["name"], Version(package["version"])))
        return {package["name"]: _located(package, folder, indexes) for package in packages}


def preferring(folder: Path, prefer: Mapping[str, str] | None) -> Path:
    """Give an output file for `uv pip compile`, from which it reads the versions to prefer."""
    output = folder / "pylock.toml"
    if prefer:
        rows = "".join(f'{{ name = "{name}", version = "{v}" }},' for name, v in prefer.items())
        header = 'lock-version = "1.0"\ncreated-by = "harness"'
        output.write_text(f"{header}\npackages = [{rows}]\n", "utf-8")
    return output


def listed(folder: Path, **listings: Collection[str]) -> list[str]:
    """Write each listing to a file in `folder`, and give the options of those names."""
    return [f"--{name}={_write(folder, name, lines)}" for name, lines in listings.items() if lines]


def _write(folder: Path, name: str, lines: Iterable[str]) -> str:
    (folder / f"{name}.txt").write_text("\n".join(lines) + "\n", "utf-8")
    return (folder / f"{name}.txt").as_uri()  # uv splits these options at spaces.


def _pip(
    command: list[str | Path],
    folder: Path,
    lines: Iterable[str],
    indexes: Indexes,
    project: Path | None = None,
    **listings: Collection[str],
) -> None:
    """Run `uv pip` on a file of `lines`, with one more file for each option in `listings`."""
    wanted, options = _write(folder, "wanted", lines), listed(folder, **listings)
    run("pip", *command, wanted, *options, folder=project or folder, indexes=indexes)


def _located(package: dict[str, Any], folder: Path, indexes: Indexes) -> Located:
    """Read one package's entry in the pylock.toml that uv wrote in `folder`."""
    wheels = package.get("wheels", [])
    times = [wheel.get("upload-time") for wheel in wheels]
    url = _address(wheels[0], folder, indexes) if wheels else None
    day = min(times).date() if times and all(times) else None
    archives = wheels or [package[key] for key in ("archive", "sdist") if key in package]
    hashes = [":".join(pair) for each in archives for pair in each.get("hashes", {}).items()]
    return Located(package["version"], url, day, sorted(hashes))


def _address(wheel: dict[str, Any], folder: Path, indexes: Indexes) -> str:
    """Give a wheel's URL with its index's password, which uv leaves out, put back in."""
    if "url" not in wheel:
        return Path(folder, wheel["path"]).resolve().as_uri()
    url = urlsplit(str(wheel["url"]))
    for index in map(urlsplit, indexes):
        if (index.scheme, index.netloc.rpartition("@")[2]) == (url.scheme, url.netloc):
            return url._replace(netloc=index.netloc).geturl()
    return url.geturl()
