"""Replayed packs, the pt2 flow and shipped files, on real torch and executorch."""

import subprocess
from pathlib import Path

import pytest
from support import Project

from harness.probe.failure import Mismatch
from harness.probe.replay.formats import flow_for

pytestmark = pytest.mark.real

STABLE, OLD = ("2.15.0", "1.6.0"), ("2.7.0", "0.6.0")

# The graph holds the version that exported it, so the operator can tell an old file from a new one.
PACKED = """
import os, torch
from harness import Example, case, needs

needs(packed=True)
HERE = str(torch.__version__)
library = torch.library.Library("planted", "DEF")
library.define("aged(Tensor x, str made, str fault) -> Tensor")

def aged(x, made, fault):
    if made != HERE and fault == "aborts":
        os.abort()
    return x + (made != HERE and fault == "wrong")

library.impl("aged", aged, "CPU")
library.impl("aged", lambda x, made, fault: torch.empty_like(x), "Meta")

class Aged(torch.nn.Module):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self.register_buffer("total", torch.zeros(3))

    def forward(self, x):
        self.total.add_(x)
        return torch.ops.planted.aged(self.total, HERE, self.fault)

@case(fault=["aborts", "a", "b", "wrong", "c", "d", "e", "f", "g", "h", "i", "j"])
def planted(fault):
    return Example(Aged(fault), (torch.randn(3),), more_args=[(torch.randn(3),)])
"""

MAKE_FILES = """
import torch
from executorch.exir import ExecutorchBackendConfig, to_edge
from pathlib import Path

linear = torch.nn.Linear(64, 2, bias=False)
torch.nn.init.ones_(linear.weight)
exported = torch.export.export(linear, (torch.ones(1, 64),))
torch.export.save(exported, "sum.pt2")
Path("sum.pte").write_bytes(to_edge(exported).to_executorch().buffer)
torch.save(linear.state_dict(), "checkpoint.pt2")
apart = to_edge(exported).to_executorch(ExecutorchBackendConfig(external_constants=True))
Path("apart.pte").write_bytes(apart.buffer)
apart.write_tensor_data_to_file(".")
next(Path().glob("*.ptd")).rename("sum.ptd")
"""

SHIPPED = """
import os, torch
from harness import Example, Shipped, case

X = (torch.ones(1, 64),)

@case(name="sum.pte sum.pt2 cut.pte cut.pt2 text.pte checkpoint.pt2 gone.pte".split())
def file(name):
    return Shipped(f"../files/{name}", X, torch.full((1, 2), 64.0))

@case(name=["sum.ptd", "cut.ptd", "sum.pte"])
def weights(name):
    return Shipped("../files/apart.pte", X, torch.full((1, 2), 64.0), data=f"../files/{name}")

@case
def other_answer():
    return Shipped("../files/sum.pte", X, torch.full((1, 2), 65.0))

class AspectRatio(torch.nn.Module):
    def forward(self, x):
        return x * (x.shape[0] / x.shape[1])

@case
def size_ratio():
    sizes = {n: torch.export.Dim(f"size{n}", min=2, max=32) for n in (0, 1)}
    inputs, more = (torch.ones(4, 8),), [(torch.ones(6, 4),)]
    return Example(AspectRatio(), inputs, dynamic_shapes=(sizes,), more_args=more)

@case(fault=["raises", "aborts"])
def elsewhere(fault):
    exporter = os.getpid()

    @torch.library.custom_op("planted::picky", mutates_args=())
    def picky(x: torch.Tensor) -> torch.Tensor:
        if os.getpid() != exporter:
            os.abort() if fault == "aborts" else int("another process")
        return x + 1

    picky.register_fake(torch.empty_like)
    module = type("Picky", (torch.nn.Module,), {"forward": lambda self, x: picky(x)})
    return Example(module(), X)
"""


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("replay"))
    project.write("suites/packed.py", PACKED)
    project.pins('suites = ["suites"]\nflows = ["pt2"]\nreplay = true', old=OLD, new=STABLE)
    return project.harness("run", "-n1", "--retries=0", "--no-cache", code=1).record


def test_a_pack_replays_and_each_failure_comes_from_a_file_of_its_own(replayed):
    results = replayed["results"]
    failed = {r["case"]: (r["flow"], r["signature"], r["packed"]) for r in results if r["stage"]}
    assert failed == {
        "packed::planted[aborts]": ("pt2@old", "run: SIGABRT", False),
        "packed::planted[wrong]": ("pt2@old", "compare: values", False),
    }
    assert sum(r["packed"] for r in results if r["flow"] == "pt2@old") == 8
    (replay,) = replayed["replays"]
    assert (replay["files"], replay["passed"], replay["promise"]) == (12, 10, "none")


def test_shipped_files_and_the_pt2_flow(real_project, replayed):
    real_project.write("suites/own.py", SHIPPED)
    real_project.pins('suites = ["suites"]\nflows = ["pt2"]', stable=STABLE)
    files = real_project.write("files/text.pte", "version https://git-lfs").parent
    python = (
        Path(replayed["pins"]["new"]["paths"]["torch"]).expanduser().parents[3] / "bin" / "python"
    )
    subprocess.run([python, "-c", MAKE_FILES], cwd=files, check=True, capture_output=True)
    for suffix in ("pte", "pt2", "ptd"):
        (files / f"cut.{suffix}").write_bytes((files / f"sum.{suffix}").read_bytes()[:-100])
    done = real_project.harness("run", "-n1", "--retries=0", "--no-cache", code=1)

    def signatures(flow):
        return {r["case"]: r["signature"] for r in done.record["results"] if r["flow"] == flow}

    assert signatures("pt2") == {
        "own::size_ratio": None,
        "own::elsewhere[raises]": "run: ValueError",
        "own::elsewhere[aborts]": "run: SIGABRT",
    }
    assert signatures("shipped") == {
        "own::file[sum.pte]": None,
        "own::file[sum.pt2]": None,
        "own::file[cut.pte]": "load: damaged file",
        "own::file[cut.pt2]": "load: damaged file",
        "own::file[text.pte]": "load: foreign file",
        "own::file[checkpoint.pt2]": "load: foreign file",
        "own::file[gone.pte]": "load: missing file",
        "own::weights[sum.ptd]": None,
        "own::weights[cut.ptd]": "load: damaged file",
        "own::weights[sum.pte]": "load: foreign file",
        "own::other_answer": "compare: values",
    }
    assert "git lfs pull" in done.cell("file[text.pte]")["message"]

    whole = (files / "sum.pte").read_bytes()
    for size in range(8, len(whole), 7):
        (files / "cut.pte").write_bytes(whole[:size])
        with pytest.raises(Mismatch, match="is damaged"):
            flow_for(files / "cut.pte", None)
