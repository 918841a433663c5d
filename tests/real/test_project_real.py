"""A pin from an app's own files, on real packages."""

import pytest
from support import Repository

pytestmark = pytest.mark.real

PYPROJECT = """
[project]
name = "app"
version = "1.0"
dependencies = ["torch==2.15.0", "executorch==1.6.0"]

[build-system]
requires = ["setuptools>=64"]
build-backend = "setuptools.build_meta"
"""
APP = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x) * 2
"""
SUITE = """
import torch, app
from harness import Example, case

@case
def net():
    return Example(app.Net(4, 2), (torch.randn(3, 4),))
"""


def test_an_edit_that_changes_the_answers_is_refused_as_drift(real_project):
    real_project.folder.rmdir()
    repository = Repository(real_project.folder)
    repository.commit({"pyproject.toml": PYPROJECT, "app/__init__.py": APP})
    real_project.harness("init", code=0)
    real_project.write("tests/suites/example.py", SUITE)
    repository.commit({})
    real_project.write("app/__init__.py", APP.replace("* 2", "* 3"))

    done = real_project.harness("bump", "--against", "main", "--flow=aten", code=1)
    (cause,) = done.record["causes"]
    assert (cause["signature"], cause["blame"]) == ("drift: values", "project")
    status = repository.git("status", "--short", "--ignored")
    assert status.split() == ["M", "app/__init__.py", "!!", ".harness/"]
