"""`{ git = "...", build = true }` on a small repository with a C extension and a submodule."""

import re
import shutil
from pathlib import Path

import pytest
import standin_index
from standin_index import package_files, publish, repository_files
from support import Repository

from harness.errors import InputError
from harness.pins.model import Build, Commit
from harness.pins.sources import parse_source, source_to_toml
from harness.tables import Value

BUILT = '{ git = "%s", build = true }'
# A backend of its own, so that the build needs nothing but the stand-ins' index.
PYPROJECT = """
[build-system]
requires = ["extra"]
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """
import os, pathlib, subprocess, sysconfig
import extra, torch.version
from standin_index import write_wheel

def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    assert pathlib.Path.cwd().name == "executorch"
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    with open(os.environ["BUILDS"], "a") as builds:
        print(commit, torch.version.__version__, file=builds)
    print("compiling with", os.environ["SOME_TOKEN"], flush=True)
    headers = ["-I", sysconfig.get_paths()["include"], "-I", "third-party/offset"]
    subprocess.run(["cc", "-shared", "-fPIC", *headers, "kernel.c", "-o", "k.so"], check=True)
    contents = {f"executorch/{p}": p.read_text() for p in pathlib.Path().glob("*/**/*.py")}
    contents["executorch/_kernel.so"] = pathlib.Path("k.so").read_bytes()
    contents["executorch/version.py"] = f"__version__ = '22.0.0a0'\\ngit_version = {commit!r}\\n"
    return write_wheel(pathlib.Path(wheel_directory), "executorch", "22.0.0a0", contents).name
"""
KERNEL = """
#include <Python.h>
#include "offset.h"
static PyObject *run(PyObject *self, PyObject *x) {
    return PyFloat_FromDouble(PyFloat_AsDouble(x) + OFFSET);
}
static PyMethodDef methods[] = {{"run", run, METH_O, NULL}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "_kernel", NULL, -1, methods};
PyMODINIT_FUNC PyInit__kernel(void) { return PyModule_Create(&module); }
"""
BINDING = """
from executorch import _kernel

def execute(module, inputs):
    return [_kernel.run(module.forward(*inputs))]
"""
ADD = ("-k", "cases::add", "-n", "1")


@pytest.fixture
def repo(project, tmp_path):
    """Its kernel adds the submodule's OFFSET to every output, and that starts at 0."""
    Repository(tmp_path / "torch")
    Repository(tmp_path / "offset").commit({"offset.h": "#define OFFSET 0\n"})
    repo = Repository(tmp_path / "the repo é")
    repo.git(
        "-c", "protocol.file.allow=always", "submodule", "add", "../offset", "third-party/offset"
    )
    repo.commit(
        {
            **repository_files("executorch"),
            "extension/pybindings/portable_lib.py": BINDING,
            "pyproject.toml": PYPROJECT,
            "backend.py": BACKEND,
            "standin_index.py": Path(standin_index.__file__).read_text(),
            "kernel.c": KERNEL,
        }
    )
    project.variables |= {"BUILDS": str(tmp_path / "builds"), "SOME_TOKEN": "not-for-logs"}
    return repo


def pin(project, source, location="../the repo é"):
    top = 'suites = ["suites"]\nflows = ["portable"]\n'
    top += f'[repos]\nexecutorch = "{location}"\ntorch = "../torch"'
    project.pins(top, old=("10.1.0", source))


def builds(project):
    return Path(project.variables["BUILDS"]).read_text().splitlines()


