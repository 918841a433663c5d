"""`bump`, `merge`, `accept` and `bisect` on one real break, in a commit of executorch's Python."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from support import ROOT, Project
from test_core_real import GUARD, OLD, change, repository_of

from harness.expectations.known_file import read_waivers
from harness.history.store import Store
from harness.pins.file import load_project
from harness.results.assess import assess

pytestmark = pytest.mark.real

CELL = ("-k", "conversion::to_float", "--retries=0", "-n1")
BINDING = "runtime/__init__.py"


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A project whose executorch keeps the guard since `guilty`, and a bump across that commit."""
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(ROOT / "examples/assert-metadata/suites", project.folder / "suites")
    top = 'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "et"'
    project.pins('suites = ["suites"]', old=OLD)
    paths = project.harness("run", *CELL, "--flow=aten", code=0).record["pins"]["old"]["paths"]
    wheel = Path(paths["executorch"]).expanduser()
    repository = repository_of(wheel, project.folder / "et")
    good = repository.commit({BINDING: "raise ImportError('this suits another runtime')\n"})

    def harmless(name):
        return repository.commit({name: (wheel / name).read_text() + "\n# A comment.\n"})

    before = harmless("exir/passes/__init__.py")
    guard = "torch.ops.aten._assert_tensor_metadata.default"
    guilty = change(repository, "exir/passes/remove_graph_asserts_pass.py", guard, "None")
    harmless("exir/program/_program.py")
    tip = harmless("exir/verification/verifier.py")
    project.pins(top, old=(OLD[0], f'{{ git = "{good}", binaries = "{OLD[1]}" }}'))
    shard = project.harness("bump", "executorch=main", *CELL, "--shard=1/1")
    return SimpleNamespace(
        project=project, wheel=wheel, good=good, before=before, guilty=guilty, tip=tip, shard=shard
    )


def merge(project):
    return project.harness("merge", ".harness/shards/1-of-1.json", code=1)


def test_bump_finds_the_regression(broken):
    assert broken.shard.code == 1, broken.shard
    old, new = broken.shard.record["results"]
    assert (old["outcome"], new["signature"], new["verdict"]) == ("passed", GUARD, "regressed")


def test_a_tree_laid_over_a_wheel_keeps_the_wheels_binding_of_the_runtime(broken):
    assert broken.shard.record["results"][0]["outcome"] == "passed", broken.shard
    laid = Path(broken.shard.record["pins"]["old"]["paths"]["executorch"]).expanduser()
    assert laid != broken.wheel
    assert (laid / BINDING).read_text() == (broken.wheel / BINDING).read_text()


def test_merge_refuses_it_and_blames_executorch(broken):
    done = merge(broken.project)
    assert done.record["headline"].startswith("Cannot land: 1 regression from 1 cause")
    assert [(c["signature"], c["blame"]) for c in done.record["causes"]] == [(GUARD, "executorch")]


def test_accept_waives_it(broken):
    project = broken.project
    merge(project)
    project.harness("accept", "--reason=A fix is due.", code=0)
    (waiver,) = read_waivers(load_project(project.folder / "pins.toml"))
    assert waiver.after == {"torch": "2.7.0", "executorch": f"{broken.tip[:10]} over 0.6.0"}
    again = assess(replace(Store(project.folder).last(), waivers=[waiver]))
    assert [result.waived for result in again.results] == [None, "A fix is due."]


def test_bisect_names_the_commit(broken):
    done = broken.project.harness("bisect", "executorch", broken.good, "main", *CELL, code=0)
    assert (done.record["first_changed"], done.record["signature"]) == (broken.guilty, GUARD)
    sides = {step["revision"]: step["side"] for step in done.record["steps"]}
    known = {broken.good: "old", broken.before: "old", broken.guilty: "new", broken.tip: "new"}
    assert sides.items() >= known.items()
