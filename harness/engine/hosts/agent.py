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
from harness.engine.execute import make_job
from harness.engine.hosts.upload import Upload, below, code_key
from harness.engine.prepare import ListedPin, survey
from harness.engine.server_pool import ServerPool
from harness.engine.session import Session
from harness.errors import HarnessError, MachineError
from harness.machine import default_workers, describe_machine
from harness.pins.lock import Frozen
from harness.plan.cells import Cell
from harness.progress import Progress
from harness.results.record import CellId, PinRecord


class Greeting(msgspec.Struct, frozen=True):
    """`mirror` is the folder that receives the files, and lasts as long as the connection."""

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
        about = (harness.__version__, code_key(), describe_machine(), default_workers(), mirror)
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

    def open(self, parcel: Upload, workers: int) -> None:
        project, options = parcel.unpacked(self._mirror)
        project.folder.mkdir(parents=True, exist_ok=True)
        session = Session(project, replace(options, workers=workers), Progress())
        self._session = self._stack.enter_context(session)

    def build(self, frozen: Mapping[str, Frozen | None]) -> dict[str, PinRecord]:
        pins = [self._session.project.pins[name] for name in frozen]
        found = survey(self._session, pins, {n: lock for n, lock in frozen.items() if lock})
        self._pins |= {pin.name: pin for pin in found}
        return {pin.name: pin.record for pin in found}

    def batch(self, wanted: Sequence[tuple[CellId, int]], workers: int) -> object:
        """Give the job for each cell and repeat."""
        session, jobs = self._session, []
        suites = {suite.name: suite for suite in session.suites}
        for cell, repeat in wanted:
            suite, pin = suites[cell.case.partition("::")[0]], self._pins[cell.pin]
            if suite in pin.unlisted:
                raise MachineError(f"{suite.name} does not import: {pin.unlisted[suite].message}")
            jobs.append(make_job(session, Cell(cell, suite, pin), repeat))
        self._warmth = ServerPool(jobs, session.leases, workers)
        return jobs

    def ping(self) -> bool:
        return True

    def done(self, number: int) -> None:
        self._warmth.done(number)
