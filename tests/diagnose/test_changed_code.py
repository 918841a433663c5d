"""What a bump says of a change to the code: what ran, what did not, and what would reach it."""

import json
import sys

import pytest
from ssh_server import SshServer
from standin_index import package_files, repository_files, write_wheel
from support import Repository, result
from test_repo_tests import pytest_on_the_index  # noqa: F401

from harness.engine.jobs import Attempted
from harness.engine.watch import watch_for
from harness.envs.code_change import CodeChange, Versions, describe
from harness.plan.cells import Cell
from harness.probe.protocol import Ran
from harness.results.record import CellId

TOP = 'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "tree"\n'
EXIR, PASSES, IDLE = "exir/__init__.py", "exir/passes.py", "backends/xnnpack/idle.py"
HOOK = "def to_edge(program):\n"
FILES = {
    **repository_files("executorch"),
    PASSES: """\
import pathlib

LIMIT = 1

def visit(ops):
    if "mul" in ops:
        return on_mul()
    if "div" in ops:
        return 0
    return pathlib.Path(__file__).with_name("used.yaml").read_text()

def on_mul():
    return 0

def unused():
    return LIMIT
""",
    IDLE: "def idle():\n    return 0\n\ndef other():\n    return 0\n",
    "exir/used.yaml": "1",
    "backends/unused.yaml": "1",
    "backends/xnnpack/test/test_idle.py": """\
from executorch.backends.xnnpack.idle import idle, other

def test_idle():
    assert idle() < 5

def test_old_name():
    pass

def test_needs_a_device():
    other()
    import device_sdk
""",
    "exir/tests/test_far.py": "def test_far():\n    pass\n",
}
FILES[EXIR] = FILES[EXIR].replace(
    HOOK, f"from executorch.exir import passes\n{HOOK}    passes.visit(program.ops)\n"
)


class Change:
    """A work tree whose commit `main` has `FILES`, in a project."""

    def __init__(self, project):
        self.project, self.repository = project, Repository(project.folder / "tree")
        self.repository.commit(FILES)

    def edit(self, file, old, new):
        text = self.project.read(f"tree/{file}")
        assert old in text
        (self.repository.folder / file).write_text(text.replace(old, new))

    def bump(self, *arguments, code):
        command = ("bump", "executorch=./tree", "--against=main", "--workers=1")
        return self.project.harness(*command, *arguments, code=code)


@pytest.fixture
def change(project, tmp_path_factory):
    project.variables["HARNESS_CACHE"] = str(tmp_path_factory.getbasetemp() / "changes' cache")
    project.pins(TOP, old=("10.0.0", "20.0.0"))
    return Change(project)


def ran(done):
    return {code["function"]: code["ran"] for code in done.record["bump"]["changed_code"]}


def test_comments_and_documents_land_with_nothing_run_and_a_syntax_error_does_not(change):
    change.edit(PASSES, "def on_mul():", 'def on_mul( ):  # Why.\n    """What."""')
    change.project.write("tree/README.md", "More.")
    change.project.write("tree/.github/workflows/pull.yml", "on: push")
    done = change.bump("--html=report.html", "--junit=junit.xml", "--markdown=report.md", code=0)
    assert done.record["results"] == [] and "importing torch" not in done.err
    assert "only comments, documents or CI files" in change.project.read("report.md")

    change.edit(IDLE, "def other():", "def other(:")
    assert f"syntax error in {IDLE}, line 4" in change.bump(code=1).record["headline"]


def test_strays_the_projects_own_files_and_a_link_to_the_same_code_are_no_change(change):
    tree = change.repository.folder
    change.repository.commit({"exir/sub/passes.py": FILES[PASSES], "suites/own.py": "A = 1"})
    change.project.write("tree/pins.toml", change.project.read("pins.toml").replace("tree", "."))
    change.project.write("tree/report.html", "<p>")
    change.project.write("tree/suites/example.py", "def new(): pass")
    change.edit("suites/own.py", "1", "2")
    (tree / "exir/sub/passes.py").unlink()
    (tree / "exir/sub/passes.py").symlink_to("../passes.py")
    assert change.bump("--pins=tree/pins.toml", code=0).record["bump"]["cosmetic"]


def test_data_files_that_come_and_go_and_a_link_to_other_code(change):
    tree = change.repository.folder
    change.edit(PASSES, "used.yaml", "used.json")
    (tree / "exir/used.yaml").rename(tree / "exir/used.json")
    (tree / IDLE).unlink()
    (tree / IDLE).symlink_to("../../exir/tests/test_far.py")
    bump = change.bump("-k", "add", code=0).record["bump"]
    kinds = {file["file"]: file["kind"] for file in bump["changed_files"]}
    assert kinds["exir/used.json"] == kinds["exir/used.yaml"] == "data or schema"


