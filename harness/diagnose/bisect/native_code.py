"""The native files that a cell runs: its kernels, its delegate, and what those kernels include."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from harness.diagnose.bisect import cpp
from harness.envs.clones import Clone
from harness.envs.layout import matches
from harness.envs.native_files import is_shipped
from harness.probe.stages import DELEGATE_CALL, STAGES
from harness.results.record import Result

SOURCES = (".c", ".cc", ".cpp", ".h", ".hpp")
# The executor does these itself.
_NO_KERNEL = ("alloc", "free", "cond", "map_impl", "scan", "while_loop", DELEGATE_CALL)
_DEEPEST_INCLUDE = 5


@dataclass(frozen=True)
class NativeLayout:
    """Where a repository keeps each kind of native code. All but `include_roots` are patterns."""

    kernels: tuple[str, ...]
    include_roots: tuple[str, ...]
    core: tuple[str, ...]  # Whatever else is compiled into every wheel.
    unused: tuple[str, ...] = ()  # Kernels that no flow runs.
    primitives: tuple[str, ...] = ()  # The kernels of views, and of arithmetic on sizes.
    operator_lists: tuple[str, ...] = ()
    build_files: tuple[str, ...] = ()
    binding: tuple[str, ...] = ()
    executor: tuple[str, ...] = ()
    entry_points: tuple[str, ...] = ()  # The files of the executor that every call goes through.
    delegate: tuple[str, ...] = ()  # {} stands for the backend's name.


NATIVE_LAYOUTS = {
    "executorch": NativeLayout(
        kernels=("kernels/*",),
        include_roots=("", "runtime/core/portable_type/c10"),
        core=("kernels/*", "runtime/*", "schema/*", "codegen/*", "third-party/*", "extension/*"),
        unused=("kernels/aten/*",),
        primitives=("kernels/prim_ops/*",),
        operator_lists=("kernels/*.yaml",),
        build_files=(
            *("CMakeLists.txt", "setup.py", "configurations/*", "kernels/*CMakeLists.txt"),
            *("tools/cmake/preset/pybind.cmake", "*/Codegen.cmake"),
        ),
        binding=("extension/pybindings/*", "extension/aten_util/*"),
        executor=(
            *("runtime/executor/*", "runtime/kernel/*", "runtime/core/portable_type/tensor*"),
            *("extension/module/module.cpp", "extension/memory_allocator/*"),
        ),
        entry_points=("runtime/executor/method.cpp",),
        delegate=(
            *("backends/{}/runtime/*", "backends/{}/third-party/*", "backends/{}/*.fbs"),
            *("backends/{}/CMakeLists.txt", "backends/{}/cmake/*", "extension/threadpool/*"),
        ),
    ),
    "torch": NativeLayout(
        kernels=("aten/src/ATen/native/*",),
        include_roots=("", "aten/src"),
        core=("aten/*", "c10/*", "torch/csrc/*", "torch/headeronly/*", "torchgen/*"),
        unused=tuple(
            f"*/{device}/*" for device in ("cuda", "cudnn", "hip", "mps", "vulkan", "xpu")
        ),
    ),
}


def runtime_operators(failure: Result) -> list[str]:
    """Give the operators of the last graph. Those of earlier ones may never reach a kernel."""
    known = [stage for stage in STAGES if stage in failure.operators]
    stages = known or list(failure.operators)
    return list(failure.operators[stages[-1]]) if stages else []


def base_name(operator: str) -> str:
    """Strip an operator's namespace and overload: `aten._log_softmax.out` gives `log_softmax`."""
    parts = operator.replace("::", ".").split(".")
    return parts[min(1, len(parts) - 1)].strip("_")


