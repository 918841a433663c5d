import json
import keyword
import os
import re
import shlex
from dataclasses import dataclass
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

import click
from packaging.version import Version

from harness import files
from harness.cli.shared import pins_option
from harness.envs.copies import mentioned
from harness.envs.releases import latest_version
from harness.errors import InputError, MachineError
from harness.pins.packages import TRACKED, executorch_for
from harness.pins.upstream import pinned_release
from harness.report.text import printable

_STARTER = package_files("harness.cli") / "starter"
# The files that may list a project's packages, the most exact first, and the pin's key for each.
_MANIFESTS = {
    "uv.lock": "project",
    "pylock.toml": "requirements",
    "requirements.txt": "requirements",
    "pyproject.toml": "project",
    "setup.py": "project",
}
_PACKAGES = ("src/*/__init__.py", "*/__init__.py", "src/*.py", "*/*/src/*/__init__.py", "*.py")
_NOT_THE_PACKAGE = re.compile(r"_.*|tests?(_.*)?|suites|docs|examples|setup|conftest|noxfile")


@dataclass(frozen=True)
class _Starter:
    """The text of a new pins file and its suite. `judge` are the arguments of its usual bump."""

    pins: str
    suite: str = (_STARTER / "example.py").read_text("utf-8")
    judge: tuple[str, ...] = ()
    suites: str = "suites"


@click.command()
@pins_option
def command(pins_file: Path) -> int:
    """Write a pins file and an example suite. Nothing that exists is overwritten.

    Inside a checkout of executorch or pytorch the pin is that checkout. Inside a project that
    depends on torch, the pin is that project, at the versions of its own files.
    """
    if pins_file.exists():
        raise InputError(f"{pins_file} exists already; `harness run` runs it")
    folder = pins_file.parent.resolve()
    starter = _starter_around(folder, folder) or _starter_around(Path.cwd(), folder)
    starter = starter or _Starter(_filled("pins.toml"))
    suite = pins_file.parent / starter.suites / "example.py"
    contents = {pins_file: starter.pins, suite: starter.suite}
    for path, text in contents.items():
        if not path.exists():
            files.write(path, text)
            click.echo(f"Wrote {path}")
    option = ["--pins", str(pins_file)] if pins_file != Path("pins.toml") else []
    click.echo(f"Next: {shlex.join(['harness', 'run', *option])}")
    if starter.judge:
        click.echo(f"To judge your change: {shlex.join(['harness', *starter.judge, *option])}")
    return 0


def _starter_around(start: Path, folder: Path) -> _Starter | None:
    """Give the files for `folder` that suit the checkout or project which holds `start`, if any."""
    above = [start, *start.parents]
    top = next((each for each in above if (each / ".git").exists()), None)
    if top and (top / "exir/__init__.py").is_file():
        return _of_executorch(top, folder)
    if top and (top / "torch/__init__.py").is_file():
        return _of_torch(top, folder)
    inside = above[: above.index(top) + 1] if top else [start]
    return next(filter(None, (_of_project(each, folder) for each in inside)), None)


def _of_executorch(checkout: Path, folder: Path) -> _Starter:
    try:
        torch, warnings = pinned_release("executorch", partial(_read, checkout))
    except MachineError as error:
        return _of_releases(f"{checkout}: {error}")
    for warning in warnings:
        _warn(warning)
    wheel = _executorch_wheel(Version(torch.version), "binaries")
    path = _quoted(checkout, folder)
    pins = _filled("executorch.toml", path=path, torch=torch.version, binaries=wheel)
    return _Starter(pins, judge=_judging("executorch", checkout))


def _of_torch(checkout: Path, folder: Path) -> _Starter:
    stated = _read(checkout, "version.txt") or _read(checkout, "torch/version.py") or ""
    if not (number := re.search(r"\d+\.\d+\.\d+(a0)?", stated)):
        return _of_releases(f"{checkout}: version.txt names no version of torch")
    wheel = Version(Version(number[0]).base_version)
    if number[1] and wheel.release[:2] > max(TRACKED["executorch"].built_against):
        newest = Version(latest_version("torch", None))
        if newest < wheel:
            _warn(f"torch {wheel} is not released; if {newest} does not suit, change `binaries`")
        wheel = min(wheel, newest)
    executorch, path = _executorch_wheel(wheel, "executorch"), _quoted(checkout, folder)
    pins = _filled("torch.toml", path=path, binaries=str(wheel), executorch=executorch)
    return _Starter(pins, judge=_judging("torch", checkout))


