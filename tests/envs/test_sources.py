"""Each source of a package, with real git repositories and the stand-in packages."""

import os
import shutil
from pathlib import Path

import pytest
from standin_index import package_files, publish, repository_files, write_wheel
from support import Repository

from harness.envs.builder import Builder
from harness.envs.cache import Cache
from harness.envs.venv import site_packages
from harness.errors import MachineError
from harness.pins.model import Commit, Pin, Release, WorkTree
from harness.progress import Progress

TOP = 'suites = ["suites"]\nflows = ["portable"]\nrepos = { executorch = "et", torch = "pt" }'


def state(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def outcomes(done):
    return {r["pin"]: r["outcome"] for r in done.record["results"]}


def test_commits_patches_and_work_trees_of_both_packages(project):
    executorch = Repository(project.folder / "et")
    executorch.commit(repository_files("executorch"))
    fix = executorch.commit({**repository_files("executorch", REMOVES_GUARD=True), "op.cpp": "x\n"})
    (project.folder / "fix.diff").write_text(
        executorch.git("show") + "\n", "utf-8-sig", newline="\r\n"
    )
    executorch.git("checkout", "HEAD^", "--", "exir")  # An edit that is not committed.
    torch = Repository(project.folder / "pt")
    torch.commit(repository_files("torch"))
    before = state(executorch.folder)

    project.pins(
        TOP,
        before=("10.2.0", '{ git = "main^", binaries = "20.1.0" }'),
        after=("10.2.0", f'{{ git = "{fix[:8]}", binaries = "20.0.0" }}'),
        patched=("10.2.0", '{ git = "HEAD~1", binaries = "20.0.0", patches = ["fix.diff"] }'),
        edited=("10.2.0", '{ path = "et", binaries = "20.1.0" }'),
        torch=('{ git = "main", binaries = "10.2.0" }', "20.0.0"),
        wheels=("10.2.0", "20.0.0"),
    )
    done = project.harness("run", "-k", "convert", "--retries=0", code=1)
    assert outcomes(done) == {
        **dict.fromkeys(["before", "edited", "wheels"], "failed"),
        **dict.fromkeys(["after", "patched", "torch"], "passed"),
    }
    assert f"executorch {fix[:10]} over 20.0.0" in done.out
    assert "does not use these patched files: op.cpp" in done.out
    assert state(executorch.folder) == before

    executorch.git("checkout", "HEAD", "--", "exir")
    project.harness("run", "-k", "convert", "--pin=edited", code=0)


def test_a_wheel_an_index_and_an_interpreter(project, tmp_path):
    wheel = write_wheel(
        project.folder / "dist", "torch", "11.0.0", package_files("torch", "11.0.0")
    )
    nightly = "11.0.0.dev20260101"
    publish(tmp_path / "nightly", "torch", nightly, package_files("torch", nightly))
    project.pins(
        file=(f'{{ wheel = "dist/{wheel.name}" }}', "20.0.0"),
        url=(f'{{ wheel = "{wheel.as_uri()}" }}', "20.0.0"),
        nightly=(
            f'{{ version = "{nightly}", index = "{(tmp_path / "nightly").as_uri()}" }}',
            "20.0.0",
        ),
    )
    done = project.harness("run", "-k", "convert", code=0)
    loaded = [pin["loaded"]["torch"] for pin in done.record["pins"].values()]
    assert loaded == ["11.0.0", "11.0.0", nightly]

    guarding = package_files("torch", "11.0.0", GUARDS_CONVERSIONS=True)
    write_wheel(wheel.parent, "torch", "11.0.0", guarding)
    project.harness("run", "-k", "convert", "--pin=file", "--retries=0", code=1)

    theirs = project.folder / "venv"
    shutil.copytree(Path(done.record["pins"]["nightly"]["paths"]["torch"]).parents[3], theirs, True)
    for bytecode in list(theirs.rglob("__pycache__")):
        shutil.rmtree(bytecode)
    before = state(theirs)
    project.write("pins.toml", 'suites = ["suites"]\n[pins.mine]\ninterpreter = "venv/bin/python"')
    for _ in range(2):
        done = project.harness("run", "-k", "add", "--flow=portable", code=0)
        assert not done.cell("add")["cached"]
    assert done.record["pins"]["mine"]["paths"]["torch"].startswith(str(theirs))
    assert state(theirs) == before


@pytest.fixture
def overlay(project, monkeypatch):
    """Builds a pin with this source of executorch, and gives the installed package's folder."""
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)

    def build(source, repository=None):
        with Cache() as cache:
            builder = Builder({"executorch": repository}, cache, Progress())
            built = builder.build(Pin("p", {"torch": Release("10.0.0"), "executorch": source}))
        return site_packages(built.python.parents[1]) / "executorch"

    return build


