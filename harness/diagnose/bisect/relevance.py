"""Which changed files can matter to a cell."""

import re
from collections.abc import Collection

from harness.diagnose.bisect.probes import Weight
from harness.envs.layout import matches
from harness.envs.native_files import INERT, is_bound, is_native, is_read_at_run_time, is_shipped
from harness.plan.repo_tests import PYTEST
from harness.results.names import Signature
from harness.results.record import Result

_PYTHON = ("*.py", "*.jinja")


class Relevance:
    """Judges from a commit's changed files how likely it is to have caused a failure.

    `folders` are the repository's top folders that the package's Python comes from. `read`
    are the installed files that the cell has read.
    """

    def __init__(
        self, package: str, folders: Collection[str], failure: Result, read: Collection[str]
    ) -> None:
        self._package, self._folders, self._failure = package, {*folders, "src"}, failure
        self._read = read

    def to_overlay(self, paths: Collection[str], subject: str) -> Weight:
        """Weigh a commit for a search in which each commit is laid over a wheel."""
        if self._failure.flow == PYTEST.name:  # It runs in a checkout, and may read any file.
            laid = [path for path in paths if is_read_at_run_time(path)]
        else:
            laid = [path for path in paths if self._in_overlay(path)]
        if any(self._likely(path) for path in laid):
            return Weight.FIRST_FOUR if self._names_the_operator(subject) else Weight.LIKELY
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
        """Say whether a file is in the traceback, is the failing test, or was read."""
        raised = f'/{path}"' in (self._failure.traceback or "")
        raised = raised or f"::{path}::" in self._failure.case
        installed = (path, path.removeprefix("src/"), f"{self._package}/{path}")
        return raised or any(name in self._read for name in installed)

    def _names_the_operator(self, subject: str) -> bool:
        """Say whether a commit's subject has the operator of the failure's signature or culprit."""
        named = Signature.parse(self._failure.signature).operator or self._failure.culprit or ""
        operator = [*named.split("."), ""][1].strip("_")
        return bool(operator and re.search(rf"\b_?{re.escape(operator)}\b", subject, re.IGNORECASE))
