"""The result cache never answers for other code, other files or a damaged entry."""

import json
import pkgutil
from pathlib import Path

import pytest
from support import ROOT

import harness
from harness import files
from harness.engine import result_cache
from harness.engine.result_cache import ResultCache, code_key
from harness.envs.cache import Cache
from harness.plan.suites import BUILTIN

# What only the reports and `init` read.
NO_CODE = ("harness/report/page", "harness/cli/starter", "harness/py.typed")


def test_the_hash_that_results_and_hosts_go_by_has_every_file_of_ours(monkeypatch):
    hashed = set()
    monkeypatch.setattr(files, "file_key", lambda path: hashed.add(path) or "")
    result_cache._context.__wrapped__()
    modules = [*pkgutil.walk_packages(harness.__path__, "harness.")]
    assert len(modules) > 100
    assert {Path(m.module_finder.find_spec(m.name).origin) for m in modules} <= hashed

    code_key(BUILTIN)
    shipped = {path for top in ("harness", "suites") for path in (ROOT / top).rglob("*")}
    unhashed = [
        path
        for path in shipped - hashed
        if path.is_file() and "__pycache__" not in path.parts
        if not any(path.is_relative_to(ROOT / place) for place in NO_CODE)
    ]
    assert unhashed == []


def test_an_edit_in_a_folder_of_any_name_changes_the_hash(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "__file__", str(tmp_path / "__init__.py"))
    moved = tmp_path / "new" / "place" / "module.py"
    moved.parent.mkdir(parents=True)
    keys = [code_key()]
    for text in ("A = 1", "A = 2"):
        moved.write_text(text)
        keys.append(code_key())
    assert len(set(keys)) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda good, other: b"",
        lambda good, other: good[:-9],
        lambda good, other: b"\0" * len(good),
        lambda good, other: b"{}",
        lambda good, other: b"[" * 100_000,
        lambda good, other: good.replace(b"failed", b"passed"),
        lambda good, other: json.dumps({**json.loads(good), "imported": None}).encode(),
        lambda good, other: other,
    ],
)
def test_a_damaged_entry_is_a_miss(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    with Cache() as folder:
        cache = ResultCache(folder, "environment")
        cache.put("a", ["failed"])
        cache.put("b", ["passed"])
        assert cache.get("a", list[str]) == ["failed"]
        assert cache.get("a", dict[str, int]) is None
        ours, other = sorted(tmp_path.glob("results/*/?.json"))
        ours.write_bytes(damage(ours.read_bytes(), other.read_bytes()))
        assert cache.get("a", list[str]) is None


def test_an_edit_of_a_file_imported_through_sys_path_is_a_miss_after_a_pass_or_a_crash(project):
    project.suite("""
        sys.path.append(os.path.join(os.environ["TEST_PROJECT"], "library"))

        class Device(Ops):
            def on_device(self, x):
                return os.abort() if self.aborts else x + 1

        @case(name=["first", "second", "untouched"])
        def uses(name):
            module = Device("add")
            module.aborts = __import__(name).ABORTS
            return Example(module, (1.0,))
    """)
    entry = 'case = "*second*"\nsignature = "run: SIGABRT"\nreason = "r"'
    project.write("known-failures.toml", f"[[failure]]\n{entry}")

    def run(code, **aborts):
        for name, value in aborts.items():
            project.write(f"library/{name}.py", f"ABORTS = {value}")
        results = project.harness("run", "-n1", code=code).record["results"]
        return [(result["outcome"], result["cached"]) for result in results]

    run(0, first=False, second=True, untouched=False)
    assert run(0) == [("passed", True), ("crashed", True), ("passed", True)]
    edited = run(1, first=True, second=False)
    assert edited == [("crashed", False), ("passed", False), ("passed", True)]
