import math
import random
import shlex
from pathlib import Path
from typing import Any

import click
import msgspec

from harness import files
from harness.cli.shared import (
    flow_option,
    open_session,
    output_file,
    pins_option,
    seconds,
    seed_option,
    size,
    workers_option,
)
from harness.diagnose.hunt.findings import Hunt
from harness.diagnose.hunt.main import hunt
from harness.report.commands import options_of
from harness.report.text import printable
from harness.results.record import Settings
from harness.results.wording import plural


def minutes(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError("it must be a number of minutes above 0")
    return number


@click.command()
@pins_option
@click.option("--pin", required=True, metavar="PIN", help="The pin to search.")
@click.option("--against", metavar="PIN", help="Find only programs that pass on this pin.")
@flow_option
@click.option(
    "--minutes", type=minutes, default="10", show_default=True, metavar="M", help="How long."
)
@seed_option("Decides the programs.  [default: a new one each time]")
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="found",
    show_default=True,
    metavar="DIR",
    help="The folder for the findings' suite files.",
)
@output_file("json", "the findings")
@workers_option
@click.option(
    "--timeout",
    type=seconds,
    default="120",
    show_default=True,
    metavar="S",
    help="Seconds for one attempt.",
)
@click.option("--memory", type=size, metavar="SIZE", help="Memory for one attempt, e.g. 4G.")
def command(
    pin: str,
    against: str | None,
    minutes: float,
    seed: int | None,
    out: Path,
    json: Path | None,
    **arguments: Any,
) -> int:
    """Search generated programs for faults, and write each as a small suite file.

    Without --against, a finding is a crash, an internal error or a wrong answer.

    Exits 0 if it found nothing, 1 if it found a fault, 2 on bad input, 3 if it could not tell.
    """
    found, ended = Hunt(seed=random.randrange(10**6) if seed is None else seed), False
    try:
        # The programs need no packages, whatever the project's own suites do.
        with open_session(
            suites=("builtin:programs",), no_cache=True, retries=1, **arguments
        ) as session:
            hunt(session, pin, against, minutes * 60, out, found)
        ended = True
    finally:
        if ended or found.programs or found.findings:
            if json:
                files.write(json, msgspec.json.format(msgspec.json.encode(found)) + b"\n")
            limits = {name: arguments[name] for name in ("timeout", "memory")}
            settings = Settings(pins_file=str(arguments["pins_file"]), **limits)
            click.echo(printable(_summary(found, pin, settings)))
    return 1 if found.findings else 0


def _summary(found: Hunt, pin: str, settings: Settings) -> str:
    lines = []
    for finding in found.findings:
        repro = ["harness", "repro", finding.case, "--suite", finding.file]
        repro += ["--pin", pin, "--flow", finding.flow, *options_of(settings)]
        lines += [
            finding.signature + (f" (culprit: {finding.culprit})" if finding.culprit else ""),
            f"  {plural(finding.operators, 'operator')}, in the flow {finding.flow}"
            + ("" if finding.confirmed else "; the hunt ended before it was tried again"),
            f"  {shlex.join(repro)}",
            "",
        ]
    if flows := ", ".join(found.only_lowered):
        lines.append(f"In {flows} the programs were only lowered, and no answer was compared.")
    counts = f"{plural(len(found.findings), 'finding')} in {plural(found.programs, 'program')}"
    return "\n".join([*lines, f"{counts} on {pin}, with --seed {found.seed}."])
