from typing import Any

import click

from harness.cli.shared import case_options, open_session, pin_option, pins_option
from harness.diagnose.listing import list_cases
from harness.report.text import printable


@click.command()
@pins_option
@pin_option
@case_options
def command(names: tuple[str, ...], **arguments: Any) -> int:
    """List the cases of the baseline pin, or of the pins named, one id to a line."""
    with open_session(**arguments) as session:
        listing = list_cases(session, names)
    for case in listing.cases:
        click.echo(printable(case))
    for problem in listing.problems:
        click.echo(f"harness: {printable(problem)}", err=True)
    return listing.exit_code
