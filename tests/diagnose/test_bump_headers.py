"""The copies of torch headers that a bump lists."""

import shutil

import pytest
from standin_index import package_files, publish, repository_files
from support import Repository

from harness.diagnose.bump.headers import COPIES, stale_headers

SAME, CHANGED, GONE = "c10/util/same.h", "torch/headeronly/changed.h", "c10/util/gone.h"
COPIED = {f"{COPIES}/{name}": "int a;\n" for name in (SAME, CHANGED, GONE, "c10/BUCK")}
STALE = [f"{COPIES}/{GONE}", f"{COPIES}/{CHANGED}"]
UNTOUCHED = "c10/util/long_stale.h"
ADD = ("-k", "cases::add", "-n", 1)


def test_a_copy_may_have_other_line_ends_and_its_original_may_be_wrapped():
    copies = {SAME: b"int a;\r\nint b;\r\n", CHANGED: b"int a;\nint b;\n", GONE: b""}
    originals = {SAME: b"#if A\nint a;\nint b;\n#endif\n", CHANGED: b"int a;\nint c;\nint b;\n"}
    assert stale_headers(copies, originals) == (STALE, STALE[:1])


TOP = 'suites = ["suites"]\nflows = ["portable"]'
TREE = '{ path = "executorch", binaries = "21.0.0" }'
OLD = {SAME: "int a;\n", CHANGED: "int a;\n", GONE: "int a;\n", UNTOUCHED: "char a;\n"}


@pytest.fixture
def repo(project, index, tmp_path):
    """torch 11.1.0 changes one header of 11.0.0 and drops one. Another copy was stale before."""
    own = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = own.as_uri()
    new = {SAME: "int a;\n", CHANGED: "long a;\n", UNTOUCHED: "char a;\n"}
    for version, headers in (("11.0.0", OLD), ("11.1.0", new)):
        included = {f"torch/include/{name}": text for name, text in headers.items()}
        publish(own, "torch", version, package_files("torch", version) | included)
    shipped = {f"executorch/include/executorch/{path}": text for path, text in COPIED.items()}
    publish(own, "executorch", "21.0.0", package_files("executorch", "21.0.0") | shipped)
    repo = Repository(project.folder / "executorch")
    repo.commit(repository_files("executorch") | COPIED | {f"{COPIES}/{UNTOUCHED}": "int a;\n"})
    project.pins(TOP, old=("11.0.0", TREE))
    return repo


def test_a_release_of_executorch_has_no_headers_to_refresh(project, repo):
    project.pins(old=("11.0.0", "21.0.0"))
    done = project.harness("bump", "torch=11.1.0", *ADD, code=0)
    assert done.record["bump"]["headers"] == [] and "header" not in done.out


def test_the_copies_that_this_bump_made_stale_are_listed_and_do_not_block(project, repo):
    done = project.harness("bump", "torch=11.1.0", *ADD, "--markdown", "out.md", code=0)
    assert done.record["bump"]["headers"] == STALE
    for report in (done.out, project.read("out.md")):
        assert "refresh 2 copied torch headers" in report
        assert f"{GONE} (gone from torch)" in report.replace("`", "")

    (repo.folder / COPIES / CHANGED).write_text("long a;\n")
    done = project.harness("bump", "torch=11.1.0", *ADD, code=0)
    assert done.record["bump"]["headers"] == STALE[:1]

    done = project.harness("bump", "torch=10.1.0", *ADD, code=0)
    assert done.record["bump"]["headers"] == []
    assert "were not checked: torch 10.1.0 has no headers" in done.out


@pytest.mark.parametrize("tagged", [True, False])
def test_a_torch_work_tree_answers_only_for_the_headers_that_it_touched(project, repo, tagged):
    torch = Repository(project.folder / "pytorch")
    torch.commit(repository_files("torch") | {CHANGED: OLD[CHANGED]})
    if tagged:
        torch.git("tag", "v11.0.0")
    torch.commit({"torch/mine.py": "", CHANGED: "long a;\n"})
    done = project.harness("bump", "torch=./pytorch", *ADD)
    assert (done.record["bump"]["headers"], done.record["bump"]["headers_gone"]) == (STALE[1:], [])
