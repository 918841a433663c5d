"""A cell that reads no changed file takes the baseline's result, and no other cell does."""

import random

import pytest
from standin_index import repository_files
from support import Repository, result

from harness.engine.cell_cache import lost_reads
from harness.results.attempts import fold

# Each operator finds out in another way whether it is to be refused.
RULES = """
import importlib, os, pathlib, subprocess, sys

HERE = pathlib.Path(__file__).parent

def allowed(op):
    folder = HERE / op / "rule"
    if op in ("module", "forked"):
        def ask():
            return importlib.import_module(f"executorch.exir.{op}.rule.own").allowed()
        if op == "module":
            return ask()
        return os.waitpid(os.fork() or os._exit(not ask()), 0)[1] == 0
    if op == "optional":
        try:
            importlib.import_module("executorch.exir.optional.rule.veto")
        except ImportError:
            return True
        return False
    if op == "data":
        return "no" not in (folder / "table.yaml").read_text()
    if op == "absent":
        return not (folder / "veto.py").exists()
    if op == "folder":
        return not (folder / "new").is_dir()
    if op == "listing":
        return "veto.py" not in os.listdir(folder)
    if op == "deleted":
        return (folder / "permit.py").exists()
    code = f"import sys, executorch.exir.{op}.rule.own as o; sys.exit(not o.allowed())"
    if op == "program":
        return subprocess.run([sys.executable, "-c", code]).returncode == 0
    if op == "spawned":  # A fork and an exec.
        return os.spawnv(os.P_WAIT, sys.executable, [sys.executable, "-c", code]) == 0
    return True
"""
HOOK = """
_to_edge = to_edge

def to_edge(program):
    from executorch.exir.rules import allowed
    if not all(map(allowed, program.ops)):
        raise SpecViolationError("refused")
    return _to_edge(program)
"""
YES, NO = "def allowed():\n    return True\n", "def allowed():\n    return False\n"
FAULTS = {
    "module": {"exir/module/rule/own.py": NO},
    "forked": {"exir/forked/rule/own.py": NO},
    "program": {"exir/program/rule/own.py": NO},
    "optional": {"exir/optional/rule/veto.py": "VETO = 1\n"},
    "data": {"exir/data/rule/table.yaml": "no\n"},
    "absent": {"exir/absent/rule/veto.py": "VETO = 1\n"},
    "folder": {"exir/folder/rule/new/veto.py": "VETO = 1\n"},
    "listing": {"exir/listing/rule/veto.py": "VETO = 1\n"},
    "deleted": {"exir/deleted/rule/permit.py": None},
}
BUMP = ("bump", "executorch=./tree", "--against", "main", "--flow", "portable", "--retries", "0")


@pytest.fixture
def tree(project):
    """A repository whose branch `mine` starts at `main`, with a case for each kind of read."""
    files = repository_files("executorch")
    files["exir/__init__.py"] += HOOK
    files |= {f"exir/{op}/rule/own.py": YES for op in FAULTS} | {"exir/rules.py": RULES}
    files |= {"exir/data/rule/table.yaml": "yes\n", "exir/deleted/rule/permit.py": "PERMIT = 1\n"}
    tree = Repository(project.folder / "tree")
    tree.commit(files)
    tree.git("checkout", "--quiet", "-b", "mine")
    project.suite(f"@case(op={[*FAULTS, 'plain']})\ndef one(op): return Example(Ops(op), (1.0,))")
    return tree


def named(done, **wanted):
    own = (r for r in done.record["results"] if r["pin"] == "candidate")
    return {r["case"][11:-1] for r in own if wanted.items() <= r.items()}


