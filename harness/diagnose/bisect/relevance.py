"""Which changed files can matter to a cell."""

import re
from collections.abc import Collection

from harness.diagnose.bisect.probes import Weight
from harness.envs.layout import matches
from harness.envs.native_files import INERT, is_bound, is_native, is_read_at_run_time, is_shipped
from harness.plan.repo_tests import PYTEST
from harness.results.record import Result

_PYTHON = ("*.py", "*.jinja")
_USUAL = {
    "executorch": ("exir/*", "schema/*", "runtime/*", "src/executorch/*"),
    "torch": (
        *("torch/export/*", "torch/_export/*", "torch/fx/*", "torch/_decomp/*", "torch/_refs/*"),
        *("torch/_subclasses/*", "torch/_functorch/*", "torch/_higher_order_ops/*"),
    ),
}


class Relevance:
    """Judges from a commit's changed files how likely it is to have caused a failure.

    `folders` are the repository's top folders that the package's Python comes from.
    """

    def __init__(self, package: str, folders: Collection[str], failure: Result) -> None:
        self._package, self._folders, self._failure = package, {*folders, "src"}, failure
        self._usual = (*_USUAL[package], f"backends/{re.split(r'[^a-z]', failure.flow)[0]}/*")

    def to_overlay(self, paths: Collection[str]) -> Weight:
        """Weigh a commit for a search in which each commit is laid over a wheel."""
        if self._failure.flow == PYTEST.name:  # It runs in a checkout, and may read any file.
            laid = [path for path in paths if is_read_at_run_time(path)]
        else:
            laid = [path for path in paths if self._in_overlay(path)]
        if any(self._likely(path) for path in laid):
            return Weight.LIKELY
        return Weight.POSSIBLE if laid else Weight.NONE

    def to_build(self, paths: Collection[str], place: int | None) -> Weight:
        """Weigh a commit for a search in which each commit is compiled.

        `place` is its rank among the native suspects, from 0, if the cell runs code it changes.
        """
        if place is None:
            return Weight.NONE if all(matches(path, INERT) for path in paths) else Weight.POSSIBLE
        tiers = {1: Weight.FIRST, 4: Weight.FIRST_FOUR, 20: Weight.FIRST_TWENTY}
        return next((weight for size, weight in tiers.items() if place < size), Weight.LIKELY)

    def native(self, paths: Collection[str]) -> bool:
        """Say whether a commit with these files may have changed a wheel's native code.

        Any shipped file that is not the package's own Python may steer the build, as setup.py does.
        """
        return any(
            is_native(self._package, path)
            or not (self._in_overlay(path) and matches(path, _PYTHON))
            for path in filter(is_shipped, paths)
        )

    def _in_overlay(self, path: str) -> bool:
        in_package = path.partition("/")[0] in self._folders
        return in_package and is_read_at_run_time(path) and not is_bound(self._package, path)

    def _likely(self, path: str) -> bool:
        """Say whether a file is in the traceback, is the failing test, or is used in lowering."""
        raised = f'/{path}"' in (self._failure.traceback or "")
        raised = raised or f"::{path}::" in self._failure.case
        return raised or (matches(path, self._usual) and is_shipped(path))
