import json
import os
import shlex
from functools import partial
from importlib.resources import files as package_files
from pathlib import Path
from string import Template

import click
from packaging.version import Version

from harness import files
from harness.cli.shared import pins_option
from harness.errors import InputError, MachineError
from harness.pins.packages import TRACKED, executorch_for
from harness.pins.upstream import pinned_release
from harness.report.text import printable

_STARTER = package_files("harness.cli") / "starter"


@click.command()
@pins_option
def command(pins_file: Path) -> int:
    """Write a pins file and an example suite. Nothing that exists is overwritten.

    Inside an executorch checkout the pin is that checkout, on the torch that it pins.
    """
    if pins_file.exists():
        raise InputError(f"{pins_file} exists already; `harness run` runs it")
    checkout = _checkout_around(pins_file.parent) or _checkout_around(Path.cwd())
    pins = checkout and _pins_of(checkout, pins_file.parent.resolve())
    contents = {
        pins_file: pins or (_STARTER / "pins.toml").read_text("utf-8"),
        pins_file.parent / "suites" / "example.py": (_STARTER / "example.py").read_text("utf-8"),
    }
    for path, text in contents.items():
        if not path.exists():
            files.write(path, text)
            click.echo(f"Wrote {path}")
    option = ["--pins", str(pins_file)] if pins_file != Path("pins.toml") else []
    click.echo(f"Next: {shlex.join(['harness', 'run', *option])}")
    if checkout and pins:
        near = os.path.relpath(checkout)
        move = f"executorch={near if near.startswith('.') else f'./{near}'}"
        bump = ["harness", "bump", move, "--against", "origin/main", *option]
        click.echo(f"To judge your change: {shlex.join(bump)}")
    return 0


def _checkout_around(folder: Path) -> Path | None:
    """Give the innermost git work tree that holds `folder`, if it is a checkout of executorch."""
    folder = folder.resolve()
    top = next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)
    landmark = TRACKED["executorch"].layout.landmark.removeprefix("executorch/")
    return top if top and (top / landmark).is_file() else None


def _pins_of(checkout: Path, folder: Path) -> str | None:
    """Give the text of a pins file for an executorch checkout, or None if it pins no torch."""
    try:
        torch, warnings = pinned_release("executorch", partial(_read, checkout))
    except MachineError as error:
        click.echo(printable(f"{checkout}: {error}, so the pin is a pair of releases"), err=True)
        return None
    version = Version(torch.version)
    wheel = executorch_for(version)
    if (version.major, version.minor) not in TRACKED["executorch"].built_against:
        warnings.append(
            f"no executorch wheel is known to suit torch {torch.version}; "
            f"if {wheel} does not load, change `binaries`"
        )
    for warning in warnings:
        click.echo(printable(f"warning: {warning}"), err=True)
    return Template((_STARTER / "checkout.toml").read_text("utf-8")).substitute(
        path=json.dumps(os.path.relpath(checkout, folder), ensure_ascii=False),
        torch=torch.version,
        binaries=wheel,
    )


def _read(checkout: Path, name: str) -> str | None:
    return files.read_text(checkout / name) if (checkout / name).is_file() else None
