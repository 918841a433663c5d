from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import (
    machine_options,
    open_session,
    pin_option,
    pins_option,
    replay_option,
    resume_option,
    run_options,
)
from harness.diagnose.run import run
from harness.engine.execute import resumable
from harness.history.store import Store


@click.command()
@pins_option
@pin_option
@run_options
@replay_option
@resume_option
@machine_options
@output_options
def command(names: tuple[str, ...], **arguments: Any) -> int:
    """Run the suites on each pin, and hold each pin against the baseline.

    Exits 0 if every failure is a known one, 1 if not, 2 on bad input, 3 if it could not tell.
    """
    outputs = Outputs(arguments)
    with open_session(**arguments) as session, resumable(session, "run", names):
        record = Store(session.project.folder).keep(run(session, names))
    return outputs.deliver(record)