def test_comments_do_not_excuse_another_move(change):
    change.project.write("tree/README.md", "More.")
    assert change.bump("torch=10.2.0", "-k", "convert", code=1).record["causes"]


def test_what_ran_is_exact_for_lines_files_cached_results_and_the_budget(change):
    change.edit(PASSES, "return 0", "return 1")
    change.edit(PASSES, "LIMIT = 1", "LIMIT = 2")
    change.edit(PASSES, "return pathlib", "return '' + pathlib")
    for file in ("exir/used.yaml", "backends/unused.yaml"):
        change.edit(file, "1", "2")
    done = change.bump("--flow=portable", "--html=report.html", "--markdown=report.md", code=0)
    assert ran(done) == {"<module>": False, "visit": True, "on_mul": True}
    assert done.record["bump"]["changed_code"][1] == {
        "package": "executorch",
        "file": PASSES,
        "function": "visit",
        "ran": True,
        "unreached_lines": [[9, 9]],
    }
    used = {file["file"]: file["used"] for file in done.record["bump"]["changed_files"]}
    assert used == {"exir/used.yaml": True, "backends/unused.yaml": False}
    for report in (done.out, *map(change.project.read, ["report.md", "report.html"])):
        assert "exir/passes.py:9" in report and "backends/unused.yaml" in report

    change.project.pins(TOP + "[budgets]\nunreached = 1", old=("10.0.0", "20.0.0"))
    done = change.bump("-k", "add", code=3)
    assert done.cell("add", "candidate")["cached"] and not ran(done)["on_mul"]
    assert "2 changed functions did not run, over the budget of 1" in done.record["headline"]


def test_a_cached_result_that_skipped_what_another_saw_is_not_taken_at_its_word(change):
    change.project.suite(
        """
        @case
        def first(): return Example(Ops("mul"), (1.0,))
        @case
        def second(): return Example(Ops("mul"), (1.0,))
        """
    )
    change.edit(PASSES, "def on_mul():", "def on_mul(unused=0):")
    for selection in ("first or second", "first", "second"):
        assert ran(change.bump("-k", selection, code=0)) == {"on_mul": True}


def test_a_pack_vouches_for_nothing_unless_all_its_members_are_evidence():
    watch = watch_for("new", CodeChange([], [], alone=True))
    cells = {id_: Cell(id_, None, None) for id_ in (CellId("new", f"s::{n}", "aten") for n in "ab")}
    report = Ran(watch.key, ran="2", unwatched="4", members=["a", "b"])
    watch.enter(cells, {cell: [Attempted(result(), ran=[report])] for cell in cells})
    first, second = cells.values()
    assert watch.outcome(cells) == (2, [(first, 4), (second, 4)])
    assert watch.outcome([first.id]) == (0, [(first, 6)])


def test_shards_join_what_they_ran(change):
    change.edit(PASSES, "def on_mul():", "def on_mul(unused=0):")
    shards = [change.bump("--flow=portable", f"--shard={n}/2", code=0) for n in (1, 2)]
    assert sorted(ran(shard)["on_mul"] for shard in shards) == [False, True]
    names = [change.project.write(f"{n}.json", json.dumps(s.record)) for n, s in enumerate(shards)]
    for order in (names, names[::-1]):
        assert ran(change.project.harness("merge", *order, code=0)) == {"on_mul": True}


def test_a_host_reports_what_it_ran(change, tmp_path):
    change.repository.git("checkout", "--quiet", "-b", "mine")
    change.edit(PASSES, "def on_mul():", "def on_mul(unused=0):")
    change.repository.commit({})
    # A host clones the repository itself, so it needs an address.
    top = TOP.replace('"tree"', json.dumps(change.repository.folder.as_uri()))
    change.project.pins(top, old=("10.0.0", "20.0.0"))
    host = SshServer(tmp_path / "host", **change.project.variables)
    try:
        command = ("bump", "executorch=mine", "--against=main", "-k", "mul", host.option())
        assert ran(change.project.harness(*command, code=0)) == {"on_mul": True}
    finally:
        host.kill()


def test_code_that_no_cell_runs_is_no_verdict_until_the_nearest_tests_pass(change):
    test = "backends/xnnpack/test/test_idle.py"
    change.edit(IDLE, "return 0", "return 1")
    change.edit(EXIR, "import pickle", "import pickle, os")
    done = change.bump("-k", "add", code=3)
    assert f"none of the changed code ran: idle in {IDLE}" in done.record["headline"]
    assert "--flow xnnpack" in done.out and test in done.out

    change.edit(test, "test_old_name", "test_new_name")
    done = change.bump(code=0)
    assert ran(done) == {"idle": True, "other": False, "<module>": True}
    assert done.record["bump"]["added_tests"] == [test]
    assert "pytest" not in done.record["pins"]["candidate"]["packages"]

    change.edit(IDLE, "return 1", "return 5")
    done = change.bump(code=1)
    assert ran(done)["idle"] and done.record["causes"][0]["blame"] == "executorch"
    assert f"python -m pytest {test}::test_idle" in done.out


