"""`Example` takes its first three arguments as `torch.export.export` does."""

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
