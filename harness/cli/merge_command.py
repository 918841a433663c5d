from pathlib import Path
from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import pins_option
from harness.diagnose.merge import merge
from harness.history.store import Store, load


@click.command()
@click.argument(
    "shards", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE..."
)
@pins_option
@output_options
def command(shards: tuple[Path, ...], pins_file: Path, **arguments: Any) -> int:
    """Join the records of `run --shard` or `bump --shard` into one run, and store that.

    Exits as that run would, or with 3 if a shard is missing, doubled or of another run.
    """
    outputs = Outputs(arguments)
    record = merge([(str(path), load(path)) for path in shards])
    return outputs.deliver(Store(pins_file.absolute().parent).keep(record))
