"""A case's own `lower`, `expected` and `judge`, and `harness.check`, on real pins."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, Project, Repository

pytestmark = pytest.mark.real

STABLE, OLD = ("2.15.0", "1.6.0"), ("2.7.0", "0.6.0")
SUITE = """
import torch
from harness import Example, case, needs

needs(packages=["pytest"])  # For the test of `harness.check`, which borrows the environment.

X = torch.arange(8.0).reshape(2, 4)

class Net(torch.nn.Module):
    def forward(self, x):
        return (x + x).cumsum(1)

class Branching(torch.nn.Module):
    def forward(self, x):
        return x if x.sum() > 0 else -x

def export(module, args):
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.exir import to_edge_transform_and_lower

    exported = torch.export.export(module, args, strict=True)
    # The newer torch loses the delegate.
    partitioner = [XnnpackPartitioner()] * (torch.__version__ < "2.8")
    edge = to_edge_transform_and_lower(exported, partitioner=partitioner, constant_methods={"n": 4})
    return edge.to_executorch().buffer

@case
def judged():
    return Example(
        Net(),
        (X,),
        lower=export,
        constant_methods={"n": 4},
        expected=Net()(X) + 0.5,
        judge=lambda got, want: (got - want).abs().max() < 1,
    )

@case
def misjudged():
    expected = Net()(X) + 2
    return Example(Net(), (X,), lower=export, expected=expected, judge=torch.allclose)

@case
def branching():
    return Example(Branching(), (X,), lower=export)

class Coder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 4)

    def encode(self, x):
        return self.linear(x)

@case
def no_forward():
    return Example(
        Coder(),
        None,
        calls=[("encode", (torch.randn(4, 4),)), ("encode", (torch.randn(3, 4),))],
        method_shapes={"encode": {"x": {0: torch.export.Dim("rows", max=8)}}},
        constant_methods={"n": 4},
    )
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("own"))
    project.write("suites/app.py", SUITE)
    project.pins('suites = ["suites"]\nreplay = true', old=OLD, new=STABLE)
    return project.harness("run", "-k", "app::judged", "-n1", "--retries=0", "--no-cache", code=1)


def test_a_case_with_lower_has_one_cell_on_each_pin_and_its_file_is_replayed(run):
    assert [(r["pin"], r["flow"], r["outcome"]) for r in run.record["results"]] == [
        ("old", "own", "passed"),
        ("new", "own", "passed"),
        ("new", "own@old", "passed"),
    ]


def test_the_figures_of_budgets_come_from_the_file(run):
    old, new = run.cell("judged", "old", "own"), run.cell("judged", "new", "own")
    assert (old["delegated"], old["metrics"]["undelegated"]) == (1, 1)
    assert (new["delegated"], new["metrics"]["undelegated"]) == (0, 2)
    assert old["program_size"] > 0
    assert old["metrics"]["planned_memory"] >= 2 * 8 * 4  # The input and the output.
    assert new["verdict"] == "regressed"
    assert "the delegate takes no operator" in run.out


@pytest.mark.parametrize("pin", ["new", pytest.param("old", marks=pytest.mark.slow)])
def test_check_serves_a_plain_pytest_file(run, pin, tmp_path):
    programs = Path(run.record["pins"][pin]["paths"]["torch"]).expanduser().parents[3] / "bin"
    shutil.copy(Path(__file__).with_name("own_checks.py"), tmp_path / "test_app.py")
    variables = {
        "PATH": f"{programs}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": str(ROOT),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
    }
    command = [programs / "python", "-m", "pytest", "-q", "--tb=short", "--show-capture=no"]
    done = subprocess.run(
        command, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("case", "flow", "ending"),
    [
        ("branching", "own", "fails in the same way (export: "),
        ("misjudged", "own", "fails in the same way (compare: values)"),
        ("app::judged", "own", "passes too"),
        ("no_forward", "xnnpack-int8", "passes too"),
    ],
)
def test_a_script_ends_as_its_cell_does(real_project, case, flow, ending):
    real_project.write("suites/app.py", SUITE)
    real_project.pins('suites = ["suites"]', old=OLD)
    done = real_project.harness("repro", case, "--flow", flow, "--script", "bug.py")
    assert f"run on its own, it {ending}" in done.out, done


TESTS = """
import harness, torch

def test_right():
    harness.check(harness.Example(torch.nn.ReLU(), (torch.ones(2),)), flow="portable")

def test_wrong():
    x = torch.ones(2)
    harness.check(harness.Example(torch.nn.ReLU(), (x,), expected=-x), flow="aten")
"""


@pytest.mark.slow
def test_check_works_in_a_repository_s_tests(real_project, tmp_path):
    repo = Repository(tmp_path / "executorch")
    repo.commit({"test/test_a.py": TESTS})
    repo.git("tag", "v0.6.0")
    table = '[tests.mine]\nrepo = "executorch"\npaths = ["test"]'
    real_project.pins(f'[repos]\nexecutorch = "{repo.folder}"\n{table}', old=OLD)
    done = real_project.harness("run", "-n1", "--retries=0", "--no-cache", code=1)
    assert done.cell("test/test_a.py::test_right")["outcome"] == "passed"
    assert "compare: values" in done.cell("test/test_a.py::test_wrong")["message"]
