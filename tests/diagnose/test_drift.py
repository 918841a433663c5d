"""Eager's answers are compared between pins, here on the stand-in packages."""

import json
import tomllib

import pytest
from ssh_server import SshServer
from standin_index import repository_files
from support import Repository

VALUES = "drift: values"
# `NEW` is true from torch 10.1.0 on.
START = """
import random, torch.version

NEW = torch.version.__version__ != "10.0.0"

class Gives(Ops):
    def __init__(self, value, *ops):
        self.value, self.ops = value, ops or ("add",)

    def forward(self, x):
        return self.value

@case
def steady():
    return Example(Gives(1.0), (1.0,))
"""
MOVED = """
@case
def moved():
    return Example(Gives((2.0, 3.5 if NEW else 3.0)), (1.0,))
"""
# The stand-in has no kernel for `unfold`.
FAILING = """
@case
def failing():
    return Example(Gives(5.0 if NEW else 4.0, "unfold"), (1.0,))
"""
LUCKY = """
@case
def lucky():
    NEW and random.random()
    return Example(Gives(random.random()), (1.0,))
"""
BUMP = ("bump", "torch=10.1.0")


def regressed(done):
    return {
        result["case"].partition("::")[2]: [drift["kind"] for drift in result["drift"]]
        for result in done.record["results"]
        if result["verdict"] == "regressed"
    }


def test_changed_answers_refuse_a_bump_also_from_the_cache(project):
    project.suite(START + MOVED)
    for cached in (False, True):
        done = project.harness(*BUMP, code=1)
        (cause,) = done.record["causes"]
        assert (cause["signature"], cause["stage"], cause["blame"]) == (VALUES, "eager", "torch")
        assert "eager's output 1 differs from the baseline's; it is 3.5, not 3" in cause["message"]
        assert regressed(done) == {"moved": ["values"]}
        assert {result["cached"] for result in done.record["results"]} == {cached}
    assert not done.cell("steady", "old")["answers"].get("examined")


def test_each_kind_of_drift_is_named_and_the_tolerance_is_the_cases(project):
    project.suite(
        START
        + """
PAIRS = {
    "nan": (1.0, float("nan")),
    "count": ((1.0,), (1.0, 1.0)),
    "type": (1.0, 1),
    "integer": (2**60, 2**60 + 1),
    "keys": ({"a": 1.0}, {"b": 1.0}),
    "rounding": (1.0, 1.00001),
}

@case(name=list(PAIRS))
def pair(name):
    return Example(Gives(PAIRS[name][NEW]), (1.0,))

@case(atol=[0.1, 0.001])
def own(atol):
    return Example(Gives(1.01 if NEW else 1.0), (1.0,), atol=atol)

@case
def unchecked():
    return Example(Gives(2.0 if NEW else 1.0), (1.0,), check_values=False)
"""
    )
    assert regressed(project.harness(*BUMP, "--retries=0", "--maxfail=0", code=1)) == {
        "pair[nan]": ["values"],
        "pair[count]": ["output count"],
        "pair[type]": ["type"],
        "pair[integer]": ["values"],
        "pair[keys]": ["structure"],
        "own[0.001]": ["values"],
    }


def test_only_other_random_numbers_or_varying_answers_are_excused(project):
    project.suite(
        START
        + """
@case
def other_numbers():
    NEW and random.random()
    return Example(Gives(random.random()), (1.0,))

@case
def varying():
    return Example(Gives(random.SystemRandom().random()), (1.0,))

@case
def newly_varying():
    return Example(Gives(random.SystemRandom().getrandbits(50) if NEW else 1), (1.0,))

@case
def same_numbers():
    return Example(Gives(random.random() + NEW), (1.0,))

@case
def unused_numbers():
    NEW and random.random()
    return Example(Gives(1.0 + NEW), (1.0,))
"""
    )
    done = project.harness(*BUMP, code=1)
    assert regressed(done).keys() == {"newly_varying", "same_numbers", "unused_numbers"}
    changes = {c["example"]["case"]: c for c in done.record["changes"] if c["kind"] == "drift"}
    assert changes.keys() == {"cases::other_numbers", "cases::varying"}
    assert "other random numbers" in changes["cases::other_numbers"]["description"]
    assert "vary between attempts" in changes["cases::varying"]["description"]


