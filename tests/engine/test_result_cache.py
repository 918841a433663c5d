"""What the result cache's key takes from the environment."""

import sys

from harness.engine.result_cache import steering


def test_only_folders_that_can_supply_a_library_count(tmp_path):
    first, second, tools = (tmp_path / name for name in ("first", "second", "tools"))
    for folder in (first, second, tools / "Python" / "lib"):
        folder.mkdir(parents=True)

    def key(*folders):
        path = ":".join(map(str, folders))
        return steering({"LD_LIBRARY_PATH": path, "RUNNER_TOOL_CACHE": str(tools)})

    idle = ("", tmp_path / "missing", sys.base_prefix, tools / "Python" / "lib")
    assert key(*idle) == steering({})
    assert key(first, *idle, f"{first}/", second) == key(first, second)
    assert key(first, second) not in (key(second, first), key(first))


def test_a_preloaded_library_counts():
    assert steering({"LD_PRELOAD": "libm.so.6", "EDITOR": "vi"}) == {"LD_PRELOAD": "libm.so.6"}
