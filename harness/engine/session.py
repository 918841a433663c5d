"""What one command shares between its runs: the cache, the suites, servers and scratch space."""

import contextlib
import itertools
import tempfile
import threading
from pathlib import Path

from harness import files
from harness.engine.servers import Leases, Server
from harness.envs.builder import Builder, Environment
from harness.envs.cache import Cache
from harness.errors import InputError
from harness.pins.model import Project
from harness.plan.flows import FlowSpec, choose_flows
from harness.plan.options import Options
from harness.plan.repo_tests import PYTEST
from harness.plan.suites import RepoSuite, Suite, builtin_names, choose_suites, content_key
from harness.progress import Progress

# A socket's path may have about 100 bytes in all.
_LONGEST_TEMP = 60


class Session:
    """Checks the options against the project at once, before anything slow begins."""

    def __init__(self, project: Project, options: Options, progress: Progress) -> None:
        self.project, self.options, self.progress = project, options, progress
        self.suites, self.flow_specs = _choose(project, options)
        self.flows = tuple(self.flow_specs)
        # Fixed now: a copy of the session that is narrowed to one suite keeps its environments.
        needs = [suite.packages for suite in self.suites]
        needs += [flow.packages for flow in self.flow_specs.values()]
        self.packages = sorted({package for packages in needs for package in packages})
        self.cache = Cache()
        self.builder = Builder(project.repos, self.cache, progress)
        self.leases = Leases()
        self.cancelled = threading.Event()
        self.suite_keys = self.hash_suites()
        self._numbers = itertools.count()
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> "Session":
        parent = None if len(tempfile.gettempdir().encode()) < _LONGEST_TEMP else "/tmp"
        scratch = tempfile.TemporaryDirectory(
            prefix="harness-", dir=parent, ignore_cleanup_errors=True
        )
        self.scratch = Path(self._stack.enter_context(scratch))
        self._stack.enter_context(self.cache)
        self._stack.callback(self.leases.keep_only, [])
        return self

    def __exit__(self, *_: object) -> None:
        self.cancelled.set()  # Before the servers go, so that no thread records their end.
        self._stack.close()

    @property
    def other_suites(self) -> list[str]:
        """Name the suites that exist, but that this session leaves out."""
        existing = {*builtin_names(), *self.project.tests}
        with contextlib.suppress(InputError):  # With --suite, the file's own may be out of order.
            existing.update(suite.name for suite in choose_suites(self.project))
        return sorted(existing - {suite.name for suite in self.suites})

    def new_server(self, environment: Environment) -> Server:
        """Name the first server of an environment. Nothing starts until it is leased."""
        variables = {"TORCHINDUCTOR_CACHE_DIR": self._cache_folder("inductor", environment)}
        if environment.key is None:  # Not ours to write to, not even bytecode.
            variables["PYTHONPYCACHEPREFIX"] = self._cache_folder("bytecode", environment)
        address = self.scratch / f"{next(self._numbers)}"
        return Server(
            str(address), str(environment.python), 1, self.options.isolation, (*variables.items(),)
        )

    def hash_suites(self) -> dict[Suite, str | None]:
        """Hash each suite's whole folder and declared data, less what the harness itself keeps.

        A repository's tests are left out: their files differ by pin, and so does their key.
        """
        project = self.project
        own = [project.file, project.file.with_suffix(".lock"), self.cache.root]
        own += [project.folder / "known-failures.toml", project.folder / "snapshots"]
        own = [path.resolve() for path in own]
        inputs = {s: (s.root, *s.data) for s in self.suites if not isinstance(s, RepoSuite)}
        keys = {paths: content_key(paths, own) for paths in set(inputs.values())}
        return {
            suite: keys[paths] and files.key(keys[paths], suite.path.relative_to(suite.root))
            for suite, paths in inputs.items()
        }

    def _cache_folder(self, kind: str, environment: Environment) -> str:
        return str(self.cache.entry(kind, environment.key or files.key(environment.python)))


def _choose(project: Project, options: Options) -> tuple[list[Suite], dict[str, FlowSpec]]:
    """A repository's tests have the flow `pytest` and no other, and no other suite has that one."""
    named = tuple(name for name in options.flows if name != PYTEST.name)
    flows = choose_flows(project, named)
    suites = choose_suites(project, options.suites)
    tests: list[Suite] = [suite for suite in suites if isinstance(suite, RepoSuite)]
    ordinary = [suite for suite in suites if suite not in tests]
    if options.flows:
        ordinary, tests = ordinary if named else [], tests if PYTEST.name in options.flows else []
    if not (ordinary or tests):
        raise InputError(
            f"--flow {options.flows[0]} leaves nothing to run: the tests of a [tests.NAME] table "
            f"have the flow {PYTEST.name}, and no other suite does"
        )
    return ordinary + tests, (flows if ordinary else {}) | ({PYTEST.name: PYTEST} if tests else {})
