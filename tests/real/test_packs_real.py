"""Packs on a real pin: a slice of the sweep, and faults that a pack must not hide or spread."""

import pytest

pytestmark = pytest.mark.real

SLICE = [
    "sweep::add[alpha:3]",
    "sweep::conv2d[norm_after-twice]",
    "sweep::softmax[dynamic_batch]",
    "sweep::sub[int32-scalar_int]",
    "sweep::randperm",
]
FAULTS = """
needs(packed=True)

class Shift(torch.nn.Module):
    def __init__(self, by, when_exported):
        super().__init__()
        self.by, self.when_exported = by, when_exported

    def forward(self, x):
        return x + (self.when_exported if torch.compiler.is_compiling() else self.by)

@case(n=range(5))
def shift(n):
    return Example(Shift(n, n + (n == 2)), (torch.arange(4.0),))
"""


def test_a_slice_of_the_sweep_gives_the_same_results_packed_and_alone(real_project):
    real_project.pins('suites = ["builtin:sweep"]\nflows = ["xnnpack"]', new=("2.15.0", "1.6.0"))
    command = "run", "-k", " or ".join(SLICE), "--retries", "0", "--no-cache"
    packed = real_project.harness(*command).record["results"]
    alone = real_project.harness(*command, "--no-pack").record["results"]

    def seen(results):
        return {r["case"]: (r["outcome"], r["signature"], r["delegated"]) for r in results}

    assert seen(packed) == seen(alone)
    assert sorted(seen(alone)) == sorted(SLICE)
    assert [r["case"] for r in packed if not r["packed"]] == ["sweep::randperm"]
    assert not any(r["packed"] for r in alone)


def test_a_wrong_member_fails_alone_and_the_others_keep_their_pass(real_project):
    real_project.pins('suites = ["suites"]\nflows = ["aten"]', new=("2.15.0", "1.6.0"))
    real_project.suite(FAULTS)
    done = real_project.harness("run", "--retries", "0", "--no-cache", code=1)
    found = [(r["signature"], r["packed"]) for r in done.record["results"]]
    assert found == [(None, True)] * 2 + [("compare: values", False)] + [(None, True)] * 2
