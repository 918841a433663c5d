"""Let a new environment use the bytecode that another has compiled. For torch that takes 10 s."""

import contextlib
import os
from pathlib import Path

from harness.envs.venv import site_packages


def share_bytecode(source: Path, target: Path) -> None:
    """Hard-link bytecode from the environment `source` to `target`, where both have one file.

    uv links the same file into every environment that has its release. Python never writes bytecode
    in place, so neither environment can change the other's.
    """
    theirs, ours = site_packages(source), site_packages(target)
    for package in filter(Path.is_dir, theirs.iterdir()):  # In an overlay, most are links.
        for parent, folders, _ in os.walk(package):
            # Python imports, and so compiles, a package before anything inside it.
            if "__pycache__" in folders:
                folders.remove("__pycache__")
                _share(parent, f"{ours}{parent.removeprefix(str(theirs))}")
            elif os.path.exists(f"{parent}/__init__.py"):
                folders.clear()


def _share(theirs: str, ours: str) -> None:
    for name in os.listdir(f"{theirs}/__pycache__"):
        module, link = f"{name.partition('.')[0]}.py", f"{ours}/__pycache__/{name}"
        with contextlib.suppress(OSError):  # It has no such module, or has just compiled it.
            wanted = name.endswith(".pyc") and not os.path.exists(link)
            if wanted and os.path.samefile(f"{theirs}/{module}", f"{ours}/{module}"):
                os.makedirs(f"{ours}/__pycache__", exist_ok=True)
                os.link(f"{theirs}/__pycache__/{name}", link)
