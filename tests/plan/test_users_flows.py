"""A user's flow can have all that a built-in one has, on the stand-in packages."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import result

from harness.engine.execute import run_cells
from harness.engine.jobs import Attempted
from harness.engine.ledger import Policy
from harness.engine.session import start_session
from harness.envs.builder import Environment
from harness.errors import InputError
from harness.pins.file import load_project
from harness.plan.cells import ListedPin, cells_for
from harness.plan.flows import choose_flows
from harness.plan.options import Options
from harness.progress import Progress
from harness.results.record import PinRecord

OLD, NEW = ("10.0.0", "20.0.0"), ("10.0.0", "20.1.0")
TOP = 'suites = ["suites"]\nflows = ["flows/mine.py"]'

# Its runtime is the package `helper`. It gives wrong answers for a file from another release.
MINE = """
import os, pickle
from pathlib import Path
from executorch.version import __version__ as HERE
from harness import Flow, Stored

def lower(trial):
    exported = trial.export()
    with trial.stage("convert"):
        trial.quote("import pickle", "content = pickle.dumps(exported.module())")
        Path("mine.bin").write_bytes(pickle.dumps(exported.module()))
        trial.measure("warm", os.getpid() != IMPORTED_BY)
    trial.quote("module = lambda x: pickle.loads(content)(x) + ('mul' in model.ops)", stage="load")
    return Stored(Path("mine.bin"), details={"made": HERE})

def load(stored):
    module = pickle.loads(stored.path.read_bytes())
    wrong = "mul" in module.ops or (stored.details["made"] != HERE and "sub" in module.ops)
    return lambda args, kwargs: module(*args) + wrong

IMPORTED_BY = os.getpid()
FLOW = Flow(lower, load=load, runtime="helper", script=True, warm_up=["mine"], timeout=123)
"""
CASES = """
@case(op=["add", "sub", "mul"])
def one(op):
    return Example(Ops(op), (1.0,))
"""


@pytest.fixture
def mine(project):
    project.write("flows/mine.py", MINE)
    project.suite(CASES)
    project.pins(TOP, old=OLD, new=NEW)
    return project


def test_its_file_is_replayed_and_the_record_alone_says_by_which_runtime(mine):
    done = mine.harness("run", "--replay", "-k", "not mul", "-n1", "--retries=0", code=1)
    assert done.cell("one[add]", "old", "mine")["metrics"] == {"warm": 1}
    assert done.cell("one[sub]", "new", "mine")["outcome"] == "passed"
    assert done.cell("one[add]", flow="mine@old")["verdict"] == "same"
    assert done.cell("one[sub]", flow="mine@old")["verdict"] == "regressed"
    (replay,) = done.record["replays"]
    assert (replay["package"], replay["made_with"], replay["promise"]) == ("helper", "1.0", "none")

    (mine.folder / "flows/mine.py").unlink()
    mine.pins(old=OLD, new=NEW)
    assert mine.harness("report").record["replays"] == [replay]


def test_a_script_has_the_statements_that_it_quotes(mine):
    mine.write("flows/mine.py", MINE.replace("('mul' in model.ops)", "model.no_such_kernel"))
    repro = ("repro", "one[mul]", "--pin=old", "--script=bug.py")
    assert "bug.py was not written" in mine.harness(*repro, code=1).out

    failing = "trial.execute('import pickle', 'pickle.loads(bytes())'); trial.measure("
    mine.write("flows/mine.py", MINE.replace("trial.measure(", failing))
    assert "fails in the same way (convert: EOFError)" in mine.harness(*repro, code=1).out
    script = mine.read("bug.py")
    assert script.count("import pickle") == 1
    assert script.endswith("content = pickle.dumps(exported.module())\npickle.loads(bytes())\n")


def test_a_setting_that_the_plan_cannot_see_fails_its_cells(mine):
    mine.write("flows/mine.py", MINE.replace("FLOW = Flow(", "make = Flow\nFLOW = make("))
    done = mine.harness("run", "-k", "add", "--pin=old", "-n1", "--retries=0", code=1)
    assert "runtime is read before the file runs" in done.cell("one[add]")["message"]


def test_its_settings_are_read_without_importing_it(mine):
    flow = choose_flows(load_project(mine.folder / "pins.toml"))["mine"]
    assert (flow.timeout, flow.runtime, flow.script, flow.packs) == (123, "helper", True, False)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("packs=WANTED", "takes only literals for packs"),
        ("packs='no'", "Flow.packs is 'no'"),
        ("timeout=0", "give the seconds for one attempt"),
        ("runtime=True", "Flow.runtime is True"),
        ("warm_up=['mien']", "did you mean 'mine'"),
    ],
)
def test_a_bad_setting_says_what_to_do(mine, setting, complaint):
    mine.write("flows/mine.py", f"import harness\nFLOW = harness.Flow(print, {setting})")
    with pytest.raises(InputError, match=complaint):
        choose_flows(load_project(mine.folder / "pins.toml"))


@pytest.mark.parametrize(("setting", "sizes"), [("", [1, 1, 1]), ("packs=True, ", [3])])
def test_it_is_given_packs_only_if_it_asks(mine, monkeypatch, setting, sizes):
    """The stand-ins have no tensors to pack, so tests/real has the probe's half of this."""
    monkeypatch.setenv("HARNESS_CACHE", mine.variables["HARNESS_CACHE"])
    mine.write("flows/mine.py", MINE.replace("script=True, ", setting))
    mine.suite("needs(packed=True)")
    given = []

    def dispatch(pins, tasks, workers, receive):
        for task in tasks:
            given.append(len(task))
            receive(task, [Attempted(result(case=job.cell.case, flow="mine")) for job in task])

    pin = ListedPin("a", PinRecord(), Environment(Path("a")))
    with start_session(load_project(mine.folder / "pins.toml"), Options(), Progress()) as session:
        cells = cells_for([pin], session.suites, [(f"cases::{n}", "mine") for n in range(3)])
        run_cells(replace(session, on_hosts=dispatch), cells, Policy())
    assert given == sizes
