"""`[tests.NAME]`: a generated repository's own pytest files, run on the stand-in packages."""

import importlib.metadata
import subprocess
import textwrap
from pathlib import Path

import pytest
from standin_index import package_files, publish, repository_files, write_wheel
from support import Repository, result

from harness.envs.checkout import Checkout
from harness.errors import InputError
from harness.pins.file import load_project
from harness.pins.model import RepoTests
from harness.plan.options import Options
from harness.plan.repo_tests import Collection, needless
from harness.plan.selection import select
from harness.plan.suites import RepoSuite

OLD = ("10.0.0", "20.0.0")
PASSES = "def test_ok():\n    pass\n"


@pytest.fixture(scope="session", autouse=True)
def pytest_on_the_index(index):
    """Publish the pytest that runs these tests, and what it needs."""
    needed = ("pluggy", "iniconfig", "packaging", "pygments")
    for name in ("pytest", *needed):
        contents = {
            str(file): file.read_text("utf-8")
            for file in importlib.metadata.files(name)
            if file.suffix == ".py" and ".." not in file.parts
        }
        requires = needed if name == "pytest" else ()
        publish(index, name, importlib.metadata.version(name), contents, requires)


@pytest.fixture
def project(project, tmp_path_factory):
    """One cache for this file, so that pytest is installed and compiled once for each pin."""
    project.variables["HARNESS_CACHE"] = str(tmp_path_factory.getbasetemp() / "tests' cache é")
    return project


@pytest.fixture
def repo(tmp_path):
    return Repository(tmp_path / "executorch")


def commit(repo, files, tag=None):
    made = repo.commit({name: text and textwrap.dedent(text) for name, text in files.items()})
    if tag:
        repo.git("tag", tag)
    return made


def configure(project, repo, table='paths = ["tests"]', top="", package="executorch", **pins):
    tests = f'[tests.own]\nrepo = "{package}"\n{table}'
    project.pins(f'{top}\n[repos]\n{package} = "{repo.folder}"\n{tests}', **(pins or {"old": OLD}))


def cells(done, *fields, pin=None):
    return {
        cell["case"].removeprefix("own::tests/"): tuple(cell[field] for field in fields)
        for cell in done.record["results"]
        if pin in (None, cell["pin"])
    }


def test_every_way_for_a_test_to_end_is_a_result(project, repo):
    ends = """
        import os, sys, unittest, pytest

        @pytest.fixture
        def bad_setup():
            raise KeyError("no")

        @pytest.fixture
        def bad_teardown():
            yield
            raise OSError("no")

        def test_passes(tmp_path, capsys): pass
        def test_fails(): assert 1 + 1 == 3
        def test_aborts(): os.abort()
        def test_exits(): sys.exit(0)
        def test_stops_pytest(): pytest.exit("enough", returncode=0)
        def test_setup(bad_setup): pass
        def test_teardown(bad_teardown): pass
        def test_skips(): pytest.skip("expected to fail: no")
        @pytest.mark.xfail(reason="a bug")
        def test_xfails(): assert False
        @pytest.mark.xfail(strict=True)
        def test_xpasses(): pass

        class Unit(unittest.TestCase):
            def test_subtest(self):
                for n in (1, 2, 3):
                    with self.subTest(n):
                        self.assertNotEqual(n, 2)
    """
    files = {
        "pytest.ini": "[pytest]\naddopts = -x --capture=sys\n",
        "docs/index.md": "No tests here.",
        "tests/test_ends.py": ends,
        "tests/test_crash.py": "import os\nos.abort()\n",
        "tests/test_import.py": "import nowhere\n",
        "tests/test_optional.py": "import pytest\npytest.importorskip('nowhere')\n",
        "tests/again/test_ends.py": PASSES,  # One pytest session refuses a second such name.
        "tests/broken/conftest.py": "1 / 0\n",
        "tests/broken/test_below.py": PASSES,
    }
    commit(repo, files, "v20.0.0")
    configure(project, repo, 'paths = ["tests", "tests/test_typo.py", "docs"]')
    done = project.harness("run", "--retries=0", "-n1", code=1)

    assert cells(done, "outcome", "signature") == {
        "again/test_ends.py::test_ok": ("passed", None),
        "broken": ("failed", "build: ZeroDivisionError"),
        "test_crash.py": ("crashed", "build: SIGABRT"),
        "test_import.py": ("failed", "build: ModuleNotFoundError"),
        "test_optional.py": ("skipped", "build: skipped"),
        "test_typo.py": ("failed", "build: absent"),
        "test_ends.py::test_passes": ("passed", None),
        "test_ends.py::test_fails": ("failed", "run: AssertionError"),
        "test_ends.py::test_aborts": ("crashed", "run: SIGABRT"),
        "test_ends.py::test_exits": ("failed", "run: SystemExit"),
        "test_ends.py::test_stops_pytest": ("failed", "run: not run"),
        "test_ends.py::test_setup": ("failed", "build: KeyError"),
        "test_ends.py::test_teardown": ("failed", "teardown: OSError"),
        "test_ends.py::test_skips": ("skipped", "run: skipped"),
        "test_ends.py::test_xfails": ("skipped", "run: skipped"),
        "test_ends.py::test_xpasses": ("failed", "run: failure"),
        "test_ends.py::Unit::test_subtest": ("failed", "run: AssertionError"),
    }
    assert {cell["flow"] for cell in done.record["results"]} == {"pytest"}
    failed = done.cell("tests/test_ends.py::test_fails")
    assert "(1 + 1) == 3" in failed["message"]
    assert failed["origin"]["function"] == "test_fails"
    assert done.cell("tests/test_ends.py::test_xfails")["message"] == "expected to fail: a bug"
    xfails = [name for name, (marked,) in cells(done, "expected_to_fail").items() if marked]
    assert xfails == ["test_ends.py::test_xfails"]
    tag, empty = done.record["pins"]["old"]["notes"]
    assert "tag v20.0.0" in tag
    assert empty == "tests.own selects no test in docs"

    # A file that nobody can collect might hold a match.
    listed = project.harness("list", "-k", "test_passes", code=1)
    assert "own::tests/test_ends.py::test_passes" in listed.out.split()
    assert "own::tests/test_import.py is not collected: No module named 'nowhere'" in listed.err
    assert project.harness("run", "-k", "own::tests/test_ends.py::test_passes").code == 0


