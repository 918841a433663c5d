"""A script's inline metadata (PEP 723): the shortest from which uv gets the pin's packages."""

import json
import tempfile
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.credentials import redact
from harness.envs import uv
from harness.envs.resolve import Resolution, Wanted
from harness.errors import MachineError
from harness.pins import upstream
from harness.pins.model import PACKAGES, Release
from harness.results.record import PinRecord


@dataclass(frozen=True)
class Metadata:
    """The PEP 723 block of a script, which tells uv what to install.

    `indexes` has, by package, the index that supplies that package and no other.
    `caveat` says why `uv run` may not get what the pin has. `remarks` are comments for the reader.
    """

    python: str
    dependencies: list[str]
    settings: dict[str, Any] = field(default_factory=dict)
    indexes: dict[str, str] = field(default_factory=dict)
    caveat: str | None = None
    remarks: tuple[str, ...] = ()

    def text(self) -> str:
        lines = [
            f'requires-python = "=={self.python}.*"',
            *(f"# {line}" for remark in self.remarks for line in textwrap.wrap(remark, 96)),
            *_entry("dependencies", self.dependencies),
        ]
        if self.settings:
            lines += ["[tool.uv]", *(t for item in self.settings.items() for t in _entry(*item))]
        names = {url: f"own{n}" for n, url in enumerate(dict.fromkeys(self.indexes.values()), 1)}
        if names:
            lines.append("[tool.uv.sources]")
        for package, url in self.indexes.items():
            lines += _entry(package, {"index": names[url]})
        for url, name in names.items():
            lines += ["[[tool.uv.index]]", *_entry("name", name), *_entry("url", url)]
            lines.append("explicit = true")
        return "\n".join(f"# {line}" for line in ["/// script", *lines, "///"])

    def public_text(self) -> str:
        """Give the block without credentials, and with a wheel's home folder as uv's `${HOME}`."""
        return redact(self.text()).replace(f"@ {Path.home().as_uri()}/", "@ file://${HOME}/")


def for_interpreter(pin: PinRecord, extras: Sequence[str]) -> Metadata:
    names = [*pin.loaded, *_names(extras)]
    lines = [f"{n}=={Version(pin.packages[n]).public}" for n in names if n in pin.packages]
    caveat = "the pin is an existing interpreter, whose packages may not be those of an index"
    python = ".".join(str(pin.python).split(".")[:2])
    return Metadata(python, lines, {"override-dependencies": lines[:1]}, caveat=caveat)


def for_pin(wanted: Wanted, resolution: Resolution, extras: Sequence[str]) -> Metadata:
    """Make a pin's metadata, adding settings until uv would install what the pin has."""
    versions = {name: Version(version).public for name, version in resolution.packages.items()}
    both = [wanted.line(package) for package in PACKAGES]
    dependencies = [*both, *_exactly(extras, versions)]
    if Version(versions["executorch"]).major == 0 and "setuptools" in versions:
        dependencies.append(f"setuptools=={versions['setuptools']}")  # For its pkg_resources.
    indexes = _own_indexes(wanted, resolution)
    # uv takes only a script's own dependencies from an index that is named for them.
    named = {*PACKAGES, *_names(dependencies[len(both) :])}
    dependencies += [f"{name}=={versions[name]}" for name in indexes if name not in named]
    settings: dict[str, Any] = {}
    if resolution.as_of:
        settings["exclude-newer"] = f"{resolution.as_of}T23:59:59Z"
        # A wheel of an index other than the default one may have no date, or a later one.
        if wanted.indexes or wanted.as_of or uv.index_settings():
            undated = [
                name for name in (*PACKAGES, *wanted.companions, *indexes) if name in versions
            ]
            settings["exclude-newer-package"] = dict.fromkeys(undated, False)
    found = Metadata(resolution.python, dependencies, settings, indexes)
    companions = [f"{name}=={versions[name]}" for name in wanted.companions if name in versions]

    def adding(key: str, lines: list[str]) -> Metadata:
        return replace(found, settings={**found.settings, key: lines})

    try:
        try:
            mismatched = _mismatched(found, versions)
        except MachineError:  # A crossed pair: executorch asks for another torch.
            found = adding("override-dependencies", [both[0], *companions])
            mismatched = _mismatched(found, versions)
        if held := [f"{name}=={versions[name]}" for name in mismatched if name in versions]:
            found = adding("constraint-dependencies", held)
            mismatched = _mismatched(found, versions)
    except MachineError as error:
        return replace(found, caveat=f"uv could not resolve its requirements here: {error}")
    if mismatched:
        return replace(found, caveat=f"uv would install other versions of {', '.join(mismatched)}")
    sources = wanted.binaries.values()
    if any(not isinstance(s, Release) and isinstance(s.location, Path) for s in sources):
        return replace(found, caveat="it names a wheel on this machine")
    if redact(found.text()) != found.text():
        return replace(found, caveat="the credentials in its URLs are left out")
    return found


