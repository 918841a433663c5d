"""`harness repro --shrink` on real pins. The command itself runs each script that it writes."""

import re

import pytest

pytestmark = pytest.mark.real

SUITE = '''
import torch
from torch import nn
from harness import Example, case

class Buried(nn.Module):
    """60 operators that lower, and one that does not."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(8, 8) for _ in range(15))

    def forward(self, x):
        for number, layer in enumerate(self.layers):
            x = x + torch.tanh(layer(x)) * 0.5
            if number == 9:
                x = x.unfold(0, 1, 1)[..., 0]
        return x

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 4, 3)
        self.left, self.right = nn.Conv2d(4, 4, 1), nn.Conv2d(4, 4, 1)
        self.head = nn.Sequential(nn.ReLU(), nn.Flatten(), nn.Linear(64, 5))

    def forward(self, x):
        x = self.stem(x).relu()
        return self.head(torch.add(self.left(x).sigmoid(), self.right(x) * x, alpha=3))

@case
def buried():
    return Example(Buried(), (torch.randn(4, 8),))

@case
def alpha():
    return Example(Network(), (torch.randn(1, 3, 6, 6),))
'''

STATEFUL = """
import torch
from harness import Example, case

class Tally(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("tally", torch.ones(2))

    def forward(self, x):
        return self.tally.add_(x) + 0

    def undo(self, x):
        return self.tally.sub_(x) + 0

@case
def unshared():
    return Example(Tally(), (torch.ones(2),), calls=[("undo", (torch.ones(2),))])
"""


def shrunk(project, pin, case, flow):
    project.write("suites/big.py", SUITE)
    project.pins('suites = ["suites"]', pin=pin)
    options = ["--flow", flow, "--shrink", "--budget=1200", "--script=bug.py"]
    done = project.harness("repro", case, *options, code=1)
    assert "uv run --script bug.py" in done.out, done
    script = project.read("bug.py")
    assert "harness" not in script
    return done, script, re.findall(r"torch\.ops\.([\w.]+)", script.partition("class Model")[2])


@pytest.mark.slow
def test_an_unsupported_operator_among_60_is_left_alone(real_project):
    done, _, operators = shrunk(real_project, ("2.15.0", "1.6.0"), "buried", "portable")
    assert operators == ["aten.unfold.default"]
    assert "fails in the same way (edge: SpecViolationError aten.unfold)" in done.out


def test_a_wrong_alpha_in_a_network_shrinks_to_the_addition(real_project):
    done, script, operators = shrunk(real_project, ("2.7.0", "0.6.0"), "alpha", "xnnpack")
    assert operators == ["aten.add.Tensor"]
    assert "alpha=3" in script
    assert "exclude-newer" in script
    assert "fails in the same way (compare: values)" in done.out
    assert "actual.pt" in done.out
    assert "could not" not in done.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("pin", "flow", "code"),
    [
        (("2.15.0", "1.6.0"), "xnnpack", "transform_passes=get_transform_passes()"),
        (("2.7.0", "0.6.0"), "portable", ".read_bytes())"),
    ],
)
def test_a_script_lowers_and_loads_as_its_cell_does(real_project, pin, flow, code):
    real_project.write("suites/tally.py", STATEFUL)
    real_project.pins('suites = ["suites"]', pin=pin)
    done = real_project.harness("repro", "unshared", "--flow", flow, "--script", "bug.py", code=1)
    assert "fails in the same way (compare: values)" in done.out
    assert code in real_project.read("bug.py")
