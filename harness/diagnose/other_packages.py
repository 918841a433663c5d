"""Read a move of a package other than torch and executorch, for `bump` and `bisect`."""

import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.engine.session import Session
from harness.envs.builder import Settled
from harness.envs.releases import latest_version
from harness.errors import InputError, unknown
from harness.pins.model import PACKAGES, Release
from harness.pins.sources import as_version

_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")


def package_name(text: str) -> str | None:
    """Give the name as an index spells it, or None for what cannot be a name."""
    return canonicalize_name(text) if _NAME.fullmatch(text) else None


def release_of(session: Session, settled: Settled, package: str, text: str) -> Release:
    """Read a version, or `latest`, of a package that the pin has."""
    present = settled.resolution.packages
    if package not in present:
        problem = unknown("package", package, dict.fromkeys([*PACKAGES, *present]))
        raise InputError(f"{problem}\nTo add a package to the pin, name it in the pin's `with`")
    python = settled.resolution.python
    version = latest_version(package, python) if text == "latest" else as_version(text)
    if not version:
        raise InputError(
            f"{package} {text!r}: give a version or latest; only torch and executorch can be "
            "a git revision, a wheel or a folder"
        )
    for need in map(Requirement, session.packages):
        ours = canonicalize_name(need.name) == package and not need.marker
        if ours and not need.specifier.contains(version, prereleases=True):
            raise InputError(
                f"{package} {version}: a suite or flow needs {need}; widen that, or move it into "
                "the pin's `with`"
            )
    return Release(version)