@pytest.mark.parametrize("seed", range(2))
def test_verdicts_are_the_same_with_and_without_reuse(project, tree, seed):
    """Every fault is drawn once, and each bump has the cache that those before it left."""
    kinds = random.Random(seed).sample(list(FAULTS), len(FAULTS))
    for chosen in (kinds[:3], kinds[3:6], kinds[6:]):
        tree.git("reset", "--quiet", "--hard", "main")
        tree.commit({path: text for kind in chosen for path, text in FAULTS[kind].items()})
        done = project.harness(*BUMP, code=1)
        assert named(done, verdict="regressed") == set(chosen)
        # A program may read anything.
        assert named(done, reused=True) == {*FAULTS, "plain"} - {*chosen, "program"}
    afresh = project.harness(*BUMP, "--no-cache", code=1)
    assert named(afresh, reused=True) == set()
    assert named(afresh, verdict="regressed") == named(done, verdict="regressed")
    assert named(afresh, verdict="same") == named(done, verdict="same")


def test_results_carry_over_to_the_next_merge_base(project, tree):
    harmless = {"exir/module/rule/own.py": "def allowed():\n    return 1\n"}
    tree.commit(harmless)
    assert "8 cells read no changed file" in project.harness(*BUMP, code=0).out
    tree.git("checkout", "--quiet", "main")
    tree.commit({"exir/data/rule/table.yaml": "yes, still\n"})
    tree.git("checkout", "--quiet", "-B", "mine")
    tree.commit(harmless)
    results = project.harness(*BUMP, code=0).record["results"]
    ran = {(r["pin"] == "candidate", r["case"][11:-1]) for r in results if not r["cached"]}
    assert ran == {(False, "data"), (False, "program"), (True, "program")}


def test_a_file_that_only_the_server_loaded_counts_as_read(project, tree):
    tree.commit({"exir/rules.py": RULES.replace("    return True\n", "    return op != 'plain'\n")})
    done = project.harness(*BUMP, code=1)
    assert "plain" in named(done, verdict="regressed")
    assert named(done, reused=True) == set()


def test_in_a_hurry_one_attempt_stands_for_both_pins(project, tree):
    tree.commit(FAULTS["module"])
    done = project.harness(*BUMP, "--minutes", "5", code=1)
    assert named(done, verdict="regressed") == {"module"}
    assert named(done, reused=True) == {*FAULTS, "plain"} - {"module", "program"}
    assert done.record["not_run"] == []


def test_a_fork_that_becomes_another_program_may_read_anything(project, tree):
    project.suite("@case(op=['spawned'])\ndef one(op): return Example(Ops(op), (1.0,))")
    tree.commit({"exir/spawned/rule/own.py": YES})
    tree.git("branch", "--force", "main")
    tree.commit({"exir/spawned/rule/own.py": NO})
    assert named(project.harness(*BUMP, code=1), verdict="regressed") == {"spawned"}


def test_a_cached_crash_does_not_stand_for_a_commit_that_fixes_it(project, tree):
    project.suite("@case(op=['module', 'plain'])\ndef one(op): return Example(Ops(op), (1.0,))")
    tree.commit({"exir/module/rule/own.py": "import os\nos.abort()\n"})
    tree.git("branch", "--force", "main")
    tree.commit({"exir/rules.py": RULES.replace("    return True\n", "    return 1\n")})
    project.harness(*BUMP[:-2], code=0)
    tree.git("reset", "--quiet", "--hard", "main")
    tree.commit({"exir/module/rule/own.py": YES})
    tree.git("branch", "--force", "main")
    tree.commit({"exir/module/rule/own.py": "import os\nos.abort()\nAGAIN = 1\n"})
    assert named(project.harness(*BUMP[:-2], code=1), verdict="regressed") == {"module"}


@pytest.mark.parametrize(
    ("outcome", "stage", "lost"),
    [("crashed", "lower", True), ("timeout", "lower", True), ("crashed", "run", False)],
)
def test_any_attempt_that_was_cut_short_loses_reads(outcome, stage, lost):
    failed = result("failed", "export")
    assert lost_reads(fold([failed, result(outcome, stage), failed])) == lost
