"""Jobs on a repository's own pytest files: find them, list one, run one test.

Each file is listed in a child of its own, as each test is run in one, so that a file which
crashes, or which clashes with another, hides no other file's tests.
"""

from __future__ import annotations

import os
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import pytest

from harness.probe.channel import Channel
from harness.probe.failure import Mismatch
from harness.probe.flows.trial import stage
from harness.probe.protocol import (
    Began,
    CasesListed,
    Excluded,
    FilesFound,
    FindFiles,
    ListFile,
    Pytest,
    RunTest,
)
from harness.probe.repo_tests import pin_packages
from harness.probe.repo_tests.pytest_run import Watcher, skip_of

_STAGES = {"setup": "build", "call": "run", "teardown": "teardown"}
_UNLISTED = "this file failed to list but collects now, so its tests never ran; run it again"


def find_files(request: FindFiles, channel: Channel) -> None:
    """Send the list of files that pytest would collect, without importing any of them."""
    finder = _Finder(request.pytest)
    present = [path for path in request.paths if (finder.root / path).exists()]
    if present:
        finder.start(present)
    # What is absent, or is a folder whose conftest.py fails, will say so when it is listed.
    broken = [report.nodeid for report in finder.collected if report.failed]
    absent = [path for path in request.paths if path not in present]
    exclusions = finder.exclusions
    reasons = {path: exclusions.why_ignored(path) for path in (*finder.files, *exclusions.ignored)}
    found = FilesFound(
        files=list(dict.fromkeys([*map(finder.relative, finder.files), *broken, *absent])),
        exclusions={finder.relative(path): why for path, why in reasons.items() if why},
        config=finder.relative(finder.config_file) if finder.config_file else None,
    )
    channel.send(found)


def list_file(request: ListFile, channel: Channel) -> None:
    """Send a file's tests, and the time of each import that a server could make for it."""
    watcher, imports = Watcher(request.pytest), _ImportTimer(request.pytest.root)
    sys.meta_path.insert(0, imports)
    watcher.start([request.file])
    deselected = watcher.exclusions.deselected
    listed = CasesListed(
        cases=[name for name, item in watcher.items.items() if item in watcher.selected],
        exclusions={n: deselected[item] for n, item in watcher.items.items() if item in deselected},
        imports=imports.seconds(),
    )
    channel.send(listed)
    watcher.raise_for_collection()


def run_test(request: RunTest, channel: Channel) -> None:
    """Run one test. A case that is only a path passes if pytest can collect it."""
    channel.send(Began("build"))
    if request.excluded:
        channel.send(Excluded(request.excluded))
    case, runner = request.case, _Runner(request, channel)
    runner.start([case.partition("::")[0]], request.foreground, request.pdb)
    if "::" not in case:
        runner.raise_for_collection()
        if request.unlisted:
            raise Mismatch("unlisted", _UNLISTED)
    elif case not in runner.items:
        runner.raise_for_collection(above=case)
        raise Mismatch("absent", "the repository does not have this test on this pin")
    else:
        runner.conclude()


class _Finder(Watcher):
    def __init__(self, settings: Pytest) -> None:
        super().__init__(settings)
        self.files: list[Path] = []

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.root)

    @pytest.hookimpl(tryfirst=True)
    def pytest_make_collect_report(self, collector: Any) -> pytest.CollectReport | None:
        # Before pytest 8 a package is a kind of file.
        if not isinstance(collector, pytest.File) or isinstance(collector, pytest.Package):
            return None
        self.files.append(collector.path)
        return pytest.CollectReport(collector.nodeid, "passed", None, [])


def _as_stage(phase: str) -> Any:
    """Make the hook of `_Runner` that reports one of pytest's phases as a stage."""

    def hook(self: _Runner) -> Iterator[None]:
        with stage(self._channel, _STAGES[phase]):
            yield

    return pytest.hookimpl(hookwrapper=True)(hook)


class _Runner(Watcher):
    def __init__(self, request: RunTest, channel: Channel) -> None:
        super().__init__(request.pytest)
        self._case, self._channel = request.case, channel
        self._reports: list[pytest.TestReport] = []

    def conclude(self) -> None:
        """Raise the test's failure or skip, and return if it passed.

        The first failure counts, be it a subtest's or one that a plugin went on to rerun.
        """
        for report in self._reports:
            if report.outcome not in ("passed", "skipped"):
                self._channel.send(Began(_STAGES[report.when]))
                raise self.error_of(report)
        own = [report for report in self._reports if not hasattr(report, "context")]  # No subtests.
        for report in own:
            if report.skipped:
                self._channel.send(Began(_STAGES[report.when]))
                raise skip_of(report)
        if not any(report.when == "call" for report in own):
            raise Mismatch("not run", "pytest ended before the test finished; see its output")

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """Select only the requested test, and move to a folder that mirrors the checkout.

        The test is taken even if this pin deselects it: the baseline has it, so it is a cell.
        """
        item = self.items.get(self._case)
        session.items = [item] if item else []
        os.chdir(pin_packages.mirror(self.root, self.workdir / "repository"))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._reports.append(report)

    pytest_runtest_setup = _as_stage("setup")
    pytest_runtest_call = _as_stage("call")
    pytest_runtest_teardown = _as_stage("teardown")


class _ImportTimer:
    """An import hook that times each import made by the checkout's code, and loads nothing."""

    def __init__(self, root: str) -> None:
        self._root = root + os.sep
        self._path = list(sys.path)
        self._seconds: dict[str, float] = defaultdict(float)
        self._current, self._since = "", time.process_time()

    def find_spec(self, name: str, *_: object) -> None:
        frame: FrameType | None = sys._getframe(1)
        while frame and "importlib" in frame.f_code.co_filename:
            frame = frame.f_back
        if frame and frame.f_code.co_filename.startswith(self._root):
            self._begin(name)

    def seconds(self) -> dict[str, float]:
        """Give the import time of each of the pin's own modules, by name.

        The checkout's modules are left out, since no server may import them.
        """
        self._begin("")
        sites = tuple(path + os.sep for path in self._path if path.endswith("site-packages"))
        return {
            name: seconds
            for name, seconds in self._seconds.items()
            if str(getattr(sys.modules.get(name), "__file__", "")).startswith(sites)
        }

    def _begin(self, name: str) -> None:
        """Stop timing the current import, and start timing that of `name`.

        An import is charged with all that happens until the next; too much does no harm.
        """
        now = time.process_time()
        self._seconds[self._current] += now - self._since
        self._current, self._since = name, now
