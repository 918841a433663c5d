"""What ran of a change to the real executorch, in packs and under Dynamo."""

from pathlib import Path

import pytest
from test_core_real import repository_of

pytestmark = pytest.mark.real

PASS, IDLE = "exir/passes/remove_graph_asserts_pass.py", "backends/qualcomm/builders/op_abs.py"
SUITE = """
needs(packed=True)

class Branch(torch.nn.Module):
    def forward(self, x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

@case
def branch():
    return Example(Branch(), (torch.ones(3),), strict=True)

@case(layer=["ReLU", "Tanh", "Sigmoid"])
def one(layer):
    return Example(getattr(torch.nn, layer)(), (torch.ones(2),))
"""


def test_a_bump_names_the_function_and_the_line_that_did_not_run(real_project):
    project = real_project
    project.pins(old=("2.15.0", "1.6.0"))
    project.suite(SUITE)
    options = ["--suite=suites", "--flow=portable", "-n1"]
    paths = project.harness("run", "-k", "Tanh", *options, code=0).record["pins"]["old"]["paths"]
    tree = repository_of(Path(paths["executorch"]).expanduser(), project.folder / "tree")
    tree.git("tag", "v1.6.0")
    lines = (tree.folder / PASS).read_text().split("\n")
    place = lines.index("            module.recompile()")
    lines[place:place] = ["            if module is None:", "                raise ValueError"]
    idle = (tree.folder / IDLE).read_text() + "\ndef idle():\n    pass\n"
    tree.commit({PASS: "\n".join(lines), IDLE: idle})

    done = project.harness("bump", "executorch=./tree", *options, code=0)
    assert {result["outcome"] for result in done.record["results"]} == {"passed"}
    found = [
        (code["file"], code["function"], code["ran"], code.get("unreached_lines"))
        for code in done.record["bump"]["changed_code"]
    ]
    assert found == [
        (IDLE, "idle", False, None),
        (PASS, "RemoveGraphAssertsPass.call", True, [[place + 2, place + 2]]),
    ]
