"""`cache prune` on results and stored runs."""

import json
import os
import time
from pathlib import Path

from support import BASIC, record, result

from harness.envs import upkeep
from harness.envs.cache import Cache
from harness.history.store import Store

LIVE, DEAD = "a" * 64, "b" * 64


def test_unused_results_go_with_their_programs_unless_a_command_is_running(tmp_path):
    with Cache(tmp_path) as running:
        folder = running.entry("results", "key")
        (folder / "files/killed").mkdir(parents=True)
        for name in (LIVE, DEAD):
            (folder / f"{name[0]}.json").write_text(json.dumps({"value": {"kept": name}}))
            (folder / "files" / name).touch()
        os.utime(folder / "b.json", (0, time.time() - 31 * 86_400))
        assert upkeep.prune(Cache(tmp_path), 30, None).results == 0
    assert upkeep.prune(Cache(tmp_path), 30, None).results == 1
    assert {path.name for path in folder.rglob("*")} == {".complete", "a.json", "files", LIVE}


def test_the_results_of_a_suite_as_it_was_go_at_once_and_the_current_ones_stay(project):
    def results():
        stored = Path(project.variables["HARNESS_CACHE"]).glob("results/*/*.json")
        return sum("cases::add" in path.read_text() for path in stored)

    run = ("run", "-k", "add", "-n1")
    project.harness(*run, code=0)
    project.suite(f"{BASIC}\nEDITED = True")
    project.harness(*run, code=0)
    project.harness("cache", "prune", code=0)
    assert results() == 1
    assert project.harness(*run, code=0).cell("add")["cached"]
    (project.folder / "suites/cases.py").unlink()
    project.harness("cache", "prune", code=0)
    assert results() == 0


def test_stored_runs_go_only_when_asked_and_never_the_last_one(project):
    store = Store(project.folder)
    for id in "2341":
        store.save(record(result(), id=id))
    offer = project.harness("cache", "prune", code=0).out
    assert "holds 4 runs" in offer and "--keep-runs" in offer
    assert "Removed 2 stored runs" in project.harness("cache", "prune", "--keep-runs=1", code=0).out
    assert ([path.stem for path in store.paths()], store.last().id) == (["1", "4"], "1")