def test_a_cell_that_fails_on_both_pins_drifts_and_a_waiver_of_it_is_bounded(project):
    project.suite(START + FAILING)
    done = project.harness(*BUMP, code=1)
    (cause,) = done.record["causes"]
    assert (cause["signature"], cause["exception"], cause["side"]) == (VALUES, None, None)
    assert "it is 5, not 4" in cause["message"]
    after = done.cell("failing", cause["example"]["pin"])
    assert (after["outcome"], after["passes_watched"]) == ("failed", None)

    project.harness("accept", "--reason", "retrained", code=0)
    (waiver,) = tomllib.loads(project.read("known-failures.toml"))["waiver"]
    assert (waiver["signature"], waiver["cells"][0]["max_error"]) == (VALUES, 1)
    project.harness(*BUMP, code=0)
    for worse in ("7.0", 'float("nan")'):
        project.suite(START + FAILING.replace("5.0", worse))
        project.harness(*BUMP, "-k", "failing", code=1)


def test_a_run_of_several_pins_knows_drift_until_it_is_gone(project):
    project.pins(old=("10.0.0", "20.0.0"), new=("10.1.0", "20.0.0"))
    project.suite(START + MOVED + FAILING)
    assert regressed(project.harness("run", code=1)).keys() == {"moved", "failing"}
    project.harness("accept", code=0)
    project.harness("run", code=0)
    project.harness("run", "--pin", "new", code=0)
    project.suite(START + MOVED.replace("3.5", "3.0") + FAILING)
    (stale,) = project.harness("run", code=1).record["stale"]
    assert (stale["entry"]["case"], stale["entry"]["signature"]) == ("cases::moved", VALUES)


@pytest.mark.parametrize("command", [("run",), BUMP])
def test_shards_find_drift_even_where_each_has_one_pin(project, command):
    project.pins(
        'baseline = "old"\nsuites = ["suites"]\nflows = ["portable"]',
        old=("10.0.0", "20.0.0"),
        new=("10.1.0", "20.0.0"),
    )
    project.suite(START + MOVED + LUCKY)
    for part in ("1/2", "2/2"):
        project.harness(*command, "--shard", part)
    shards = [f".harness/shards/{n}-of-2.json" for n in (1, 2)]
    assert regressed(project.harness("merge", *shards, code=1)) == {"moved": ["values"]}


def test_a_host_examines_the_cases_that_differ(project, tmp_path):
    project.suite(START + MOVED + LUCKY)
    host = SshServer(tmp_path / "host", **project.variables)
    try:
        done = project.harness(*BUMP, host.option(), "--retries=0", code=1)
    finally:
        host.kill()
    assert regressed(done) == {"moved": ["values"]}


def test_a_record_without_summaries_has_no_drift(project):
    project.suite(START + MOVED)
    project.harness(*BUMP, "--shard=1/1", code=1)
    stored = json.loads(project.read(".harness/shards/1-of-1.json"))
    for result in stored["results"]:
        for name in ("answers", "drift", "only_drift"):
            del result[name]
    project.write("earlier.json", json.dumps(stored))
    project.harness("merge", "earlier.json", code=0)


def test_crossed_pairs_blame_the_package_and_repro_shows_the_move(project):
    project.suite(START + MOVED)
    done = project.harness(*BUMP, "executorch=20.1.0", code=1)
    assert [(c["signature"], c["blame"]) for c in done.record["causes"]] == [(VALUES, "torch")]
    assert done.record["bump"]["lands_first"] == ["executorch"]

    record = f".harness/runs/{done.record['id']}.json"
    again = project.harness("repro", "cases::moved", "--from", record, code=1)
    assert f"{VALUES}\n  eager's output 1 differs from the baseline's; it is 3.5" in again.out
    project.harness("repro", "cases::moved", "--from", record, "--pin", "old", code=0)


def test_bisect_finds_the_release_at_which_the_answers_changed(project):
    project.suite(START + FAILING)
    found = project.harness("bisect", "torch", "10.0.0", "10.2.0", "-k", "failing", code=0).record
    assert (found["first_changed"], found["signature"]) == ("10.1.0", VALUES)
    assert found["headline"] == "Eager's answers were changed by torch 10.1.0"
    assert "it is 5, not 4" in found["after"]["message"]


def test_bisect_finds_the_commit_at_which_the_answers_changed(project):
    repository, source = Repository(project.folder / "pytorch"), repository_files("torch")
    first = repository.commit(source)
    repository.commit({"torch/fx.py": source["torch/fx.py"] + "# A comment.\n"})
    guilty = repository.commit({"torch/nn.py": source["torch/nn.py"].replace("x + 1", "x + 2")})
    last = repository.commit({"torch/export.py": source["torch/export.py"] + "# A comment.\n"})
    top = 'suites = ["suites"]\nflows = ["aten"]\nrepos.torch = "pytorch"'
    project.pins(top, old=("10.0.0", "20.0.0"))
    found = project.harness("bisect", "torch", first, last, "-k", "cases::add", code=0).record
    assert (found["first_changed"], found["signature"]) == (guilty, VALUES)
