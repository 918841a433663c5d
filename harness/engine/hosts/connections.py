"""The hosts of one run, from the controller's side. Each has an agent to talk to."""

import contextlib
import os
import pickle
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import execnet
import msgspec
from msgspec.structs import replace

from harness.credentials import redact
from harness.engine.hosts.agent import Greeting
from harness.engine.hosts.upload import Upload
from harness.engine.jobs import Task
from harness.engine.result_cache import code_key
from harness.engine.session import Session
from harness.errors import MachineError
from harness.pins.lock import Frozen
from harness.plan.cells import ListedPin
from harness.plan.hosts import Host
from harness.plan.suites import BUILTIN
from harness.results.record import CellId, OverlayRecord, PinRecord

T = TypeVar("T")

_CHUNK = 8 * 2**20
_START = """
import os, sys
os.environ.update(channel.receive())
sys.path[:] = filter(None, sys.path)  # A checkout in the home folder is not the installed one.
try:
    from harness.engine.hosts.agent import serve
except ImportError as error:
    channel.send((f"{sys.executable} has no harness ({error}); give //python=PATH", b""))
else:
    serve(channel)
"""
_CUT_OFF = (EOFError, OSError, execnet.RemoteError)


class Link:
    """The connection to one host. Whatever goes wrong with it is a `MachineError`."""

    def __init__(self, host: Host, group: execnet.Group) -> None:
        self.host, self.tasks = host, b""
        try:
            self._channel = group.makegateway(host.gateway()).remote_exec(_START)
            self._channel.send(host.environment())
            self.about = self.receive(Greeting)
        except execnet.HostNotFound:
            raise MachineError("ssh could not connect or log in") from None
        except AssertionError:  # execnet's word for any other first byte than its own.
            raise MachineError("its shell prints something on logging in") from None
        except _CUT_OFF as error:
            raise MachineError(f"{host.python} could not be started over ssh: {error}") from None
        if self.about.code != code_key(BUILTIN):
            raise MachineError(
                f"its harness ({self.about.version}) is not the same code as this one; "
                "install the same release or commit on both"
            )
        if "//" in self.about.mirror:  # It goes into an execnet spec, where that starts an option.
            raise MachineError("it named a temporary folder that cannot be used")
        self.workers = host.workers or self.about.workers

    def send(self, method: str, *arguments: object) -> None:
        with contextlib.suppress(OSError):  # The next `receive` says why it has gone.
            self._channel.send(pickle.dumps((method, arguments)))

    def receive(self, kind: type[T]) -> T:
        try:
            error, answer = self._channel.receive()
        except _CUT_OFF as cut:
            if not isinstance(cut, execnet.RemoteError):
                raise MachineError("the connection ended") from None
            lines = str(cut).strip().splitlines()  # A traceback, of which a note shows one line.
            raise MachineError("\n".join([*lines[-1:], *lines[-13:-1]])) from None
        if error is not None:
            raise MachineError(self.as_here(error))
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as odd:
            raise MachineError(f"its harness is not the same as this one: {odd}") from None

    def deliver(self, upload: Upload) -> None:
        for path in upload.paths:
            with path.open("rb") as stream:
                self.send("append", path, stream.read(_CHUNK), os.access(path, os.X_OK))
                while chunk := stream.read(_CHUNK):
                    self.send("append", path, chunk, os.access(path, os.X_OK))
        mirror = Path(self.about.mirror)
        self.send("open", *upload.unpacked(mirror), self.workers, upload.copies_in(mirror))

    def as_here(self, text: str) -> str:
        """Turn the paths of files that were sent back into this machine's."""
        return text.replace(self.about.mirror, "") if hasattr(self, "about") else text

    def close(self) -> None:
        """End the connection. The agent then removes the mirror, which stops the workers."""
        with contextlib.suppress(OSError):
            self._channel.close()


class Hosts:
    """A run's hosts. `links` are those that are left, and `notes` say what became of the others."""

    def __init__(self, session: Session, group: execnet.Group) -> None:
        self._progress = session.progress
        self._built: set[str] = set()
        self.links: list[Link] = []
        self.notes: list[str] = []
        self.losses: Counter[CellId] = Counter()  # How often a cell's worker went down under it.
        for host in session.options.hosts:
            try:
                with self._progress.task(f"{host.name}: connecting"):
                    self.links.append(Link(host, group))
            except MachineError as error:
                self._note(host, str(error))
        if not self.links:
            raise MachineError(f"no host can be used: {'; '.join(self.notes)}")
        self.machines = {link.host.name: link.about.machine for link in self.links}

    def drop(self, link: Link, why: str) -> None:
        self.links.remove(link)
        link.close()
        self._note(link.host, why)

    def build(self, pins: Mapping[str, ListedPin]) -> None:
        """Have each host build these pins to the very versions and commits that we have."""
        new = [pin for name, pin in pins.items() if name not in self._built]
        frozen = {p.name: msgspec.convert(p.record.frozen, Frozen) for p in new if p.record.frozen}

        def check(link: Link) -> None:
            for name, theirs in link.receive(dict[str, PinRecord]).items():
                if problem := _difference(pins[name].record, theirs):
                    raise MachineError(f"pin {name} {link.as_here(problem)}")

        if new and self.links:
            self._built.update(pins)
            with self._progress.task(f"building {', '.join(p.name for p in new)} on the hosts"):
                self._ask(check, "build", [pin.definition for pin in new], frozen)

    def batch(self, tasks: Sequence[Task], workers: int) -> None:
        """Have each host make its own version of these tasks, and keep that in its `tasks`."""
        self._ask(lambda link: setattr(link, "tasks", link.receive(bytes)), "batch", tasks, workers)

    def call_roll(self) -> None:
        """Drop the hosts that no longer answer."""
        self._ask(lambda link: link.receive(bool), "ping")

    def _ask(self, take: Callable[[Link], object], method: str, *arguments: Any) -> None:
        """Call a method on all hosts at once, and drop each host whose answer `take` refuses."""
        for link in self.links:
            link.send(method, *arguments)
        for link in list(self.links):
            try:
                take(link)
            except MachineError as error:
                self.drop(link, str(error))

    def _note(self, host: Host, why: str) -> None:
        self.notes.append(redact(f"host {host.name} was lost: {why}"))
        self._progress.say(self.notes[-1])


def _difference(ours: PinRecord, theirs: PinRecord) -> str | None:
    """Say how a host's pin differs from ours. As in the lock, a label such as +cpu is ignored."""
    if theirs.error:
        return f"could not be set up: {theirs.error}"
    for package, version in ours.loaded.items():
        if _public(theirs.loaded.get(package, "")) != _public(version):
            return f"loads {package} {theirs.loaded.get(package)} there, and {version} here"
    if (ours.wheel_commits, _overlays(ours)) != (theirs.wheel_commits, _overlays(theirs)):
        return "is built from other commits there"
    if missing := sorted(set(ours.cases) - set(theirs.cases)):
        return f"has no {missing[0]} there; does the suite read a file that it does not declare?"
    return None


def _overlays(pin: PinRecord) -> dict[str, OverlayRecord]:
    return {p: replace(laid, binaries=_public(laid.binaries)) for p, laid in pin.overlays.items()}


def _public(version: str) -> str:
    return version.partition("+")[0]
