"""Notice when a case changes something in the process that another member of its pack can see.

Such a change cannot be undone in general, so the case runs alone and the pack starts again.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import operator
import os
import random
import re
import sys
import sysconfig
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import FunctionType, MappingProxyType, ModuleType
from typing import Any

import torch

# The functions without arguments that read the settings which torch keeps in C++.
_GETTER = re.compile(
    r"_?is_(grad|fwd_grad|inference_mode|anomaly|autocast|autocast_cache)_enabled|get_num_threads"
    r"|get_default_(dtype|device)|_len_torch_(function|dispatch)_stack|_dispatch_tls_local_\w+_set"
    r"|_get_(qengine|deterministic_\w+|\w+_(enabled|deterministic|precision))"
    r"|_get_(cublas|cudnn|onednn|math_sdp|cpu)_allow_\w+"
)
# Functions of torch write to these, so a case can change them without naming them.
_REGISTRIES = ("torch.nn.modules.module", "torch.utils._pytree")
_INSTALLED = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib"))
_MAPPINGS, _COLLECTIONS = (dict, MappingProxyType), (list, set, deque)
_ABSENT = object()


class GlobalState:
    """A snapshot of the process after a suite is imported, which can tell if a case changed it.

    It covers torch's settings, the environment, all that the suite's own modules hold, and the
    attributes of each installed module or class that the suite's code names.
    """

    def __init__(self, suite: str) -> None:
        self._modules = dict(sys.modules)
        files = {n: file for n, m in self._modules.items() if (file := _own_file(n, m, suite))}
        self._own = set(files)
        text = " ".join(Path(file).read_text("utf-8", "replace") for file in files.values())
        self._words = set(re.findall(r"\w+", text))
        self._operators: dict[str, bool] = {}
        self._mappings: list[tuple[Mapping[Any, Any], dict[Any, Any]]] = []
        self._collections: list[tuple[Any, list[Any]]] = []
        self._readers: list[Callable[[], Any]] = [_process, os.getcwd, _torch_settings()]
        self._readers.append(self._named_operators)
        self._watch_own([vars(self._modules[name]) for name in files])
        for name, module in self._modules.items():
            if name not in files and (name in _REGISTRIES or self._is_named(name)):
                self._watch_installed(module)
        self._values = self._read()

    def changed(self) -> bool:
        imported = sys.modules.keys() - self._modules.keys()
        return (
            self._read() != self._values
            or any(not _same(now, before) for now, before in self._collections)
            or any(_rebound(now, before) for now, before in self._mappings)
            # An import can register operators and kernels. torch's own parts load on demand.
            or any(self._is_named(n) and n.partition(".")[0] != "torch" for n in imported)
        )

    def _read(self) -> list[Any]:
        return list(map(_reading, self._readers))

    def _named_operators(self) -> set[str]:
        """List the registered operators and kernels whose names occur in the suite's source.

        torch adds others on demand.
        """
        library = sys.modules.get("torch.library")
        entries = (*getattr(library, "_defs", ()), *getattr(library, "_impls", ()))
        for each in set(entries) - self._operators.keys():  # There are thousands.
            self._operators[each] = self._words.issuperset(re.split(r"\W+", each)[:2])
        return set(filter(self._operators.get, entries))

    def _is_named(self, module: str) -> bool:
        parts = module.split(".")
        ignored = parts[0] in ("harness", "__main__") or parts[0] in sys.stdlib_module_names
        return not ignored and self._words.issuperset(parts)

    def _watch(self, value: Any) -> Iterable[Any]:
        """Remember what a container holds now, and give its items. Any other value has none."""
        if isinstance(value, _MAPPINGS):
            self._mappings.append((value, dict(value)))
            return value.values()
        if isinstance(value, _COLLECTIONS):
            self._collections.append((value, list(value)))
            return value
        return ()

    def _watch_installed(self, module: Any) -> None:
        names = getattr(module, "__dict__", {})
        self._watch(names)
        for name, value in names.items():
            if issubclass(type(value), type) and name in self._words:
                self._watch(vars(value))
            elif names.get("__name__") in _REGISTRIES and not name.startswith("__"):
                self._watch(value)
        if isinstance(names.get("_config"), dict):  # Such as torch._dynamo.config.
            for name in names["_config"]:
                if self._words.issuperset(name.split(".")):
                    self._readers.append(functools.partial(_setting, module, name))

    def _watch_own(self, queue: list[Any]) -> None:
        seen: set[int] = set()
        for value in queue:  # The queue keeps each value alive, so no id is used twice.
            if id(value) in seen or isinstance(value, (str, int, float, ModuleType)):
                continue
            seen.add(id(value))
            if reader := _reader_of(value):
                self._readers.append(reader)
            elif isinstance(value, (*_MAPPINGS, *_COLLECTIONS)):
                queue += self._watch(value)
            elif isinstance(value, (tuple, frozenset)):
                queue += value
            elif isinstance(value, functools.partial):
                queue += [value.func, value.args, value.keywords]
            elif not isinstance(value, (type, FunctionType)):
                queue.append(getattr(value, "__dict__", None))
            elif value.__module__ in self._own:
                queue += [vars(value), getattr(value, "__defaults__", None)]
                for cell in getattr(value, "__closure__", None) or ():
                    self._readers.append(functools.partial(_identity_in, cell))
                    queue.append(_reading(functools.partial(getattr, cell, "cell_contents")))


def _own_file(name: str, module: Any, suite: str) -> str | None:
    """Give the file of a module that is the suite's or the project's, and not installed."""
    # Not getattr, which a lazy module would answer by importing something.
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or not file.endswith(".py") or not os.path.isabs(file):
        return None
    if name.startswith("__") or name.partition(".")[0] in ("harness", "torch", "executorch"):
        return None
    beside = file.startswith(os.path.dirname(suite) + os.sep) and name.startswith(("_", "harness_"))
    return file if (beside or not file.startswith(_INSTALLED)) and os.path.isfile(file) else None


def _torch_settings() -> Callable[[], Any]:
    """Give a function that reads torch's global settings, such as grad mode and autocast."""
    native = vars(getattr(torch, "_C", torch)) | vars(torch)
    found = [getter for name, getter in native.items() if _GETTER.fullmatch(name)]
    for name in ("is_autocast_enabled", "get_autocast_dtype"):
        found += [functools.partial(native[name], "cpu")] if name in native else []
    if precision := native.get("_get_fp32_precision_getter"):
        found += [functools.partial(precision, "mkldnn", op) for op in ("matmul", "conv", "rnn")]
    return lambda: [repr(_reading(getter)) for getter in found]


