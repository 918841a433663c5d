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
