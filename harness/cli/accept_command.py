from collections import Counter
from pathlib import Path

import click

from harness import files
from harness.cli.shared import pins_option
from harness.errors import InputError
from harness.expectations.accept import Excuse, accept_failures, accept_waivers, check_acceptable
from harness.expectations.accept_graphs import accept_snapshots
from harness.history.store import Store
from harness.pins.file import load_project


@click.command()
@pins_option
@click.option(
    "--reason",
    metavar="TEXT",
    help="Why the new entries fail, or why a bump may land.  [default: their message]",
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

    After a bump, store its regressions as waivers for that move, which takes a --reason.

    What the run did not cover stays as it is.
    """
    if reason is not None and not reason.strip():
        raise InputError("--reason is empty; say why, or leave the option out")
    for option, text in (("--reason", reason), ("--link", link)):
        if text and text.encode(errors="replace").decode() != text:
            raise InputError(f"{option} is not valid UTF-8")
    project, excuse = load_project(pins_file), Excuse(reason, link)
    with files.locked(project.folder):
        store = Store(project.folder)
        record = store.last()
        check_acceptable(record)
        for name in record.settings.namesakes:
            click.echo(
                f"Suite {name} is left out: the entries and snapshots under that name belong to "
                "another suite. To accept it, rename its file and run again."
            )
        if record.command == "bump":
            if not failures:
                raise InputError(
                    "the last run was a bump, so --no-failures leaves nothing to do; "
                    "leave it out to store the regressions as waivers"
                )
            _tell("Waivers", accept_waivers(project, record, excuse))
            return 0
        if failures:
            _tell("Known failures", accept_failures(project, record, excuse))
            if (spent := accept_waivers(project, record, excuse)).total():
                _tell("Waivers", spent)
        if snapshots != "none":
            new, changed = snapshots in ("all", "new"), snapshots in ("all", "changed")
            ended = max(path.stat().st_mtime for path in store.paths())
            _tell("Snapshots", accept_snapshots(project, record, new, changed, ended))
    return 0


def _tell(what: str, done: Counter[str]) -> None:
    click.echo(f"{what}: {', '.join(f'{number} {verb}' for verb, number in done.items())}.")