def test_a_patched_wheel_of_torch_is_a_change_too(change):
    contents = package_files("torch", "10.0.0")
    contents["torch/export.py"] += "\ndef never():\n    pass\n"
    wheel = write_wheel(change.project.folder, "torch", "10.0.0", contents)
    done = change.project.harness("bump", f"torch={wheel}", "-k", "add", code=3)
    assert done.record["bump"]["changed_code"] == [
        {"package": "torch", "file": "torch/export.py", "function": "never", "ran": False}
    ]


@pytest.mark.parametrize(
    ("path", "old", "new", "kind"),
    [
        ("kernels/op.cpp", b"int a; // One.\n", b"/* Two. */\nint a;\n", None),
        ("kernels/op.cpp", b'f("//a");', b'f("//b");', "native code"),
        ("kernels/op.cpp", b"// One.\nint a;", b"// One.\\\nint a;", "native code"),
        ("kernels/op.cpp", b'f("ERROR"); // One.', b'f("ERROR");', None),
        ("kernels/op.cpp", b'u8R"(" // a)"', b'u8R"(" // b)"', "native code"),
        (".ci/scripts/test.py", b"a = 1", b"a = 2", None),
        ("setup.py", b"a = 1", b"a = 1  # Why.", None),
        ("setup.py", b"a = 1", b"a = 2", "build or other file"),
        ("exir/TARGETS", b"1", b"2", "Buck, Bazel or type stub"),
        ("exir/tests/test_a.py", None, b"", "test"),
    ],
)
def test_the_kind_of_a_file_that_is_not_installed(path, old, new, kind):
    changed, cosmetic = describe("executorch", {path: Versions(old, new)}, sys.executable)
    assert ([file.kind for file in changed], cosmetic) == (([kind], []) if kind else ([], [path]))


@pytest.mark.parametrize(
    ("path", "text", "cosmetic"),
    [
        ("CMakeLists.txt", 'set(A "b # c")  # It"s.\n%sset(B)\n', True),
        ("a.cmake", 'set(A "b\n%s")\n', False),
        ("a.cmake", "set(A [=[\n%s]=])\n", False),
        ("a.sh", "#!/bin/sh\n# It's.\necho \"${A}\" 'b'\n%sls\n", True),
        ("a.sh", "%s#!/bin/sh\n", False),
        ("a.sh", "cat <<END\n%sEND\n", False),
        ("a.sh", "ls \\\n%s  -l\n", False),
        ("a.sh", "echo 'a\n%s'\n", False),
        ("a.sh", 'echo "$(echo "a\n%s")"\n', False),
        ("a.yaml", "# It's.\n- op: 'f() -> T'\n%s  kernels: []\n", True),
        ("a.yaml", "a: 1\n%s", True),
        ("a.yaml", "a: |-\n  b\n  %s  c: 1\n", False),
        ("a.yaml", "it's: 'b\n  %s  c: 1'\n", False),
        ("a.yaml", "a: b\n%s  c\n", False),
        ("a.yaml", "a: b\n%s  - c\n", False),
    ],
)
def test_a_line_that_starts_with_a_hash_is_a_comment_only_beyond_doubt(path, text, cosmetic):
    versions = Versions((text % "").encode(), (text % "# Why.\n").encode())
    assert describe("executorch", {path: versions}, sys.executable)[1] == [path] * cosmetic


def test_a_renamed_file_changes_only_the_functions_that_differ():
    text = b"def same(): pass\ndef other(): return 1\n"
    versions = {"a/x.py": Versions(text, None), "b/x.py": Versions(None, text.replace(b"1", b"2"))}
    changed, _ = describe("executorch", versions, sys.executable)
    found = {file.file: [edit.function for edit in file.edits] for file in changed}
    assert found == {"a/x.py": ["<module>"], "b/x.py": ["<module>", "other"]}


def test_under_a_deadline_the_nearest_tests_are_named_or_else_counted_as_cells_are(change):
    change.edit(IDLE, "return 0", "return 1")
    done = change.bump("--minutes=0.0001", code=3)
    assert "runs the nearest tests: backends/xnnpack/test/test_idle.py" in done.out
    done = change.bump("--minutes=5", code=0)
    assert ran(done)["idle"] and "new" not in {r.get("verdict") for r in done.record["results"]}


def test_the_template_of_a_document_is_a_document():
    path = "backends/arm/scripts/docgen/overview.md.in"
    assert describe("executorch", {path: Versions(b"Old.", b"New.")}, sys.executable) == (
        [],
        [path],
    )
