"""A bump that would test nothing new does not land."""

import shutil
import sys

import pytest
from standin_index import package_files, publish, repository_files
from support import Repository

from harness.envs.native_files import is_native

TOP = 'suites = ["suites"]\nflows = ["portable"]\n'
KERNEL = "kernels/portable/cpu/op_add.cpp"


@pytest.fixture
def repository(project):
    """The repository of the pin's executorch wheel, with the wheel's tag."""
    repository = Repository(project.folder / "executorch")
    repository.commit({**repository_files("executorch"), KERNEL: "1", ".gitignore": "out"})
    repository.git("tag", "v20.0.0")
    return repository


def untested(done):
    return done.record["bump"]["same_code"], done.record["bump"]["native_untested"]


def test_a_commit_that_changes_native_code_alone_is_no_verdict(project, repository):
    repository.commit({KERNEL: "2", "exir/tests/test_add.py": "", "README.md": ""})
    pins = project.pins(TOP + 'repos.executorch = "executorch"', old=("10.0.0", "20.0.0"))
    before = pins.read_text()
    done = project.harness("bump", "executorch=main", "-k", "add", "--write", code=3)
    assert untested(done) == (True, 1)
    assert pins.read_text() == before


def test_a_work_tree_is_judged_by_its_own_history_and_edits(project, repository):
    arguments = ("bump", "executorch=./executorch", "-k", "add")
    project.write("executorch/README.md", "Nothing that runs.")
    project.write("executorch/out/ignored.cpp", "")
    assert untested(project.harness(*arguments, code=0)) == (False, 0)

    project.write(f"executorch/{KERNEL}", "2")
    project.write("executorch/runtime/core/new.h", "")
    assert untested(project.harness(*arguments, code=3)) == (True, 2)

    repository.commit(repository_files("executorch", REMOVES_GUARD=True))
    done = project.harness(*arguments, code=0)
    assert untested(done) == (False, 2)
    assert "2 native files changed but went untested" in done.record["verdict_details"]


def test_a_folder_without_history_that_has_the_wheels_python_is_no_verdict(project, repository):
    shutil.rmtree(repository.folder / ".git")
    done = project.harness("bump", "executorch=./executorch", "-k", "add", code=3)
    assert untested(done) == (True, 0)
    assert "could not be counted" in done.out


@pytest.mark.parametrize(
    ("package", "path", "expected"),
    [
        ("executorch", "kernels/optimized/optimized.yaml", True),
        ("executorch", "backends/xnnpack/third-party/XNNPACK", True),
        ("executorch", "extension/pybindings/portable_lib.py", True),
        ("executorch", "schema/program.fbs", True),
        ("executorch", "kernels/test/op_add_test.cpp", False),
        ("executorch", "exir/emit/_emitter.py", False),
        ("executorch", "third-party/README.md", False),
        ("torch", "aten/src/ATen/native/native_functions.yaml", True),
        ("torch", "torch/export/__init__.py", False),
    ],
)
def test_which_files_only_a_build_would_test(package, path, expected):
    assert is_native(package, path) == expected


def test_latest_names_the_release_that_the_pins_python_cannot_take(project, index, tmp_path):
    ours = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = ours.as_uri()
    minor = sys.version_info.minor
    newer = f"cp3{minor + 1}-cp3{minor + 1}-manylinux_2_28_x86_64"
    publish(ours, "torch", "10.4.0", package_files("torch", "10.4.0"), tag=newer)
    why = f"torch 10.4.0 has no wheel for Python 3.{minor}"

    project.pins(old=("10.3.0", "20.4.0"))
    assert why in project.harness("bump", "torch=latest", code=3).err
    project.harness("bump", "torch=10.3.0", "-k", "add", code=0)

    project.pins(old=("10.2.0", "20.1.0"))
    assert f"took 10.3.0, because {why}" in project.harness("bump", "torch=latest", "-k", "add").out
