"""`harness hunt` on the real pin, in a cheap flow that has a fault planted in it."""

import json

import pytest
from support import ROOT

pytestmark = [pytest.mark.real, pytest.mark.slow]

FLOW = """
import torch

from harness import Flow


def lower(trial):
    module = trial.export().module()
    for node in module.graph.nodes:
        if node.target is torch.ops.aten.maximum.default:
            node.target = torch.ops.aten.minimum.default
    module.recompile()
    return lambda args, kwargs: module(*args, **kwargs)


FLOW = Flow(lower)
"""


def test_a_planted_fault_is_found_and_shrunk(real_project):
    real_project.write("flows/planted.py", FLOW)
    pins = (ROOT / "pins.toml").read_text()
    real_project.write("pins.toml", 'flows = ["flows/planted.py"]\n' + pins)
    options = ["--pin", "stable", "--minutes", "0.001", "--seed", "7", "-n", "1"]
    done = real_project.harness("hunt", *options, "--json", "hunt.json", code=1)

    hunt = json.loads(real_project.read("hunt.json"))
    (finding,) = hunt["findings"]
    assert (hunt["schema"], hunt["programs"]) == (1, 8)
    assert (finding["signature"], finding["flow"]) == ("compare: values", "planted")
    assert "maximum" in finding["culprit"] and finding["operators"] == 1
    assert f"harness repro {finding['case']} --suite {finding['file']}" in done.out
    assert "torch.maximum(" in real_project.read(finding["file"])
