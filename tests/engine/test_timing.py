"""Timed budgets on the stand-in packages, with a clock that only the flow moves."""

from timed_flow import FLOW

TOP = 'suites = ["suites"]\nflows = ["flows/mine.py"]\n[budgets]\n'
TIMED = TOP + 'latency = "25%"\nlowering_time = "50%"'
SUITE = '@case(op=["add", "mul", "sub"])\ndef one(op):\n    return Example(Ops(op), (1.0,))'


def test_both_pins_are_timed_in_turn_and_never_from_the_cache(project):
    project.write("flows/mine.py", FLOW)
    project.suite(SUITE)
    project.pins(TIMED, old=("10.0.0", "20.0.0"))
    alone = project.harness("run", code=0)
    assert alone.cell("one[add]")["metrics"] == {"latency": 0.01, "lowering_time": 3}

    done = project.harness("bump", "executorch=20.1.0", code=1)
    assert done.cell("one[add]", "old")["cached"]
    same, slow, broken = (done.cell(f"one[{op}]", "candidate") for op in ("add", "mul", "sub"))
    assert same["verdict"] == "same"
    assert same["timings"]["latency"] == {"baseline": [0.01] * 2, "own": [0.01] * 2}
    assert slow["over_budget"] == ["latency"]
    assert "from 10 ms to 20 ms (+100.0%)" in slow["regression"]
    assert broken["verdict"] == "regressed"
    assert "out of handles" in done.out
    order = [line[4:] for line in project.read(".log").splitlines() if line.startswith("add")]
    assert order[-4:] == ["20.0.0", "20.1.0", "20.1.0", "20.0.0"]

    project.pins(TOP, old=("10.0.0", "20.0.0"))
    assert project.harness("run", code=0).cell("one[add]")["metrics"] == {}
