from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import (
    machine_options,
    minutes,
    open_session,
    pins_option,
    replay_option,
    resume_option,
    run_options,
)
from harness.diagnose.bump.against import against
from harness.diagnose.bump.candidate import make_candidate
from harness.diagnose.bump.main import bump
from harness.diagnose.bump.write import pin_to_write, write_bump
from harness.engine.execute import resumable
from harness.history.store import Store


@click.command()
@click.argument("moves", nargs=-1, metavar="[PACKAGE=SOURCE]...")
@pins_option
@click.option(
    "--from", "--pin", "start", metavar="PIN", help="The pin to move.  [default: baseline]"
)
@click.option(
    "--against",
    "revision",
    metavar="REV",
    help="Judge a ./folder or a revision against its merge base with REV, not against the pin.",
)
@click.option("--write", is_flag=True, help="Move the pin in the pins file if nothing regressed.")
@click.option(
    "--maxfail",
    type=click.IntRange(0),
    default=500,
    show_default=True,
    metavar="N",
    help="Stop and refuse at N regressions; 0 never stops.",
)
@click.option(
    "--minutes",
    type=minutes,
    metavar="M",
    help="Run the most telling cells first, and give a verdict after M minutes.",
)
@run_options
@replay_option
@resume_option
@machine_options
@output_options
def command(
    moves: tuple[str, ...], start: str | None, revision: str | None, write: bool, **arguments: Any
) -> int:
    """Say whether a pin can move, and if not, whose change is in the way.

    SOURCE is a version, latest, a git revision (git:v1.0.0 for a tag), a wheel or a ./folder.
    VERSION@URL takes a version from that index, as a nightly or a release candidate needs.
    Any other package of the pin, such as transformers, can move to a version or to latest.
    With --against and no package, the change is that of a project's own lock and code.

    Exits 0 if nothing regressed, 1 if something did, 2 on bad input, 3 if it could not tell.
    """
    outputs = Outputs(arguments)
    if not moves and revision is None:
        raise click.UsageError("name a move as PACKAGE=SOURCE, or judge a project by --against REV")
    if write and arguments["shard"]:
        raise click.UsageError(
            "--write needs the whole bump's verdict, which a shard lacks; "
            "leave it out, run `harness merge`, and then edit the pins file"
        )
    if write and arguments["minutes"]:
        raise click.UsageError(
            "--write needs every cell's result, and --minutes may leave some out; "
            "leave out one of the two"
        )
    if write and revision is not None:
        raise click.UsageError(
            "--against compares with a merge base and not with the pin, so it cannot --write; "
            "leave out one of the two"
        )
    with open_session(for_bump=True, **arguments) as session:
        candidate = make_candidate(session, moves, start)
        if revision is not None:
            candidate = against(session, candidate, revision)
        pin = pin_to_write(session, candidate) if write else None
        with resumable(session, "bump", moves, start, revision):
            record = bump(session, candidate)
    try:
        record = write_bump(session.project, pin, record) if pin else record
    finally:  # The verdict stands, even if the pins file could not take it.
        status = outputs.deliver(Store(session.project.folder).keep(record))
    return status
