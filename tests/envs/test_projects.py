"""Pins that come from a project's own files: what they install, and what they leave alone."""

import base64
import functools
import http.server
import shutil
import threading

import pytest
from apps import ADDS, BUILD, PAIR, USES_APP, App, pyproject, versions
from standin_index import publish

LOCKED = {"torch": "10.0.0", "executorch": "20.0.0", "helper": "1.0"}
# Like setuptools, it writes into the folder that it builds.
BACKEND = """
import pathlib, sys

def build_editable(folder, *_, **__):
    sys.path.append({tests!r})
    from standin_index import write_wheel
    pathlib.Path("app.egg-info").mkdir(exist_ok=True)
    pathlib.Path("app/_version.py").write_text("VERSION = 'built'")
    contents = {{"app.pth": str(pathlib.Path.cwd())}}
    return write_wheel(pathlib.Path(folder), "app", "1.0", contents).name
"""


@pytest.fixture
def app(project, index):
    return App(project, index)


def test_the_pin_is_the_lock_and_an_edit_only_reinstalls_the_project(app):
    app.write("pyproject.toml", pyproject(*PAIR, "extra; sys_platform == 'win32'"))
    app.uv("lock")
    app.commit()
    publish(app.index, "helper", "2.0", {"helper.py": ""})
    before = app.contents()

    done = app.harness("run", code=0)
    assert versions(done) == {**LOCKED, "app": "1.0"}
    assert app.contents() == before
    assert app.harness("run", code=0).cell("model")["cached"]

    environments = app.environments()
    app.write("src/app/__init__.py", "def ops():\n    raise KeyError('edited')\n")
    failed = app.harness("run", code=1).cell("model")
    assert failed["signature"] == "build: KeyError in ops"
    assert '"./src/app/__init__.py"' in failed["traceback"]
    assert app.environments() == environments


def test_a_change_to_data_that_git_ignores_gives_no_stale_result(app):
    app.write(".gitignore", "data/\n")
    app.write("data/op.txt", "add")
    reads = "(pathlib.Path(__file__).parents[2] / 'data/op.txt').read_text()"
    app.write(
        "src/app/__init__.py",
        f"import pathlib\ndef ops():\n    assert {reads} == 'add'\n    return ['add']",
    )
    app.harness("run", code=0)
    assert app.harness("run", code=0).cell("model")["cached"]
    app.write("data/op.txt", "mul")
    assert app.harness("run", code=1).cell("model")["signature"] == "build: AssertionError in ops"


