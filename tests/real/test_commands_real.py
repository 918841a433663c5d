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


@pytest.fixture(scope="module")
def broken(tmp_path_factory):
    """A project whose executorch keeps the guard since the commit `guilty`, and a bump to that."""
    project = Project(tmp_path_factory.mktemp("project"))
    shutil.copytree(ROOT / "examples/assert-metadata/suites", project.folder / "suites")
    top = 'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "et"'
    project.pins('suites = ["suites"]', old=OLD)
    paths = project.harness("run", *CELL, "--flow=aten", code=0).record["pins"]["old"]["paths"]
    repository = repository_of(Path(paths["executorch"]).expanduser(), project.folder / "et")
    good = repository.git("rev-parse", "HEAD")
    guard = "torch.ops.aten._assert_tensor_metadata.default"
    guilty = change(repository, "exir/passes/remove_graph_asserts_pass.py", guard, "None")
    project.pins(top, old=(OLD[0], f'{{ git = "{good}", binaries = "{OLD[1]}" }}'))
    shard = project.harness("bump", "executorch=main", *CELL, "--shard=1/1")
    return SimpleNamespace(project=project, good=good, guilty=guilty, shard=shard)


def merge(project):
    return project.harness("merge", ".harness/shards/1-of-1.json", code=1)


def test_bump_finds_the_regression(broken):
    assert broken.shard.code == 1, broken.shard
    old, new = broken.shard.record["results"]
    assert (old["outcome"], new["signature"], new["verdict"]) == ("passed", GUARD, "regressed")


def test_merge_refuses_it_and_blames_executorch(broken):
    done = merge(broken.project)
    assert done.record["headline"].startswith("Cannot land: 1 regression from 1 cause")
    assert [(c["signature"], c["blame"]) for c in done.record["causes"]] == [(GUARD, "executorch")]


def test_accept_waives_it(broken):
    project = broken.project
    merge(project)
    project.harness("accept", "--reason=A fix is due.", code=0)
    (waiver,) = read_waivers(load_project(project.folder / "pins.toml"))
    assert waiver.after == {"torch": "2.7.0", "executorch": f"{broken.guilty[:10]} over 0.6.0"}
    again = assess(replace(Store(project.folder).last(), waivers=[waiver]))
    assert [result.waived for result in again.results] == [None, "A fix is due."]


def test_bisect_names_the_commit(broken):
    done = broken.project.harness("bisect", "executorch", broken.good, "main", *CELL, code=0)
    assert (done.record["first_changed"], done.record["signature"]) == (broken.guilty, GUARD)
