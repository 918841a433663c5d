"""Read which torch executorch's repository pins, and which executorch torch's repository pins."""

import re
from collections.abc import Callable

from packaging.version import Version

from harness.errors import MachineError
from harness.pins.model import Release, other
from harness.pins.packages import TRACKED
from harness.pins.sources import as_version, is_revision

Reader = Callable[[str], str | None]
"""A function that gives the text of a repository's file, or None if there is no such file."""

_INDEXES = "https://download.pytorch.org/whl"
NIGHTLY_INDEX = f"{_INDEXES}/nightly/cpu"
# A release candidate is published here, under the number of the release to come.
CANDIDATE_INDEX = f"{_INDEXES}/test/cpu"


def backend_index(label: str) -> str:
    """Give the URL of PyTorch's index for the builds with a local label such as `cpu`."""
    return f"{_INDEXES}/{label}"


def pinned_release(leader: str, read: Reader) -> tuple[Release, list[str]]:
    """Give the release of the other package that `leader`'s repository pins, and any warnings."""
    package, about = other(leader), TRACKED[leader]
    assert about.release_pins
    installer_name, pin_name = about.release_pins
    installer, pin_file = _code(read(installer_name)), _code(read(pin_name))
    named: dict[str, str] = {}
    # The installer comes first, because it decides what the repository's developers really get.
    requirement = rf"""["']{package}==(\d+(\.\d+)+(?:rc\d+)?)(\.\{{NIGHTLY_VERSION\}})?"""
    if literal := re.search(requirement, installer):
        nightly = literal[3] and _assigned("NIGHTLY_VERSION", installer + pin_file)
        named[installer_name] = f"{literal[1]}.{nightly}" if nightly else literal[1]
    if pinned := _assigned(f"{package.upper()}_VERSION", pin_file):
        nightly = _assigned("NIGHTLY_VERSION", pin_file)
        named[pin_name] = f"{pinned}.{nightly}" if nightly else pinned
    if not named:
        raise MachineError(f"neither {pin_name} nor {installer_name} names a {package} version")

    file, version = next(iter(named.items()))
    exact = as_version(version)
    if exact is None:
        raise MachineError(f"{file} names {package} {version!r}, which is not a version")
    others = {name: theirs for name, theirs in named.items() if theirs != version}
    reference = (read(about.commit_pin) or "").strip()
    said = re.search(r"\d+\.\d+", reference)
    if said and not f"{version}.".startswith(f"{said[0]}."):
        others[about.commit_pin.rpartition("/")[2]] = reference
    warnings = [
        f"{leader}'s pin files disagree: {file} names {package} {version}, {name} names {theirs}"
        for name, theirs in others.items()
    ]
    return Release(exact, NIGHTLY_INDEX if Version(exact).is_devrelease else None), warnings


def uses_candidate_index(leader: str, read: Reader) -> bool:
    """Say whether the repository's own installer takes releases before they are published."""
    return any("/whl/test" in _code(read(name)) for name in TRACKED[leader].release_pins or ())


def installed_torchao(read: Reader) -> str | None:
    """Give the requirement for the torchao that executorch's installer adds, if it adds one."""
    installer = _code(read("install_requirements.py"))
    if literal := re.search(r"""["']torchao==([^"']+)["']""", installer):
        stated = re.sub(r"\{(\w+)\}", lambda name: _assigned(name[1], installer) or "?", literal[1])
        if version := as_version(stated):
            return f"torchao=={Version(version).public}"
    return "torchao" if literal or "third-party/ao" in installer else None


def pinned_commit(leader: str, read: Reader) -> str:
    """Give the revision of the other package that `leader`'s repository pins."""
    path = TRACKED[leader].commit_pin
    if not is_revision(reference := (read(path) or "").strip()):
        raise MachineError(f"{path} is absent or names no revision")
    return reference


def _code(source: str | None) -> str:
    return re.sub(r"#.*", "", source or "") + "\n"


def _assigned(name: str, code: str) -> str | None:
    found = re.search(rf"""^{name}\s*=\s*["']([^"']+)["']""", code, re.MULTILINE)
    return found[1] if found else None
