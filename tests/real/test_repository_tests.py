"""`[tests.NAME]` on a real pin, whose pytest is older than ours and comes with plugins."""

import pytest
from support import Repository

pytestmark = pytest.mark.real

TESTS = """
import os, pytest, torch
from executorch.exir import to_edge

class Convert(torch.nn.Module):
    def forward(self, x):
        return x.float() + 1

def test_lowers():
    program = torch.export.export(Convert(), (torch.ones(2, dtype=torch.int32),))
    assert to_edge(program).to_executorch().buffer

def test_seeded_by_conftest():
    assert torch.initial_seed() == 1234

def test_wrong_values():
    torch.testing.assert_close(torch.ones(2), torch.zeros(2))

def test_passes_when_rerun():
    first = "SEEN" not in os.environ
    os.environ["SEEN"] = "1"
    assert not first

def test_no_worker():
    assert "PYTEST_XDIST_WORKER" not in os.environ
"""


def test_a_repository_s_plugins_and_source_do_not_get_in_the_way(real_project, tmp_path):
    repo = Repository(tmp_path / "executorch")
    files = {
        "pytest.ini": "[pytest]\naddopts = -n 2 --reruns 2\npythonpath = src\n",
        "conftest.py": "import torch\ndef pytest_runtest_setup():\n    torch.manual_seed(1234)\n",
        "src/executorch/exir/__init__.py": "raise SystemError('the source was imported')\n",
        "test/test_a.py": TESTS,
    }
    repo.commit(files)
    repo.git("tag", "v0.6.0")
    table = '[tests.own]\nrepo = "executorch"\npaths = ["test"]'
    real_project.pins(f'[repos]\nexecutorch = "{repo.folder}"\n{table}', old=("2.7.0", "0.6.0"))
    done = real_project.harness("run", "-n1", "--retries=0", "--no-cache", code=1)

    assert {r["case"].rpartition("::")[2]: r["outcome"] for r in done.record["results"]} == {
        "test_lowers": "passed",
        "test_seeded_by_conftest": "passed",
        "test_wrong_values": "failed",
        "test_passes_when_rerun": "failed",
        "test_no_worker": "passed",
    }
