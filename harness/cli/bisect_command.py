from pathlib import Path
from typing import Any

import click
import msgspec
from rich.console import Console

from harness import files
from harness.cli.shared import open_session, output_file, pins_option, run_options, verbose_option
from harness.diagnose.bisect.investigation import bisect
from harness.engine.execute import resumable
from harness.pins.budgets import misnamed
from harness.report.bisect import summary


@click.command()
@click.argument("package")
@click.argument("old")
@click.argument("new")
@pins_option
@click.option("--pin", metavar="PIN", help="The pin to move PACKAGE in.  [default: baseline]")
@click.option(
    "--repo",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="A clone that has the commits.  [default: as in the pins file]",
)
@run_options
@click.option(
    "--measure",
    metavar="NAME",
    help="Find where this moved: program_size, planned_memory, latency or any other metric.",
)
@click.option("--build", is_flag=True, help="Compile commits, to search native code too.")
@click.option(
    "--trust-overlays",
    is_flag=True,
    help="Skip no commit for failing a trivial case: for a change that breaks every case.",
)
@output_file("json", "what was found, and every step")
@verbose_option
def command(
    package: str,
    old: str,
    new: str,
    pin: str | None,
    repo: Path | None,
    measure: str | None,
    build: bool,
    trust_overlays: bool,
    json: Path | None,
    verbose: bool,
    **arguments: Any,
) -> int:
    """Find the release or commit of PACKAGE at which a cell breaks or is fixed.

    OLD and NEW are versions (2.6.0, latest) or git revisions (v2.6.0, main, a hash). Versions
    search the released wheels, and then the commits where [repos] names a clone. Revisions lay
    each commit's Python over the pin's binaries. An interrupted search resumes. Any other package
    of the pin, such as transformers, is searched by release.

    Exits 0 if it found one commit or release, 2 on bad input, 3 if it could not tell.
    """
    if measure is not None and (problem := misnamed(measure)):
        raise click.BadParameter(problem, param_hint="--measure")
    with open_session(by_id=True, **arguments) as session:
        if repo:
            session.builder.use_repository(package.lower(), repo.expanduser().absolute())
        search = package, old, new, pin, build, trust_overlays, measure
        with resumable(session, "bisect", search, repo, unasked=True):
            found = bisect(session, *search)
    Console().print(summary(found, verbose), soft_wrap=True)
    if json:
        files.write(json, msgspec.json.format(msgspec.json.encode(found)) + b"\n")
    return found.exit_code