@pytest.mark.parametrize("locked", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_members_path_dependencies_and_a_project_without_a_build_system(app, locked):
    settings = """
        [tool.uv.workspace]
        members = ["members/*"]
        [tool.uv.sources]
        used = { workspace = true }
        beside = { path = "../beside" }
    """
    shutil.rmtree(app.folder / "src")
    app.write("pyproject.toml", pyproject(*PAIR, "used", "beside", more=settings))
    app.write("app/__init__.py", f"import used, unused, beside, extra, linked\n{ADDS}")
    (app.folder / "linked").symlink_to(app.write("../beside/linked/__init__.py", "").parent)
    for folder in ("members/used", "members/unused", "../beside"):
        name = folder.rpartition("/")[2]
        app.write(f"{folder}/pyproject.toml", pyproject(*["extra"][: name == "unused"], name=name))
        app.write(f"{folder}/src/{name}/__init__.py", "")
    if locked:
        app.uv("lock")
    before = app.contents()
    done = app.harness("run", code=0)
    assert versions(done).keys() == {*LOCKED, "used", "unused", "beside", "extra"}
    assert app.contents() == before
    assert not list(app.folder.parent.glob("beside/**/__pycache__"))


@pytest.mark.slow
def test_a_build_writes_nothing_into_a_folder_outside_git(app, pytestconfig):
    shutil.rmtree(app.folder / ".git")
    shutil.rmtree(app.folder / "src")
    build = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    app.write("pyproject.toml", pyproject(*PAIR, more=build))
    app.write("backend.py", BACKEND.format(tests=str(pytestconfig.rootpath / "tests")))
    app.write("app/__init__.py", f"from app._version import VERSION\n{ADDS}")
    before = app.contents()
    app.harness("run", code=0)
    assert app.contents() == before


def test_a_suite_adds_packages_and_moves_no_locked_one(app):
    app.uv("lock")
    publish(app.index, "helper", "2.0", {"helper.py": ""})
    publish(app.index, "extra", "2.0", {"extra.py": ""}, ["helper>=2"])
    app.suite(f'needs(packages=["extra"])\n{USES_APP}')
    assert versions(app.harness("run", code=0)) == {**LOCKED, "app": "1.0", "extra": "1.0"}

    app.suite(f'needs(packages=["extra>=2"])\n{USES_APP}')
    error = app.harness("run", code=3).record["pins"]["app"]["error"]
    assert "extra>=2 cannot be added to the packages of uv.lock" in error


def test_files_that_make_no_pin_are_explained(app):
    def refusal():
        return app.harness("run", code=2).err

    app.uv("lock")
    app.write("pyproject.toml", pyproject(*PAIR, "extra"))
    assert "uv.lock is out of date; run `uv lock`" in refusal()

    optional = f'[project.optional-dependencies]\nexport = ["executorch==20.0.0"]\n{BUILD}'
    app.write("pyproject.toml", pyproject("helper", more=optional))
    app.uv("lock")
    assert "uv.lock has no torch" in refusal()
    app.pin('project = "."\nextras = ["export"]')
    assert versions(app.harness("run", code=0)) == {**LOCKED, "app": "1.0"}

    app.write("pyproject.toml", "[project\n")
    assert "uv cannot read pyproject.toml" in refusal()
    app.pin('project = "src"')
    assert "there is no pyproject.toml in" in refusal()
    app.pin('project = "."\nrequirements = "requirements.txt"')
    assert "requirements does not go with project" in refusal()


def test_requirements_are_read_as_people_save_them(app):
    app.pin('requirements = "requirements/dev.txt"')
    app.write("pyproject.toml", pyproject("executorch"))
    app.write("requirements/base.txt", "# Ours\ntorch==10.1.0  # crossed\nexecutorch==20.0.0\n")
    text = "-r base.txt\r\n-e .\r\nextra ; python_version < '3'\r\n"
    (app.folder / "requirements/dev.txt").write_bytes(text.encode("utf-16"))
    done = app.harness("run", code=0)
    assert versions(done) == {**LOCKED, "torch": "10.1.0", "app": "1.0"}

    app.write("requirements/base.txt", "executorch==20.1.0\n")
    assert versions(app.harness("run", code=0)) == {**LOCKED, "executorch": "20.1.0", "app": "1.0"}


@pytest.mark.slow
def test_a_pylock_and_a_folder_in_with(app):
    app.uv("export", "--no-emit-project", "-o", "pylock.toml")
    publish(app.index, "helper", "2.0", {"helper.py": ""})
    app.pin('requirements = "pylock.toml"')
    assert versions(app.harness("run", code=0)) == LOCKED

    app.write("pyproject.toml", pyproject("torch==10.3.0", "extra"))
    app.pin('torch = "10.1.0"\nexecutorch = "20.0.0"\nwith = ["."]')
    expected = {**LOCKED, "torch": "10.1.0", "helper": "2.0", "extra": "1.0", "app": "1.0"}
    assert versions(app.harness("run", code=0)) == expected


@pytest.mark.slow
def test_pins_lock_holds_what_the_project_leaves_open(app):
    app.harness("lock", code=0)
    publish(app.index, "helper", "2.0", {"helper.py": ""})
    app.write("pyproject.toml", pyproject("torch", "executorch==20.1.0"))
    expected = {**LOCKED, "executorch": "20.1.0", "app": "1.0"}
    assert versions(app.harness("run", code=0)) == expected

    app.uv("lock")
    assert versions(app.harness("run", code=0)) == {**expected, "helper": "2.0"}


@pytest.fixture
def private(app, tmp_path):
    """The address of an index that wants a password, and is the only one with torch."""
    (tmp_path / "private").mkdir()
    shutil.move(app.index / "torch", tmp_path / "private")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:pw-7x9q').decode()}":
                return super().send_head()
            return self.send_error(401)

    handler = functools.partial(Handler, directory=tmp_path / "private")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:pw-7x9q@127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["locked", "unlocked", "requirements"])
def test_the_projects_index_serves_a_bump_and_its_password_is_not_recorded(app, private, kind):
    settings = f"""
        [tool.uv.sources]
        torch = {{ index = "ours" }}
        [[tool.uv.index]]
        name = "ours"
        url = "{private}"
        explicit = true
    """
    if kind == "requirements":
        app.write("requirements.txt", f"--extra-index-url {private}\nexecutorch==20.0.0\n")
        app.pin('requirements = "requirements.txt"')
    else:
        app.write("pyproject.toml", pyproject(*PAIR, more=BUILD + settings))
    if kind == "locked":
        app.uv("lock")
    app.variables["UV_NO_CACHE"] = "1"
    app.suite(f'needs(packages=["extra"])\n{USES_APP}')
    done = app.harness("bump", "torch=10.1.0", code=0)
    assert versions(done, "candidate") == {**versions(done), "torch": "10.1.0"}
    assert "pw-7x9q" not in f"{done}{done.record}"
    if kind == "locked":
        app.write("src/app/__init__.py", ADDS.replace("add", "_to_copy"))
        found = app.harness("bisect", "torch", "10.0.0", "10.3.0", code=0)
        assert found.record["first_changed"] == "10.2.0"
        assert "pw-7x9q" not in f"{found}{found.record}"


def test_init_writes_the_pin_and_a_suite_that_imports_the_package(app):
    app.write("tests/__init__.py", "")
    app.uv("lock")
    done = app.harness("init", "--pins", "ci/pins.toml", code=0)
    assert "harness bump --against origin/main --pins ci/pins.toml" in done.out
    assert 'project = ".."' in app.read("ci/pins.toml")
    assert "\nimport app\n" in app.read("ci/suites/example.py")
    assert app.harness("list", "--pins", "ci/pins.toml", code=0).out == "example::model\n"

    app.write("service/requirements.txt", "executorch\n")
    app.harness("init", "--pins", "service/pins.toml", code=0)
    assert 'requirements = "requirements.txt"' in app.read("service/pins.toml")
