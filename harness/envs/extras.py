"""Replace an extra of torch or executorch, such as `executorch[ethos-u]`, by what it requires.

uv cannot do this. It drops the extras of a package that is overridden, as both of these are, and it
knows only the wheel beneath a commit or a work tree.
"""

import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.envs.cache import Cache
from harness.envs.releases import wheel_facts
from harness.envs.resolve import Wanted, resolve
from harness.envs.trees import Tree, read_text
from harness.envs.uv import UnresolvableError
from harness.errors import MachineError
from harness.pins.model import PACKAGES
from harness.progress import Progress


def with_extras(
    wanted: Wanted,
    tree_of: Callable[[str], Tree | None],
    cache: Cache,
    progress: Progress,
    label: str,
) -> Wanted:
    """Give `wanted` with each extra of a tracked package replaced by its requirements.

    An extra is read from the tree that is laid over the package, if that declares it, and else from
    the wheel. One that neither has is an `UnresolvableError`.
    """
    plain = tuple(line for line in wanted.requirements if _name(line) not in PACKAGES)
    if plain == wanted.requirements:
        return wanted
    # Markers depend on the Python, and that depends on which wheels exist.
    python = wanted.stated_python
    python = python or resolve(replace(wanted, requirements=plain), cache, progress, label).python
    markers = {"python_version": ".".join(python.split(".")[:2]), "python_full_version": python}

    def required_by(package: str, extra: str) -> list[Requirement]:
        tree, binaries = tree_of(package), wanted.binaries[package]
        if tree and (declared := _declared_in(package, tree).get(extra)) is not None:
            return list(_applying(declared, markers))
        wheel = Wanted({package: binaries}, python=python)
        requires = wheel_facts(wheel, cache, progress).requires
        own = [line for line in requires if _is_of_extra(line, extra)]
        if not own:
            raise UnresolvableError(f"{package} {binaries.version} has no extra {extra!r}")
        return list(_applying(own, {**markers, "extra": extra}))

    found, seen = set(plain), set[tuple[str, str]]()
    pending = list(_applying([line for line in wanted.requirements if line not in plain], markers))
    while pending:
        requirement = pending.pop()
        if requirement.url:
            raise UnresolvableError(f"an extra needs {requirement.name} from a URL, not an index")
        if (name := canonicalize_name(requirement.name)) not in PACKAGES:
            found.add(str(requirement))
            continue
        for extra in map(canonicalize_name, requirement.extras):
            pending += [] if (name, extra) in seen else required_by(name, extra)
            seen.add((name, extra))
    return replace(wanted, requirements=tuple(sorted(found)))


def _declared_in(package: str, tree: Tree) -> dict[str, list[str]]:
    """Give the extras in a tree's pyproject.toml."""
    try:
        project = tomllib.loads(read_text(tree, "pyproject.toml") or "").get("project", {})
        return {
            canonicalize_name(extra): [str(Requirement(line)) for line in lines]
            for extra, lines in project.get("optional-dependencies", {}).items()
        }
    except (ValueError, TypeError, AttributeError) as error:
        raise MachineError(
            f"the extras in {package}'s pyproject.toml cannot be read: {error}"
        ) from None


def _is_of_extra(line: str, extra: str) -> bool:
    """Say whether a wheel's requirement belongs to an extra, on whichever platform."""
    words = str(Requirement(line).marker).split('extra == "')[1:]
    return any(canonicalize_name(word.partition('"')[0]) == extra for word in words)


def _applying(lines: Sequence[str], markers: Mapping[str, str]) -> Iterator[Requirement]:
    """Yield the requirements whose markers hold, without those markers."""
    for requirement in map(Requirement, lines):
        if not requirement.marker or requirement.marker.evaluate(dict(markers)):
            requirement.marker = None
            yield requirement


def _name(line: str) -> str:
    return canonicalize_name(Requirement(line).name)
