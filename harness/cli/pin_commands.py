"""The commands that set up pins: `run`, `list` and `lock`."""

from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import (
    case_options,
    machine_options,
    open_session,
    pin_option,
    pins_option,
    replay_option,
    resume_option,
    run_options,
)
from harness.diagnose.listing import list_cases
from harness.diagnose.locking import lock
from harness.diagnose.run import run
from harness.engine.execute import resumable
from harness.history.store import Store
from harness.pins.lock import lock_path
from harness.report.text import printable
from harness.results.wording import plural


@click.command()
@pins_option
@pin_option
@run_options
@replay_option
@resume_option
@machine_options
@output_options
def run_command(names: tuple[str, ...], **arguments: Any) -> int:
    """Run the suites on each pin, and compare each pin with the baseline.

    Exits 0 if every failure is a known one, 1 if not, 2 on bad input, 3 if it could not tell.
    """
    outputs = Outputs(arguments)
    with open_session(**arguments) as session, resumable(session, "run", names):
        record = Store(session.project.folder).keep(run(session, names))
    return outputs.deliver(record)


@click.command()
@pins_option
@pin_option
@case_options
def list_command(names: tuple[str, ...], **arguments: Any) -> int:
    """List the cases of the baseline pin, or of the pins named, one id to a line."""
    with open_session(**arguments) as session:
        listing = list_cases(session, names)
    for case in listing.cases:
        click.echo(printable(case))
    for problem in listing.problems:
        click.echo(f"harness: {printable(problem)}", err=True)
    return listing.exit_code


@click.command()
@pins_option
@pin_option
def lock_command(names: tuple[str, ...], **arguments: Any) -> int:
    """Freeze each pin's exact packages and commits, so that every machine gets the same pin.

    With --pin, the other pins keep their entries.
    """
    with open_session(for_bump=True, **arguments) as session:  # A bump's suites need packages too.
        frozen = lock(session, names)
    click.echo(f"Locked {plural(len(frozen), 'pin')} in {lock_path(session.project).name}.")
    return 0
