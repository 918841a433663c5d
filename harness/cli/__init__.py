"""The command line. Each command is a module, imported only when it is used."""

import errno
import io
import pkgutil
import signal
import sys
import traceback
from typing import Any, TextIO

import click

import harness
from harness import files
from harness.credentials import redact
from harness.errors import HarnessError, MachineError, unknown

COMMANDS = {
    "run": "Run the suites on each pin.",
    "bump": "Judge a pin bump, e.g. bump torch=2.16.0.",
    "newest": "Find the newest pair of releases that installs and can land.",
    "bisect": "Find the release or commit at which a cell changes.",
    "repro": "Run one cell in the foreground, or write a script that shows it.",
    "hunt": "Search generated programs for faults.",
    "report": "Render a stored run.",
    "history": "Show trends over the stored runs.",
    "merge": "Join the records of shards.",
    "accept": "Store the last run's failures as known, and its graphs.",
    "init": "Start a project in this folder.",
    "list": "List the cases.",
    "lock": "Freeze each pin's packages and commits in pins.lock.",
    "cache": "Show or prune the cache.",
}
# Every other command has a module of its own, NAME_command.
_SHARED_MODULES = {
    **dict.fromkeys(("run", "list", "lock"), "pin_commands"),
    **dict.fromkeys(("report", "history", "merge"), "record_commands"),
}
_INTERRUPTED = 130


def load_command(name: str) -> click.Command:
    """Import a command's module, and give its click command."""
    shared = _SHARED_MODULES.get(name)
    place = f"{shared}:{name}_command" if shared else f"{name}_command:command"
    command: click.Command = pkgutil.resolve_name(f"harness.cli.{place}")
    return command


class _Commands(click.Group):
    """The group of all commands, which imports a command only when it is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            ctx.fail(unknown("command", cmd_name, COMMANDS))
        return load_command(cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(harness.__version__, prog_name="harness")
def _harness() -> None:
    """Does this pair of torch and executorch work, what changed, and whose change was it?"""


class _Output(io.FileIO):
    """A standard stream that discards what is written once its reader has gone."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EIO):  # `head` has ended, or the terminal closed.
                return len(data)
            raise


def _outliving_its_reader(stream: TextIO | None) -> TextIO:
    """Wrap stdout or stderr so that a closed pipe neither stops a command nor changes its exit."""
    if stream is None:  # The shell closed it.
        return io.StringIO()
    raw = io.BufferedWriter(_Output(stream.fileno(), "w", closefd=False))
    # A locale may lack a letter of a case's name.
    return io.TextIOWrapper(raw, stream.encoding, "backslashreplace", line_buffering=True)


def main() -> None:
    """Run the command line, and turn every expected error into a message and an exit code."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # As it is under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.stdout, sys.stderr = _outliving_its_reader(sys.stdout), _outliving_its_reader(sys.stderr)
    try:
        status = _harness(prog_name="harness", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        click.echo("harness: interrupted; for run or bump, add --resume to continue", err=True)
        status = _INTERRUPTED
    except (HarnessError, OSError) as error:
        known = files.explained(error) if isinstance(error, OSError) else error
        click.echo(f"harness: {redact(str(known))}", err=True)
        status = known.exit_code
    except Exception:
        # A bug of ours. Python's own status for it, 1, would read as a regression.
        click.echo(redact(traceback.format_exc()), err=True)
        status = MachineError.exit_code
    sys.exit(status)
