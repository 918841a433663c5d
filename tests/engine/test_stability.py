"""Retries, repeats and the result cache on the stand-in packages."""

import json
import signal

from support import BASIC, wait_until

# Counts attempts in a file outside the suite's folder, one line for each.
COUNTING = """
def count(name):
    with open(os.path.join(os.environ["TEST_PROJECT"], name), "a+") as file:
        file.write("x")
        file.seek(0)
        return len(file.read())
"""


def cached(done):
    return {result["case"][7:]: result["cached"] for result in done.record["results"]}


def test_a_case_that_fails_every_second_attempt_is_flaky_and_a_steady_failure_is_not(project):
    project.suite(
        COUNTING
        + """
@case
def alternates():
    assert count("n") % 2 == 0
    return Example(Ops(), (1.0,))

@case
def says_so():
    raise TimeoutError("flaky: connection reset, try again")
"""
    )
    done = project.harness("run", "-n1", code=1)
    assert done.cell("alternates")["outcome"] == "flaky"
    assert "passed 1 of 3 attempts" in done.out
    assert done.cell("says_so")["outcome"] == "failed"
    assert done.record["pins"]["old"]["stability"] == 0


def test_repeats_run_on_fresh_servers_and_find_a_graph_that_follows_a_set(project):
    project.suite(
        BASIC
        + """
@case
def follows_a_set():
    return Example(Ops(*{"add", "sub", "abs", "neg", "exp", "sin"}), (1.0,))
"""
    )
    project.harness("run", code=0)
    done = project.harness("run", "--repeat=3", code=0)
    assert not any(cached(done).values())
    assert [a["hash_seed"] for a in done.cell("add")["attempts"]] == [1, 2, 3]
    assert done.cell("add")["deterministic"] is True
    assert done.cell("follows_a_set")["deterministic"] is False
    assert "graph" in done.cell("follows_a_set")["varies"]
    assert "pass rate 100%, at least 81.6% with 95% confidence; 1 cell not" in done.out


def test_a_timeout_is_retried_alone_and_a_rare_hang_still_counts(project):
    project.suite(
        COUNTING
        + BASIC
        + """
@case
def hangs_once():
    time.sleep(600 if count("n") == 1 else 0)
    return Example(Ops(), (1.0,))
"""
    )
    done = project.harness("run", "--timeout=5", "-n2", code=1)
    assert "retrying timeouts alone" in done.err
    assert [a["outcome"] for a in done.cell("hangs_once")["attempts"]] == ["timeout", "passed"]
    assert done.cell("hangs_once")["outcome"] == "flaky"


def test_a_second_run_starts_nothing_and_any_change_misses_the_cache(project):
    project.write("suites/_helper.py", "VALUE = 1.0")
    project.write("weights.bin", "1")
    project.suite('import _helper\nneeds(data=["../weights.bin"])\n' + BASIC)
    assert not any(cached(project.harness("run", code=0)).values())

    again = project.harness("run", code=0)
    assert all(cached(again).values())
    assert again.err == "", "every server and worker announces itself"

    assert not any(cached(project.harness("run", "-k", "add", "--seed=1")).values())
    assert not any(cached(project.harness("run", "-k", "add", "--no-cache")).values())
    project.write("weights.bin", "2")
    assert not any(cached(project.harness("run", "-k", "add")).values())
    project.write("suites/_helper.py", "VALUE = 1 / 0")
    assert "division by zero" in project.harness("run", code=1).out


def test_a_bump_does_not_pay_for_the_baseline_again(project):
    project.harness("run", code=0)
    done = project.harness("bump", "torch=10.1.0", code=0)
    assert {(r["pin"], r["cached"]) for r in done.record["results"]} == {
        ("old", True),
        ("candidate", False),
    }


def test_a_failure_that_both_pins_share_gets_a_second_baseline_attempt_which_is_kept(project):
    project.suite(
        COUNTING
        + BASIC
        + """
import torch.version

@case(fails=["always", "once"])
def shared(fails):
    tries = count(f"{fails} on {torch.version.__version__}")
    assert (fails, torch.version.__version__) == ("once", "10.0.0") and tries > 1
    return add()
"""
    )
    done = project.harness("bump", "torch=10.1.0", "-n1", code=1)
    assert done.cell("shared[once]", "old")["outcome"] == "flaky"
    assert done.cell("shared[once]", "candidate")["verdict"] == "regressed"
    assert done.cell("shared[always]", "candidate")["verdict"] == "same"
    assert project.read("always on 10.0.0") == "xx"

    again = project.harness("bump", "torch=10.1.0", "-n1", code=1)
    assert project.read("always on 10.0.0") == "xx"
    assert again.cell("shared[once]", "old")["outcome"] == "passed", "no flake is cached"


def test_a_failure_is_cached_only_while_it_is_known(project):
    project.pins(old=("10.0.0", "20.0.0"), new=("10.2.0", "20.0.0"))
    project.harness("run", code=1)
    project.harness("accept", "--snapshots=none", code=0)
    assert not project.harness("run", code=0).cell("convert", "new")["cached"]
    assert project.harness("run", code=0).err == ""
    (project.folder / "known-failures.toml").unlink()
    assert not project.harness("run", code=1).cell("convert", "new")["cached"]


def test_a_listed_failure_is_confirmed_before_it_is_cached(project):
    project.suite(COUNTING + BASIC + '@case\ndef c():\n    assert count("n") > 1\n    return add()')
    entry = 'case = "cases::c"\nsignature = "build: AssertionError"\nreason = "r"'
    project.write("known-failures.toml", f"[[failure]]\n{entry}")
    assert project.harness("run", code=1).cell("c")["outcome"] == "flaky"


def test_a_flake_that_was_seen_evicts_the_cached_pass(project):
    project.suite(
        COUNTING + '@case\ndef c():\n    assert count("n") != 2\n    return Example(Ops(), (1.0,))'
    )
    project.harness("run", code=0)
    project.harness("run", "--repeat=2", "-n1", code=1)
    assert not project.harness("run", code=0).cell("c")["cached"]


def test_cells_that_were_long_last_time_start_first(project):
    project.suite(BASIC + "@case\ndef slow():\n    return add()")
    project.harness("run", code=0)
    (stored,) = (project.folder / ".harness" / "runs").iterdir()
    record = json.loads(stored.read_text())
    record["results"][-1]["attempts"][0]["seconds"] = 1000
    stored.write_text(json.dumps(record))
    results = project.harness("run", "--no-cache", "-n1", code=0).record["results"]
    assert min(results, key=lambda r: r["attempts"][0]["started"])["case"] == "cases::slow"


def test_an_interrupted_run_resumes(project):
    project.suite(
        COUNTING
        + BASIC
        + """
@case
def stalls():
    time.sleep(600 if count("stalled") == 1 else 0)
    return Example(Ops(), (1.0,))
"""
    )
    process = project.start("run", "-n1")
    results = project.folder.parent / "the cache" / "results"
    # The pin's description, its runtime's check, a listing and three cells.
    wait_until(
        lambda: (project.folder / "stalled").exists() and len([*results.glob("*/[!r]*.json")]) == 6
    )
    process.send_signal(signal.SIGINT)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == 130
    done = project.harness("run", code=0)
    assert cached(done) == {"add": True, "convert": True, "mul": True, "stalls": False}
