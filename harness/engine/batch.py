"""One run of pytest-xdist over some tasks."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import pytest

from harness.credentials import redact
from harness.engine.jobs import Attempted, Task
from harness.engine.session import Receive
from harness.results.attempts import lost

_UNUSED_PLUGINS = (
    "cacheprovider",
    "faulthandler",
    "logging",
    "terminal",
    "tmpdir",
    "unraisableexception",
)


class Batch:
    """One run of pytest, and its plugin on the controller's side. Tasks go by their number."""

    def __init__(self, tasks: Sequence[Task], receive: Receive) -> None:
        self._tasks, self._receive = tasks, receive
        self._raised: BaseException | None = None
        self.pending = set(range(len(tasks)))
        self.stopped = False  # `receive` has had enough.
        self.trouble = ""

    def run(self, gateways: Sequence[str], restarts: int) -> None:
        # Every worker is given these arguments too, so none may name a file of this machine's.
        arguments = [
            *(f"--config-file={os.devnull}", "--rootdir=/", "--noconftest"),
            *("--disable-plugin-autoload", "--assert=plain", "--capture=no"),
            *("-p", "xdist.plugin", "-p", "harness.engine.worker"),
            *(f"-pno:{name}" for name in _UNUSED_PLUGINS),
            *(f"--tx={gateway}" for gateway in gateways),
            # `load` loses no result when a worker dies, and in chunks of one it keeps our order.
            *("--dist=load", "--maxschedchunk=1", f"--max-worker-restart={restarts}"),
        ]
        with _sealed():
            status = pytest.main(arguments, plugins=[self])
        if self._raised:
            raise self._raised
        self.trouble = self.trouble or repr(status)

    def received(self, number: int, report: Any, answer: str | None) -> None:
        """Without an `answer`, the worker died or our own code raised."""
        if answer is None:
            found = lose(self._tasks[number], redact(report.longreprtext)[-4000:])
        else:
            found = msgspec.json.decode(answer, type=list[Attempted])
        self.pending.remove(number)
        if False in list(map(self._receive, found)):
            self.stopped = True
            # xdist then lets each worker finish what it has been handed.
            self._plugins.get_plugin("dsession").shouldstop = "enough"

    @pytest.hookimpl
    def pytest_configure(self, config: pytest.Config) -> None:
        self._plugins: Any = config.pluginmanager

    @pytest.hookimpl
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        number = int(report.nodeid)
        if number in self.pending and (report.when == "call" or report.failed):
            answer = str(report.user_properties[0][1]) if report.user_properties else None
            self.received(number, report, answer)

    @pytest.hookimpl
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        self.trouble = repr(excinfo.value)
        return True


def lose(task: Task, why: str, kind: str = "no result") -> list[Attempted]:
    return [Attempted(lost(job.cell, why, kind)) for job in task]


@contextlib.contextmanager
def _sealed() -> Iterator[None]:
    """Neither the user's pytest settings nor their working directory may reach the workers."""
    saved = dict(os.environ)
    for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DEBUG"):
        os.environ.pop(name, None)
    os.environ["PYTHONSAFEPATH"] = "1"  # They start with -c, and a random.py here would win.
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(saved)
