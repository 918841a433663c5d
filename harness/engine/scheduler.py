"""Hand tasks to pytest-xdist workers."""

import contextlib
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import pytest

from harness.credentials import redact
from harness.engine.jobs import Attempted, Job, Task
from harness.engine.servers import KEPT_SERVERS, Leases, Server
from harness.engine.session import Receive, Session
from harness.errors import MachineError
from harness.results.attempts import lost

_UNUSED_PLUGINS = (
    "cacheprovider",
    "faulthandler",
    "logging",
    "terminal",
    "tmpdir",
    "unraisableexception",
)


class XdistRun:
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
            # `loadgroup` and `each` lose results when a worker dies, and `load` does not. In chunks
            # of one it keeps our order. Workers are the controller's Python, never a pin's, since
            # `popen//python=` replaces a worker's `sys.path` with the controller's.
            *("--dist=load", "--maxschedchunk=1", f"--max-worker-restart={restarts}"),
        ]
        # The user's pytest settings and working directory must not reach the workers.
        with pytest.MonkeyPatch.context() as environment:
            for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS", "PYTEST_DEBUG"):
                environment.delenv(name, raising=False)
            # They start with -c, and a random.py here would win.
            environment.setenv("PYTHONSAFEPATH", "1")
            status = pytest.main(arguments, plugins=[self])
        if self._raised:
            raise self._raised
        self.trouble = self.trouble or repr(status)

    def received(self, number: int, report: Any, answer: str | None) -> None:
        """Pass on the attempts of a task. Without an `answer`, its worker died or raised."""
        if answer is None:
            found = lose(self._tasks[number], redact(report.longreprtext)[-4000:])
        else:
            found = msgspec.json.decode(answer, type=list[Attempted])
        self.pending.remove(number)
        if not self._receive(self._tasks[number], found):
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


def run_locally(session: Session, tasks: Sequence[Task], workers: int, receive: Receive) -> None:
    """Run the tasks in about this order. Every job gets a result, unless `receive` says to stop."""
    run = _LocalRun(session, tasks, workers, receive)
    run.run([f"{workers}*popen"], restarts=4 * workers)
    why = f"the workers ended before this cell had run ({run.trouble})"
    for number in [] if run.stopped else sorted(run.pending):
        receive(tasks[number], lose(tasks[number], why))


class _LocalRun(XdistRun):
    """A run whose workers are on this machine."""

    def __init__(
        self, session: Session, tasks: Sequence[Task], workers: int, receive: Receive
    ) -> None:
        super().__init__(tasks, receive)
        self._stop_file = session.scratch / "stop"
        jobs = [task[0] for task in tasks]
        self._pool = ServerPool(jobs, session.leases, workers, session.kept_servers)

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


class ServerPool:
    """Holds the server in use and the next, so that no core idles while one imports."""

    def __init__(self, jobs: Sequence[Job], leases: Leases, workers: int, kept: int) -> None:
        self._kept = kept
        self._jobs, self._leases, self._ahead = jobs, leases, min(workers, KEPT_SERVERS)
        self._left = Counter(job.server for job in jobs)
        self._warmed: set[Server] = set()
        self._look_ahead()

    def done(self, number: int) -> None:
        """Note that job `number` has its result."""
        server = self._jobs[number].server
        self._left[server] -= 1
        if not self._left[server]:
            del self._left[server]
            self._look_ahead()

    def _look_ahead(self) -> None:
        wanted = list(self._left)[: self._ahead]
        # A later batch may need again the servers that this one has finished with.
        self._leases.keep_only(list(dict.fromkeys([*wanted, *self._leases.servers]))[: self._kept])
        for server in [server for server in wanted if server not in self._warmed]:
            self._warmed.add(server)
            with contextlib.suppress(MachineError, OSError):  # Its cells will say so.
                for steps in dict.fromkeys(job.steps for job in self._jobs if job.server == server):
                    self._leases.get(server).warm(steps)


def lose(task: Task, why: str, kind: str = "no result") -> list[Attempted]:
    """Give each job of a task an `error` result."""
    return [Attempted(lost(job.cell, why, kind)) for job in task]
