"""The script that a pin's interpreter starts: `boot.py server FD ISOLATION` or `boot.py child FD`.

It makes `harness` and `harness.probe` importable, and nothing else of the controller's.
"""

import sys

if __name__ == "__main__":
    del sys.path[0]  # This folder: its modules would shadow top-level ones.

import importlib.util
from pathlib import Path


def _mount_probe() -> None:
    probe = Path(__file__).parent
    mounts = [("harness", probe.parent, []), ("harness.probe", probe, [str(probe)])]
    specs = []
    for name, folder, search in mounts:
        spec = importlib.util.spec_from_file_location(name, folder / "__init__.py")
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
    if sys.argv[1] == "server":
        from harness.probe.server import fork_server

        fork_server.main(int(sys.argv[2]), spawn=sys.argv[3] == "spawn")
    else:
        from harness.probe.server import child

        child.main(int(sys.argv[2]))