def test_a_bump_holds_each_commit_s_tests_against_the_last(project, repo):
    same = """
        import pytest, executorch.exir

        @pytest.mark.parametrize("value", [__file__, repr(object()), repr(object)], ids=str)
        def test_id(value): pass
        def test_wheel(): assert not executorch.exir.REMOVES_GUARD
        def test_always_fails(): assert False
    """
    old = {"tests/test_same.py": same, "tests/test_gone.py": PASSES, "tests/test_rots.py": PASSES}
    commit(repo, old | {"tests/test_heals.py": "(", "tests/test_renamed.py": PASSES}, "v20.0.0")
    new = {"tests/test_gone.py": None, "tests/test_rots.py": "import nowhere"}
    new |= {"tests/test_heals.py": PASSES, "tests/test_renamed.py": PASSES.replace("ok", "new")}
    commit(repo, new, "v20.1.0")
    configure(project, repo)
    done = project.harness("bump", "executorch=20.1.0", "--retries=0", "-n1", code=1)

    verdicts = cells(done, "verdict", "signature", pin="candidate")
    assert verdicts == {
        "test_same.py::test_id[<repo>/tests/test_same.py]": ("same", None),
        "test_same.py::test_id[<object object at 0x>]": ("same", None),
        "test_same.py::test_id[<class 'object'>]": ("same", None),
        "test_same.py::test_wheel": ("regressed", "run: AssertionError"),
        "test_same.py::test_always_fails": ("same", "run: AssertionError"),
        "test_gone.py::test_ok": ("regressed", "build: absent"),
        "test_renamed.py::test_ok": ("regressed", "build: absent"),
        "test_renamed.py::test_new": ("new", None),
        "test_rots.py": ("new", "build: ModuleNotFoundError"),
        "test_rots.py::test_ok": ("regressed", "build: ModuleNotFoundError"),
        "test_heals.py": ("fixed", None),
        "test_heals.py::test_ok": ("new", None),
    }
    done = project.harness("bump", "torch=10.1.0", "-k", "always_fails", "-n1", code=3)
    assert done.record["headline"] == "Could not tell: own::tests/test_heals.py does not collect"

    configure(project, repo, old=OLD, candidate=("10.0.0", "20.1.0"))
    for number in (1, 2):
        project.harness("run", "--shard", f"{number}/2", "--retries=0", "-n1")
    merged = project.harness("merge", *project.folder.glob(".harness/shards/*.json"), code=1)
    assert cells(merged, "verdict", "signature", pin="candidate") == verdicts


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_a_wheel_s_own_commit_is_tested_and_never_shadows_it(project, repo, isolation):
    test = """
        import subprocess, sys, torch, executorch.exir, pathlib

        def test_where():
            for module in (torch, executorch.exir):
                assert "site-packages" in module.__file__
            code = "import torch; print(torch.__file__)"
            assert b"site-packages" in subprocess.check_output([sys.executable, "-c", code])
            assert pathlib.Path("data/input.txt").read_text() == "here"
            pathlib.Path("litter").touch(exist_ok=False)

        def test_where_again():
            test_where()
    """
    shadow = "raise SystemError('the source was imported')"
    files = {"conftest.py": "", "pytest.ini": "[pytest]\npythonpath = . src\n"}
    files |= {"torch/__init__.py": shadow, "src/executorch/exir/__init__.py": shadow}
    built_from = commit(repo, files | {"test/test_a.py": test, "data/input.txt": "here"})
    commit(repo, {"test/test_a.py": "def test_of_the_tag(): pass"}, "v10.0.0")
    contents = package_files("torch", "10.0.0", built_from)
    wheel = write_wheel(project.folder, "torch", "10.0.0", contents)
    pin = (f'{{ wheel = "{wheel.name}" }}', "20.0.0")
    configure(project, repo, 'paths = ["test"]', package="torch", old=pin)
    done = project.harness("run", "-n1", "--isolation", isolation, code=0)

    assert [cell["case"] for cell in done.record["results"]] == [
        "own::test/test_a.py::test_where",
        "own::test/test_a.py::test_where_again",
    ]


