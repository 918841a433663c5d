"""Find the requirements that a bump's candidate breaks, and that an installer would refuse."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.metadata import Distribution, distributions
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from harness.envs.manifest import CROSSED
from harness.pins.model import PACKAGES
from harness.results.record import Override, PinRecord


def find_overrides(pin: PinRecord, asked: Sequence[str]) -> list[Override]:
    """List the requirements that a pin's packages break. `asked` selects their extras."""
    if pin.error or pin.python is None:
        return []
    own = pin.definition.keys() & {"project", "requirements"}
    if own and pin.definition.keys().isdisjoint([*PACKAGES, "with"]) and CROSSED not in pin.notes:
        return []  # These are the project's own packages, and it installs them as it is.
    site = Path(pin.paths["torch"]).expanduser().parent
    # An overlay's metadata is that of the wheel under it, and says nothing of the commit's needs.
    laid = {package for package, overlay in pin.overlays.items() if not overlay.built}
    return [o for o in broken_requirements(site, pin.python, asked) if o.package not in laid]


def broken_requirements(site: Path, python: str, asked: Sequence[str]) -> list[Override]:
    """List the requirements that the packages in `site` break. `asked` selects their extras."""
    installed: dict[str, Distribution] = {
        canonicalize_name(package.name): package for package in distributions(path=[str(site)])
    }
    markers = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}
    pending = [(name, "") for name in installed]
    pending += [
        (canonicalize_name(requirement.name), extra)
        for requirement in _applying(asked, markers)
        for extra in requirement.extras
    ]
    seen, broken = set(), set()
    while pending:
        name, extra = step = pending.pop()
        if step in seen or name not in installed:
            continue
        seen.add(step)
        for need in _applying(installed[name].requires or [], {**markers, "extra": extra}):
            other = canonicalize_name(need.name)
            pending += [(other, each) for each in need.extras]
            found = installed.get(other)
            if found and not need.specifier.contains(found.version, prereleases=True):
                required = f"{other}{need.specifier}"
                broken.add((name, installed[name].version, required, found.version))
    return [Override(*fields) for fields in sorted(broken)]


def _applying(lines: Sequence[str], markers: Mapping[str, str]) -> Iterator[Requirement]:
    for line in lines:
        with contextlib.suppress(InvalidRequirement):  # Old wheels have lines that only uv reads.
            requirement = Requirement(line)
            if not requirement.marker or requirement.marker.evaluate(dict(markers)):
                yield requirement
