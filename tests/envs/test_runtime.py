"""A baseline whose runtime does not load."""

import pytest
from packaging.version import Version

from harness.pins.packages import wheel_advice

BROKEN, WORKING = ("10.3.0", "20.1.0"), ("10.0.0", "20.1.0")


@pytest.mark.parametrize("command", [("run",), ("bump", "executorch=20.2.0")])
def test_a_baseline_whose_runtime_does_not_load_stops_at_once(project, command):
    project.pins(old=BROKEN)
    done = project.harness(*command, code=3)
    assert "does not load on the baseline 'old'" in done.err
    assert "undefined symbol" in done.err
    assert "try the wheel of executorch" in done.err
    assert "running" not in done.err


def test_a_flow_that_needs_no_runtime_still_runs(project):
    project.pins(old=BROKEN)
    project.harness("run", "--flow=aten", "-k", "add", code=0)


def test_any_other_pin_fails_in_its_cells(project):
    project.pins(old=WORKING, crossed=BROKEN)
    done = project.harness("run", "--pin=crossed", "-k", "add", "--retries=0", code=1)
    assert done.cell("add")["stage"] == "load"
    done = project.harness("bump", "torch=10.3.0", "-k", "add", code=1)
    assert "regressed" in [result["verdict"] for result in done.record["results"]]


@pytest.mark.parametrize(
    ("torch", "executorch", "advice"),
    [
        ("2.7.0+cpu", "0.4.0", "executorch 0.6.0, the release for torch 2.7.0"),
        ("2.13.0", "1.4.1+cpu", "executorch 1.5.1 on torch 2.14"),
        ("2.40.0", "1.6.0", "executorch 1.6.0 on torch 2.15"),
        ("2.15.0", "1.6.0", "build = true"),
    ],
)
def test_the_wheel_to_try_is_never_the_pair_that_failed(torch, executorch, advice):
    assert wheel_advice(Version(torch), Version(executorch)).endswith(advice)