class NativeCode:
    """The native files that a failing cell runs, found by reading the trees of both ends."""

    def __init__(self, clone: Clone, package: str, ends: Iterable[str], failure: Result) -> None:
        self.layout = NATIVE_LAYOUTS[package]
        self._clone, self._package = clone, package
        self._trees = [clone.ids(end) for end in ends]
        self._paths = {path for tree in self._trees for path in tree}
        operators = runtime_operators(failure)
        self.operators = [operator for operator in operators if operator not in _NO_KERNEL]
        self.backend = self._backend(failure) if DELEGATE_CALL in operators else None
        self.kernels = self._kernels()
        """The operator of each kernel file."""
        self.included: dict[str, str] = {}
        """The kernel or executor file that leads to each included file."""
        self._texts: dict[str, list[str]] = {}
        self._follow_includes(self.kernels)
        self.distances = cpp.distances(self._read(self.kernels), self._read(self.included))
        """How many calls it takes from a kernel to each definition."""
        executor = sorted(self._paths.intersection(self.layout.entry_points))
        self._follow_includes(executor)
        self.used_by_executor = cpp.distances(self._read(executor), self._read(self.included))

    def same_at_both_ends(self, path: str) -> bool:
        return path in self._paths and len({tree.get(path) for tree in self._trees}) == 1

    def in_delegate(self, path: str) -> bool:
        patterns = [pattern.format(self.backend) for pattern in self.layout.delegate]
        return bool(self.backend) and matches(path, patterns)

    def _backend(self, failure: Result) -> str:
        """Name the backend that the flow delegates to: its namesake, or else XNNPACK."""
        named = re.split(r"[^a-z]", failure.flow)[0]
        exists = any(path.startswith(f"backends/{named}/") for path in self._paths)
        return named if exists else "xnnpack"

    def _kernels(self) -> dict[str, str]:
        """Map the kernel files of the cell's operators, found by name, to their operator."""
        layout = self.layout
        sources = [p for p in self._paths if p.endswith(SOURCES) and matches(p, layout.kernels)]
        sources = sorted(p for p in sources if is_shipped(p) and not matches(p, layout.unused))
        by_name = defaultdict(list)
        for path in sources:
            stem = posixpath.basename(path).partition(".")[0]
            by_name[re.sub(r"^op_|^et_|Kernel$|_", "", stem).lower()].append(path)
        found: dict[str, str] = {}
        for operator in self.operators:
            # `_native_batch_norm_legit_no_training` is in op_native_batch_norm.cpp.
            words = base_name(operator).removeprefix("et_").split("_")
            names = ["".join(words[:count]) for count in range(len(words), 0, -1)]
            paths = next((by_name[name] for name in names if name in by_name), [])
            primitives = [path for path in sources if matches(path, layout.primitives)]
            if not paths or "." not in operator or operator.startswith("executorch_prim."):
                paths = [path for path in paths if path in primitives] or primitives or paths
            found = dict.fromkeys(paths, operator) | found
        return found

    def _follow_includes(self, paths: Iterable[str]) -> None:
        """Add to `included` the files that these include, directly or not.

        It goes level by level, so that a partial clone fetches once for each level.
        """
        level = {path: path for path in paths}
        for _ in range(_DEEPEST_INCLUDE):
            self._load(level)
            reached = {
                found: kernel
                for path, kernel in level.items()
                for text in self._texts[path]
                for name in cpp.includes(text)
                for found in self._resolve(name, path)
            }
            reached |= {found: level[path] for path in level for found in self._defining(path)}
            level = {p: kernel for p, kernel in reached.items() if p not in self._texts}
            self.included |= level
        self._load(level)

    def _resolve(self, name: str, includer: str) -> list[str]:
        """Find the repository's file that an `#include` names, if there is one."""
        roots = (posixpath.dirname(includer), *self.layout.include_roots)
        name = name.removeprefix(f"{self._package}/")
        paths = (posixpath.normpath(posixpath.join(root, name)) for root in roots)
        return [path for path in paths if path in self._paths][:1]

    def _defining(self, header: str) -> list[str]:
        """Give the source files that are named after a header, or after what it declares."""
        if not header.endswith((".h", ".hpp")):
            return []
        folder, stem = posixpath.split(posixpath.splitext(header)[0])
        stems = {stem, f"{stem}_portable"}.union(*map(cpp.identifiers, self._texts[header]))
        return sorted(self._paths & {posixpath.join(folder, f"{name}.cpp") for name in stems})

    def _load(self, paths: Collection[str]) -> None:
        ids = {path: [tree[path] for tree in self._trees if path in tree] for path in paths}
        texts = self._clone.texts(id_ for some in ids.values() for id_ in some)
        self._texts |= {p: [texts[id_] for id_ in some if id_ in texts] for p, some in ids.items()}

    def _read(self, paths: Iterable[str]) -> list[str]:
        return [text for path in paths for text in self._texts[path]]
