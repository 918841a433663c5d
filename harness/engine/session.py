"""What one command shares between its runs: the cache, servers and scratch space."""

import contextlib
import functools
import itertools
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from harness import files, litter
from harness.engine.jobs import Attempted, Task
from harness.engine.result_cache import ResultCache
from harness.engine.servers import FIRST_HASH_SEED, Leases, Server
from harness.envs.builder import Builder, Environment
from harness.envs.cache import Cache
from harness.errors import InputError
from harness.history.store import Store
from harness.pins.model import Project
from harness.plan.listed import ListedPin
from harness.plan.options import Options
from harness.plan.selection import Selection
from harness.progress import Progress
from harness.results.record import CellId, Result

Receive = Callable[[Attempted], bool]
"""Takes each attempt as it ends, and says whether to go on."""
Dispatch = Callable[[Mapping[str, ListedPin], Sequence[Task], int, Receive], None]
"""Runs tasks of these pins in about their order, so many at once on each machine."""


class Session(Selection):
    """`on_hosts` is set while cells run on other machines. `notes` are for the run's record."""

    def __init__(self, project: Project, options: Options, progress: Progress) -> None:
        super().__init__(project, options)
        self.progress, self.cache = progress, Cache()
        self.builder = Builder(project.repos, self.cache, progress)
        self.leases = Leases()
        self.cancelled = threading.Event()
        self.on_hosts: Dispatch | None = None
        self.notes: list[str] = []
        self._servers: dict[tuple[str, Path], Server] = {}
        self._results: dict[str | None, ResultCache] = {}
        self._numbers = itertools.count()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Session":
        self.scratch = self._stack.enter_context(litter.scratch_folder())
        self._stack.enter_context(self.cache)
        self._stack.callback(self.leases.keep_only, [])
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled.set()  # Before the servers go, so that no thread records their end.
        self._stack.close()

    def server(self, pin: ListedPin, repeat: int = 0) -> Server:
        """Name a pin's server for a repeat, from 0. Nothing starts until it is leased."""
        assert pin.environment is not None
        key = pin.name, pin.environment.python
        if key not in self._servers:
            self._servers[key] = self._new_server(pin.environment)
        return self._servers[key].for_repeat(repeat)

    def results(self, pin: ListedPin) -> ResultCache:
        key = pin.environment.key if pin.environment else None
        if key not in self._results:
            self._results[key] = ResultCache(self.cache, key, self.scratch)
        return self._results[key]

    @functools.cached_property
    def last_run(self) -> dict[CellId, Result]:
        """The project's last run says which cells are long, and which are likely to fail."""
        try:
            return {result.id: result for result in Store(self.project.folder).last().results}
        except InputError:
            return {}

    def _new_server(self, environment: Environment) -> Server:
        def folder(kind: str) -> str:
            return str(self.cache.entry(kind, environment.key or files.key(environment.python)))

        variables = {"TORCHINDUCTOR_CACHE_DIR": folder("inductor")}
        if environment.key is None:  # Not ours to write to, not even bytecode.
            variables["PYTHONPYCACHEPREFIX"] = folder("bytecode")
        address, python = str(self.scratch / str(next(self._numbers))), str(environment.python)
        return Server(
            address, python, FIRST_HASH_SEED, self.options.isolation, (*variables.items(),)
        )
