"""Import a suite, and the `_shared.py` files beside it, without putting its folder on the path."""

from __future__ import annotations

import importlib.util
import itertools
import json
import os
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from harness.probe.authoring import cases


class _FreshLoader(SourceFileLoader):
    """A loader that always compiles, since bytecode misses a same-size edit within one second."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _SharedCodeFinder:
    """An import finder for the modules of these folders whose names start with `_`."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.folders = list(folders)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        ours = path is None or any(Path(p).is_relative_to(f) for p in path for f in self.folders)
        if not (name.startswith("_") and ours):
            return None
        spec = PathFinder.find_spec(name, path or self.folders)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.origin)
        return spec


def import_file(path: str, root: str) -> ModuleType:
    """Run a user's file as a module. It can import shared code from its folder and from `root`."""
    sys.meta_path.insert(0, _SharedCodeFinder([str(Path(path).parent), root]))
    # The prefix keeps a suite called random.py or torch.py from replacing that module.
    name = "harness_" + Path(path).stem.replace(".", "_")
    loader = _FreshLoader(name, path)
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def load(path: str, root: str) -> None:
    """Import a suite, which registers its cases."""
    cases.registered.clear()
    import_file(path, root)


def from_a_fork(values: Iterator[Any], most: int) -> list[Any]:
    """Run a generator in a fork, and give the JSON values that it yields until it ends or fails.

    Building a case may crash, and a suite may keep or change what it has built. No more than
    `most` values are awaited, since a process that a case started may keep the pipe open.
    """
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with os.fdopen(writing, "w", buffering=1) as stream:
                stream.writelines(json.dumps(value) + "\n" for value in values)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as stream:
        found = [json.loads(line) for line in itertools.islice(stream, most)]
    os.waitpid(child, 0)
    return found
