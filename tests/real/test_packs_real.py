"""Packs on a real pin: a slice of the sweep, and faults that a pack must not hide or spread."""

import shutil

import pytest
from support import ROOT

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

# Each of `CHANGES` alters what other cases see. Each of `SPECIAL` is another thing inside a pack.
INTRUDERS = """
import functools, warnings
needs(packed=True)

SETTINGS, X = {"scale": [1]}, torch.arange(3.0)

class F(torch.nn.Module):
    factor = 1
    def __init__(self, function=torch.sin):
        super().__init__()
        self.function = function
    def forward(self, x):
        return self.function(x)

class Keywords(torch.nn.Module):
    def forward(self, x, **rest):
        return x + 1

def hooked():
    module = F()
    module.register_forward_hook(lambda module, args, output: output + 1)
    return module

def without_gradients(x):
    torch.set_grad_enabled(False)
    return x + 1

CHANGES = {
    "grad": lambda: torch.set_grad_enabled(False),
    "dtype": lambda: torch.set_default_dtype(torch.float64),
    "device": lambda: torch.set_default_device("cpu"),
    "autocast": lambda: torch.set_autocast_enabled("cpu", True),
    "backend": lambda: setattr(torch.backends.mkldnn, "enabled", False),
    "python_flag": lambda: torch.backends.mha.set_fastpath_enabled(False),
    "config": lambda: setattr(torch._dynamo.config, "capture_scalar_outputs", True),
    "patch": lambda: setattr(torch.nn.functional, "mish", torch.sin),
    "operator": lambda: torch.library.define("mine::twice", "(Tensor x) -> Tensor"),
    "variable": lambda: os.environ.update(MODE="fast"),
    "file": lambda: open("weights.txt", "w").close(),
    "global": lambda: SETTINGS["scale"].append(2),
    "class": lambda: setattr(F, "factor", 2),
    "tensor": lambda: X.add_(1),
}
SPECIAL = {
    "int": lambda: F(lambda x: x.shape[0]),
    "empty": lambda: F(lambda x: x),
    "hook": hooked,
    "keywords": Keywords,
    "scripted": lambda: torch.jit.script(torch.nn.ReLU()),
    "grad_in_forward": lambda: F(without_gradients),
}

@case(change=CHANGES)
def changes(change):
    change()
    return Example(F(), (X,))

@case(make=SPECIAL)
def special(make):
    return Example(make(), (X,))

@case(n=range(8))
def plain(n):
    assert torch.is_grad_enabled() and "MODE" not in os.environ and SETTINGS == {"scale": [1]}
    return Example(F(lambda x: x * n), (X,))
"""

LOST_KERNEL = """
import dataclasses, torch
from _sweep.tables import ROWS

for name in ROWS.keys() - {"erf", "tan"}:
    del ROWS[name]
if torch.__version__.startswith("2.16"):
    ROWS["erf"] = dataclasses.replace(ROWS["erf"], call=lambda x: 1 / 0)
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


def test_a_case_that_changes_global_state_or_is_special_at_the_root_runs_alone(real_project):
    real_project.pins('suites = ["suites"]\nflows = ["aten"]', new=("2.15.0", "1.6.0"))
    real_project.suite(INTRUDERS)
    results = real_project.harness("run", "--retries", 0, "--no-cache", "-n", 1).record["results"]
    assert len(results) == 28
    assert [r["case"] for r in results if r["packed"]] == [f"cases::plain[{n}]" for n in range(8)]
    assert [r["case"] for r in results if r["signature"]] == ["cases::special[scripted]"]


def test_a_case_of_the_sweep_that_eager_has_begun_to_refuse_is_a_regression(real_project):
    real_project.pins('suites = ["suites"]', old=("2.15.0", "1.6.0"), new=("2.16.0", "1.6.0"))
    suites = real_project.folder / "suites"
    shutil.copytree(ROOT / "suites" / "_sweep", suites / "_sweep")
    shutil.copy(ROOT / "suites" / "_common.py", suites)
    (suites / "sweep.py").write_text((ROOT / "suites" / "sweep.py").read_text() + LOST_KERNEL)
    done = real_project.harness("run", "--flow", "aten", "--retries", "0", code=1)
    lost = [(r["pin"], r["stage"], r["verdict"]) for r in done.record["results"] if r["signature"]]
    assert set(lost) == {("new", "eager", "regressed")}


def test_a_users_flow_is_packed_if_it_asks_and_a_fault_is_still_reported_alone(real_project):
    real_project.suite(FAULTS)
    real_project.write(
        "flows/mine.py",
        """
        from harness import Flow

        def load(exported):
            module = exported.module()
            return lambda args, kwargs: module(*args, **kwargs)

        FLOW = Flow(lambda trial: trial.export(), load=load, packs=True, warm_up=["mine"])
        """,
    )
    real_project.pins('suites = ["suites"]\nflows = ["flows/mine.py"]', new=("2.15.0", "1.6.0"))
    done = real_project.harness("run", "--workers=1", "--retries=0", "--no-cache", code=1)
    cells = [done.cell(f"shift[{n}]") for n in range(5)]
    assert [cell["packed"] for cell in cells] == [True, True, False, True, True]
    assert cells[2]["signature"].startswith("compare: values")
