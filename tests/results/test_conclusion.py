"""The verdict is one sentence, its details add up, and a suite that shrinks does not go unseen."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from report_records import bumped, flaky, with_pin, wrong
from support import record, result

from harness.results.assess import assess

PASS = result()
CELLS = st.builds(
    replace,
    st.sampled_from(
        [
            *(PASS, result(delegated=2), result(delegated=0), flaky(), wrong()),
            *(result("failed", "edge"), result("skipped", "build"), result("error")),
        ]
    ),
    operators=st.sampled_from([{}, {"export": {"add": 1}}, {"export": {"mul": 1}}]),
)
SHRINKING = """
import torch.version

needs(generated=True)

@case(size=range(12 if torch.version.__version__ == "10.0.0" else 1))
def each(size):
    return Example(Ops("add"), (1.0,))
"""


def numbers(line):
    return [int(number) for number in re.findall(r"\d+", line)]


@settings(max_examples=150, derandomize=True)
@given(st.lists(st.tuples(CELLS, CELLS, st.sampled_from(["aten", "portable"])), min_size=1))
def test_the_verdict_is_one_clause_and_its_details_add_up(rows):
    made = bumped(*((replace(old, flow=flow), replace(new, flow=flow)) for old, new, flow in rows))
    made = assess(with_pin(made, "b", core_operators=["add", "mul", "sub"]))
    assert not re.search("[;,]", made.headline)
    passed = sum(coverage.cells for coverage in made.coverage.values())
    for line in made.verdict_details:
        if line.startswith("of "):
            total, *parts = numbers(line)
            assert total == sum(parts) == (3 if "operators" in line else len(rows)), line
        if line.startswith("passed on both pins"):
            assert sum(numbers(line)) == passed
    assert passed in (0, len(rows)) or f"{passed} passed on both" in "".join(made.verdict_details)


def test_delegated_operators_count_as_covered():
    graphs = {"export": {"aten.conv2d.default": 1}, "edge": {"executorch_call_delegate": 1}}
    cell = result(operators=graphs, delegated=1, delegated_operators=["aten.convolution.default"])
    core = ["aten.convolution.default", "aten.sort.default"]
    made = assess(with_pin(bumped((cell, cell)), "b", core_operators=core))
    assert made.verdict_details[-1] == "of 2 core operators: 1 passed, 1 not reached"


@pytest.mark.parametrize(
    ("passing", "failing", "lost", "code"),
    [(12, 0, 11, 3), (20, 0, 3, 3), (20, 0, 2, 0), (4, 36, 1, 3)],
)
def test_losing_over_a_tenth_of_a_suite_gives_no_verdict(passing, failing, lost, code):
    kinds = [PASS] * passing + [result("failed", "edge")] * failing
    old = [replace(kind, case=f"g::{number}") for number, kind in enumerate(kinds)]
    new = [replace(cell, pin="b") for cell in old[lost:]]
    others = [result(pin=pin, case=f"s::{number}") for pin in "ab" for number in range(200)]
    made = assess(record(*old, *new, *others, command="bump"))
    said = f"b no longer generates {lost} of the {len(old)} cases of suite g"
    assert made.exit_code == code
    assert said in (made.headline if code else made.verdict_details)


def test_a_shrinking_suite_stops_a_bump_in_shards_too_and_only_if_selected(project):
    project.pins(old=("10.0.0", "20.0.0"))
    project.suite(SHRINKING)
    bump = ("bump", "torch=10.1.0", "-n1")
    said = "candidate no longer generates 11 of the 12 cases of suite cases"
    assert project.harness(*bump, code=3).record["headline"] == f"Could not tell: {said}"
    assert "no longer" not in project.harness(*bump, "-k", "cases::each[0]", code=0).out
    for number in (1, 2):
        assert said in project.harness(*bump, "--shard", f"{number}/2", code=3).record["headline"]
        project.write(f"{number}.json", project.read(".harness/out.json"))
    assert said in project.harness("merge", "1.json", "2.json", code=3).record["headline"]


def test_a_suite_that_does_not_import_is_one_failure(project):
    project.pins('suites = ["suites"]\nflows = ["aten", "portable"]', old=("10.0.0", "20.0.0"))
    project.suite("import no_such_module", name="broken")
    done = project.harness("run", "-n1", code=1)
    assert done.record["headline"] == "Failed: 1 unlisted failure from 1 cause"
    assert done.cell("<import>")["stage"] == "build"
