"""Options that several commands take."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import click

from harness.cli.live import make_progress
from harness.engine.session import Session, start_session
from harness.litter import remove_litter
from harness.pins.file import load_project
from harness.plan.hosts import parse_hosts
from harness.plan.keywords import terms_of
from harness.plan.options import Options, parse_part
from harness.plan.suites import with_bump_suites, with_suites_of

F = TypeVar("F", bound=Callable[..., Any])


def stacked(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combine several decorators, such as click options, into one."""

    def apply(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return apply


def size(text: str) -> int:
    """Parse a size such as `4G`, `500MB` or `1.5GiB` into bytes. Units are powers of 1024."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT])(?:i?B)?", text.strip(), re.IGNORECASE)
    if not found:
        raise ValueError(f"{text!r} is not a size; give a number and a unit, e.g. 4G or 500M")
    return int(float(found[1]) * 1024 ** (1 + "KMGT".index(found[2].upper())))


def seconds(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError("it must be a number of seconds above 0")
    return number


def minutes(text: str) -> float:
    if not 0 < (number := float(text)) < math.inf:
        raise ValueError("it must be a number of minutes above 0")
    return number


def _in_a_tidy_project(context: click.Context, option: click.Parameter, pins_file: Path) -> Path:
    """Remove a killed command's temporary files. As the callback of --pins, it always runs."""
    pins_file = Path(os.path.expanduser(pins_file))  # A report's command quotes its `~`.
    remove_litter(pins_file.parent)
    return pins_file


pins_option = click.option(
    "--pins",
    "pins_file",
    type=click.Path(dir_okay=False, path_type=Path),
    default="pins.toml",
    show_default=True,
    callback=_in_a_tidy_project,
    help="The pins file.",
)
pin_option = click.option("--pin", "names", multiple=True, metavar="PIN", help="Only this pin.")
suite_option = click.option(
    "--suite",
    "suites",
    multiple=True,
    metavar="SUITE",
    help="A file, a folder or builtin:NAME, instead of the pins file's suites.",
)
flow_option = click.option("--flow", "flows", multiple=True, metavar="FLOW", help="Only this flow.")
workers_option = click.option(
    "-n",
    "--workers",
    type=click.IntRange(1, 1024),
    metavar="N",
    help="Cells at once.  [default: by cores and memory]",
)
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Leave nothing out of the summary."
)


def seed_option(meaning: str) -> Callable[[F], F]:
    return click.option("--seed", type=click.IntRange(0, 2**32 - 1), metavar="N", help=meaning)


def output_file(name: str, what: str) -> Callable[[F], F]:
    kind = click.Path(dir_okay=False, writable=True, path_type=Path)
    return click.option(f"--{name}", type=kind, metavar="FILE", help=f"Write {what}.")


case_options = stacked(
    suite_option,
    click.option("-k", "select", metavar="EXPR", help="Only cases whose id matches, as in pytest."),
)
run_options = stacked(
    case_options,
    flow_option,
    workers_option,
    click.option(
        "--repeat",
        type=click.IntRange(1, 1000),
        metavar="N",
        help="Run each cell N times, on fresh servers with different hash seeds.",
    ),
    click.option(
        "--retries",
        type=click.IntRange(0, 100),
        metavar="N",
        help=f"Further attempts at a doubtful cell.  [default: {Options.retries}]",
    ),
    click.option(
        "--timeout",
        type=seconds,
        metavar="S",
        help="Seconds for one attempt.  [default: 300, more for slow flows]",
    ),
    click.option("--memory", type=size, metavar="SIZE", help="Memory for one attempt, e.g. 4G."),
    seed_option(f"Seeds every case.  [default: {Options.seed}]"),
    click.option("--no-pack", is_flag=True, help="Run every cell alone."),
    click.option("--no-cache", is_flag=True, help="Neither read nor store results."),
    click.option(
        "--isolation",
        type=click.Choice(["fork", "spawn"]),
        help="How a child starts.  [default: fork on Linux]",
    ),
)
replay_option = click.option(
    "--replay/--no-replay",
    default=None,
    help="Also run the baseline's files on each other pin.  [default: as in the pins file]",
)
resume_option = click.option(
    "--resume", is_flag=True, help="Continue this same command where it was stopped."
)
machine_options = stacked(
    click.option("--shard", metavar="I/N", help="Run part I of N, for `harness merge` to join."),
    click.option(
        "--balance",
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE",
        help="Split by the times in this record. Give every shard the same one.",
    ),
    click.option(
        "--host",
        "hosts",
        multiple=True,
        metavar="HOST",
        help="Run the cells there, over ssh: [WORKERS*][USER@]NAME[:PORT][//python=PATH].",
    ),
)


@contextlib.contextmanager
def open_session(
    pins_file: Path,
    for_bump: bool = False,
    by_id: bool = False,
    no_cache: bool = False,
    no_pack: bool = False,
    **given: Any,
) -> Iterator[Session]:
    """Start a session from a command's arguments: the pins file and the options of a run.

    With `by_id`, a whole id in `-k` also finds its case among the suites of a bump.
    """
    given["part"] = parse_part(given.pop("shard", None), given.pop("balance", None))
    given["hosts"] = parse_hosts(given.get("hosts", ()), given.get("workers"))
    project = load_project(pins_file)
    if given.get("replay", False) is None:
        given["replay"] = project.replay
    given = {name: value for name, value in given.items() if value is not None}
    options = Options(cache=not no_cache, pack=not no_pack, **given)
    if for_bump:
        project = with_bump_suites(project)
    elif by_id and not options.suites:
        project = with_suites_of(project, terms_of(options.select))
    with make_progress() as progress, start_session(project, options, progress) as session:
        yield session
