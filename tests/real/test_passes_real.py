"""The guilty pass on the real pin. The faults are in passes of the test's own."""

import pytest
from support import ROOT

pytestmark = pytest.mark.real

SUITE = """
import torch
from executorch.exir.backend.backend_api import to_backend
from executorch.exir.backend.backend_details import BackendDetails
from executorch.exir.pass_base import ExportPass

from harness import Example, case


class Harmless(ExportPass):
    pass


class DropsKeywords(ExportPass):
    def call_operator(self, op, args, kwargs, meta):
        return super().call_operator(op, args, {}, meta)


class Raises(ExportPass):
    def call(self, graph_module):
        raise KeyError("planted")


class Careless(BackendDetails):
    @staticmethod
    def preprocess(edge_program, compile_specs):
        Harmless()(DropsKeywords()(edge_program.graph_module).graph_module)
        raise ValueError("too late")


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.ones(3))

    def forward(self, x):
        self.total.add_(x)
        return self.total.add(x, alpha=3)


def refuse(program):
    raise OverflowError("no pass is at fault")


def example(module=Model, **options):
    return Example(module(), (torch.ones(3),), more_args=[(torch.arange(3.0),)], **options)


class Stateless(torch.nn.Module):
    def forward(self, x):
        return x.add(x, alpha=3)


@case
def wrong():
    return example(passes=[Harmless(), DropsKeywords(), Harmless()])


@case
def raises():
    return example(passes=[Harmless(), Raises()])


@case
def in_a_partition():
    return example(Stateless, checks={"edge": lambda edge: to_backend("Careless", edge, [])})


@case
def innocent():
    return example(checks={"program": refuse})
"""


def test_each_fault_is_put_down_to_its_pass(real_project):
    real_project.write("pins.toml", (ROOT / "pins.toml").read_text())
    real_project.write("planted.py", SUITE)
    options = ["--pin", "stable", "--flow", "portable", "--retries", "0", "-n", "1"]
    done = real_project.harness(
        "run", "--suite", "planted.py", *options, "--markdown", "report.md", code=1
    )
    found = {
        result["case"].partition("::")[2]: (result["culprit_pass"], result["passes_watched"])
        for result in done.record["results"]
    }
    assert {case: (name, seen["finding"]) for case, (name, seen) in found.items()} == {
        "wrong": ("DropsKeywords", "wrong"),
        "raises": ("Raises", "raised"),
        "in_a_partition": ("DropsKeywords", "wrong"),
        "innocent": (None, "right"),
    }
    before, after = found["wrong"][1]["lines"]
    assert before.endswith("alpha=3)") and after == "+" + before[1:].replace(", alpha=3", "")
    assert found["innocent"][1]["count"] > 20
    for report in (done.out, real_project.read("report.md")):
        assert "wrong after the pass DropsKeywords (planted.py)" in report and before in report
        assert "the graph is correct after each" in report
