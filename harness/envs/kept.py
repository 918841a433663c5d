"""Work out which package versions a resolution should keep, and which requirements it overrides."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import date, timedelta

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from harness.pins.model import Binaries, Kept
from harness.pins.packages import TRACKED

# A release's own companions sometimes reach the index a few days after it.
_GRACE = timedelta(days=7)


def preferred(kept: Kept | None, binaries: Mapping[str, Binaries]) -> dict[str, str]:
    """Give the kept package versions that a pin with these `binaries` should prefer.

    A package such as torchvision is left out if the torch that it was compiled against has moved.
    """
    versions = dict(kept.packages) if kept else {}
    for package, source in binaries.items():
        version = Version(source.version)
        if versions.pop(package, None) != version.public:
            for companion in TRACKED[package].companions(version):
                versions.pop(companion, None)
    return versions


def day_of(versions: Iterable[str], published: Iterable[date | None]) -> date | None:
    """Give the date to resolve a pin as of, or None for a nightly, which gets today's packages."""
    days = [day for day in published if day]
    unreleased = any(Version(version).is_prerelease for version in versions)
    return max(days) + _GRACE if days and not unreleased else None


def day_for(own: date | None, kept: Kept | None) -> date | None:
    """Give the date as of which to resolve a pin: the later of its `own` and the kept one.

    On a move back in time, the wheels' own date would rule out the kept versions.
    """
    if kept is None:
        return own
    return max(own, kept.as_of) if own and kept.as_of else None


def exactly_required(requirements: Sequence[str]) -> list[str]:
    """Name the packages that these requirements fix with `==`."""
    return sorted(
        {
            canonicalize_name(requirement.name)
            for requirement in map(Requirement, requirements)
            if not requirement.marker and any(s.operator == "==" for s in requirement.specifier)
        }
    )


def crossing(requirements: Sequence[str], names: Collection[str]) -> dict[str, str]:
    """Give a uv override for each package in `names`, joining all its `requirements` in one.

    An override replaces every other requirement on its package, so it must hold all of ours.
    """
    found: dict[str, Requirement] = {}
    for requirement in map(Requirement, requirements):
        if (name := canonicalize_name(requirement.name)) in names and not requirement.marker:
            joint = found.setdefault(name, requirement)
            joint.specifier &= requirement.specifier
            joint.extras |= requirement.extras
    return {name: str(requirement) for name, requirement in found.items()}
