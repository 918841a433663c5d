"""Tell the tests that a repository itself excludes from those that the user's `args` exclude."""

from __future__ import annotations

import argparse
import fnmatch
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pytest

_OF_PATHS = ("--ignore", "--ignore-glob")
_OF_TESTS = ("--deselect", "-k", "-m")

Rule = tuple[str, str]
"""An option and its value."""


class Exclusions:
    """A pytest plugin that records which paths and tests the repository excludes, and why.

    `ignored` is by path and `deselected` by item. Each value names the repository's rule.
    """

    def __init__(self, root: Path, args: Sequence[str]) -> None:
        self._root, self._args = root, args
        self.ignored: dict[Path, str] = {}
        self.deselected: dict[pytest.Item, str] = {}

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        parser.addoption("--run-excluded", action="store_true")

    def pytest_configure(self, config: pytest.Config) -> None:
        self._users, self._theirs = _rules(self._args), _rules(config.getini("addopts"))

    def why_ignored(self, path: Path) -> str | None:
        """Name the repository's rule that ignores this path, or give None.

        pytest runs a file that is named, whatever ignores it, so its rule has to be looked up.
        """
        found = (self.ignored[p] for p in (path, *path.parents) if p in self.ignored)
        return self._ignoring(self._theirs, path) or next(found, None)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_ignore_collect(self, collection_path: Path, config: pytest.Config) -> Any:
        outcome = yield
        path = collection_path
        if outcome.excinfo or not outcome.get_result():
            return
        if self._ignoring(self._users, path) or _never_collected(path, config):
            return
        by_conftest = f"a conftest.py ignores {os.path.relpath(path, self._root)}"
        self.ignored[path] = self._ignoring(self._theirs, path) or by_conftest
        if config.getoption("run_excluded"):
            outcome.force_result(False)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Iterator[None]:
        before = list(items)
        yield
        kept = set(items)
        gone = [item for item in before if item not in kept]
        for rule in self._users:
            gone = _spared(rule, gone, config)
        for rule in self._theirs:
            spared = _spared(rule, gone, config)
            self.deselected |= dict.fromkeys(set(gone) - set(spared), _shown(rule))
            gone = spared
        self.deselected |= dict.fromkeys(gone, "a hook deselects it")
        if config.getoption("run_excluded"):
            items += [item for item in before if item in self.deselected]

    def _ignoring(self, rules: Sequence[Rule], path: Path) -> str | None:
        for option, value in rules:
            target = os.path.normpath(self._root / value)
            for candidate in map(str, (path, *path.parents)):
                if (option, target) == ("--ignore", candidate) or (
                    option == "--ignore-glob" and fnmatch.fnmatch(candidate, target)
                ):
                    return _shown((option, value))
        return None


def _rules(args: Sequence[str]) -> list[Rule]:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for option in (*_OF_PATHS, *_OF_TESTS):
        parser.add_argument(option, dest=option, action="append", default=[])
    given = vars(parser.parse_known_args(args)[0])
    # Of several -k or -m only the last counts.
    return [(o, v) for o, values in given.items() for v in values[0 if o[1] == "-" else -1 :]]


def _shown(rule: Rule) -> str:
    option, value = rule
    return f"{option}={value}" if option.startswith("--") else f"{option} {value!r}"


def _spared(rule: Rule, items: list[pytest.Item], config: pytest.Config) -> list[pytest.Item]:
    """Give the test items that are left when only this rule is applied."""
    option, value = rule
    if option == "--deselect":
        return [item for item in items if not item.nodeid.startswith(value)]
    if option in _OF_PATHS or not items:
        return items
    left, options = list(items), config.option
    saved = options.keyword, options.markexpr
    options.keyword, options.markexpr = (value, "") if option == "-k" else ("", value)
    marks: Any = config.pluginmanager.get_plugin("mark")
    marks.pytest_collection_modifyitems(items=left, config=config)
    options.keyword, options.markexpr = saved
    return left


def _never_collected(path: Path, config: pytest.Config) -> bool:
    """Say whether a path is a build folder or an environment, which pytest never looks into.

    Those are not exclusions: they hold no tests of the repository.
    """
    patterns = ["__pycache__", *config.getini("norecursedirs")]
    return path.is_dir() and (
        (path / "pyvenv.cfg").exists() or any(path.match(pattern) for pattern in patterns)
    )
