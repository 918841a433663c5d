"""On a host, for the length of a run: takes in the project, builds its pins and makes the jobs.

The controller sends pickles, as it may: it also chooses the code that runs here. What goes back
is JSON, so that a host cannot make the controller run anything.
"""

import contextlib
import pickle
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

import harness
from harness.credentials import redact
from harness.engine.hosts.upload import below, pin_below
from harness.engine.jobs import Job, Task, make_job
from harness.engine.prepare import prepare
from harness.engine.result_cache import code_key
from harness.engine.scheduler import ServerPool
from harness.engine.session import start_session
from harness.engine.watch import Watch
from harness.envs.copies import Made
from harness.errors import HarnessError, MachineError
from harness.machine import default_workers, describe_machine
from harness.pins.lock import Frozen
from harness.pins.model import Pin, Project
from harness.plan.cells import Cell, ListedPin, in_its_environment
from harness.plan.options import Options
from harness.plan.suites import BUILTIN
from harness.probe.protocol import ExamineCase
from harness.progress import Progress
from harness.results.record import PinRecord


class Greeting(msgspec.Struct, frozen=True):
    """What a host says of itself. `mirror` is the folder that receives the project's files."""

    version: str
    code: str
    machine: dict[str, str]
    workers: int
    mirror: str


def serve(channel: Any) -> None:
    """Greet, then call the `_Agent` method that each message names until the channel closes."""
    with contextlib.ExitStack() as stack:
        mirror = stack.enter_context(tempfile.TemporaryDirectory(prefix="harness-"))
        mirror = str(Path(mirror).resolve())
        agent = _Agent(Path(mirror), stack)
        about = (
            harness.__version__,
            code_key(BUILTIN),
            describe_machine(),
            default_workers(),
            mirror,
        )
        channel.send((None, msgspec.json.encode(Greeting(*about))))
        for message in channel:
            method, arguments = pickle.loads(message)
            try:
                answer = getattr(agent, method)(*arguments)
            except (HarnessError, OSError) as error:
                channel.send((redact(str(error)), b""))
                return
            if answer is not None:
                channel.send((None, msgspec.json.encode(answer)))


class _Agent:
    def __init__(self, mirror: Path, stack: contextlib.ExitStack) -> None:
        self._mirror, self._stack = mirror, stack
        self._pins: dict[str, ListedPin] = {}

    def append(self, path: Path, content: bytes, executable: bool) -> None:
        path = below(self._mirror, path)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as stream:
            stream.write(content)
        path.chmod(0o700 if executable else 0o600)

    def open(
        self,
        project: Project,
        options: Options,
        workers: int,
        copies: Made,
    ) -> None:
        project.folder.mkdir(parents=True, exist_ok=True)
        session = start_session(project, replace(options, workers=workers), Progress())
        self._session = self._stack.enter_context(session)
        self._session.builder.copies.made.update(copies)

    def watch(self, watch: Watch | None) -> None:
        self._session = replace(self._session, watch=watch)

    def build(self, pins: Sequence[Pin], frozen: Mapping[str, Frozen]) -> dict[str, PinRecord]:
        found = prepare(self._session, [pin_below(self._mirror, pin) for pin in pins], frozen)
        self._pins |= {pin.name: pin for pin in found}
        return {pin.name: pin.record for pin in found}

    def batch(self, tasks: Sequence[Task], workers: int) -> bytes:
        """Make these tasks anew with this machine's paths, for its workers to unpickle."""
        ours = [tuple(map(self._job, task)) for task in tasks]
        ServerPool(
            [task[0] for task in ours], self._session.leases, workers, self._session.kept_servers
        )
        return pickle.dumps(ours)

    def ping(self) -> bool:
        return True

    def _job(self, job: Job) -> Job:
        session, pin = self._session, self._pins[job.cell.pin]
        (suite,) = [s for s in session.suites if s.name == job.cell.suite]
        if suite in pin.unlisted:
            raise MachineError(f"{suite.name} does not import: {pin.unlisted[suite].message}")
        cell = Cell(job.cell, suite, pin, examine=isinstance(job.request, ExamineCase))
        if (cell := in_its_environment(cell)).settled:
            raise MachineError(f"flow {job.cell.flow}: {cell.settled.message}")
        ours = make_job(session, cell, session.server(cell.pin, job.server.repeat), job.search)
        return replace(ours, skipped=job.skipped)