def test_an_overlay_s_tests_are_its_commit_s_or_its_work_tree_s(project, repo):
    made = commit(repo, repository_files("executorch") | {"tests/test_a.py": PASSES})
    (repo.folder / "tests/test_a.py").write_text(PASSES + "def test_patched(): pass\n")
    project.write("more.diff", "").write_text(repo.git("diff") + "\n")
    (repo.folder / "tests/test_a.py").write_text(PASSES + "def test_edited(): pass\n")
    laid = f'{{ git = "{made}", binaries = "20.0.0", patches = ["more.diff"] }}'
    tree = f'{{ path = "{repo.folder}", binaries = "20.0.0" }}'
    configure(project, repo, laid=("10.0.0", laid), tree=("10.0.0", tree))
    done = project.harness("run", "-k", "test_ok", "-n1", code=0)

    for pin, test in (("laid", "test_patched"), ("tree", "test_edited")):
        assert done.record["pins"][pin]["cases"][1:] == [f"own::tests/test_a.py::{test}"]
    assert repo.git("status", "--porcelain", "--ignored") == "M tests/test_a.py"
    (repo.folder / "tests/test_a.py").write_text("def test_ok(): assert False\n")
    done = project.harness("run", "-k", "test_ok", "-n1", "--retries=0", code=1)
    assert cells(done, "cached", pin="laid") == {"test_a.py::test_ok": (True,)}
    assert cells(done, "verdict", pin="tree") == {"test_a.py::test_ok": ("regressed",)}


def test_the_pin_s_modules_are_imported_once_and_the_repository_s_never_by_a_server(
    project, repo, index, tmp_path
):
    log = tmp_path / "imports"
    note = f"open({str(log)!r}, 'a').write(__name__ + ' ')\n"
    burn = "from time import process_time as now\nend = now() + 0.2\nwhile now() < end: pass\n"
    publish(index, "heavy", "1.0", {"heavy.py": note + burn})
    tests = "import heavy, pytest\n@pytest.mark.parametrize('n', range(4))\ndef test_n(n): pass\n"
    commit(repo, {"tests/test_a.py": note + tests}, "v20.0.0")
    configure(project, repo, 'paths = ["tests"]\nwith = ["heavy"]')
    project.harness("run", "-n1", code=0)

    # Once to list the file; then once by a server, or by each test.
    assert sorted(log.read_text().split()) == ["heavy"] * 2 + ["test_a"] * 5


