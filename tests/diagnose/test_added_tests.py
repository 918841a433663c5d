"""How a bump judges the repository's own tests that it adds, and the commands that it prints."""

import shlex

from support import PRELUDE
from test_changed_code import EXIR, IDLE, PASSES, TOP, change, pytest_on_the_index  # noqa: F401

TESTS = "backends/xnnpack/test/test_idle.py"


def test_a_new_test_that_fails_an_assertion_is_no_pass_and_a_new_skip_no_regression(change):  # noqa: F811
    change.edit(IDLE, "return 0", "return 1")
    change.edit(TESTS, "def test_old", "import pytest\n@pytest.mark.skip\ndef test_old")
    assert "test_old_name" not in str([r["case"] for r in change.bump(code=0).record["results"]])

    change.edit(TESTS, "def test_idle", "def test_new():\n    assert idle() == 2\n\ndef test_idle")
    done = change.bump(code=3)
    assert f"1 new test failed an assertion, such as {TESTS}::test_new" in done.record["headline"]


def test_marking_one_test_excuses_no_other_test_that_begins_to_skip(change):  # noqa: F811
    tests = """import pytest
from executorch.backends.xnnpack.idle import idle

def test_marked():
    pass

def test_other():
    if idle():
        pytest.skip("unsupported")
"""
    change.repository.commit({TESTS: tests})
    change.edit(IDLE, "return 0", "return 1")
    change.edit(TESTS, "def test_marked", "@pytest.mark.skip\ndef test_marked")
    results = change.bump(code=1).record["results"]
    regressed = [r["case"].rpartition("::")[2] for r in results if r["verdict"] == "regressed"]
    assert regressed == ["test_other"]


def test_a_file_that_no_longer_collects_is_refused_however_many_tests_are_nearer(change):  # noqa: F811
    start = "from executorch.backends.xnnpack.idle import idle"
    many = "".join(f"\ndef test_{n}():\n    idle()\n" for n in range(41))
    other = f"{start}\nassert idle() == 0\n\ndef test_it():\n    pass\n"
    change.repository.commit({TESTS: start + many, TESTS.replace("idle", "other"): other})
    change.edit(IDLE, "return 0", "return 1")
    causes = change.bump("--maxfail=1", code=1).record["causes"]
    assert any(cause["example"]["case"].endswith("test_other.py::test_it") for cause in causes)


def test_a_green_verdict_names_the_nearest_tests_for_which_no_time_was_left(change):  # noqa: F811
    test = "from executorch.exir.passes import unused\ndef test_it():\n    assert unused() == 1\n"
    change.repository.commit({"exir/tests/test_passes.py": test})
    change.edit(PASSES, "def on_mul():\n    return 0", "def on_mul():\n    return 1")
    change.edit(PASSES, "return LIMIT", "return LIMIT + 1")
    change.project.suite("@case\ndef on_mul(): return Example(Ops('mul'), (1.0,))")
    done = change.bump("--minutes=0.0001", code=0)
    assert "the nearest tests did not run: exir/tests/test_passes.py" in done.out


def test_the_printed_bisect_finds_a_case_that_only_a_bump_has(change):  # noqa: F811
    project, repository = change.project, change.repository
    project.pins(TOP + '[bump]\nsuites = ["wide"]\n', old=("10.0.0", "20.0.0"))
    project.write("wide/x.py", PRELUDE + "@case\ndef y(): return Example(Ops('softsign'), (1.0,))")
    repository.git("checkout", "--quiet", "-b", "mine")
    guilty = repository.commit({EXIR: project.read(f"tree/{EXIR}").replace("unfold", "softsign")})
    repository.commit({"exir/notes.py": "N = 1\n"})
    (command,) = [line for line in change.bump(code=1).out.splitlines() if "harness bisect" in line]
    assert guilty in project.harness(*shlex.split(command)[2:], code=0).out


def test_under_a_deadline_cells_get_no_time_for_a_change_that_is_not_installed(change):  # noqa: F811
    change.project.suite("@case(n=range(30))\ndef add(n): return Example(Ops('add'), (1.0,))")
    change.repository.commit({"runtime/core/tensor.cpp": "int one;\n"})
    change.edit("runtime/core/tensor.cpp", "one", "two")
    done = change.bump("--minutes=5", code=3)
    assert "same code as the baseline" in done.record["headline"] and done.record["not_run"]
