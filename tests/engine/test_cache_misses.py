"""The result cache never answers for other code, other files or a damaged entry."""

import json
import os
import pkgutil
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Repository

import harness
from harness import files
from harness.engine import opened_files, result_cache
from harness.engine.read_sets import ReadSets
from harness.engine.result_cache import ResultCache, code_key
from harness.envs.builder import Environment
from harness.envs.cache import Cache
from harness.plan.cells import ListedPin
from harness.plan.suites import BUILTIN
from harness.results.record import PinRecord

# What only the reports and `init` read, and the hints, which decide no result.
NO_CODE = ("harness/report/page", "harness/cli/starter", "harness/py.typed", "suites/_failing")


def test_the_hash_that_results_and_hosts_go_by_has_every_file_of_ours(monkeypatch):
    hashed = set()
    monkeypatch.setattr(files, "file_key", lambda path: hashed.add(path) or "")
    result_cache.context_key.__wrapped__()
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
        lambda good, other: json.dumps({**json.loads(good), "reads": None}).encode(),
        lambda good, other: other,
    ],
)
def test_a_damaged_entry_is_a_miss(tmp_path, monkeypatch, damage):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path))
    with Cache() as folder:
        cache = ResultCache(folder, ReadSets(folder, tmp_path))
        pin = ListedPin("a", PinRecord(), Environment(Path("python"), "environment"))
        cache.put(pin, "a", ["failed"], [])
        cache.put(pin, "b", ["passed"], [])
        assert cache.get(pin, "a", list[str]) == (["failed"], [])
        assert cache.get(pin, "a", dict[str, int]) is None
        ours, other = sorted(tmp_path.glob("results/*/?.json"))
        ours.write_bytes(damage(ours.read_bytes(), other.read_bytes()))
        assert cache.get(pin, "a", list[str]) is None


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


READERS = {
    "runpy": "__import__('runpy').run_path(f'{TOP}/model/runpy')['N']",
    "spec": "loaded(f'{TOP}/model/spec.py').N",
    "data": "float(open(f'{os.path.dirname(__file__)}/../model/data').read()[4:])",
    "outside": "float(open(f'{TOP}/../outside').read()[4:])",
    "native": "natively(f'{TOP}/model/native')",
    "subprocess": "float(os.popen(f\"cd '{TOP}/model'; cat subprocess\").read()[4:])",
    "absent": "2 if os.path.exists(f'{TOP}/../absent') else 1",
    "listed": "len(os.listdir(f'{TOP}/../listed'))",
    "variable": "float(os.environ.get('MY_SCALE', 1))",
    "variables": "1 + sum(name.startswith('MY_') for name in os.environ)",
    "inherited": "float(os.popen('echo ${MY_SCALE:-1}').read())",
    "nothing": "1",
}


def test_a_change_to_anything_that_an_attempt_read_is_a_miss_and_no_other_change_is(project):
    cases = "".join(
        f"\n@case\ndef {name}():\n    assert ({code}) == 1\n    return Example(Ops(), (1.0,))\n"
        for name, code in READERS.items()
    )
    project.suite(
        """
import ctypes, importlib.util
TOP = os.path.dirname(os.path.dirname(__file__))

def loaded(path):
    spec = importlib.util.spec_from_file_location("loaded", path)
    module = importlib.util.module_from_spec(spec)
    exec(compile(spec.loader.get_data(path), path, "exec"), vars(module))
    return module

def natively(path):
    return float(os.read(ctypes.CDLL(None).open(path.encode(), 0), 99)[4:])
"""
        + cases
    )
    edited = ["model/runpy", "model/spec.py", "model/data", "../outside", "model/native"]
    edited += ["model/subprocess"]

    def run(code):
        results = project.harness("run", "-n1", "--retries=0", code=code).record["results"]
        return {r["case"].partition("::")[2]: (r["outcome"], r["cached"]) for r in results}

    for name in [*edited, "../listed/one"]:
        project.write(name, "N = 1")
    assert set(run(0).values()) == {("passed", False)}
    project.write("report.json", "{}")
    assert set(run(0).values()) == {("passed", True)}

    for name in [*edited, "../listed/two", "../absent"]:
        project.write(name, "N = 2")
    all_missed = dict.fromkeys(READERS, ("failed", False)) | {"nothing": ("passed", True)}
    of_variables = dict.fromkeys(["variable", "variables", "inherited"], ("passed", True))
    assert run(1) == all_missed | of_variables
    project.variables["MY_SCALE"] = "2"
    assert run(1) == all_missed


