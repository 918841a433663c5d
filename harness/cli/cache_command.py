from pathlib import Path

import click

from harness.cli.shared import pins_option, size
from harness.engine.result_cache import outdated_entries
from harness.envs import upkeep
from harness.envs.cache import Cache
from harness.history.store import Store
from harness.results.wording import plural


@click.group(invoke_without_command=True)
@pins_option
@click.pass_context
def command(context: click.Context, pins_file: object) -> int:
    """Show what the cache holds. All projects share it; $HARNESS_CACHE moves it."""
    if context.invoked_subcommand is None:
        cache = Cache()
        found = upkeep.entries(cache)
        click.echo(cache.root)
        for kind in sorted({entry.folder.parent.name for entry in found}):
            _row(kind, [entry for entry in found if entry.folder.parent.name == kind])
        _row("total", found)
    return 0


@command.command()
@pins_option
@click.option(
    "--older-than",
    "days",
    type=click.FloatRange(0),
    metavar="DAYS",
    help="Remove what has not been used for this long.  [default: 30, without --max-size]",
)
@click.option(
    "--max-size",
    type=size,
    metavar="SIZE",
    help="Remove the least recently used until the rest fits, e.g. 20G.",
)
@click.option(
    "--keep-runs",
    type=click.IntRange(1),
    metavar="N",
    help="Also remove this project's stored runs, except for the newest N.",
)
def prune(pins_file: Path, days: float | None, max_size: int | None, keep_runs: int | None) -> int:
    """Remove old entries, and results that no suite can reach. What is in use stays."""
    with Cache() as cache:
        outdated = outdated_entries(cache)
    days = 30 if days is None and max_size is None else days
    done = upkeep.prune(Cache(), days, max_size, outdated.__contains__)
    kept = f"; kept {done.in_use} in use" if done.in_use else ""
    results = f" and {plural(done.results, 'result file')}" if done.results else ""
    click.echo(
        f"Removed {plural(done.removed, 'entry', 'entries')}{results}: "
        f"from {_shown(done.bytes_before)} to {_shown(done.bytes_after)}{kept}."
    )
    if done.removed:
        click.echo("uv keeps its own links to the packages; `uv cache clean` frees those.")
    store = Store(pins_file.parent)
    if keep_runs:
        click.echo(f"Removed {plural(store.prune(keep_runs), 'stored run')}.")
    elif runs := store.paths():
        taken = _shown(sum(path.stat().st_size for path in runs))
        click.echo(
            f"{store.folder / 'runs'} holds {plural(len(runs), 'run')} in {taken}; "
            "`harness cache prune --keep-runs N` removes all but the newest N."
        )
    return 0


def _row(name: str, found: list[upkeep.Entry]) -> None:
    click.echo(f"  {name:<14}{len(found):>6,}{_shown(upkeep.total_size(found)):>12}")


def _shown(number: int) -> str:
    return f"{number / 2**30:,.1f} GiB" if number >= 2**30 else f"{number / 2**20:,.1f} MiB"
