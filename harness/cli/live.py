"""Progress on stderr: a live display on a terminal, plain lines anywhere else."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

import click

from harness.progress import Progress, Standing
from harness.report.text import printable

if TYPE_CHECKING:
    import rich.progress

# A log gets a line after this much silence, in seconds: less often as the command goes on.
_LEAST_SILENCE, _MOST_SILENCE = 10, 60


@contextlib.contextmanager
def make_progress() -> Iterator[Progress]:
    """Give the progress display that suits stderr: a live one on a terminal, or else lines."""
    if not sys.stderr.isatty() or os.environ.get("CI") or os.environ.get("TERM") == "dumb":
        with Lines().ticking() as lines:
            yield lines
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as display:
        yield _Live(display)


def describe(standing: Standing) -> str:
    """Put a count of attempts into one line, with the failures so far and the time left."""
    left = "" if standing.seconds_left is None else f"about {_span(standing.seconds_left)} left"
    parts = [f"{standing.doing}: {standing.done:,}/{standing.total:,}", standing.found, left]
    return ", ".join(filter(None, parts)) + (f" ({standing.place})" if standing.place else "")


def _span(seconds: float) -> str:
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{round(seconds / 60)} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Lines(Progress):
    """Progress as plain lines for a log: each task as it begins, and a reminder after silence."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._began = self._said = self._counted = clock()
        self._tasks: list[tuple[str, float]] = []
        self._standing: Standing | None = None

    @contextlib.contextmanager
    def ticking(self) -> Iterator["Lines"]:
        """Call `tick` each second from a thread, since an install may send no news for minutes."""
        ended = threading.Event()

        def keep_time() -> None:
            while not ended.wait(1):
                self.tick()

        threading.Thread(target=keep_time, daemon=True).start()
        try:
            yield self
        finally:
            ended.set()

    def tick(self) -> None:
        """Print what is still going on, if nothing has been printed for a while."""
        now, standing = self._clock(), self._standing
        silence = min(max((now - self._began) / 3, _LEAST_SILENCE), _MOST_SILENCE)
        if now - (self._counted if standing else self._said) < silence:
            return
        if standing:
            self._count(standing)
        # Beside a count, the tasks are long cells. Without one, each is a part of the one before.
        for description, since in list(self._tasks) if standing else self._tasks[-1:]:
            if now - since >= _LEAST_SILENCE:
                self.say(f"{description} ({_span(now - since)} so far)")

    @contextlib.contextmanager
    def task(self, description: str) -> Iterator[None]:
        self.say(description)
        self._tasks.append(task := (description, self._clock()))
        try:
            yield
        finally:
            self._tasks.remove(task)

    def say(self, line: str) -> None:
        self._said = self._clock()
        click.echo(printable(line), err=True)

    @contextlib.contextmanager
    def counting(self, standing: Standing) -> Iterator[None]:
        self._count(standing)
        self._standing = standing
        try:
            yield
        finally:
            self._standing = None

    def advance(self, standing: Standing) -> None:
        self._standing = self._standing and standing

    def _count(self, standing: Standing) -> None:
        self._counted = self._clock()
        self.say(describe(standing))


class _Live(Progress):
    """Progress as spinners and bars on a terminal."""

    def __init__(self, display: "rich.progress.Progress") -> None:
        self._display = display
        self._count: rich.progress.TaskID | None = None

    @contextlib.contextmanager
    def task(self, description: str) -> Iterator[None]:
        task = self._display.add_task(printable(description), total=None)
        try:
            yield
        finally:
            self._display.remove_task(task)

    def say(self, line: str) -> None:
        self._display.console.print(printable(line), markup=False, emoji=False, highlight=False)

    @contextlib.contextmanager
    def counting(self, standing: Standing) -> Iterator[None]:
        text = printable(describe(standing))
        self._count = task = self._display.add_task(
            text, total=standing.total, completed=standing.done
        )
        try:
            yield
        finally:
            self._count = None
            self._display.remove_task(task)

    def advance(self, standing: Standing) -> None:
        if self._count is not None:
            text = printable(describe(standing))
            self._display.update(self._count, description=text, completed=standing.done)
