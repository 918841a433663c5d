"""`examples/app`: three real models from Hugging Face, through the app's own export."""

import shutil

import pytest
from support import ROOT, Project

pytestmark = [pytest.mark.real, pytest.mark.slow]

# This is added to the app's tests. It needs no lowering to show what the judge would say.
LOSING_A_WRITE = """
import runpy
from pathlib import Path

import torch

@torch.no_grad()
def test_the_judge_refuses_the_step_after_a_lost_write():
    writer = runpy.run_path(str(Path(__file__).parents[1] / "suites" / "app.py"))["writer"]()
    steps = [writer.args, *writer.more_args]
    right = [writer.module(*step) for step in steps]
    assert writer.judge(writer.module(*steps[7]), right[7])
    for name, cache in writer.module.named_buffers():
        if "_cache_" in name:
            cache[:, :, 6] = 0
    assert not writer.judge(writer.module(*steps[7]), right[7])
"""


@pytest.fixture
def app(tmp_path):
    return Project(shutil.copytree(ROOT / "examples" / "app", tmp_path / "app"))


@pytest.mark.parametrize(("model", "calls"), [("search", 2), ("dictation", 1), ("writer", 14)])
def test_each_model_passes(app, model, calls):
    done = app.harness("run", "-k", f"app::{model}", "--retries", 0, code=0)
    result = done.cell(model)
    assert (result["outcome"], result["flow"]) == ("passed", "own")
    assert sum(each["name"].startswith("output") for each in result["answers"]["values"]) == calls
    assert result["delegated"] > 0


def test_the_apps_own_tests_pass_and_its_judge_can_refuse(app):
    app.write("tests/test_judge.py", LOSING_A_WRITE)
    done = app.harness("run", "--flow", "pytest", "--retries", 0, code=0)
    assert [result["outcome"] for result in done.record["results"]] == ["passed"] * 2
