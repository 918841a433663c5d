"""One run of pytest-xdist over some jobs."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import msgspec
import pytest

from harness.engine.attempt import Job, lost
from harness.results.record import Result

_UNUSED_PLUGINS = (
    "cacheprovider",
    "faulthandler",
    "logging",
    "terminal",
    "tmpdir",
    "unraisableexception",
)


class Batch:
    """One run of pytest, and its plugin on the controller's side. Jobs go by their number."""

    def __init__(self, jobs: Sequence[Job], on_result: Callable[[Result], None]) -> None:
        self._jobs, self._on_result = jobs, on_result
        self._raised: BaseException | None = None
        self.pending = set(range(len(jobs)))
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
            result = lost(self._jobs[number].cell, report.longreprtext[-4000:])
        else:
            result = msgspec.json.decode(answer, type=Result)
        self.pending.remove(number)
        self._on_result(result)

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
