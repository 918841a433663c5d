"""The copies of torch headers that a bump lists."""

import shutil

import pytest
from standin_index import package_files, publish, repository_files
from support import Repository

from harness.diagnose.bump.headers import COPIES, stale_headers

SAME, CHANGED, GONE = "c10/util/same.h", "torch/headeronly/changed.h", "c10/util/gone.h"
COPIED = {f"{COPIES}/{name}": "int a;\n" for name in (SAME, CHANGED, GONE, "c10/BUCK")}
STALE = [f"{COPIES}/{GONE}", f"{COPIES}/{CHANGED}"]
ADD = ("-k", "cases::add", "-n", 1)


def test_a_copy_may_have_other_line_ends_and_its_original_may_be_wrapped():
    copies = {SAME: b"int a;\r\nint b;\r\n", CHANGED: b"int a;\nint b;\n", GONE: b""}
    originals = {SAME: b"#if A\nint a;\nint b;\n#endif\n", CHANGED: b"int a;\nint c;\nint b;\n"}
    assert stale_headers(copies, originals) == (STALE, STALE[:1])


@pytest.fixture
def repo(project, index, tmp_path):
    """torch 11.0.0 has outgrown the copies. Only executorch 21.0.0 ships them in its wheel."""
    own = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = own.as_uri()
    headers = {f"torch/include/{SAME}": "int a;\n", f"torch/include/{CHANGED}": "long a;\n"}
    publish(own, "torch", "11.0.0", package_files("torch", "11.0.0") | headers)
    shipped = {f"executorch/include/executorch/{path}": text for path, text in COPIED.items()}
    publish(own, "executorch", "21.0.0", package_files("executorch", "21.0.0") | shipped)
    repo = Repository(project.folder / "executorch")
    repo.commit(repository_files("executorch") | COPIED)
    repo.git("tag", "v20.0.0")
    return repo


def test_a_wheels_own_copies_are_listed_and_do_not_block(project, repo):
    project.pins(old=("10.0.0", "21.0.0"))
    done = project.harness("bump", "torch=11.0.0", *ADD, "--markdown", "out.md", code=0)
    assert done.record["bump"]["headers"] == STALE
    for report in (done.out, project.read("out.md")):
        assert "refresh 2 copied torch headers" in report
        assert f"{GONE} (gone from torch)" in report


def test_other_copies_come_from_the_clone_or_the_work_tree(project, repo):
    top = 'suites = ["suites"]\nflows = ["portable"]\n[repos]\nexecutorch = "executorch"'
    tree = '{ path = "executorch", binaries = "21.0.0" }'
    project.pins(top, old=("10.0.0", "20.0.0"), tree=("10.0.0", tree))
    (repo.folder / COPIES / CHANGED).write_text("long a;\n")

    assert project.harness("bump", "torch=11.0.0", *ADD, code=0).record["bump"]["headers"] == STALE
    done = project.harness("bump", "torch=11.0.0", "--from", "tree", *ADD, code=0)
    assert done.record["bump"]["headers"] == STALE[:1]

    done = project.harness("bump", "torch=10.1.0", *ADD, code=0)
    assert done.record["bump"]["headers"] == []
    assert "were not checked: torch 10.1.0 has no headers" in done.out
