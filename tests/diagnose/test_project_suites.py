"""What the work tree's suites see on the baseline of `bump --against`: nothing of the change."""

import pytest
from apps import ADDS, USES_APP, App
from ssh_server import SshServer

AGAINST = ("bump", "--against", "main")
BY_PATH = """
import sys
from pathlib import Path
from _paths import TOP

sys.path.insert(0, str(TOP / "scripts"))
import export

def reading(path):
    return Example(Ops(path.read_text()), (1.0,))

@case
def script():
    return Example(Ops(*export.ops()), (1.0,))

@case
def config():
    return reading(TOP / "config/op.txt")

@case
def beside():
    return reading(Path(__file__).with_name("op.txt"))

@case
def uncommitted():
    return reading(Path(__file__).with_name("new.txt"))
"""
OTHER = '\n@case\ndef other():\n    return Example(Ops("add"), (1.0,))\n'


@pytest.fixture
def app(project, index):
    return App(project, index)


def branch(app):
    app.commit()
    app.repository.git("checkout", "--quiet", "-b", "update")


def verdicts(done):
    results = (result for result in done.record["results"] if result["pin"] == "candidate")
    return {result["case"].partition("::")[2]: result["verdict"] for result in results}


@pytest.mark.parametrize("on_a_host", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_code_and_data_that_a_suite_finds_by_its_path_are_each_pins_own(app, tmp_path, on_a_host):
    def write(operator):
        app.write("scripts/export.py", ADDS.replace("add", operator))
        app.write("config/op.txt", operator)
        app.write("suites/op.txt", operator)

    write("add")
    branch(app)
    write("unfold")
    app.suite(f'needs(data=["../scripts", "../config"])\n{BY_PATH}')
    app.write(
        "suites/_paths.py", "import pathlib\nTOP = pathlib.Path(__file__).resolve().parents[1]"
    )
    app.write("suites/new.txt", "add")
    host = SshServer(tmp_path / "host", **app.variables) if on_a_host else None
    try:
        done = app.harness(*AGAINST, *([host.option()] if host else []), code=1)
    finally:
        if host:
            host.kill()
    regressed = dict.fromkeys(["script", "config", "beside"], "regressed")
    assert verdicts(done) == {**regressed, "uncommitted": "same"}

    app.write("suites/new.txt", "unfold")  # Neither side may take its pass from the cache.
    assert verdicts(app.harness(*AGAINST, "-k", "uncommitted", code=3)) == {"uncommitted": "same"}


def test_a_suite_that_imports_new_code_is_compared_with_its_earlier_version(app):
    app.suite(USES_APP + OTHER + OTHER.replace("other", "old_name"))
    branch(app)
    app.suite("from app import NEW\n" + USES_APP + OTHER + OTHER.replace("other", "new_name"))
    app.write("src/app/__init__.py", f"NEW = 1\n{ADDS}")
    done = app.harness(*AGAINST, code=0)
    assert verdicts(done) == {"model": "same", "other": "same", "new_name": "new"}

    app.write("src/app/__init__.py", f"NEW = 1\n{ADDS.replace('add', 'unfold')}")
    assert verdicts(app.harness(*AGAINST, code=1))["model"] == "regressed"

    renamed = USES_APP.replace("def model", "def renamed")
    app.suite("from app import NEW\n" + renamed + OTHER)
    assert verdicts(app.harness(*AGAINST, code=3)) == {"renamed": "new", "other": "same"}


def test_a_failure_is_not_excused_by_a_baseline_that_lacks_what_the_case_calls(app):
    branch(app)
    app.suite(USES_APP.replace("app.ops", "app.renamed") + OTHER)
    app.write("src/app/__init__.py", "def renamed():\n    return ['unfold']")
    done = app.harness(*AGAINST, code=3)
    assert "cases::model fails, and does not build on the baseline" in done.out


def test_an_export_to_the_projects_folder_leaves_the_users_program_alone(app):
    app.write(".gitignore", "out/\n")
    app.write("out/model.pte", "x" * 9_000_000)
    export = "(pathlib.Path(__file__).parents[2] / 'out/model.pte').write_text('new')"
    app.write("src/app/__init__.py", f"import pathlib\n{export}\n{ADDS}")
    before = app.contents()
    app.harness("run", code=0)
    assert app.contents() == before