def test_a_change_in_a_submodule_is_built_once_and_bisected(project, repo, index, tmp_path):
    good = repo.git("rev-parse", "HEAD")
    submodule = repo.folder / "third-party/offset"
    (tmp_path / "offset/offset.h").write_text("#define OFFSET 1\n")
    repo.git("-C", tmp_path / "offset", "commit", "-am", "Move the offset")
    repo.git("-C", submodule, "pull", "--ff-only")
    guilty = repo.commit({}, "Update the submodule")
    own = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = own.as_uri()
    for version, commit in {"21.0.0": good, "21.1.0": guilty}.items():
        contents = package_files("executorch", version, commit, ADDS_RIGHT=commit == good)
        publish(own, "executorch", version, contents)
    pin(project, BUILT % good)

    done = project.harness("run", *ADD, code=0)
    assert done.record["pins"]["old"]["overlays"]["executorch"]["commit"] == good
    assert done.record["pins"]["old"]["wheel_commits"]["executorch"] == good
    log = Path(re.search(r"the build's log is (.*)", done.err)[1]).read_text()
    assert "compiling with ***" in log

    done = project.harness("bump", "executorch=main", *ADD, "--retries", 0, code=1)
    assert done.cell("add", "candidate")["stage"] == "compare"

    pin(project, "21.0.0")
    done = project.harness("bisect", "executorch", "21.0.0", "21.1.0", "--build", *ADD, code=0)
    assert (done.record["first_changed"], done.record["native"]) == (guilty, True)
    assert done.record["commits"][0]["files"] == ["third-party/offset"]
    assert builds(project) == [f"{good} 10.1.0", f"{guilty} 10.1.0"]
    assert repo.git("status", "--porcelain") == ""


def test_a_failed_build_keeps_its_log_and_a_patch_mends_it(project, repo):
    repo.commit({"kernel.c": KERNEL.replace("+ OFFSET", "+ UNDECLARED")})
    repo.git("config", "uploadpack.allowFilter", "true")
    pin(project, BUILT % "main", repo.folder.as_uri())  # A URL is cloned without file contents.

    error = project.harness("run", *ADD, code=3).record["pins"]["old"]["error"]
    assert "UNDECLARED" in Path(re.search(r"did not build; the log is (.*)", error)[1]).read_text()

    project.write("fix.diff", "").write_text(repo.git("diff", "HEAD", "HEAD^") + "\n")
    pin(project, '{ git = "main", build = true, patches = ["fix.diff"] }', repo.folder.as_uri())
    project.harness("lock", code=0)
    project.harness("run", *ADD, code=0)
    assert len(builds(project)) == 2


def test_the_source_is_read_and_written_back(tmp_path):
    def parse(**table):
        return parse_source("torch", Value(table, tmp_path / "pins.toml", "torch"))

    assert parse(git="main", build=True) == Commit("main", Build())
    written = source_to_toml("torch", Commit("main", Build()), tmp_path)
    assert written == {"git": "main", "build": True}
    settings = {"env": {"B": 4, "A": ""}, "submodules": ["./a/b/"], "command": ["make", "wheel"]}
    source = parse(git="main", build=settings)
    assert source.binaries == Build((("A", ""), ("B", "4")), ("a/b",), ("make", "wheel"))
    assert parse(**source_to_toml("torch", source, tmp_path)) == source
    none = parse(git="main", build={"submodules": []})
    assert source_to_toml("torch", none, tmp_path)["build"] == {"submodules": []}
    for table, said in [
        ({"git": "main", "build": True, "binaries": "2.6.0"}, "does not go with build"),
        ({"git": "main", "build": False}, "needs binaries"),
        ({"git": "main", "build": "yes"}, "true or false"),
        ({"git": "main", "build": {"envs": {}}}, "did you mean 'env'"),
        ({"git": "main", "build": {"env": {"A=B": "1"}}}, "not the name of a variable"),
        (
            {"git": "main", "build": {"env": {"A": True}}},
            "build.env.A is True; it must be a string",
        ),
        ({"git": "main", "build": {"env": {"HARNESS_WHEEL_DIR": "."}}}, "set by the harness"),
        ({"git": "main", "build": {"submodules": ["../a"]}}, "a path in the repository"),
        ({"git": "main", "build": {"command": []}}, "command is empty"),
        ({"path": ".", "build": True}, "does not go with path"),
    ]:
        with pytest.raises(InputError, match=said):
            parse(**table)
