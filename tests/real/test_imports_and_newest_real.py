"""`builtin:imports` and `harness newest` on real pins."""

import json

import pytest

pytestmark = pytest.mark.real

STABLE = ("2.15.0", "1.6.0")
TINY = """
import torch
from harness import Example, case

@case
def linear():
    return Example(torch.nn.Linear(3, 2), (torch.randn(2, 3),))
"""


def test_real_modules_import_skip_and_fail_as_they_do_alone(real_project):
    expected = {
        "exir.pass_base": "passed",
        "exir.passes.memory_planning_pass": "passed",
        "exir.serde.serialize": "passed",
        "exir.verification.dev_html": "failed",  # The wheel lacks the bindings that it imports.
        "backends.arm.operators.node_visitor": "skipped",
    }
    real_project.pins('suites = ["builtin:imports"]', stable=STABLE)
    select = " or ".join(f"imports::executorch.{name}" for name in expected)
    done = real_project.harness("run", "-k", select, "-n", "1", "--retries", "0", code=1)

    cells = {name: done.cell(f"executorch.{name}") for name in expected}
    assert {name: cell["outcome"] for name, cell in cells.items()} == expected
    assert cells["exir.pass_base"]["packed"] and not cells["exir.verification.dev_html"]["packed"]
    assert "tosa_serializer" in cells["backends.arm.operators.node_visitor"]["message"]
    assert len(done.record["pins"]["stable"]["cases"]) == 2940


def search(project, start):
    project.pins('suites = ["suites"]\nflows = ["portable"]', stable=start)
    project.write("suites/tiny.py", TINY)
    done = project.harness("newest", "--json", "newest.json", "-n", "1")
    found = json.loads(project.read("newest.json"))
    assert done.code == (0 if found["newest"] else 1), done
    return found


def test_newest_never_names_a_pair_that_needs_an_override(real_project):
    found = search(real_project, STABLE)
    pair = {"torch": "2.16.0", "executorch": "1.6.0"}
    later_lands = found["newest"] and found["newest"]["executorch"] != "1.6.0"
    refusals = [t for t in found["tried"] if pair.items() <= t.items()]
    assert later_lands or [t["verdict"] for t in refusals] == ["does not install"]
    assert all("torch==2.15.0" in each["reason"] for each in refusals)


@pytest.mark.slow
def test_newest_moves_an_old_pin_several_releases(real_project):
    newest = search(real_project, ("2.13.0", "1.4.1"))["newest"]
    assert newest["executorch"] >= "1.6.0"
    assert newest["executorch"] != "1.6.0" or newest["torch"] == "2.15.0"