WHEEL = Release("20.0.0")


@pytest.mark.parametrize("kind", ["commit", "work tree"])
def test_what_an_overlay_takes_keeps_and_removes(overlay, tmp_path, kind):
    repository = Repository(tmp_path / "et")
    links = repository.folder / "src" / "executorch"
    (links / "kernels").mkdir(parents=True)
    for name in ("exir", "extension", "schema", "kernels/quantized"):
        (links / name).symlink_to(os.path.relpath(repository.folder / name, (links / name).parent))
    (links / "outside").symlink_to(tmp_path)
    (links / "loop").symlink_to("..")
    (tmp_path / "secret.py").write_text("")
    repository.commit(
        {
            "exir/__init__.py": "# ours",
            "extension/pybindings/portable_lib.py": "# ours",
            "kernels/quantized/new.py": "# ours",
            "kernels/unlinked.py": "",
            "schema/program.fbs": "// ours",
        }
    )
    wheel = overlay(WHEEL)
    before = state(wheel)
    source = Commit("main", WHEEL) if kind == "commit" else WorkTree(repository.folder, WHEEL)
    laid = overlay(source, repository.folder)

    ours = {str(path.relative_to(laid)): b"ours" in text for path, text in state(laid).items()}
    assert ours == {
        "exir/__init__.py": True,
        "exir/_serialize/program.fbs": True,
        "schema/program.fbs": True,
        "kernels/quantized/new.py": True,
        "extension/pybindings/portable_lib.py": False,
        "runtime/__init__.py": False,
        "version.py": False,
    }
    assert state(wheel) == before


@pytest.mark.parametrize("through", ["url", "partial clone"])
def test_contents_are_fetched_as_needed(overlay, tmp_path, through):
    remote = Repository(tmp_path / "remote")
    remote.git("config", "uploadpack.allowFilter", "true")
    remote.git("config", "uploadpack.allowAnySHA1InWant", "true")
    first = remote.commit({**repository_files("executorch"), "exir/a.py": "first"})
    location = remote.folder.as_uri()
    if through == "partial clone":
        remote.git("clone", "--bare", "--filter=blob:none", location, tmp_path / "theirs")
        location = tmp_path / "theirs"
        before = state(location)
    assert (overlay(Commit("main", WHEEL), location) / "exir/a.py").read_text() == "first"
    if through == "partial clone":
        assert state(location) == before
        return

    remote.commit({"exir/a.py": "second"})
    assert (overlay(Commit("main", WHEEL), location) / "exir/a.py").read_text() == "second"
    shutil.rmtree(remote.folder)
    assert (overlay(Commit(first, WHEEL), location) / "exir/a.py").read_text() == "first"
    with pytest.raises(MachineError, match="git failed"):
        overlay(Commit("other", WHEEL), location)