def _process() -> Any:
    errors = [each for each in warnings.filters if each[0] == "error"]
    flushes_denormals = sys.float_info.min / 2 == 0
    files = {entry.path: entry.stat().st_mtime_ns for entry in os.scandir(os.getcwd())}
    return (
        dict(os.environ),
        list(sys.path),
        sys.getrecursionlimit(),
        errors,
        flushes_denormals,
        files,
    )


def _reader_of(value: Any) -> Callable[[], Any] | None:
    """Give a function that reads an object whose state is not in its attributes."""
    if isinstance(value, torch.Tensor):
        return lambda: (value._version, value.requires_grad, value.dtype, value.data_ptr())
    if isinstance(value, random.Random):
        return value.getstate
    if isinstance(value, itertools.count):
        return value.__repr__
    if hasattr(torch, "Generator") and isinstance(value, torch.Generator):
        return lambda: value.get_state().tolist()
    if type(value).__module__ == "numpy":
        return lambda: hash(value.tobytes())
    return None


def _setting(config: Any, name: str) -> str:
    return repr(operator.attrgetter(name)(config))


def _identity_in(cell: Any) -> int:
    return id(cell.cell_contents)


def _reading(reader: Callable[[], Any]) -> Any:
    """Call a reader of some state. Give None if it raises, as where this torch lacks a setting."""
    with contextlib.suppress(Exception):
        return reader()
    return None


def _same(now: Any, before: Any) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def _rebound(now: Mapping[Any, Any], before: dict[Any, Any]) -> bool:
    """Say whether a mapping has gained, lost or replaced an entry since the copy `before`.

    Submodules and names such as `__warningregistry__` do not count, since Python itself adds them.
    """
    if _same(now.values(), before.values()):
        return False
    return any(
        now.get(key, _ABSENT) is not before.get(key, _ABSENT)
        for key in now.keys() | before.keys()
        if key in before or not (isinstance(now[key], ModuleType) or str(key).startswith("__"))
    )
