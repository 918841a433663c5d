"""Print a run's summary, and write the report files that the command line asks for."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import click
from rich.console import Console, RenderableType

from harness import files
from harness.cli.shared import output_file, stacked, verbose_option
from harness.history.store import Store
from harness.report.terminal import summary
from harness.results.record import Record

# By flag: what it writes, and the function that makes it, which is imported only when asked for.
FORMATS = {
    "json": ("the run's record", "harness.history.store:encode"),
    "markdown": ("a summary for a pull request or a job", "harness.report.markdown:render"),
    "junit": ("JUnit XML", "harness.report.junit:render"),
    "html": ("one page that works offline, with trends", "harness.cli.outputs:_page"),
    "trace": ("a trace that Perfetto opens", "harness.report.trace:render"),
}
_PIPE_WIDTH = 200


output_options = stacked(
    *(output_file(name, what) for name, (what, _) in FORMATS.items()),
    verbose_option,
)


def show(text: RenderableType) -> None:
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(text, soft_wrap=True)


class Outputs:
    """The summary and report files that a command was asked for, popped from its arguments."""

    def __init__(self, arguments: dict[str, Any]) -> None:
        self._verbose: bool = arguments.pop("verbose")
        self._paths: dict[str, Path | None] = {name: arguments.pop(name) for name in FORMATS}

    def deliver(self, record: Record) -> int:
        """Write a record's report files, print its summary, and give its exit code.

        Files come first, since whoever reads the summary may stop us. A file that cannot be written
        costs neither the other files nor the summary.
        """
        asked = {name: path for name, path in self._paths.items() if path}
        streams = {name: path for name, path in asked.items() if files.is_stream(path)}
        failures = _write_all(record, {n: p for n, p in asked.items() if n not in streams})
        show(summary(record, self._verbose))
        if failures := failures + _write_all(record, streams):
            raise failures[0]
        return record.exit_code


def _write_all(record: Record, paths: dict[str, Path]) -> list[OSError]:
    failures = []
    for name, path in paths.items():
        try:
            files.write(path, pkgutil.resolve_name(FORMATS[name][1])(record))
        except OSError as error:
            failures.append(error)
    return failures


def _page(record: Record) -> str:
    """Render a record's HTML page, with the trends of the runs stored beside the pins file."""
    from harness.history.trends import read_history
    from harness.report.html import render

    pins_file: Path = click.get_current_context().params["pins_file"]
    return render(record, read_history(Store(pins_file.absolute().parent), up_to=record))
