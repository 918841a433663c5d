"""Start the pin's own pytest on a checkout, and watch what it collects and reports."""

from __future__ import annotations

import os
import re
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import TracebackType
from typing import Any

import pytest

from harness.credentials import redact
from harness.probe.authoring.calls import seed_everything
from harness.probe.authoring.cases import Skip
from harness.probe.failure import Mismatch
from harness.probe.protocol import Pytest
from harness.probe.repo_tests import pin_packages
from harness.probe.repo_tests.exclusions import Exclusions

Report = pytest.TestReport | pytest.CollectReport

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-f]+")
_MACHINERY = ("_pytest", "pluggy", "importlib", "_frozen_importlib", "unittest")


class Watcher:
    """A pytest plugin that records what pytest collects and raises. By itself it runs no test."""

    def __init__(self, settings: Pytest) -> None:
        self._settings, self.root, self.workdir = settings, Path(settings.root), Path.cwd()
        self.exclusions = Exclusions(self.root, settings.args)
        self.config_file: Path | None = None
        self.collected: list[pytest.CollectReport] = []
        self.items: dict[str, pytest.Item] = {}  # All, by stable id.
        self.selected: set[pytest.Item] = set()
        self._errors: list[tuple[Report, BaseException]] = []
        self._fatal: BaseException | None = None

    def start(self, paths: Sequence[str], foreground: bool = False, pdb: bool = False) -> None:
        """Run pytest on these paths with this plugin. Raise if pytest itself fails."""
        settings = self._settings
        for path in paths:
            if not (self.root / path).exists():
                raise Mismatch("absent", f"the repository has no {path} on this pin")
        pin_packages.freeze_packages()
        os.chdir(self.root)
        sys.dont_write_bytecode = settings.in_place
        sys.argv[:] = ["pytest"]  # torch's test utilities read it.
        seed_everything(settings.seed)
        arguments = [
            *(["-c", settings.config] if settings.config else []),
            *settings.args,
            *("--rootdir=.", "--confcutdir=.", "--maxfail=0", "--continue-on-collection-errors"),
            *("-o", f"cache_dir={self.workdir}/pytest-cache"),
            # What pytest captures is lost in a crash, and our supervisor captures anyway.
            "--capture=no",
            # The server may have imported a plugin's package before pytest could rewrite it.
            *("-W", "ignore::pytest.PytestAssertRewriteWarning"),
            *(["--tb=short"] if foreground else ["--tb=no", "-qq", "-rN", "--color=no"]),
            *(["--pdb"] if pdb else []),
            *(f"./{path}" for path in paths),
        ]
        status = pytest.main(arguments, plugins=[self, self.exclusions])
        if self._fatal:
            raise _trimmed(self._fatal)
        if status in (pytest.ExitCode.INTERNAL_ERROR, pytest.ExitCode.USAGE_ERROR):
            self.raise_for_collection()
            raise Mismatch("pytest", f"pytest ended with status {int(status)}; see its output")

    def raise_for_collection(self, above: str | None = None) -> None:
        """Raise the first error or else skip that collection met, if there was one.

        With `above`, only the file, class and folders that hold that test count.
        """
        reports = [r for r in self.collected if above is None or _holds(r.nodeid, above)]
        for report in reports:
            if report.failed:
                raise self.error_of(report)
        for report in reports:
            if report.skipped and (above or not self.items):
                raise skip_of(report)

    def error_of(self, report: Report) -> BaseException:
        error = next((error for failed, error in self._errors if failed is report), None)
        if error is None:  # Such as a strict xfail that passed.
            return Mismatch("failure", redact(report.longreprtext)[-4000:])
        if isinstance(error, SystemExit):
            return Mismatch("SystemExit", f"the test called sys.exit({error.code!r})")
        return _trimmed(error)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self) -> Any:
        outcome = yield
        self._fatal = outcome.excinfo and outcome.excinfo[1]

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Any:
        self.config_file = config.inipath
        if hasattr(config.option, "numprocesses"):  # The repository may ask for xdist workers.
            config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
        outcome = yield
        self._fatal = self._fatal or (outcome.excinfo and outcome.excinfo[1])

    pytest_collection = pytest_cmdline_parse  # An error that escapes either of them is fatal.

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._fatal = excinfo.value

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        self.collected.append(report)

    @pytest.hookimpl(tryfirst=True)  # Quitting the debugger ends the hook.
    def pytest_exception_interact(self, call: pytest.CallInfo[Any], report: Report) -> None:
        if call.excinfo:
            self._errors.append((report, call.excinfo.value))

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Iterator[None]:
        seen: Counter[str] = Counter()
        for item in items:
            name = self._stable(item.nodeid)
            seen[name] += 1
            self.items[name if seen[name] == 1 else f"{name}#{seen[name]}"] = item
        yield

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.selected = set(session.items)
        session.items = []

    def _stable(self, nodeid: str) -> str:
        """Give a test's id without the paths and addresses that vary by pin and machine."""
        places = {str(self.root): "<repo>", str(self.workdir): "<tmp>"}
        places |= {path: "<site>" for path in sys.path if path.endswith("site-packages")}
        for path, name in places.items():
            for spelling in (path, path.encode("unicode_escape").decode()):
                nodeid = nodeid.replace(spelling, name)
        return _ADDRESS.sub("0x", nodeid)


def skip_of(report: Report) -> Skip:
    if hasattr(report, "wasxfail"):
        return Skip(f"expected to fail: {report.wasxfail}".removesuffix(": "), True)
    said = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return Skip(said.removeprefix("Skipped: "))


def _holds(collector: str, test: str) -> bool:
    return collector in ("", ".", test) or test.startswith((f"{collector}::", f"{collector}/"))


def _trimmed(error: BaseException) -> BaseException:
    """Strip pytest's wrappers and frames from an exception, to leave the code under test."""
    if type(error).__name__ in ("CollectError", "ConftestImportFailure") and error.__cause__:
        error = error.__cause__
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    kept = None
    for entry in reversed(entries):
        if str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] not in _MACHINERY:
            kept = TracebackType(kept, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    return error.with_traceback(kept)
