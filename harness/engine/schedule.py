"""Hand jobs to pytest-xdist, and get a result for every one."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import msgspec
import pytest

from harness.engine.attempt import Job, lost
from harness.engine.batch import Batch
from harness.engine.hosts.connections import FLEET
from harness.engine.hosts.dispatch import spread
from harness.engine.prepare import ListedPin
from harness.engine.server_pool import ServerPool
from harness.engine.session import Session
from harness.results.record import Result


def schedule(
    session: Session,
    pins: Mapping[str, ListedPin],
    jobs: Sequence[Job],
    workers: int,
    on_result: Callable[[Result], None],
) -> None:
    """Run the jobs in about this order, `workers` at once on a machine, each to one `on_result`."""
    if session.options.hosts:
        session.leases.keep_only([])
        spread(FLEET.get(), pins, jobs, workers, on_result)
        return
    workers = min(workers, len(jobs))
    batch = _LocalBatch(session, jobs, workers, on_result)
    batch.run([f"{workers}*popen"], restarts=4 * workers)
    for number in sorted(batch.pending):
        why = f"the workers ended before this cell had run ({batch.trouble})"
        on_result(lost(jobs[number].cell, why))


class _LocalBatch(Batch):
    def __init__(
        self,
        session: Session,
        jobs: Sequence[Job],
        workers: int,
        on_result: Callable[[Result], None],
    ) -> None:
        super().__init__(jobs, on_result)
        self._stop_file = session.scratch / "stop"
        self._warmth = ServerPool(jobs, session.leases, workers)

    def received(self, number: int, report: Any, answer: str | None) -> None:
        super().received(number, report, answer)
        self._warmth.done(number)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["jobs"] = msgspec.json.encode(self._jobs)
        node.workerinput["stop_file"] = str(self._stop_file)

    @pytest.hookimpl
    def pytest_keyboard_interrupt(self) -> None:
        self._raised = KeyboardInterrupt()
        self._stop_file.touch()

    @pytest.hookimpl
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        if isinstance(excinfo.value, OSError):
            self._raised = self._raised or excinfo.value
        return super().pytest_internalerror(excinfo)
