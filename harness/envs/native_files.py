"""Which files of a repository affect a pin only through a native build.

An overlay takes its native code from a wheel, so a change to one of these files does not run in it.
Paths are relative to the repository.
"""

import functools

from harness.envs.layout import LAYOUTS, matches

_COMPILED = (
    *("*.c", "*.cc", "*.cpp", "*.cxx", "*.cu", "*.cuh", "*.h", "*.hpp", "*.inc", "*.inl", "*.S"),
    *("*.m", "*.mm", "*.metal", "*.glsl", "*.glslh", "*.cmake", "*.h.in", "*.cmake.in"),
    *("*CMakeLists.txt", "*CMakePresets.json", "third[-_]party/*", "*/third[-_]party/*"),
    *("kernels/*.yaml", "configurations/*.yaml", "aten/*.yaml", "tools/autograd/*.yaml"),
)
# The build makes native code from these, and the package's Python uses some of them too.
_GENERATING = ("*.fbs", "codegen/*.py", "torchgen/*.py", "tools/autograd/*.py")
# Documents, CI, and other build systems and languages: no wheel's build or code reads them.
INERT = (
    *("*.md", "*.rst", "*.png", "*.jpg", "*.svg", "*.ipynb", "*.pyi", "docs/*", ".ci/*"),
    *(".github/*", "*.bzl", "*.bazel", "*TARGETS", "*BUCK", "*.java", "*.kt", "*.swift"),
)
_TESTS = ("test/*", "*/test/*", "*/tests/*", "benchmarks/*")


def is_native(package: str, path: str) -> bool:
    """Say whether a change to a file needs a build to take its full effect."""
    return is_shipped(path) and (is_bound(package, path) or matches(path, _COMPILED + _GENERATING))


@functools.cache
def is_shipped(path: str) -> bool:
    """Say whether a file can be part of a wheel or of its build, as tests and documents are not."""
    return not matches(path, INERT + _TESTS)


def is_read_at_run_time(path: str) -> bool:
    """Say whether Python may read a file as it stands: it is not compiled, and not a document."""
    return not matches(path, _COMPILED + INERT)


def is_bound(package: str, path: str) -> bool:
    """Say whether an overlay keeps the wheel's copy of a file, because it binds native code."""
    return any(matches(name, LAYOUTS[package].bound) for name in (path, f"{package}/{path}"))