def test_known_failures_and_the_cache_work_beside_other_suites(project, repo):
    spoil = "def test_spoils():\n    open(__file__ + '.txt', 'a').write('!')\n    assert False\n"
    commit(repo, {"tests/test_a.py": PASSES + spoil, "tests/test_a.py.txt": "data"}, "v20.0.0")
    configure(project, repo, top='suites = ["suites"]\nflows = ["aten"]')
    done = project.harness("run", "-n1", code=1)
    assert len(done.cell("tests/test_a.py::test_spoils")["attempts"]) == 3
    assert done.cell("add")["flow"] == "aten"

    project.harness("accept", code=0)
    done = project.harness("run", "-n1", "--suite", "tests:own", code=0)
    assert cells(done, "cached")["test_a.py::test_ok"] == (True,)
    assert done.cell("tests/test_a.py::test_spoils")["known"]
    (data,) = Path(project.variables["HARNESS_CACHE"]).glob("checkouts/*/*/tests/*.txt")
    assert data.read_text() == "data!!"  # The first run's three marks are gone.
    # The known failure of a test that is left out has not gone stale.
    assert len(project.harness("run", "-n1", "--flow", "aten", code=0).record["results"]) == 3


def test_repro_stops_in_the_failing_test(project, repo):
    commit(repo, {"tests/test_a.py": "def test_no():\n    n = 6\n    assert not n\n"}, "v20.0.0")
    configure(project, repo)
    case = "own::tests/test_a.py::test_no"
    process = project.start("repro", case, "--pin", "old", "--pdb", stdin=subprocess.PIPE)
    out, err = process.communicate("p n * 1111\nq\n", timeout=600)
    assert process.returncode == 1, out + err
    assert "6666" in out
    assert "run: AssertionError" in out + err


def test_excluded_tests_run_on_request_but_never_those_that_args_leave_out(project, repo):
    marked = """
        import pytest
        def test_plain(): pass
        @pytest.mark.slow
        def test_slow(): pass
        def test_listed(): assert False
        def test_hooked(): pass
        @pytest.mark.slow
        def test_network(): pass
    """
    conftest = """
        collect_ignore = ["test_by_conftest.py"]
        def pytest_collection_modifyitems(items):
            items[:] = [item for item in items if item.name != "test_hooked"]
    """
    options = "--ignore=tests/old --ignore tests/test_named.py --ignore-glob=*_arm.py -m 'not slow'"
    others = ("old/test_b", "old/test_mine", "test_named", "test_arm", "test_by_conftest")
    files = {
        "pytest.ini": f"[pytest]\naddopts = {options} --deselect tests/test_a.py::test_listed\n",
        "tests/conftest.py": conftest,
        "tests/test_a.py": marked,
        **{f"tests/{name}.py": PASSES for name in (*others, "build/test_built")},
    }
    commit(repo, files, "v20.0.0")
    table = 'args = ["-k", "not network", "--ignore=tests/old/test_mine.py", {}]\npaths = [{}]'
    configure(project, repo, table.format("", '"tests"'))
    assert project.harness("list", code=0).out.split() == ["own::tests/test_a.py::test_plain"]
    configure(project, repo, table.format("", '"tests/test_named.py"'))
    assert cells(project.harness("run", code=0), "excluded") == {
        "test_named.py::test_ok": ("--ignore=tests/test_named.py",)
    }

    configure(project, repo, table.format('"--run-excluded"', '"tests"'))
    done = project.harness("run", "-n1", "--retries=0", code=1)
    assert cells(done, "outcome", "excluded") == {
        "test_a.py::test_plain": ("passed", None),
        "test_a.py::test_slow": ("passed", "-m 'not slow'"),
        "test_a.py::test_listed": ("failed", "--deselect=tests/test_a.py::test_listed"),
        "test_a.py::test_hooked": ("passed", "a hook deselects it"),
        "old/test_b.py::test_ok": ("passed", "--ignore=tests/old"),
        "test_named.py::test_ok": ("passed", "--ignore=tests/test_named.py"),
        "test_arm.py::test_ok": ("passed", "--ignore-glob=*_arm.py"),
        "test_by_conftest.py::test_ok": (
            "passed",
            "a conftest.py ignores tests/test_by_conftest.py",
        ),
    }
    rules = {rule for (rule,) in cells(done, "excluded").values() if rule}
    noted = {note.partition("(1 passed): ")[2] for note in done.record["notes"]}
    assert noted == rules - {"--deselect=tests/test_a.py::test_listed"}