def _of_project(project: Path, folder: Path) -> _Starter | None:
    """Give the files for a project that depends on torch or executorch, or else None."""
    paths = [project / name for name in _MANIFESTS if (project / name).is_file()]
    named = [path for path in paths if _names(path, b"torch")]
    if not named:
        return None
    if not _names(named[0], b"executorch"):
        _warn(f'{named[0].name} has no executorch; add it there, or executorch = "..." to the pin')
    key, package = _MANIFESTS[named[0].name], _package_in(project)
    path = _quoted(project if key == "project" else named[0], folder)
    suites = "tests/suites" if folder == project and _takes_any_folder(project) else "suites"
    home = _quoted(project, folder, "./")
    pins = _filled("project.toml", key=key, path=path, folder=home, suites=suites)
    suite = _filled("project.py.txt", package=package) if package else _Starter.suite
    return _Starter(pins, suite, ("bump", "--against", "origin/main"), suites)


def _names(manifest: Path, package: bytes) -> bool:
    """Say whether a file, or one that it includes, has a package's name in it."""
    included = [p for p in mentioned([manifest], manifest.parent) if p.suffix in (".txt", ".in")]
    texts = map(files.read_bytes, filter(Path.is_file, [manifest, *included]))
    return any(package in text.replace(b"\0", b"").lower() for text in texts)  # It may be UTF-16.


def _takes_any_folder(project: Path) -> bool:
    """Say whether setuptools would take `suites` for a second package, and so refuse to build."""
    settings = _read(project, "pyproject.toml") or ""
    told = any((project / name).exists() for name in ("src", "setup.py", "setup.cfg"))
    listed = re.search(r"tool\.setuptools(\.packages|\])", settings)
    return "setuptools.build_meta" in settings and not (told or listed)


def _package_in(project: Path) -> str | None:
    """Name a project's package or module. Of several, take the one that has its name."""
    named = re.search(r"""(?m)^name\s*=\s*["'](.+?)["']""", _read(project, "pyproject.toml") or "")
    own = re.sub(r"[-.]", "_", named[1] if named else project.name).lower()
    paths = [path for pattern in _PACKAGES for path in sorted(project.glob(pattern))]
    names = [path.parent.name if path.stem == "__init__" else path.stem for path in paths]
    names = [n for n in names if n.isidentifier() and not keyword.iskeyword(n)]
    names = [name for name in names if not _NOT_THE_PACKAGE.fullmatch(name)]
    return min(names, key=lambda name: name.lower() != own, default=None)


def _of_releases(problem: str) -> _Starter:
    click.echo(printable(f"{problem}, so the pin is a pair of releases"), err=True)
    return _Starter(_filled("pins.toml"))


def _executorch_wheel(torch: Version, key: str) -> str:
    wheel = executorch_for(torch)
    if (torch.major, torch.minor) not in TRACKED["executorch"].built_against:
        _warn(
            f"no executorch wheel is known to suit torch {torch}; "
            f"if {wheel} does not load, change `{key}`"
        )
    return wheel


def _judging(package: str, checkout: Path) -> tuple[str, ...]:
    near = os.path.relpath(checkout)
    move = f"{package}={near if near.startswith('.') else f'./{near}'}"
    return "bump", move, "--against", "origin/main"


def _filled(name: str, **values: str) -> str:
    return Template((_STARTER / name).read_text("utf-8")).substitute(values)


def _quoted(path: Path, folder: Path, prefix: str = "") -> str:
    """Give a path from `folder` as a TOML string, with `prefix` unless it starts with a dot."""
    near = os.path.relpath(path, folder)
    return json.dumps(near if near.startswith(".") else prefix + near, ensure_ascii=False)


def _warn(warning: str) -> None:
    click.echo(printable(f"warning: {warning}"), err=True)


def _read(folder: Path, name: str) -> str | None:
    return files.read_text(folder / name) if (folder / name).is_file() else None