INDIRECT_READERS = {
    "resolved": "int((TOP / 'current').resolve().joinpath('n').read_text())",
    "linked": "natively(TOP / 'link')",
    "hidden": "natively(TOP / '.models/n')",
    "repository": "natively(TOP / '../model/n')",
    "argument": "int(subprocess.check_output(['cat', 'argument'], cwd=TOP / '../..'))",
    "globbed": "1 + len(glob.glob(f'{TOP}/override'))",
    "beside_the_cache": "int((TOP / '../../beside').read_text())",
}


def test_a_file_that_is_reached_indirectly_counts_as_read(project, tmp_path):
    project.variables["HARNESS_CACHE"] = str(tmp_path)
    repository = Repository(tmp_path / "repository").folder
    project.folder = project.folder.rename(repository / "checks")
    cases = "".join(
        f"\n@case\ndef {name}():\n    assert ({code}) == 1\n    return Example(Ops(), (1.0,))\n"
        for name, code in INDIRECT_READERS.items()
    )
    project.suite(
        """
import ctypes, glob, pathlib, subprocess
TOP = pathlib.Path(__file__).parents[1]

def natively(path):
    libc = ctypes.CDLL(None)
    text = os.read(fd := libc.open(bytes(path), 0), 9)
    libc.close(fd)
    return int(text)
"""
        + cases
    )
    edited = ["../../linked", ".models/n", "../model/n", "../../argument", "../../beside"]

    def run(code):
        results = project.harness("run", "-n1", "--retries=0", code=code).record["results"]
        assert len(results) == len(INDIRECT_READERS)
        return {(result["outcome"], result["cached"]) for result in results}

    for name in [*edited, "one/n"]:
        project.write(name, "1")
    (project.folder / "link").symlink_to(tmp_path / "linked")
    (project.folder / "current").symlink_to("one")
    run(0)
    assert run(0) == {("passed", True)}

    for name in [*edited, "two/n", "override"]:
        project.write(name, "2")
    (project.folder / "current").unlink()
    (project.folder / "current").symlink_to("two")
    assert run(1) == {("failed", False)}


def test_attempts_that_overlap_in_one_process_each_keep_their_files(tmp_path):
    (folder := tmp_path / "project").mkdir()
    (weights := folder / "weights").touch()
    earlier, later = [], []
    with opened_files.watching((str(folder),), str(tmp_path), earlier):
        weights.read_bytes()
        with opened_files.watching((str(folder),), str(tmp_path), later):
            pass
    assert later == []
    assert [str(weights) in (tmp_path / name).read_text() for name in earlier] == [True]


def test_a_copy_of_a_project_does_not_take_results_that_rest_on_the_originals_files(project):
    project.suite("""
        @case
        def reads():
            assert open(os.path.dirname(__file__) + "/../weights").read() == "1"
            return Example(Ops("add"), (1.0,))
    """)
    project.write("weights", "1")
    project.harness("run", code=0)
    project.folder = Path(shutil.copytree(project.folder, project.folder.with_name("copy")))
    project.write("weights", "2")
    project.harness("run", code=1)


def test_a_project_under_pythons_prefix_is_no_part_of_the_pin(tmp_path):
    """As /usr/src/app is, with /usr/bin/python."""
    app = Path(sys.base_prefix, "src", "app", "model.py")
    code = f"""
import os
from harness.probe import reads
reads.watch({str(tmp_path)!r})
os.path.exists({str(app)!r}), open(os.__file__)
print(reads.sets()[-1])
"""
    name = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    paths = [path for _, path, _ in json.loads((tmp_path / name).read_text())]
    assert str(app) in paths
    assert os.__file__ not in paths


def test_an_entry_names_the_pins_own_files_that_its_attempt_and_its_servers_read(project):
    project.harness("run", "-k", "add", "--flow", "aten", code=0)
    sets = Path(project.variables["HARNESS_CACHE"]).glob("results/*/reads-*.json")
    pin = {name for path in sets for _, name in json.loads(path.read_text())["pin"]}
    assert "torch/export.py" in pin
    assert "executorch/exir/__init__.py" not in pin
