"""Which changed files can matter to a cell."""

import functools
import re
from collections.abc import Collection

from harness.diagnose.bisect.probes import Weight
from harness.envs.layout import LAYOUTS, matches
from harness.plan.repo_tests import PYTEST
from harness.results.record import Result

_COMPILED = (
    *("*.c", "*.cc", "*.cpp", "*.cu", "*.cuh", "*.h", "*.hpp", "*.m", "*.mm", "*.metal", "*.S"),
    *("*.glsl", "*.glslh", "*.cmake", "*CMakeLists.txt", "*CMakePresets.json"),
)
# Neither in a wheel nor read by its build.
_INERT = (
    *("*.md", "*.rst", "*.png", "*.jpg", "*.svg", "*.ipynb", "*.pyi", "docs/*", ".ci/*"),
    *(".github/*", "*.bzl", "*.bazel", "*TARGETS", "*BUCK", "*.java", "*.kt", "*.swift"),
)
_TESTS = ("test/*", "*/test/*", "*/tests/*", "benchmarks/*")
# Python that runs during the build, and writes or steers native code.
_GENERATORS = ("codegen/*", "torchgen/*", "tools/*", "build/*")
_PYTHON = ("*.py", "*.jinja")
_USUAL = {
    "executorch": ("exir/*", "schema/*", "runtime/*", "src/executorch/*"),
    "torch": (
        *("torch/export/*", "torch/_export/*", "torch/fx/*", "torch/_decomp/*", "torch/_refs/*"),
        *("torch/_subclasses/*", "torch/_functorch/*", "torch/_higher_order_ops/*"),
    ),
}


@functools.cache
def shipped(path: str) -> bool:
    """Say whether a file can be in a wheel, or be read by its build."""
    return not matches(path, _INERT + _TESTS)


class Relevance:
    """`folders` are the repository's top folders that the package's Python comes from."""

    def __init__(self, package: str, folders: Collection[str], failure: Result) -> None:
        self._package, self._folders, self._failure = package, {*folders, "src"}, failure
        self._usual = (*_USUAL[package], f"backends/{re.split(r'[^a-z]', failure.flow)[0]}/*")

    def to_overlay(self, paths: Collection[str]) -> Weight:
        if self._failure.flow == PYTEST.name:  # It runs in a checkout, and may read any file.
            laid = [path for path in paths if not matches(path, _COMPILED + _INERT)]
        else:
            laid = [path for path in paths if self._laid(path)]
        if any(self._likely(path) for path in laid):
            return Weight.LIKELY
        return Weight.POSSIBLE if laid else Weight.NONE

    def to_build(self, paths: Collection[str], place: int | None) -> Weight:
        """`place` is the commit's among the suspects, from 0, if it is in any of their circles."""
        if place is None:
            return Weight.NONE if all(matches(path, _INERT) for path in paths) else Weight.POSSIBLE
        tiers = {1: Weight.FIRST, 4: Weight.FIRST_FOUR, 20: Weight.FIRST_TWENTY}
        return next((weight for size, weight in tiers.items() if place < size), Weight.LIKELY)

    def native(self, paths: Collection[str]) -> bool:
        """Say whether any of these can change what an overlay takes from the wheel."""
        return any(
            not (self._laid(path) and matches(path, _PYTHON)) or matches(path, _GENERATORS)
            for path in paths
            if shipped(path)
        )

    def _laid(self, path: str) -> bool:
        installed = path if self._package == "torch" else f"executorch/{path}"
        return (
            path.partition("/")[0] in self._folders
            and not matches(path, _COMPILED + _INERT)
            and not matches(installed, LAYOUTS[self._package].bound)
        )

    def _likely(self, path: str) -> bool:
        raised = f'/{path}"' in (self._failure.traceback or "")
        raised = raised or f"::{path}::" in self._failure.case
        return raised or (matches(path, self._usual) and not matches(path, _TESTS))
