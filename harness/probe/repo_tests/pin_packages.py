"""Keep a checkout's source from standing in for the pin's packages.

pytest puts folders of the checkout on `sys.path`, and so do tests and their configuration.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path

PACKAGES = ("torch", "torchgen", "functorch", "executorch")


class _FrozenFinder:
    def __init__(self, specs: dict[str, ModuleSpec | None]) -> None:
        self._specs = specs

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name in self._specs and self._specs[name] is None:
            raise ModuleNotFoundError(f"No module named {name!r} in this pin", name=name)
        return self._specs.get(name)


def freeze_packages() -> None:
    """Make torch and executorch always import from the pin, whatever `sys.path` becomes."""
    specs = {name: importlib.util.find_spec(name) for name in PACKAGES}
    for name, spec in specs.items():
        # executorch is a namespace package, whose path would follow every change of sys.path.
        if spec and spec.origin is None:
            module = importlib.import_module(name)
            module.__path__ = list(module.__path__)
    sys.meta_path.insert(0, _FrozenFinder(specs))


def mirror(root: Path, folder: Path) -> Path:
    """Make a working directory in which the checkout's relative paths work.

    New files stay out of the shared checkout. The packages are left out, because a Python that a
    test starts would import them from there.
    """
    folder.mkdir(exist_ok=True)
    for entry in root.iterdir():
        link = folder / entry.name
        if entry.name not in PACKAGES:
            link.unlink(missing_ok=True)
            link.symlink_to(entry)
    return folder
