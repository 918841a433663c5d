"""The pytest plugin in each xdist worker: every task is a test item."""

import gc
import os
import pickle
from pathlib import Path
from typing import Any

import msgspec
import pytest

from harness.engine.ending import Ending
from harness.engine.jobs import Attempted, Job, Task
from harness.engine.packs.splitting import Splitter
from harness.engine.servers import Leases
from harness.engine.supervise import supervise
from harness.errors import MachineError
from harness.results.attempts import lost


class Worker:
    """Runs tasks. It leases one server at a time, so that a server can end with its last cell."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.tasks: list[Task] = pickle.loads(given["tasks"])
        self._name: str = given.get("name", given["workerid"])
        os.environ.update(given.get("variables", {}))
        self._stop_file = Path(given["stop_file"])
        self._parent = os.getppid()
        self._leases = Leases()

    def attempt(self, task: Task) -> list[Attempted]:
        try:
            return Splitter(self._run, self._name).results(task)
        except (MachineError, OSError) as error:
            return [Attempted(lost(job.cell, str(error))) for job in task]

    def _run(self, job: Job) -> Ending:
        if self._cancelled():
            raise KeyboardInterrupt
        self._leases.keep_only([job.server])
        return supervise(job, self._leases.get(job.server), self._cancelled)

    @pytest.hookimpl
    def pytest_collection(self, session: pytest.Session) -> bool:
        session.items = [
            TaskItem.from_parent(session, name=str(number), nodeid=str(number), run=(self, task))
            for number, task in enumerate(self.tasks)
        ]
        session.testscollected = len(session.items)
        session.config.hook.pytest_collection_finish(session=session)
        return True

    @pytest.hookimpl
    def pytest_sessionfinish(self) -> None:
        self._leases.keep_only([])

    def _cancelled(self) -> bool:
        # On a host the stop file's folder goes when the controller does.
        stop = self._stop_file
        return os.getppid() != self._parent or stop.exists() or not stop.parent.exists()


class TaskItem(pytest.Item):
    """A task as a test, which passes whenever there is a result to report."""

    def __init__(self, *, run: tuple[Worker, Task], **arguments: Any) -> None:
        super().__init__(**arguments)
        self._worker, self._task = run

    def runtest(self) -> None:
        attempts = self._worker.attempt(self._task)
        self.user_properties.append(("result", msgspec.json.encode(attempts).decode()))

    def teardown(self) -> None:
        self.user_properties.clear()


def pytest_configure(config: pytest.Config) -> None:
    if given := getattr(config, "workerinput", None):
        config.pluginmanager.register(Worker(given))
        gc.freeze()  # pytest collects garbage several times on its way out.