@pytest.mark.parametrize("name", ["main", "v1", "deadbeef"])
def test_a_fetch_that_fails_is_exit_3_unless_the_pin_is_locked(project, tmp_path, name):
    remote = Repository(tmp_path / "remote")
    remote.git("config", "uploadpack.allowFilter", "true")
    remote.commit(repository_files("executorch"))
    remote.git("tag", "v1")
    remote.git("branch", "deadbeef")
    top = TOP.replace('"et"', f'"{remote.folder.as_uri()}"')
    project.pins(top, tip=("10.0.0", f'{{ git = "{name}", binaries = "20.0.0" }}'))
    project.harness("lock", code=0)
    project.harness("run", "-k", "add", code=0)
    shutil.rmtree(remote.folder)
    project.harness("run", "-k", "add", code=0)
    (project.folder / "pins.lock").unlink()
    assert f"{name} may have moved" in project.harness("run", "-k", "add", code=3).out


def test_what_git_ignores_is_not_laid_over_the_wheel(build, usual, tmp_path):
    built = ["torch/include/a.h", "torch/bin/tool", "torchgen/packaged/a.yaml", "torch/made.py"]
    wheel = dict.fromkeys([*built, "torch/gone/a.py", "torch/emptied/a.py"], "wheel")
    publish(usual, "torch", "11.0.0", package_files("torch", "11.0.0") | wheel)
    tree = Repository(tmp_path / "pt")
    ignored = "include/\nbin/\npackaged/\nmade.py\nstray.py\n__pycache__/\n"
    tree.commit({**repository_files("torch"), ".gitignore": ignored})
    for name in [*built, "torch/stray.py", "torch/new.py", "torch/gone/__pycache__/a.pyc"]:
        (tree.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (tree.folder / name).write_text("tree")
    (tree.folder / "torch/emptied").mkdir()

    def laid():
        return build(WorkTree(tree.folder, Release("11.0.0")), WHEEL)

    site = site_packages(laid().python.parents[1])
    names = [*wheel, "torch/stray.py", "torch/new.py"]
    found = {name: (site / name).read_text() for name in names if (site / name).exists()}
    assert found == {**dict.fromkeys(built, "wheel"), "torch/new.py": "tree"}
    (tree.folder / "torch/new.py").unlink()
    assert not laid().overlays["torch"].dirty


@pytest.mark.parametrize(
    "name",
    [
        "runtime/__init__.py",
        "kernels/quantized/__init__.py",
        "extension/llm/custom_ops/custom_ops.py",
    ],
)
def test_python_that_binds_native_code_is_the_wheels_and_a_change_to_it_is_untested(project, name):
    tree = Repository(project.folder / "et")
    tree.commit({**repository_files("executorch"), name: "raise TypeError('a newer binding')"})
    project.pins(TOP, tree=("10.0.0", '{ path = "et", binaries = "20.0.0" }'))
    (tree.folder / name).write_text("raise TypeError('another')")
    done = project.harness("bump", "executorch=./et", "--against=HEAD", "-k", "add", code=3)
    assert {result["outcome"] for result in done.record["results"]} == {"passed"}
    assert done.record["bump"]["native_untested"] == 1


def test_what_cannot_be_overlaid_is_named(overlay, tmp_path):
    repository = Repository(tmp_path / "et")
    repository.commit({"README": ""})
    (repository.folder / "plain").mkdir()
    escape = tmp_path / "escape.diff"
    escape.write_text("--- /dev/null\n+++ b/../../x.py\n@@ -0,0 +1 @@\n+x\n")
    for source, location, words in [
        (Commit("main", WHEEL), repository.folder, "not a tree of executorch"),
        (Commit("absent", WHEEL), repository.folder, "has no commit 'absent'"),
        (Commit("main", WHEEL), repository.folder / "plain", "not a git repository"),
        (Commit("main", WHEEL, (escape,)), repository.folder, "escape.diff does not apply"),
        (WorkTree(tmp_path / "absent", WHEEL), None, "there is no folder"),
    ]:
        with pytest.raises(MachineError, match=words):
            overlay(source, location)
