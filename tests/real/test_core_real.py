"""The main job on real torch and executorch."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, Project, Repository

pytestmark = pytest.mark.real

STABLE, OLD = ("2.15.0", "1.6.0"), ("2.7.0", "0.6.0")
GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"


def test_the_core_suites_pass_on_stable(real_project):
    real_project.pins('flows = ["portable"]', stable=STABLE)
    done = real_project.harness("run", "--no-cache", code=0)
    assert len(done.record["results"]) >= 60
    assert done.record["pins"]["stable"]["stability"] == 1
    converted = done.cell("to_float[int32]")
    assert converted["asserts"] == {"export": 1, "edge": 0, "program": 0}
    assert converted["program_size"] > 0
    assert " ".join(converted["times"]) == "build eager export edge program load run compare"
    for case in ("guard_inside_cond", "guard_inside_map"):
        guards = done.cell(case)["asserts"]
        assert guards["export"] > guards["edge"] == 0


@pytest.mark.slow
def test_public_bug_reports_show_on_the_release_that_has_them(real_project):
    real_project.pins('suites = ["builtin:regressions"]\nflows = ["portable", "xnnpack"]', old=OLD)
    done = real_project.harness("run", "--no-cache", "--retries=0", "-n1", code=1)
    expected = {
        ("le_broadcast_9433", "portable"): "compare: values",
        ("mul_zero_dim_8539", "portable"): "run: SIGABRT",
        ("log_softmax_float64_13551", "portable"): "run: SIGABRT",
        ("mul_broadcast_rank_10959", "portable"): "run: RuntimeError",
        ("add_alpha_11683", "xnnpack"): "compare: values",
        ("prelu_channels_17559", "xnnpack"): "run: SIGSEGV",
        ("unfold_5381", "portable"): "edge: SpecViolationError aten.unfold",
    }
    for (case, flow), signature in expected.items():
        assert done.cell(case, flow=flow)["signature"].startswith(signature), case
    assert done.cell("add_alpha_11683", flow="portable")["outcome"] == "passed"
    assert done.cell("add_alpha_11683", flow="xnnpack")["delegated"] == 1
    assert done.cell("planned_memory_7995")["metrics"]["planned_memory"] == 163_840


def repository_of(installed, folder, under=""):
    """Make a git repository of a wheel's Python."""
    repository = Repository(folder)
    for path in installed.rglob("*.py"):
        target = folder / under / path.relative_to(installed)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    repository.commit({}, "The wheel's Python")
    return repository


def change(repository, name, old, new):
    text = (repository.folder / name).read_text()
    assert old in text
    return repository.commit({name: text.replace(old, new)})


@pytest.mark.slow
def test_one_commit_of_either_package_flips_the_break(real_project):
    project = real_project
    shutil.copytree(ROOT / "examples/assert-metadata/suites", project.folder / "suites")
    project.pins(wheels=OLD)
    arguments = ["run", "-k", "conversion::to_float", "--retries=0", "-n1"]
    paths = project.harness(*arguments, code=0).record["pins"]["wheels"]["paths"]

    guard = "torch.ops.aten._assert_tensor_metadata.default"
    executorch = repository_of(Path(paths["executorch"]).expanduser(), project.folder / "et")
    keeps = change(executorch, "exir/passes/remove_graph_asserts_pass.py", guard, "None")
    executorch.git("diff", "--output=../fix.diff", "HEAD", "HEAD^")
    torch = repository_of(Path(paths["torch"]).expanduser(), project.folder / "pt", under="torch")
    change(torch, "torch/_subclasses/functional_tensor.py", guard, "(lambda *_, **__: None)")

    keeping = f'{{ git = "{keeps}", binaries = "0.6.0" }}'
    project.pins(
        'suites = ["suites"]\nflows = ["portable"]\nrepos = { executorch = "et", torch = "pt" }',
        broken=('{ git = "main^", binaries = "2.7.0" }', keeping),
        executorch_fixes=("2.7.0", keeping.replace("}", ', patches = ["fix.diff"] }')),
        torch_fixes=('{ git = "main", binaries = "2.7.0" }', keeping),
    )
    done = project.harness(*arguments, code=1)
    assert [(r["signature"], r["verdict"]) for r in done.record["results"]] == [
        (GUARD, None),
        (None, "fixed"),
        (None, "fixed"),
    ]
    assert f"executorch {keeps[:10]} over 0.6.0" in done.out


def test_installed_from_a_wheel_it_starts_a_project_and_runs_it(tmp_path):
    uv = Path(sys.executable).with_name("uv")
    for command in (
        ["build", "--wheel", "--out-dir", tmp_path / "dist", ROOT],
        ["venv", "--python", sys.executable, tmp_path / "venv"],
    ):
        subprocess.run([uv, "--quiet", *command], check=True)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    subprocess.run([uv, "pip", "install", "-q", "--python", tmp_path / "venv", wheel], check=True)
    assert not list((tmp_path / "venv").glob("lib/*/site-packages/torch"))

    project = Project(tmp_path / "project")
    suites = ["--suite=suites", "--suite=builtin:assert_removal", "-k", "example or rejects"]
    for arguments in (["init"], ["run", *suites, "--flow=aten", "--json=run.json"]):
        subprocess.run([tmp_path / "venv/bin/harness", *arguments], cwd=project.folder, check=True)
    results = json.loads(project.read("run.json"))["results"]
    assert [result["outcome"] for result in results] == ["passed"] * 6
