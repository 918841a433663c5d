"""One real bump under a budget, which is killed half way and resumed."""

from collections import Counter

import pytest
from support import Project, wait_until

pytestmark = pytest.mark.real

PINS = """
suites = ["suites"]
flows = ["portable"]
budgets = { program_size = "20%" }
"""
# Each attempt leaves a line. The one that finds the file `gate` waits there to be killed.
SUITE = """
TOP = os.environ["TEST_PROJECT"]
PIN = "candidate" if torch.__version__.startswith("2.16") else "stable"

class Padded(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.register_buffer("zeros", torch.zeros(size))

    def forward(self, x):
        return x + self.zeros[:2]

@case(name=["grows", "stays"])
def program(name):
    with open(f"{TOP}/../attempts", "a") as file:
        print(PIN, name, file=file)
    if (PIN, name) == ("candidate", "stays") and os.path.exists(f"{TOP}/../gate"):
        open(f"{TOP}/../waiting", "w").close()
        time.sleep(600)
    return Example(Padded(4096 if (PIN, name) == ("candidate", "grows") else 4), (torch.ones(2),))
"""
BUMP = ("bump", "torch=2.16.0", "--no-cache", "--retries=0", "-n1")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("resume") / "project")
    project.pins(PINS, stable=("2.15.0", "1.6.0"))
    project.suite(SUITE)
    return project


@pytest.fixture(scope="module")
def resumed(project):
    gate = project.write("../gate", "")
    waiting, process = gate.with_name("waiting"), project.start(*BUMP)
    try:
        wait_until(lambda: waiting.exists() or process.poll() is not None, 1500)
    finally:
        process.kill()
    said = process.communicate()
    assert waiting.exists(), said
    wait_until(lambda: not project.processes(), 300)
    gate.unlink()
    return project.harness(*BUMP, "--resume", code=1)


def test_only_the_attempt_that_was_in_flight_is_made_again(project, resumed):
    assert Counter(project.read("../attempts").splitlines()) == {
        "stable grows": 1,
        "stable stays": 1,
        "candidate grows": 1,
        "candidate stays": 2,
    }
    assert [result["outcome"] for result in resumed.record["results"]] == ["passed"] * 4


def test_a_program_that_outgrows_its_budget_is_a_regression(resumed):
    before, after = (resumed.cell("program[grows]", pin) for pin in ("stable", "candidate"))
    assert after["program_size"] - before["program_size"] > 16_000
    assert (after["verdict"], after["over_budget"]) == ("regressed", ["program_size"])
    assert resumed.cell("program[stays]", "candidate")["verdict"] == "same"
    assert [cause["signature"] for cause in resumed.record["causes"]] == ["budget: program_size"]
    use = resumed.record["budgets"]["program_size"]
    assert (use["judged"], use["over"]) == (2, 1)
