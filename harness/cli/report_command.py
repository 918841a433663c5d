from pathlib import Path
from typing import Any

import click

from harness import files
from harness.cli.outputs import Outputs, output_file, output_options
from harness.cli.shared import pins_option
from harness.history.store import Store
from harness.report import compatibility as table


@click.command()
@click.argument("run", required=False)
@pins_option
@output_options
@output_file("compatibility", "a Markdown table of the pins' pairs against flows")
@click.option("--exit-code", is_flag=True, help="Exit as the run did, instead of with 0.")
def command(
    run: str | None, pins_file: Path, compatibility: Path | None, exit_code: bool, **arguments: Any
) -> int:
    """Render a run again, without running anything.

    RUN is a record's file, or a stored run's id or a part of it.  [default: the last run]
    """
    record = Store(pins_file.absolute().parent).find(run)
    verdict = Outputs(arguments).deliver(record)
    if compatibility:
        files.write(compatibility, table.render(record))
    return verdict if exit_code else 0
