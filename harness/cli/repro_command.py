import contextlib
from pathlib import Path
from typing import Any

import click

from harness.cli.live import make_progress
from harness.cli.shared import pins_option, seconds, seed_option, size, suite_option
from harness.diagnose.repro.main import DEFAULT_BUDGET, ReproOptions, check_options, repro
from harness.diagnose.repro.target import find_cells, find_target
from harness.engine.session import start_session
from harness.history.store import Store
from harness.report.text import printable


@click.command()
@click.argument("case")
@pins_option
@click.option("--pin", "name", metavar="PIN", help="The pin, where there are several.")
@click.option("--flow", metavar="FLOW", help="The flow.  [default: each, until one fails]")
@suite_option
@click.option(
    "--from",
    "record",
    metavar="RECORD",
    help="Take packages, commits and seed from a run's record.",
)
@click.option("--pdb", is_flag=True, help="Stop at the failure, inside the pin's interpreter.")
@click.option(
    "--script",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a standalone script that shows the failure.",
)
@click.option("--shrink", is_flag=True, help="Cut the graph down first.")
@click.option(
    "--budget",
    type=seconds,
    metavar="S",
    help=f"Seconds for --shrink.  [default: {DEFAULT_BUDGET:g}]",
)
@seed_option("Seeds the case.")
@click.option("--timeout", type=seconds, metavar="S", help="Seconds for the cell.")
@click.option("--memory", type=size, metavar="SIZE", help="Memory for the cell, e.g. 4G.")
def command(
    record: str | None,
    pdb: bool,
    script: Path | None,
    shrink: bool,
    budget: float | None,
    **arguments: Any,
) -> int:
    """Run one cell in the foreground, and keep its graphs, program, inputs and outputs.

    CASE is a case's id, or any part of it that no other case has.

    Exits 0 if the cell passed or lowered, 1 if it failed, 2 on bad input, 3 if it could not tell.
    """
    if budget and not shrink:
        raise click.UsageError("--budget is the time for --shrink; give both")
    options = ReproOptions(pdb, script, (budget or DEFAULT_BUDGET) if shrink else None)
    store = Store(arguments["pins_file"].absolute().parent)
    target = find_target(record=store.find(record) if record else None, **arguments)
    with contextlib.ExitStack() as display:
        progress = display.enter_context(make_progress())
        with start_session(target.project, target.options, progress) as session:
            if target.flow:
                check_options(session, options, [arguments["flow"]])
            cells = find_cells(session, target)
            display.close()  # The terminal is the cell's from here on.
            return repro(session, target, cells, options, _show)


def _show(kind: str, text: str) -> None:
    if kind == "stage":
        click.secho(f"-- {text}", dim=True)
    elif kind == "summary":
        click.echo(f"\n{printable(text)}")
    else:
        click.echo(text, nl=False, err=kind == "stderr")
