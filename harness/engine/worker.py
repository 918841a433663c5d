"""The pytest plugin in each xdist worker: every job is a test item."""

import os
from pathlib import Path
from typing import Any

import msgspec
import pytest

from harness.engine.attempt import Job, lost, run_job, to_result
from harness.engine.servers import Lease
from harness.errors import MachineError
from harness.results.record import Result


class Worker:
    """Holds a lease on one server at a time, so that a pin's server ends with its last cell."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.jobs = msgspec.json.decode(given["jobs"], type=list[Job])
        self._name: str = given.get("name", given["workerid"])
        os.environ.update(given.get("variables", {}))
        self._stop_file = Path(given["stop_file"])
        self._parent = os.getppid()
        self._lease: Lease | None = None

    def attempt(self, job: Job) -> Result:
        if self._cancelled():
            raise KeyboardInterrupt
        try:
            if self._lease is None or self._lease.server != job.server:
                self._release()
                self._lease = Lease(job.server)
            return to_result(job, run_job(job, self._lease, self._cancelled), self._name)
        except (MachineError, OSError) as error:
            return lost(job.cell, str(error))

    @pytest.hookimpl
    def pytest_collection(self, session: pytest.Session) -> bool:
        session.items = [
            CellItem.from_parent(session, name=str(job.cell), nodeid=str(number), run=(self, job))
            for number, job in enumerate(self.jobs)
        ]
        session.testscollected = len(session.items)
        session.config.hook.pytest_collection_finish(session=session)
        return True

    @pytest.hookimpl
    def pytest_sessionfinish(self) -> None:
        self._release()

    def _cancelled(self) -> bool:
        # On a host the stop file's folder goes when the controller does.
        stop = self._stop_file
        return os.getppid() != self._parent or stop.exists() or not stop.parent.exists()

    def _release(self) -> None:
        if self._lease:
            self._lease.close()
            self._lease = None


class CellItem(pytest.Item):
    """It passes whenever there is a result to report; what the result means is decided later."""

    def __init__(self, *, run: tuple[Worker, Job], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._worker, self._job = run

    def runtest(self) -> None:
        result = self._worker.attempt(self._job)
        self.user_properties.append(("result", msgspec.json.encode(result).decode()))

    def teardown(self) -> None:
        self.user_properties.clear()


def pytest_configure(config: pytest.Config) -> None:
    if given := getattr(config, "workerinput", None):
        config.pluginmanager.register(Worker(given))
