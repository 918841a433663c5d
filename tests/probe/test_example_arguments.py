"""`Example` takes its first three arguments as `torch.export.export` does."""

import subprocess
import sys

import pytest

from harness import Example


def test_kwargs_may_come_by_position():
    assert Example("module", (1,), {"scale": 2}) == Example("module", (1,), kwargs={"scale": 2})


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (((1,), (2,)), "kwargs must be a dict, .* not tuple; all positional arguments go into one"),
        ((1.0, 2.0), r"arguments must be a tuple, such as \(x,\), not float"),
    ],
)
def test_inputs_that_are_spread_out_are_told_where_they_go(arguments, said):
    with pytest.raises(TypeError, match=said):
        Example("module", *arguments)


@pytest.mark.parametrize(
    ("limits", "error", "said"),
    [
        ({"min_snr_db": "20"}, TypeError, "min_snr_db is '20'; give a number"),
        ({"min_snr_db": True}, TypeError, "min_snr_db is True; give a number"),
        ({"min_snr_db": 0}, ValueError, "above 0, .*zeros has 0 dB"),
        ({"min_snr_db": float("nan")}, ValueError, "min_snr_db is nan; give a finite number"),
        ({"min_snr_db": float("inf")}, ValueError, "min_snr_db is inf; give a finite number"),
        ({"min_snr_db": 20, "check_values": False}, ValueError, "needs the values"),
        ({"atol": "1e-3"}, TypeError, "atol is '1e-3'; give a number"),
        ({"rtol": -1}, ValueError, "rtol is -1; give 0 or more"),
    ],
)
def test_a_limit_that_cannot_be_applied_is_refused(limits, error, said):
    with pytest.raises(error, match=said):
        Example("module", (1,), **limits)


PUT = {"calls": [("upper", ())]}


@pytest.mark.parametrize(
    ("args", "fields", "said"),
    [
        (None, {}, "args=None is for a module with no forward"),
        (None, {**PUT, "more_args": [(1,)]}, "more_args is about forward"),
        (None, {**PUT, "expected": 1}, "expected has the outputs for args"),
        ((), {"method_shapes": {"forward": {}}}, "use dynamic_shapes"),
        ((), {**PUT, "method_shapes": {"uper": {}}}, "'uper' is not a further method"),
        ((), {**PUT, "constant_methods": {"upper": 1}}, "a method that the case calls"),
        ((), {"constant_methods": ["length"]}, "must be a dict"),
        ((), {"expected": ()}, "expected holds no output"),
        ((), {"expected": print}, "give the outputs themselves"),
        ((), {"expected": 1, "check_values": False}, "expected needs the values"),
        ((), {"judge": max, "check_values": False}, "judge needs the values"),
        ((), {"judge": max, "atol": 0}, "judge takes the place of atol"),
        ((), {"judge": True}, "give a function of"),
        ((), {"lower": b"program"}, "lower is a bytes"),
        ((), {"lower": max, "strict": False, "passes": []}, "strict and passes would be ignored"),
        ((), {"lower": max, "flows": ["xnnpack"]}, "has only the flow own"),
        ((), {"lower": max, "checks": {"edge": print}}, "check edge in lower"),
        ((), {"flows": ["own"]}, "the flow of a case that has lower"),
    ],
)
def test_fields_that_do_not_go_together_are_refused(args, fields, said):
    with pytest.raises((TypeError, ValueError), match=said):
        Example(str, args, **fields)


def test_importing_the_harness_takes_only_the_standard_library():
    code = (
        "import sys; before = set(sys.modules); from harness import check; "
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name for name in imported if name[0] != "_"} - sys.stdlib_module_names == {"harness"}
