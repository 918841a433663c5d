"""Take from a pin's own index only the packages that have to come from there.

uv searches an extra index first for every package, and a nightly index holds stray copies of many.
So the wheels that we want from it are looked up alone, and then named to uv by their addresses.
An address also outranks UV_TORCH_BACKEND, which an index does not.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness.envs import uv
from harness.pins.model import PACKAGES


@dataclass(frozen=True)
class Located:
    """The version that uv chose, a wheel's address, its release day, and its files' hashes."""

    version: str
    url: str | None
    day: date | None
    hashes: list[str]


Solver = Callable[[dict[str, Located], tuple[str, ...]], dict[str, Located]]
"""Resolves a pin with some packages fixed to these wheels, and with these extra indexes."""


def locate(
    folder: Path, lines: list[str], options: list[str], indexes: tuple[str, ...]
) -> dict[str, Located]:
    found = {}
    for package in uv.compile_requirements(folder, lines, options, indexes):
        wheels = package.get("wheels", [])
        times = [wheel.get("upload-time") for wheel in wheels]
        url = _address(wheels[0], folder, indexes) if wheels else None
        day = min(times).date() if times and all(times) else None
        archives = wheels or [package[key] for key in ("archive", "sdist") if key in package]
        hashes = [":".join(pair) for each in archives for pair in each.get("hashes", {}).items()]
        found[package["name"]] = Located(package["version"], url, day, sorted(hashes))
    return found


def resolve_around(
    own: dict[str, Located], indexes: tuple[str, ...], companions: Collection[str], solve: Solver
) -> tuple[dict[str, Located], list[str]]:
    """Give every package, and name those that come from `indexes`.

    They are `own`, its companions, and any package that the usual indexes cannot supply.
    """
    if not indexes:
        return solve({}, ()), []

    def attempt(fixed: dict[str, Located]) -> dict[str, Located] | None:
        try:
            return solve(fixed, ())
        except uv.UnresolvableError:
            return None

    if (found := attempt(own)) and found.keys().isdisjoint(companions):
        return found, sorted(own)

    # Start from all that those indexes would supply, and give back whatever can be done without.
    offered = {n: w for n, w in solve({}, indexes).items() if w.url and n not in PACKAGES}
    fixed = offered | own

    def give_back(names: list[str]) -> None:
        if attempt({name: wheel for name, wheel in fixed.items() if name not in names}):
            for name in names:
                del fixed[name]
        elif len(names) > 1:
            give_back(names[: len(names) // 2])
            give_back(names[len(names) // 2 :])

    give_back([name for name in offered if name not in companions])
    found = solve(fixed, ())
    return found, sorted(fixed.keys() & found.keys())


def _address(wheel: dict[str, Any], folder: Path, indexes: tuple[str, ...]) -> str:
    """uv leaves an index's password out of the addresses of its files, so it is put back."""
    if "url" not in wheel:
        return Path(folder, wheel["path"]).resolve().as_uri()
    url = urlsplit(str(wheel["url"]))
    for index in map(urlsplit, indexes):
        if (index.scheme, index.netloc.rpartition("@")[2]) == (url.scheme, url.netloc):
            return url._replace(netloc=index.netloc).geturl()
    return url.geturl()
