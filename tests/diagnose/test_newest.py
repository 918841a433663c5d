"""`harness newest`, on an index in which each executorch asks for its own torch."""

import json

import pytest
from apps import App, pyproject
from standin_index import RELEASES, package_files, publish

# 20.4.0 has no torch, 20.3.0 adds wrongly and 20.2.0 has no mul. 20.0.0 fails on torch 10.2.0.
TORCH_OF = {
    "20.0.0": "torch>=10.0,<10.3",
    "20.1.0": "torch>=10.1,<10.3",
    "20.2.0": "torch==10.2.0",
    "20.3.0": "torch==10.2.0",
    "20.4.0": "torch==11",
}


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    index = tmp_path_factory.mktemp("index")
    for package, releases in RELEASES.items():
        for version, constants in releases.items():
            contents = package_files(package, version, **constants)
            publish(index, package, version, contents, filter(None, [TORCH_OF.get(version)]))
    for version, torch in {"1.0": "<10.1", "2.0": "<10.2", "3.0": "<10.3"}.items():
        publish(index, "addon", version, {"addon.py": ""}, [f"torch{torch}"])
    return index


def newest(project, *options, code):
    done = project.harness(
        "newest", "--json", "newest.json", "-n1", "--retries=0", *options, code=code
    )
    return done, json.loads(project.read("newest.json"))


def bumped(found):
    return [(t["torch"], t["executorch"], t["verdict"]) for t in found["tried"] if t["run"]]


def test_it_explains_each_newer_pair_and_moves_the_pin(project):
    project.write("pins.toml", project.read("pins.toml") + 'with = ["addon"]\n')
    project.harness("lock", code=0)
    done, found = newest(project, "--write", code=0)

    assert (found["schema"], found["newest"]) == (1, {"torch": "10.2.0", "executorch": "20.1.0"})
    assert bumped(found) == [
        ("10.2.0", "20.3.0", "cannot land"),
        ("10.2.0", "20.2.0", "cannot land"),
        ("10.2.0", "20.1.0", "can land"),
    ]
    assert len(found["tried"]) == 3 * 4 + 2
    first, wrong = found["tried"][0], found["tried"][5]
    assert first["verdict"] == "does not install" and "torch==11" in first["reason"]
    assert "compare: values" in wrong["reason"] and "blame: executorch" in wrong["reason"]
    assert f"harness report {wrong['run']}" in done.out
    assert "pair 1 of at most 19" in done.err
    assert 'torch = "10.2.0"\nexecutorch = "20.1.0"' in project.read("pins.toml")
    assert project.harness("run", code=0).record["pins"]["old"]["packages"]["addon"] == "3.0"


def test_a_pair_that_another_requirement_rules_out_is_never_installed(project):
    pins = project.read("pins.toml") + 'with = ["addon==1.0"]\n'
    project.write("pins.toml", pins)
    done, found = newest(project, "--write", code=1)

    assert found["newest"] is None and not bumped(found)
    assert "addon" in found["tried"][-1]["reason"]
    assert "Nothing newer than torch 10.0.0 + executorch 20.0.0 can land" in done.out
    assert project.read("pins.toml") == pins
    assert not list(project.folder.parent.glob("the cache/environments/*/"))


def test_a_kept_package_moves_if_the_pair_needs_that(project):
    project.write("pins.toml", project.read("pins.toml") + 'with = ["addon<3"]\n')
    project.harness("lock", code=0)
    locked = project.read("pins.lock")
    assert 'addon = "2.0"' in locked
    project.write("pins.lock", locked.replace('addon = "2.0"', 'addon = "1.0"'))
    _, found = newest(project, "-k", "add", code=0)
    assert bumped(found) == [("10.1.0", "20.1.0", "can land")]


def test_a_project_keeps_its_ranges_and_gets_a_command_that_works(project, index):
    app = App(project, index)
    app.write("pyproject.toml", pyproject("torch==10.0.0", "executorch==20.0.0", "addon<3"))
    app.uv("lock", "--upgrade-package", "addon==1.0")
    app.commit()
    before = app.read("pyproject.toml"), app.read("uv.lock")
    done, found = newest(app, "--write", code=0)

    assert bumped(found) == [("10.1.0", "20.1.0", "can land")]
    assert (app.read("pyproject.toml"), app.read("uv.lock")) == before
    command = done.out.partition("run: uv ")[2].splitlines()[0].split()
    assert command == ["add", "torch==10.1.0", "executorch==20.1.0", "addon==2.0"]
    app.uv(*command, "--no-sync")


def test_a_pin_that_is_no_pair_of_releases_is_refused(project):
    project.pins(old=("10.0.0", '{ path = ".", binaries = "20.0.0" }'))
    assert "is not a pair of releases" in project.harness("newest", code=2).err
