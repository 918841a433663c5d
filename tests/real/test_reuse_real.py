"""A change to one XNNPACK operator of the real executorch: what is added, reused and refused."""

from pathlib import Path

import pytest
from test_core_real import change, repository_of

pytestmark = pytest.mark.real

SUITE = """
@case
def leaky():
    return Example(torch.nn.LeakyReLU(0.5), (torch.tensor([-2.0, 1.0]),))
"""
PACKED = """
needs(packed=True)

@case(n=range(12))
def leaky(n):
    return Example(torch.nn.LeakyReLU(0.5), (torch.tensor([-2.0, n]),))
"""


def test_only_the_flows_that_load_a_changed_operator_run_on_both_pins(real_project):
    project = real_project
    project.pins('suites = ["suites"]\nflows = ["aten", "portable"]', old=("2.15.0", "1.6.0"))
    project.suite(SUITE)
    paths = project.harness("run", "--flow=aten", code=0).record["pins"]["old"]["paths"]
    tree = repository_of(Path(paths["executorch"]).expanduser(), project.folder / "tree")
    tree.git("checkout", "--quiet", "-b", "mine")
    file = "backends/xnnpack/operators/op_leaky_relu.py"
    change(tree, file, "negative_slope=negative_slope", "negative_slope=0.25")

    options = ["--against=main", "--minutes=60", "--retries=0", "-n1"]
    done = project.harness("bump", "executorch=./tree", *options, code=1)
    own = {r["flow"]: r for r in done.record["results"] if r["pin"] == "candidate"}
    assert {flow for flow, result in own.items() if result["reused"]} == {"aten", "portable"}
    assert (own["xnnpack"]["verdict"], own["xnnpack"]["stage"]) == ("regressed", "compare")
    assert done.record["bump"]["added_flows"] == ["xnnpack", "xnnpack-int8", "xnnpack-dynamic-int8"]

    # Every answer is right, so only the baseline shows that the delegate has lost its operator.
    tree.git("checkout", "--quiet", "-b", "declining", "main")
    file = "backends/xnnpack/partition/config/generic_node_configs.py"
    change(tree, file, '"leaky_relu.default"', '"unknown.default"')
    done = project.harness(
        "bump", "executorch=./tree", *options, "--flow=xnnpack", "--no-cache", code=1
    )
    assert [cause["signature"] for cause in done.record["causes"]] == ["budget: delegated"]

    # A pack whose members all fail is not taken apart once the bump is refused.
    tree.git("checkout", "--quiet", "-b", "raising", "main")
    file = "backends/xnnpack/operators/op_leaky_relu.py"
    change(tree, file, "negative_slope=negative_slope", "negative_slope=1 / 0")
    project.suite(PACKED)
    hurried = ["--flow=xnnpack", "--maxfail=1"]
    done = project.harness("bump", "executorch=./tree", *options, *hurried, code=1)
    assert done.record["headline"].startswith("Cannot land: 1 regression")
    assert sum(cell["pin"] == "candidate" for cell in done.record["not_run"]) == 11
