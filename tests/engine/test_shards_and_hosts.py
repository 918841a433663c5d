"""A repository's own tests and a user's flow go to shards and hosts as any cell does."""

import json

from ssh_server import SshServer
from test_repo_tests import OLD, PASSES, commit, configure, pytest_on_the_index, repo  # noqa: F401

TOP = 'suites = ["suites"]\nflows = ["flows/same.py"]'
SAME = """
from harness import Flow
from _helper import lower
FLOW = Flow(lower)
"""
HELPER = """
def lower(trial):
    module = trial.fresh()[0]
    return lambda args, kwargs: module(*args, **kwargs)
"""


def ends(record):
    fields = ("pin", "case", "flow", "outcome", "signature", "verdict")
    return [[result[field] for field in fields] for result in record["results"]]


def test_tests_that_vanish_or_stop_collecting_and_a_flow_file(project, repo, tmp_path):  # noqa: F811
    broken, gone = "import nothing\n", "def test_gone():\n    pass\n"
    before = {"kept": PASSES + gone, "breaks": PASSES, "mended": broken}
    after = {"kept": PASSES, "breaks": broken, "mended": PASSES}
    for tag, files in (("v20.0.0", before), ("v20.1.0", after)):
        commit(repo, {f"tests/test_{name}.py": text for name, text in files.items()}, tag)
    configure(project, repo, top=TOP, old=OLD, new=("10.0.0", "20.1.0"))
    project.write("flows/same.py", SAME)
    project.write("flows/_helper.py", HELPER)
    project.suite("@case\ndef add():\n    return Example(Ops('add'), (1.0,))")
    options = ("run", "-n1", "--retries=0")
    whole = project.harness(*options, code=1)
    assert whole.cell("add", "new", "same")["outcome"] == "passed"
    assert whole.cell("tests/test_kept.py::test_gone", "new")["signature"] == "build: absent"

    for n in (1, 2):
        project.write(f"{n}.json", json.dumps(project.harness(*options, f"--shard={n}/2").record))
    assert ends(project.harness("merge", "1.json", "2.json", code=1).record) == ends(whole.record)

    host = SshServer(tmp_path / "host", **project.variables)
    try:
        assert ends(project.harness(*options, host.option(), code=1).record) == ends(whole.record)
    finally:
        host.kill()
