"""Drift on real tensors: what the summary catches, and what the random generator explains."""

import pytest

pytestmark = pytest.mark.real

SUITE = """
import numpy, torch
from harness import Example, case, needs

needs(packed=True)
NEW = not torch.__version__.startswith("2.15")

class Gives(torch.nn.Module):
    def __init__(self, value):
        super().__init__()
        self.register_buffer("value", value)

    def forward(self, x):
        return self.value.clone()

class Writes(Gives):
    def forward(self, x):
        self.value.add_(1 + NEW)
        return x + 1

class Scales(torch.nn.Module):
    def forward(self, x):
        x.mul_(2 + NEW)
        return torch.ones_like(x)

class Cancels(torch.nn.Module):
    def forward(self, x):
        return (x + 1000 + 0.01 - 1000) if NEW else (x + 0.01 + 1000 - 1000)

def at(x, index, value):
    return x.flatten().index_put((torch.tensor(index),), value).view_as(x)

CHANGES = {
    "swap": lambda x: at(x, [70001, 70002], x.flatten()[[70002, 70001]]),
    "sign": lambda x: -x,
    "one": lambda x: at(x, [123457], x.flatten()[123457] + 0.01),
    "nan": lambda x: at(x, [5], torch.tensor(float("nan"))),
    "shape": lambda x: x.view(250, 1000),
    "dtype": lambda x: x.double(),
    "within": lambda x: x * (1 + 9e-5) + 6e-5,
}

@case(name=list(CHANGES))
def large(name):
    x = torch.arange(250_000.0).sin().view(500, 500)
    x[7, 7] = -1e30
    return Example(Gives(CHANGES[name](x) if NEW else x), (torch.ones(2),))

@case(module=[Writes, Scales])
def writes(module):
    return Example(Writes(torch.zeros(2)) if module is Writes else Scales(), (torch.ones(2),))

@case
def rounding():
    return Example(Cancels(), (torch.linspace(0.01, 0.1, 20),))

@case(how=["rescaled", "shifted", "both", "initialiser", "seeded", "numpy", "loaded", "unloaded"])
def drawn(how):
    if how == "seeded":
        torch.manual_seed(7)
    if NEW and how in ("shifted", "both", "seeded", "loaded", "unloaded"):
        torch.rand(3)
    layer = torch.nn.Linear(6, 3).requires_grad_(False)
    if NEW and how in ("rescaled", "both"):
        layer.weight.mul_(1.01)
    if NEW and how == "initialiser":
        torch.nn.init.uniform_(layer.weight, -2, 2)
    if how == "numpy":
        layer.bias.copy_(torch.tensor(numpy.random.rand(3 + NEW)[-3:]))
    if how == "loaded" or (how == "unloaded" and not NEW):
        layer.weight.copy_(torch.arange(18.0).view(3, 6) + NEW)
    return Example(layer, (torch.randn(2, 6),))
"""


def test_drift_is_caught_in_packs_and_only_the_generators_own_is_excused(real_project):
    real_project.pins('suites = ["suites"]\nflows = ["aten"]', stable=("2.15.0", "1.6.0"))
    real_project.write("suites/cases.py", SUITE)
    done = real_project.harness("bump", "torch=2.16.0", "--retries=0", "--maxfail=0", code=1)
    after = {r["case"].partition("::")[2]: r for r in done.record["results"] if r["verdict"]}
    assert {result["outcome"] for result in after.values()} == {"passed"}
    assert after["large[one]"]["packed"]
    assert {name: [d["kind"] for d in r["drift"]] for name, r in after.items() if r["drift"]} == {
        **{f"large[{name}]": ["values"] for name in ("swap", "sign", "one", "nan")},
        **{f"large[{kind}]": [kind] for kind in ("shape", "dtype")},
        **{f"writes[{name}]": ["values"] for name in ("Writes", "Scales")},
        **{f"drawn[{how}]": ["values"] for how in ("rescaled", "both", "loaded", "unloaded")},
    }
    assert after["rounding"]["answers"]["examined"], "only its measured rounding lets it through"
    assert "buffer value" in after["writes[Writes]"]["regression"]
    assert [c["cells"] for c in done.record["changes"] if c["kind"] == "drift"] == [4]
