"""The commands that work on run records: `report`, `history` and `merge`."""

from pathlib import Path
from typing import Any

import click

from harness import files
from harness.cli.outputs import Outputs, output_options, show
from harness.cli.shared import output_file, pins_option
from harness.diagnose.merge import merge
from harness.history.store import Store, encode, load
from harness.history.trends import WINDOW, read_history
from harness.report import compatibility as table
from harness.report.text import printable
from harness.report.trends import summary
from harness.results.wording import plural


@click.command()
@click.argument("run", required=False)
@pins_option
@output_options
@output_file("compatibility", "a Markdown table of the pins' pairs against flows")
@click.option("--exit-code", is_flag=True, help="Exit as the run did, instead of with 0.")
def report_command(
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


@click.command()
@click.option("--import", "importing", is_flag=True, help="First store the records in FILE...")
@click.argument("records", nargs=-1, type=click.Path(path_type=Path), metavar="[FILE]...")
@pins_option
@click.option(
    "--last",
    type=click.IntRange(1),
    default=WINDOW,
    show_default=True,
    metavar="N",
    help="The runs over which to show stability, flakes and trends.",
)
@output_file("json", "all of it as JSON")
@click.option("-v", "--verbose", is_flag=True, help="Leave nothing out.")
def history_command(
    importing: bool,
    records: tuple[Path, ...],
    pins_file: Path,
    last: int,
    json: Path | None,
    verbose: bool,
) -> int:
    """Show stability, causes, flakes, trends and working pairs over the stored runs."""
    if importing != bool(records):
        raise click.UsageError("to import records, give both --import and their files")
    store = Store(pins_file.absolute().parent)
    if records:
        new = store.take_in(records)
        click.echo(f"Imported {plural(new, 'record')}; {len(records) - new:,} already here.")
    history = read_history(store, last)
    for problem in history.left_out:
        click.echo(f"harness: left out {printable(problem)}", err=True)
    if history.runs:
        show(summary(history, verbose))
    else:
        click.echo(f"{store.folder} holds no run yet; start with `harness run`, or --import.")
    if json:
        files.write(json, encode(history))
    return 0


@click.command()
@click.argument(
    "shards", nargs=-1, required=True, type=click.Path(path_type=Path), metavar="FILE..."
)
@pins_option
@output_options
def merge_command(shards: tuple[Path, ...], pins_file: Path, **arguments: Any) -> int:
    """Join the records of `run --shard` or `bump --shard` into one run, and store that.

    Exits as that run would, or with 3 if a shard is missing, doubled or of another run.
    """
    outputs = Outputs(arguments)
    record = merge([(str(path), load(path)) for path in shards])
    return outputs.deliver(Store(pins_file.absolute().parent).keep(record))
