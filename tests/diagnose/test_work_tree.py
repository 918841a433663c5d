"""What a developer does with a checkout of their own: `init`, `bump --against` and `repro`."""

import tomllib
from pathlib import Path

import pytest
from standin_index import package_files, repository_files, write_wheel
from support import Repository

from harness.pins.file import load_project
from harness.pins.model import PinnedBy, Release, WorkTree

BUMP = ("bump", "executorch=./tree", "-k", "convert", "-n", "1")


@pytest.fixture
def tree(project):
    """Its `main` removes the guard, which the pin's wheel does not, and has moved on since."""
    tree = Repository(project.folder / "tree")
    tree.base = tree.commit(repository_files("executorch", REMOVES_GUARD=True))
    tree.commit({"README.md": "Later."})
    tree.git("checkout", "--quiet", "-b", "mine", tree.base)
    return tree


def test_the_baseline_is_the_merge_base_so_only_the_change_is_judged(project, tree):
    project.pins(old=("10.2.0", "20.0.0"))
    project.harness("lock", code=0)
    head = tree.commit(repository_files("executorch"))
    project.write("tree/notes.txt", "Untracked, and of no use to an overlay.")
    done = project.harness(*BUMP, "--against", "main", code=1)
    assert done.cell("convert", "candidate")["verdict"] == "regressed"
    assert done.record["bump"]["moves"]["executorch"] == [
        f"{tree.base[:10]} over 20.0.0",
        f"{head[:10]} (clean work tree) over 20.0.0",
    ]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ([*BUMP, "--against", "mian"], "has no such revision"),
        ([*BUMP, "--against=--all"], "has no such revision"),
        ([*BUMP, "--against", "main", "--write"], "cannot --write"),
        (["bump", "torch=10.1.0", "--against", "main"], "to move to a work tree"),
        (["bump", "executorch=./suites", "--against", "main"], "not the top folder of a git"),
    ],
)
def test_against_refuses_what_has_no_merge_base(project, tree, arguments, said):
    assert said in project.harness(*arguments, code=2).err


def test_a_script_names_the_commit_and_no_path(project, tree):
    head = tree.commit(repository_files("executorch"))
    project.pins(old=("10.2.0", '{ path = "tree", binaries = "20.0.0" }'))
    project.write("tree/exir/new_pass.py", "")
    project.harness("repro", "convert", "--script", "s.py", code=1)
    script = " ".join(project.read("s.py").replace("#", " ").split())
    assert f"checked with executorch {head[:10]} (dirty work tree) over 20.0.0" in script
    assert "installs the wheel of executorch 20.0.0 alone" in script
    assert project.folder.name not in script
    project.harness("repro", "convert", "--script", "s.py", code=1)  # It is known as our own.


@pytest.mark.parametrize(
    ("torch", "wheel", "warns"), [("2.13.0", "1.4.1", False), ("2.99.0", "1.6.0", True)]
)
def test_init_in_a_checkout_pins_that_checkout(project, tree, torch, wheel, warns):
    tree.commit({"torch_pin.py": f'TORCH_VERSION = "{torch}"'})
    done = project.harness("init", "--pins", "tree/ci/pins.toml", code=0)
    assert "harness bump executorch=./tree --against origin/main --pins tree/ci/" in done.out
    assert ("no executorch wheel is known" in done.err) is warns
    (pin,) = load_project(tree.folder / "ci/pins.toml").pins.values()
    assert pin.sources["torch"] == PinnedBy()
    source = pin.sources["executorch"]
    assert isinstance(source, WorkTree)
    assert (source.path.resolve(), source.binaries) == (tree.folder.resolve(), Release(wheel))


def test_init_in_a_checkout_that_pins_no_torch_says_so(project, tree):
    done = project.harness("init", "--pins", "tree/pins.toml", code=0)
    assert "so the pin is a pair of releases" in done.err
    assert tomllib.loads(project.read("tree/pins.toml"))["baseline"] == "stable"


TREE = '{ path = "tree", binaries = "20.0.0" }'
MAIN = '{ git = "main", binaries = "20.0.0" }'
WITH_REPO = 'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "tree"'


@pytest.mark.parametrize(
    ("pinned", "moves"),
    [
        (TREE, ["executorch=./tree"]),
        (TREE, ["executorch=./suites/../tree", "torch=10.1.0"]),
        (TREE, ["executorch=main"]),
        (MAIN, ["executorch=main"]),
        (MAIN, ["executorch=HEAD"]),
        (MAIN, ["executorch=./tree"]),
    ],
)
def test_a_move_to_what_the_pin_follows_is_refused_at_once(project, tree, pinned, moves):
    tree.git("checkout", "--quiet", "main")
    project.pins(WITH_REPO, old=("10.0.0", pinned))
    done = project.harness("bump", *moves, code=3)
    assert "--against" in done.err
    assert not list(Path(project.variables["HARNESS_CACHE"]).glob("environments/*"))


def test_a_branch_is_judged_against_a_revision_or_against_the_lock(project, tree):
    project.pins(WITH_REPO, old=("10.2.0", MAIN))
    project.harness("lock", code=0)
    tree.git("checkout", "--quiet", "main")
    tree.commit(repository_files("executorch"))
    bump = ("bump", "executorch=main", "-k", "convert", "-n1", "--retries=0")
    project.harness(*bump, code=1)
    (project.folder / "pins.lock").unlink()
    project.harness(*bump, "--against", "main~1", code=1)
    assert "has no commit" in project.harness(*bump, "--against", "mian", code=2).err


def test_a_tag_may_be_named_again_and_the_pins_own_wheel_may_not(project, tree):
    tree.git("tag", "v1")
    project.pins(WITH_REPO, old=("10.0.0", MAIN.replace("main", "v1")))
    project.harness("bump", "executorch=git:v1", "-k", "add", "-n1", code=0)
    wheel = write_wheel(project.folder, "executorch", "20.0.0", package_files("executorch"))
    project.pins(old=("10.0.0", f'{{ wheel = "{wheel.name}" }}'))
    assert "--against" in project.harness("bump", f"executorch={wheel}", code=3).err
