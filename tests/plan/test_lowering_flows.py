"""A user's flow with `runs=False`, through the commands, on the stand-in packages."""

import pytest

from harness import Flow

OLD = ("10.0.0", "20.0.0")
PHONE = """
from executorch.version import __version__ as HERE
from harness import Flow

def lower(trial):
    exported = trial.export()
    with trial.stage("convert"):
        refused = ["mul"] if HERE != "20.0.0" else []
        trial.execute(f"assert not set({refused}) & set(exported.ops)", exported=exported)
        trial.observe_file(b"a program")

FLOW = Flow(lower, runs=False, script=True)
"""


@pytest.fixture
def phone(project):
    project.write("flows/phone.py", PHONE)
    project.pins('suites = ["suites"]\nflows = ["flows/phone.py"]', old=OLD)
    return project


def test_its_cells_are_repeated_cached_compared_and_written_as_scripts(phone):
    done = phone.harness("run", "-k", "add", "--repeat=2", "-n1", code=0)
    cell = done.cell("add")
    assert (cell["outcome"], cell["stage"], cell["program_size"]) == ("lowered", None, 9)
    assert [attempt["outcome"] for attempt in cell["attempts"]] == ["lowered"] * 2
    assert "no program was run" in done.out

    bump = ("bump", "executorch=20.1.0", "-n1", "--retries=0", "--replay")
    done = phone.harness(*bump, "-k", "add or mul", code=1)
    verdicts = {r["case"]: r["verdict"] for r in done.record["results"] if r["pin"] != "old"}
    assert verdicts == {"cases::add": "same", "cases::mul": "regressed"}
    done = phone.harness(*bump, "-k", "add", code=0)
    assert [result["cached"] for result in done.record["results"]] == [True, True]
    assert "1 of them only lowered; no program was run" in done.out

    assert "it lowers too" in phone.harness("repro", "add", "--script=s.py", code=0).out
    assert phone.read("s.py").endswith("assert not set([]) & set(exported.ops)\n")


def test_it_has_nothing_to_load():
    with pytest.raises(TypeError, match="with runs=False nothing is loaded"):
        Flow(print, runs=False, load=print)
