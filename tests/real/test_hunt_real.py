"""`harness hunt` on the real pin, in a cheap flow that has a fault planted in it."""

import json
import signal

import pytest
from support import ROOT

pytestmark = pytest.mark.real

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
    # A short hunt would stop shrinking by the clock. This one is ended at its first finding.
    options = ["--pin=stable", "--minutes=20", "--seed=7", "-n1", "--json=hunt.json"]
    with real_project.start("hunt", *options) as process:
        for line in process.stderr:
            print(line, end="")
            if line.startswith("found "):
                process.send_signal(signal.SIGINT)
                break
        out, err = process.communicate()
    assert process.returncode == 130, out + err

    hunt = json.loads(real_project.read("hunt.json"))
    finding = hunt["findings"][0]
    assert (hunt["schema"], finding["confirmed"]) == (1, True)
    assert (finding["signature"], finding["flow"]) == ("compare: values", "planted")
    assert "maximum" in finding["culprit"] and finding["operators"] == 1
    assert f"harness repro {finding['case']} --suite {finding['file']}" in out
    assert "torch.maximum(" in real_project.read(finding["file"])
