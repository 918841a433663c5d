"""`bump --against` with no package: a project's work tree against its merge base."""

import re
import shlex
import tomllib

import pytest
from apps import ADDS, PAIR, App, pyproject, versions
from ssh_server import SshServer
from standin_index import publish, repository_files
from support import Repository
from test_repo_tests import pytest_on_the_index  # noqa: F401

AGAINST = ("bump", "--against", "main")
NEEDS_OLD_HELPER = f"import helper\nassert helper.VERSION < 3\n{ADDS}"


@pytest.fixture
def app(project, index):
    return App(project, index)


def branch(app):
    """Lock the project, commit it, and start a branch."""
    app.uv("lock")
    app.commit()
    app.repository.git("checkout", "--quiet", "-b", "update")


def release(app, *packages):
    for package in packages:
        for version in (2, 3, 4):
            publish(app.index, package, f"{version}.0", {f"{package}.py": f"VERSION = {version}"})


def blames(done):
    return [cause["blame"] for cause in done.record["causes"]]


def test_a_lock_update_is_blamed_on_its_package_and_bisected(app):
    app.write("src/app/__init__.py", NEEDS_OLD_HELPER)
    branch(app)
    release(app, "helper")
    app.uv("lock", "--upgrade-package=helper==2.0")
    assert app.harness(*AGAINST, code=0).record["bump"]["moves"] == {"helper": ["1.0", "2.0"]}

    app.uv("lock", "--upgrade")
    app.commit()
    before = app.contents()
    done = app.harness(*AGAINST, code=1)
    assert blames(done) == ["helper"]
    assert app.contents() == before

    repro, bisect = map(shlex.split, re.findall(r"harness ((?:repro|bisect) .*)", done.out))
    assert app.harness(*bisect, code=0).record["first_changed"] == "3.0"
    app.uv("lock", "--upgrade-package=helper==2.0")
    app.harness(*repro, code=1)  # The record has the versions that the lock no longer has.


@pytest.mark.slow
def test_uncommitted_code_is_blamed_on_the_project_and_can_be_waived(app):
    (app.folder / "pins.toml").unlink()
    app.suite(name="others")
    app.write(
        "ci/pins.toml", 'suites = ["../suites"]\nflows = ["portable"]\npins.app.project = ".."'
    )
    branch(app)
    release(app, "helper")
    app.write("pyproject.toml", pyproject(*PAIR, "extra"))
    app.uv("lock", "--upgrade")
    app.write("src/app/__init__.py", "import extra\nfrom app.new import ops")
    app.write("src/app/new.py", "def ops():\n    return ['unfold']")
    pins = ("--pins", "ci/pins.toml")
    done = app.harness(*AGAINST, *pins, code=1)
    assert list(done.record["bump"]["moves"]) == ["helper", "project"]
    assert (blames(done), done.record["bump"]["lands_first"]) == (["project"], ["helper"])

    app.harness("accept", *pins, "--reason", "meant", code=0)
    app.commit()
    app.harness(*AGAINST, *pins, code=0)
    app.write("src/app/new.py", "def ops():\n    return ['add', 'unfold']")
    app.harness(*AGAINST, *pins, code=1)


@pytest.mark.slow
def test_one_of_many_packages_is_found_by_halves(app):
    others = [f"other{n}" for n in range(4)]
    for name in others:
        publish(app.index, name, "1.0", {f"{name}.py": ""})
    app.write("pyproject.toml", pyproject(*PAIR, *others))
    app.write("src/app/__init__.py", NEEDS_OLD_HELPER)
    branch(app)
    release(app, "helper", *others)
    app.uv("lock", "--upgrade")
    assert blames(app.harness(*AGAINST, code=1)) == ["helper"]


@pytest.mark.slow
def test_a_change_to_requirements_or_to_the_pin_itself_counts(app):
    app.write("src/app/__init__.py", "def ops():\n    return ['mul']")
    app.write("requirements.txt", "executorch==20.1.0\n")
    app.write("next.txt", "executorch==20.2.0\n")
    app.pin('requirements = "requirements.txt"')
    branch(app)
    app.pin('requirements = "next.txt"')
    done = app.harness(*AGAINST, code=1)
    assert done.record["bump"]["moves"]["executorch"] == ["20.1.0", "20.2.0"]
    assert blames(done) == ["executorch"]


def test_each_pin_runs_its_own_tests_here_and_on_a_host(app, tmp_path):
    app.pin(top='tests.own = { repo = ".", paths = ["tests"] }')
    test = "import app\n\ndef test_ops():\n    assert app.ops() == {}\n"
    app.write("tests/test_app.py", test.format(["add"]))
    app.write("tests/test_other.py", "def test_other():\n    pass\n")
    branch(app)
    app.write("src/app/__init__.py", "def ops():\n    return ['mul']")
    before = app.contents()
    failed = app.harness(*AGAINST, "--flow=pytest", code=1)
    assert failed.cell("tests/test_app.py::test_ops", "candidate")["verdict"] == "regressed"
    assert app.contents() == before

    app.write("tests/test_app.py", test.format(["mul"]).replace("test_ops", "test_renamed"))
    host = SshServer(tmp_path / "host", **app.variables)
    try:
        done = app.harness(*AGAINST, "--flow=pytest", host.option(), code=0)
    finally:
        host.kill()
    assert [result["outcome"] for result in done.record["results"]] == ["passed"] * 4
    assert done.record["hosts"]


@pytest.mark.slow
def test_a_project_can_try_a_work_tree_of_executorch(app, tmp_path):
    app.write("src/app/__init__.py", "def ops():\n    return ['mul']")
    app.uv("lock")
    tree = Repository(tmp_path / "executorch")
    tree.commit(repository_files("executorch", EMITS_MUL=False))
    done = app.harness("bump", "executorch=../executorch", code=1)
    assert (blames(done), versions(done, "candidate")) == (["executorch"], versions(done))


def test_bumps_that_cannot_be_made_are_explained(app, project):
    assert "--against REV" in app.harness("bump", code=2).err
    assert "uv add torch==10.1.0" in app.harness("bump", "torch=10.1.0", "--write", code=2).err
    assert "has no such revision" in app.harness(*AGAINST, code=2).err
    assert 'give it project = "."' in project.harness(*AGAINST, code=2).err


def test_init_in_a_checkout_of_pytorch_pins_that_checkout(project):
    tree = Repository(project.folder / "pytorch")
    tree.commit({**repository_files("torch"), "version.txt": "2.13.0a0\n"})
    done = project.harness("init", "--pins", "pytorch/pins.toml", code=0)
    assert "harness bump torch=./pytorch --against origin/main" in done.out
    pin = tomllib.loads(project.read("pytorch/pins.toml"))["pins"]["tree"]
    assert pin == {"torch": {"path": ".", "binaries": "2.13.0"}, "executorch": "1.4.1"}
