from pathlib import Path
from typing import Any

import click

from harness.cli.outputs import Outputs, output_options
from harness.cli.shared import open_session, pin_option, pins_option, run_options
from harness.diagnose.run import run
from harness.history.store import Store
from harness.plan.hosts import parse_hosts
from harness.plan.shards import parse_part


@click.command()
@pins_option
@pin_option
@run_options
@click.option("--shard", metavar="I/N", help="Run part I of N, for `harness merge` to join.")
@click.option(
    "--balance",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Split by the times in this record. Give every shard the same one.",
)
@click.option(
    "--host",
    "hosts",
    multiple=True,
    metavar="HOST",
    help="Run the cells there, over ssh: [WORKERS*][USER@]NAME[:PORT][//python=PATH].",
)
@output_options
def command(
    names: tuple[str, ...],
    shard: str | None,
    balance: Path | None,
    hosts: tuple[str, ...],
    **arguments: Any,
) -> int:
    """Run the suites on each pin, and hold each pin against the baseline.

    Exits 0 if every failure is a known one, 1 if not, 2 on bad input, 3 if it could not tell.
    """
    outputs = Outputs(arguments)
    part, machines = parse_part(shard, balance), parse_hosts(hosts, arguments["workers"])
    with open_session(part=part, hosts=machines, **arguments) as session:
        record = run(session, names)
    return outputs.deliver(Store(session.project.folder).keep(record))
