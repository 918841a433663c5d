"""Ask an index which releases of a package it has."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from packaging.version import Version

from harness.envs import uv
from harness.envs.resolve import python_for

_OLDEST_PYTHON = "3.10"


def releases_between(
    package: str, low: str, high: str, python: str | None, index: str | None = None
) -> list[str]:
    """Give the releases above `low` and below `high` that have a wheel for this machine.

    uv has no command that lists versions, so it is asked for the lowest one again and again. That
    way the answer obeys its settings for indexes, and leaves out what was yanked.
    """
    early = Version(low).is_prerelease or Version(high).is_prerelease
    options = ["--only-binary=:all:", "--resolution=lowest-direct"]
    options += [f"--python-version={python_for(python)}"]
    options += [f"--prerelease={'allow' if early else 'disallow'}"]
    found = [Version(low).public]
    while True:
        # Not `<`, which would leave out the nightlies that led up to `high`.
        try:
            version = _choose(f"{package}>{found[-1]},<={Version(high).public}", options, index)
        except uv.UnresolvableError:
            return found[1:]
        if version == Version(high).public:
            return found[1:]
        found.append(version)


def releases_from_newest(package: str, python: str | None, most: int) -> Iterator[str]:
    options, below = ["--only-binary=:all:", f"--python-version={python_for(python)}"], ""
    for _ in range(most):
        try:
            version = _choose(package + below, options, None)
        except uv.UnresolvableError:
            return
        yield version
        below = f"<{version}"


def latest_version(package: str, python: str | None, index: str | None = None) -> str:
    """Give the newest release that has a wheel for this Python on this machine."""
    return _latest(package, [f"--python-version={python_for(python)}"], index)


def latest_anywhere(package: str, index: str | None = None) -> str:
    """Give the newest release, whichever Python and platform it is for."""
    options = ["--universal", "--fork-strategy=requires-python"]
    return _latest(package, [*options, f"--python-version={_OLDEST_PYTHON}"], index)


def _latest(package: str, options: list[str], index: str | None) -> str:
    options = [*options, "--only-binary=:all:", "--refresh"]  # uv's own cache may be stale.
    return _choose(package, [*options, "--prerelease=allow"] if index else options, index)


def _choose(requirement: str, options: list[str], index: str | None) -> str:
    options = ["--no-deps", *options, *(["--index-strategy=first-index"] if index else [])]
    with tempfile.TemporaryDirectory() as scratch:
        found = uv.compile_requirements(
            Path(scratch), [requirement], options, (index,) if index else ()
        )
    return max(Version(package["version"]) for package in found).public
