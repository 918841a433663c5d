"""Hand tasks to pytest-xdist workers on this machine."""

import pickle
from collections.abc import Sequence
from typing import Any

import pytest

from harness.engine.batch import Batch, lose
from harness.engine.jobs import Task
from harness.engine.server_pool import ServerPool
from harness.engine.session import Receive, Session


def run_locally(session: Session, tasks: Sequence[Task], workers: int, receive: Receive) -> None:
    """Run the tasks in about this order. Every job gets a result, unless `receive` says to stop."""
    workers = min(workers, len(tasks))
    batch = _LocalBatch(session, tasks, workers, receive)
    batch.run([f"{workers}*popen"], restarts=4 * workers)
    why = f"the workers ended before this cell had run ({batch.trouble})"
    for number in [] if batch.stopped else sorted(batch.pending):
        for attempted in lose(tasks[number], why):
            receive(attempted)


class _LocalBatch(Batch):
    def __init__(
        self, session: Session, tasks: Sequence[Task], workers: int, receive: Receive
    ) -> None:
        super().__init__(tasks, receive)
        self._stop_file = session.scratch / "stop"
        self._pool = ServerPool([task[0] for task in tasks], session.leases, workers)

    def received(self, number: int, report: Any, answer: str | None) -> None:
        super().received(number, report, answer)
        self._pool.done(number)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["tasks"] = pickle.dumps(self._tasks)
        node.workerinput["stop_file"] = str(self._stop_file)

    @pytest.hookimpl
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        # xdist raises a subclass when it is told to stop.
        if excinfo.type is KeyboardInterrupt or not self.stopped:
            self._raised = KeyboardInterrupt()
            self._stop_file.touch()

    @pytest.hookimpl
    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> bool:
        if isinstance(excinfo.value, OSError):
            self._raised = self._raised or excinfo.value
        return super().pytest_internalerror(excinfo)
