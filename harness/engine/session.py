"""What all the work of one command shares: its options, the cache, servers and the log."""

import contextlib
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness import files, litter
from harness.engine.attempt_log import AttemptLog
from harness.engine.deadline import Deadline
from harness.engine.jobs import Attempted, Task
from harness.engine.long_cells import showing
from harness.engine.read_sets import ReadSets
from harness.engine.result_cache import ResultCache
from harness.engine.servers import FIRST_HASH_SEED, KEPT_SERVERS, Leases, Server
from harness.engine.watch import Watch
from harness.envs.builder import Builder, Environment
from harness.envs.cache import Cache
from harness.envs.code_change import CodeChange
from harness.pins.lock import Frozen
from harness.pins.model import Pin, Project
from harness.plan.cells import ListedPin
from harness.plan.flows import own_packages
from harness.plan.options import Options
from harness.plan.selection import Selection, select
from harness.progress import Progress

Receive = Callable[[Task, list[Attempted]], bool]
"""Takes each task as it ends, with its attempts, and says whether to go on."""
Dispatch = Callable[[Mapping[str, ListedPin], Sequence[Task], int, Receive], None]
"""Runs tasks of these pins in about their order, so many at once on each machine."""


@dataclass(frozen=True)
class Session(Selection):
    """A selection with the services that run its cells. Copies made by `replace` share those.

    `on_hosts` runs cells on other machines. `notes` are for the run's record. `first_added` has,
    by a flow's requirements, the versions that they first brought to a pin.
    """

    progress: Progress
    scratch: Path
    cache: Cache
    builder: Builder
    reads: ReadSets
    results: ResultCache
    log: AttemptLog
    on_hosts: Dispatch | None = None
    watch: Watch | None = None
    deadline: Deadline | None = None
    leases: Leases = field(default_factory=Leases)
    cancelled: threading.Event = field(default_factory=threading.Event)
    notes: list[str] = field(default_factory=list)
    first_added: dict[str, dict[str, str]] = field(default_factory=dict)
    built: dict[str, Environment | Exception] = field(default_factory=dict)
    _servers: dict[str, Server] = field(default_factory=dict)

    @property
    def change(self) -> CodeChange | None:
        """How the code of a bump's candidate differs, if it is a commit, a tree or a patch."""
        return self.watch.change if self.watch else None

    @property
    def time_is_up(self) -> bool:
        """Whether the deadline has passed, so that whatever the verdict does not need is left."""
        return bool(self.deadline and self.deadline.left <= 0)

    @property
    def kept_servers(self) -> int:
        """How many servers stay warm between batches: two pins' in each kind of environment.

        Under a deadline, those that confirm a failure must not push them out.
        """
        environments = {own_packages(flow) for flow in self.flow_specs.values()}
        return KEPT_SERVERS * (len(environments) + bool(self.deadline))

    def against_the_clock(self) -> "Session":
        """Give the session in which the time of `--minutes` runs from now on."""
        minutes = self.options.minutes
        return replace(self, deadline=Deadline(60 * minutes)) if minutes else self

    def environment(self, pin: Pin, frozen: Frozen | None) -> Environment:
        """Build a pin, unless a bump has `built` it already to compare its code."""
        found = self.built.get(pin.name) or self.builder.build(pin, self.packages, frozen)
        if isinstance(found, Exception):
            raise found
        return found

    def server(self, pin: ListedPin, repeat: int = 0) -> Server:
        """Name a pin's server for a repeat, from 0. Nothing starts until it is leased."""
        assert pin.environment is not None
        name = files.key(pin.name)[:4] + files.key(pin.name, pin.environment.python)[:6]
        if name not in self._servers:
            self._servers[name] = self._new_server(name, pin.name, pin.environment)
        return self._servers[name].for_repeat(repeat)

    def keep_servers(self, pins: Collection[ListedPin]) -> None:
        """Let the servers of every other pin end."""
        kept = tuple(str(self.scratch / files.key(pin.name)[:4]) for pin in pins)
        self.leases.keep_only([s for s in self.leases.servers if s.address.startswith(kept)])

    def _new_server(self, name: str, pin: str, environment: Environment) -> Server:
        def folder(kind: str) -> str:
            return str(self.cache.entry(kind, environment.key or files.key(environment.python)))

        variables = {"TORCHINDUCTOR_CACHE_DIR": folder("inductor")}
        if environment.key is None:  # Not ours to write to, not even bytecode.
            variables["PYTHONPYCACHEPREFIX"] = folder("bytecode")
        variables |= self.watch.variables(pin, self.scratch) if self.watch else {}
        address, python = str(self.scratch / name), str(environment.python)
        return Server(
            address, python, FIRST_HASH_SEED, self.options.isolation, (*variables.items(),)
        )


@contextlib.contextmanager
def start_session(project: Project, options: Options, progress: Progress) -> Iterator[Session]:
    """Check the options against the project, and open the services for the length of a command."""
    selection = select(project, options)
    with litter.scratch_folder() as scratch, Cache() as cache, showing(scratch, progress):
        reads = ReadSets(cache, scratch)
        session = Session(
            **vars(selection),
            progress=progress,
            scratch=scratch,
            cache=cache,
            builder=Builder(project.repos, cache, progress),
            reads=reads,
            results=ResultCache(cache, reads),
            log=AttemptLog(reads),
        )
        try:
            yield session
        finally:
            session.cancelled.set()  # Before the servers go, so that no thread records their end.
            session.leases.keep_only([])
