from typing import Any

import click

from harness.cli.shared import open_session, pin_option, pins_option
from harness.diagnose.locking import lock
from harness.pins.lock import lock_path
from harness.results.wording import plural


@click.command()
@pins_option
@pin_option
def command(names: tuple[str, ...], **arguments: Any) -> int:
    """Freeze each pin's exact packages and commits, so that every machine gets the same pin.

    With --pin, the other pins keep their entries.
    """
    with open_session(**arguments) as session:
        frozen = lock(session, names)
    click.echo(f"Locked {plural(len(frozen), 'pin')} in {lock_path(session.project).name}.")
    return 0
