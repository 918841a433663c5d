"""What a bump says of a real pair's requirements."""

import pytest

pytestmark = pytest.mark.real


def test_a_torch_that_executorch_rules_out_lands_only_with_an_override(real_project):
    real_project.pins('flows = ["aten"]', old=("2.15.0", "1.6.0"))
    real_project.suite("@case\ndef relu():\n    return Example(torch.nn.ReLU(), (torch.ones(2),))")
    done = real_project.harness("bump", "torch=2.16.0", "--suite=suites", "-n1", code=0)
    assert done.record["headline"].endswith("but the pair installs only with an override")
    broken = {(o["package"], o["requirement"]) for o in done.record["bump"]["overrides"]}
    assert ("executorch", "torch==2.15.0") in broken
    assert done.record["bump"]["headers"] == []
