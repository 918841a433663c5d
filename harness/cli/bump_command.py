from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import open_session, pins_option, run_options
from harness.diagnose.bump import bump
from harness.diagnose.run import keep


@click.command()
@click.argument("moves", nargs=-1, required=True, metavar="PACKAGE=SOURCE...")
@pins_option
@click.option(
    "--from", "--pin", "start", metavar="PIN", help="The pin to move.  [default: baseline]"
)
@click.option("--write", is_flag=True, help="Move the pin in the pins file if nothing regressed.")
@run_options
@output_options
def command(moves: tuple[str, ...], start: str | None, write: bool, **arguments: Any) -> int:
    """Say whether a pin can move, and if not, whose change is in the way.

    SOURCE is a version, latest, a git revision (git:v1.0.0 for a tag), a wheel or a ./folder.

    Exits 0 if nothing regressed, 1 if something did, 2 on bad input, 3 if it could not tell.
    """
    outputs = Outputs(arguments)
    with open_session(**arguments) as session:
        record = bump(session, moves, start, write)
    return outputs.deliver(keep(session.project, record))
