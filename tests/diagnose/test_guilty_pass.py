"""Which cells of a cause are given the pass that was seen in its example."""

import pytest
from report_records import wrong
from support import record, result

from harness.diagnose.guilty_pass import with_shared_passes
from harness.results.assess import assess
from harness.results.record import Passes
from harness.results.wording import guilty_pass_sentence

ADD = "aten.add.Tensor"
LOWERED = {"operators": {"export": {ADD: 1}}, "times": {"edge": 1.0}}


def named(file, *others, culprit=ADD):
    """Give the `culprit_pass` of each of `others`, where the first case was watched."""
    seen = Passes(finding="wrong", name="Careless", file=file)
    first = wrong(culprit=culprit, culprit_pass="Careless", passes_watched=seen, **LOWERED)
    shared = with_shared_passes(assess(record(first, *others))).results[1:]
    assert all(each.passes_watched is None for each in shared)
    assert all(
        ("Careless" in (guilty_pass_sentence(each) or "")) == bool(each.culprit_pass)
        for each in shared
    )
    return [each.culprit_pass for each in shared]


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        ("executorch/exir/passes/careless.py", ["Careless", "Careless", None]),
        ("executorch/backends/xnnpack/careless.py", ["Careless", None, None]),
        ("my_suite.py", [None, None, None]),
    ],
)
def test_a_pass_is_shared_with_the_cells_that_run_it(file, expected):
    others = [
        wrong(case="s::d", culprit=ADD, **LOWERED),
        wrong(case="s::d", flow="xnnpack", culprit=ADD, **LOWERED),
        wrong(case="s::d", flow="aten", culprit=ADD, operators=LOWERED["operators"]),
    ]
    assert named(file, *others) == expected


def test_cells_that_may_have_another_fault_get_no_pass():
    file = "executorch/exir/passes/careless.py"
    another_cause = wrong(case="s::d", culprit="aten.mul.Tensor", **LOWERED)
    assert named(file, another_cause, result(case="s::e")) == [None, None]
    assert named(file, wrong(case="s::d", **LOWERED), culprit=None) == [None]