@pytest.mark.parametrize(
    ("outcomes", "noted"),
    [
        (["passed", "passed"], True),
        (["passed", "skipped"], True),
        (["passed", "failed"], False),
        (["passed", "flaky"], False),
        (["skipped", "skipped"], False),
        (["passed"], False),  # The other was not selected.
    ],
)
def test_an_exclusion_is_needless_only_if_all_under_it_ran_well(outcomes, noted):
    suite = RepoSuite(Path(), Path(), label="own", tests=RepoTests("torch", ("t",)))
    cases = ["t/a.py::x", "t/b.py::y"]
    found = Collection(suite, Checkout(Path()), 0, cases=cases, exclusions={"t": "--ignore=t"})
    results = [result(o, case=f"own::{c}") for o, c in zip(outcomes, cases, strict=False)]
    assert ["--ignore=t" in note for note in needless("a", [found], results)] == [True] * noted
    assert needless("another pin", [found], results) == []


def test_tests_that_cannot_be_had_are_never_a_pass(project, repo):
    commit(repo, {"tests/test_a.py": PASSES}, "v20.0.0")
    commit(repo, {"conftest.py": "import nowhere"}, "v20.1.0")
    configure(project, repo)
    done = project.harness("bump", "executorch=20.1.0", "-n1", code=1)
    assert (
        "No module named 'nowhere'" in done.cell("tests/test_a.py::test_ok", "candidate")["message"]
    )
    done = project.harness("bump", "executorch=20.2.0", "-n1", code=3)
    assert "the tag v20.2.0" in done.cell("tests/test_a.py::test_ok", "candidate")["message"]
    configure(project, repo, 'paths = ["tests"]\nargs = ["--no-such-option"]')
    assert "--no-such-option" in project.harness("list", code=1).err
    configure(project, repo, 'paths = ["tests"]\nargs = ["-k", "nothing"]')
    assert "tests.own selects no test" in project.harness("run", code=2).err


@pytest.mark.parametrize(
    ("top", "options", "suites", "flows"),
    [
        ("", {}, ["own"], ("pytest",)),
        ('suites = ["suites"]\nflows = ["aten"]', {}, ["cases", "own"], ("aten", "pytest")),
        ('suites = ["suites"]', {"suites": ("tests:own",)}, ["own"], ("pytest",)),
        ('suites = ["suites"]', {"flows": ("pytest",)}, ["own"], ("pytest",)),
        ('suites = ["suites"]', {"flows": ("aten",)}, ["cases"], ("aten",)),
        ("", {"suites": ("builtin:regressions",), "flows": ("aten",)}, ["regressions"], ("aten",)),
    ],
)
def test_what_runs(project, repo, top, options, suites, flows):
    configure(project, repo, top=top)
    session = select(load_project(project.folder / "pins.toml"), Options(**options))
    lowering = tuple(f for f in session.flows if f not in ("shipped", "own"))  # Any may have them.
    assert ([suite.name for suite in session.suites], lowering) == (suites, flows)
    assert ("own" in session.other_suites) == ("own" not in suites)


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        ("", {}, "tests.own has no paths"),
        ("paths = []", {}, "tests.own.paths is empty"),
        ('paths = ["a/../../b"]', {}, "write a path inside the repository"),
        ('paths = ["/a"]', {}, "write a path inside the repository"),
        ('paths = ["a.py::test"]', {}, "name a file or a folder"),
        ('path = ["a"]', {}, "did you mean 'paths'"),
        ('paths = ["a"]\nargs = "-k x"', {}, "tests.own.args must be a list"),
        ('paths = ["a"]\n[tests.b]\nrepo = "vision"\npaths = ["a"]', {}, "unknown repository"),
        ('paths = ["a"]', {"suites": ("tests:owm",)}, "did you mean 'own'"),
        ('paths = ["a"]', {"flows": ("aten",)}, "--flow aten leaves nothing to run"),
        (
            'paths = ["a"]\n[tests.regressions]\nrepo = "torch"\npaths = ["a"]',
            {"suites": ("builtin:regressions", "tests:regressions")},
            "the same ids",
        ),
    ],
)
def test_bad_input_says_where_and_what(project, repo, table, options, said):
    configure(project, repo, table)
    with pytest.raises(InputError, match=said):
        select(load_project(project.folder / "pins.toml"), Options(**options))
