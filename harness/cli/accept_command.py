from collections import Counter
from pathlib import Path

import click

from harness.cli.shared import pins_option
from harness.expectations.accept import Excuse, accept_failures, accept_snapshots, check_acceptable
from harness.history.store import Store
from harness.pins.file import load_project


@click.command()
@pins_option
@click.option(
    "--reason", metavar="TEXT", help="Why the new entries fail.  [default: their message]"
)
@click.option("--link", metavar="URL", help="The upstream issue of the new entries.")
@click.option("--failures/--no-failures", default=True, help="Update known-failures.toml.")
@click.option(
    "--snapshots",
    type=click.Choice(["all", "new", "changed", "none"]),
    default="all",
    show_default=True,
    help="Which graphs to store.",
)
def command(
    pins_file: Path, reason: str | None, link: str | None, failures: bool, snapshots: str
) -> int:
    """Store the last run's failures as known, and its graphs as snapshots.

    What that run did not select stays as it is.
    """
    project = load_project(pins_file)
    record = Store(project.folder).last()
    check_acceptable(record)
    if failures:
        _tell("Known failures", accept_failures(project, record, Excuse(reason, link)))
    if snapshots != "none":
        new, changed = snapshots in ("all", "new"), snapshots in ("all", "changed")
        _tell("Snapshots", accept_snapshots(project, record, new, changed))
    return 0


def _tell(what: str, done: Counter[str]) -> None:
    click.echo(f"{what}: {', '.join(f'{number} {verb}' for verb, number in done.items())}.")