def with_overlays(header: Metadata, pin: PinRecord) -> Metadata:
    """Add a remark to the metadata for each package of which uv installs only the wheel."""
    remarks = [
        f"uv installs the wheel of {package} {laid.binaries} alone. This script was checked with "
        f"{package} {public_name(pin, package)}, so run it where that is installed."
        for package, laid in pin.overlays.items()
    ]
    if pin.project:
        remarks.append("This script was checked with a project's own code, which uv leaves out.")
    caveat = "uv cannot install a commit or a work tree as the pin has it"
    return replace(header, caveat=caveat, remarks=tuple(remarks)) if remarks else header


def public_name(pin: PinRecord, package: str) -> str:
    """Say what ran of a package, with no path of this machine."""
    laid = pin.overlays.get(package)
    if laid and laid.path and not laid.head:
        return f"from a folder over {laid.binaries}"
    return pin.describe(package)


def _own_indexes(wanted: Wanted, resolution: Resolution) -> dict[str, str]:
    """Give the index of each package that the default ones would not supply as the pin has it."""
    found = {name: wanted.indexes_for(name)[0] for name in resolution.from_index}
    # `uv run --script` ignores the torch backend, which is an index of builds with one label.
    label = Version(resolution.packages["torch"]).local
    if label and "torch" not in found and "UV_TORCH_BACKEND" in uv.index_settings():
        for name, version in resolution.packages.items():
            from_file = not isinstance(wanted.binaries.get(name), Release | None)
            if Version(version).local == label and not from_file:
                found.setdefault(name, upstream.backend_index(label))
    return found


def _mismatched(metadata: Metadata, versions: dict[str, str]) -> list[str]:
    """Name what `uv run` would install that the pin has in another version, or not at all."""
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "script.py")
        path.write_text(metadata.text() + "\n", "utf-8")
        options = ["--script", str(path), "--dry-run", "--output-format=json"]
        report = json.loads(uv.run("sync", *options, folder=Path(scratch)))
    return [
        change["name"]
        for change in report["sync"]["changes"]
        if change.get("version")
        and Version(change["version"]).public != versions.get(change["name"])
    ]


def _names(requirements: Sequence[str]) -> list[str]:
    return [canonicalize_name(Requirement(line).name) for line in requirements]


def _exactly(requirements: Sequence[str], versions: dict[str, str]) -> list[str]:
    lines = []
    for line, name in zip(requirements, _names(requirements), strict=True):
        extras = ",".join(sorted(Requirement(line).extras))
        if name in versions:
            lines.append(f"{name}{extras and f'[{extras}]'}=={versions[name]}")
    return list(dict.fromkeys(lines))


def _entry(key: str, value: Any) -> list[str]:
    if isinstance(value, dict):
        pairs = ", ".join(f"{name} = {json.dumps(item)}" for name, item in value.items())
        return [f"{key} = {{ {pairs} }}"]
    line = f"{key} = {json.dumps(value)}"
    if len(line) < 98 or not isinstance(value, list):
        return [line]
    return [f"{key} = [", *(f"    {json.dumps(item)}," for item in value), "]"]
