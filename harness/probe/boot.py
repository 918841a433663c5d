"""The script that a pin's interpreter starts: `boot.py server FD ISOLATION` or `boot.py child FD`.

It makes `harness`, `harness.probe` and `harness.credentials` importable, and nothing else of the
controller's.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # This folder: its modules would shadow top-level ones.

import importlib.util
import os
from pathlib import Path


def _mount_probe() -> None:
    probe = Path(__file__).parent
    mounts: list[tuple[str, Path, list[str] | None]] = [
        ("harness", probe.parent / "__init__.py", []),
        ("harness.probe", probe / "__init__.py", [str(probe)]),
        ("harness.credentials", probe.parent / "credentials.py", None),
    ]
    specs = []
    for name, file, search in mounts:
        spec = importlib.util.spec_from_file_location(name, file)
        assert spec is not None
        spec.submodule_search_locations = search
        sys.modules[name] = importlib.util.module_from_spec(spec)
        specs.append(spec)
    for spec in reversed(specs):
        assert spec.loader is not None
        spec.loader.exec_module(sys.modules[spec.name])
    vars(sys.modules["harness"])["probe"] = sys.modules["harness.probe"]


if __name__ == "__main__":
    _mount_probe()
    from harness.probe import reach, reads

    reach.watch()
    reads.watch(os.getcwd())
    if sys.argv[1] == "server":
        from harness.probe.server import fork_server

        fork_server.main(int(sys.argv[2]), spawn=sys.argv[3] == "spawn")
    else:
        from harness.probe.server import child

        child.main(int(sys.argv[2]))
