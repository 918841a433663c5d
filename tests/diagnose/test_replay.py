"""Replayed files and the side of a cause, on the stand-in packages."""

from pathlib import Path

import pytest

OLD, NEW, WRONG_ADD = ("10.0.0", "20.0.0"), ("10.0.0", "20.1.0"), ("10.0.0", "20.3.0")

# A stand-in program is the pickled module, so `made` is the release that lowered it.
VERSIONED = """
from executorch.version import __version__ as HERE

class Versioned(Ops):
    def __init__(self, rule):
        self.ops, self.rule, self.made = ("mul",), rule, HERE

    def on_device(self, x):
        if self.rule == "own files only" and self.made != HERE:
            os.abort()
        if self.rule == "lowered wrongly" and self.made != "20.0.0":
            raise ValueError("bad instruction")
        return x + 1

@case
def steady():
    return Example(Ops("sub"), (1.0,))
"""
PICKY = """
@case
def picky():
    return Example(Versioned("own files only"), (1.0,))
"""
ONE_FAULT_ON_EACH_SIDE = """
@case
def kernel():
    return Example(Ops("add"), (1.0,))

@case
def emitter():
    return Example(Versioned("lowered wrongly"), (1.0,))
"""


@pytest.fixture
def picky(project):
    project.suite(VERSIONED + PICKY)
    project.pins(old=OLD, new=NEW)
    return project


def test_only_a_replay_refuses_a_bump_that_breaks_an_old_file(picky):
    bump = ("bump", "executorch=20.1.0", "-n1", "--retries=0")
    assert picky.harness(*bump, code=0).record["replays"] == []
    done = picky.harness(*bump, "--replay", code=1)
    replayed = done.cell("picky", flow="portable@old")
    assert (replayed["outcome"], replayed["verdict"]) == ("crashed", "regressed")
    assert done.cell("picky", replayed["pin"], "portable")["outcome"] == "passed"
    assert done.cell("steady", flow="portable@old")["verdict"] == "same"
    (cause,) = done.record["causes"]
    assert (cause["side"], cause["blame"]) == ("runtime", "executorch")
    assert "executorch 20.0.0 to 20.1.0 is within upstream's promise" in done.out

    picky.harness("accept", "--reason", "we ship new files", code=0)
    again = picky.harness(*bump, "--replay", code=0)
    assert again.cell("picky", flow="portable@old")["waived"] == "we ship new files"
    assert again.cell("picky", "old")["cached"]
    assert again.cell("steady", flow="portable@old")["cached"]

    for file in Path(picky.variables["HARNESS_CACHE"]).glob("results/*/files/*"):
        file.write_bytes(file.read_bytes()[:-40])
    mended = picky.harness(*bump, "--replay", code=0)
    assert not mended.cell("picky", "old")["cached"]
    assert mended.cell("picky", flow="portable@old")["outcome"] == "crashed"


def test_an_older_runtime_is_noted_and_blocks_nothing(picky):
    picky.pins('suites = ["suites"]\nflows = ["aten", "portable"]\nreplay = true', new=NEW, old=OLD)
    done = picky.harness("run", "-n1", "--no-cache", code=0)
    assert {r["flow"] for r in done.record["results"]} == {"aten", "portable", "portable@new"}
    assert done.cell("picky", flow="portable@new")["outcome"] == "crashed"
    assert [cause["status"] for cause in done.record["causes"]] == ["older runtime"]
    assert "1 replayed file did not pass on an older runtime" in done.record["verdict_details"]
    picky.harness("accept", code=0)
    assert not (picky.folder / "known-failures.toml").exists()


def test_shards_replay_their_own_cases(picky):
    for number in (1, 2):
        picky.harness("run", "--replay", "-n1", "--retries=0", f"--shard={number}/2")
        (picky.folder / ".harness/out.json").rename(picky.folder / f"{number}.json")
    done = picky.harness("merge", "1.json", "2.json", code=1)
    replayed = {r["case"]: r["verdict"] for r in done.record["results"] if "@" in r["flow"]}
    assert replayed == {"cases::steady": "same", "cases::picky": "regressed"}
    assert done.record["notes"] == []


def test_merged_shards_say_that_nothing_was_replayed(picky):
    run = ("run", "--replay", "-n1", "--flow=aten")
    whole = picky.harness(*run, code=0).record["notes"]
    for number in (1, 2):
        picky.harness(*run, f"--shard={number}/2", code=0)
        (picky.folder / ".harness/out.json").rename(picky.folder / f"{number}.json")
    assert picky.harness("merge", "1.json", "2.json", code=0).record["notes"] == whole
    assert whole[0].startswith("nothing was replayed")


def test_a_replay_on_hosts_is_refused(project):
    done = project.harness("run", "--replay", "--host", "localhost", code=2)
    assert "--replay cannot be used with --host" in done.err


def test_repro_runs_the_other_pins_file(picky):
    repro = ("repro", "cases::picky", "--pin", "new", "--flow", "portable@old")
    done = picky.harness(*repro, code=1)
    assert "crashed: run: SIGABRT" in done.out
    assert "program.pte" in done.out
    assert "cannot write the flow" in picky.harness(*repro, "--shrink", code=2).err


def test_each_cause_gets_its_side(project):
    project.suite(VERSIONED + ONE_FAULT_ON_EACH_SIDE)
    project.pins(old=OLD, new=WRONG_ADD)
    done = project.harness("run", "-n1", "--retries=0", code=1)
    sides = {cause["example"]["case"]: cause["side"] for cause in done.record["causes"]}
    assert sides == {"cases::kernel": "runtime", "cases::emitter": "lowering"}
    assert not [result for result in done.record["results"] if "@" in result["flow"]]
    assert "side: lowering" in done.out
