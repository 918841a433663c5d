from pathlib import Path

import click

from harness import files
from harness.cli.outputs import output_file, show
from harness.cli.shared import pins_option
from harness.history.store import Store, encode
from harness.history.trends import WINDOW, read_history
from harness.report.text import printable
from harness.report.trends import summary
from harness.results.wording import plural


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
def command(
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
