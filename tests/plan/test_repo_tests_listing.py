"""A repository's test files are listed once, and not on each run."""

import re

from test_repo_tests import PASSES, commit, configure, project, pytest_on_the_index, repo

__all__ = ["project", "pytest_on_the_index", "repo"]


def test_a_second_run_reuses_the_listings_and_the_passes_of_a_new_checkout(project, repo):
    files = {
        "tests/test_a.py": "import shared\n" + PASSES,
        "tests/shared.py": "",
        "tests/test_optional.py": "import pytest\npytest.importorskip('nowhere')\n",
    }
    commit(repo, files, "v20.0.0")
    configure(project, repo)
    first = project.harness("run", "-n1", code=0)
    assert "listing tests/test_a.py" in first.err
    second = project.harness("run", "-n1", code=0)
    # A skip may come from the machine and not from the pin, so that file is asked again.
    assert re.findall("(?:listing|finding) .*", second.err) == ["listing tests/test_optional.py"]
    assert second.cell("tests/test_a.py::test_ok")["cached"]
    assert second.record["pins"]["old"]["cases"] == first.record["pins"]["old"]["cases"]
