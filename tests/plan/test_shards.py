"""`run --shard` and `merge` on the stand-in packages."""

import json
import shutil

import pytest
from standin_index import package_files, repository_files, write_wheel
from support import BASIC, Project, Repository

from harness.envs.venv import installed_hash

PINS = {"old": ("10.0.0", "20.0.0"), "new": ("10.2.0", "20.0.0")}
VANISHING = """
import torch.version
if torch.version.__version__ == "10.0.0":
    @case
    def gone():
        return Example(Ops("add"), (1.0,))
"""
SAID = ("pin", "case", "flow", "outcome", "stage", "signature", "message", "verdict", "known")
MEASURED = ("asserts", "ops", "graphs", "error", "origin", "exception")


def cells(record):
    return [[result[field] for field in (*SAID, *MEASURED)] for result in record["results"]]


def run_shard(project, part, *options):
    done = project.harness("run", "--shard", part, "-n1", *options)
    name = f"shard{part[0]}.json"
    project.write(name, json.dumps(done.record))
    return done


def test_three_shards_on_three_machines_merge_into_the_unsharded_run(project, tmp_path):
    project.pins('suites = ["suites"]\nflows = ["aten", "portable"]', **PINS)
    project.suite(BASIC + VANISHING)
    whole = project.harness("run", "-n1", code=1)
    assert whole.cell("gone", "new", "aten")["signature"] == "build: absent"

    built, codes = [], []
    for number in (1, 2, 3):
        cache = tmp_path / f"cache {number}"
        machine = Project(tmp_path / str(number), **{**project.variables, "HARNESS_CACHE": cache})
        shutil.copytree(project.folder, machine.folder, dirs_exist_ok=True)
        codes.append(run_shard(machine, f"{number}/3").code)
        built.append(len(list(cache.glob("*/*/pyvenv.cfg"))))
        assert len(list(machine.folder.glob(".harness/runs/*"))) == 1
    assert built == [1, 2, 1]
    assert codes[0] == 0 and sorted(codes) in ([0, 0, 1], [0, 1, 1])

    files = [tmp_path / str(n) / ".harness" / "shards" / f"{n}-of-3.json" for n in (3, 1, 2)]
    merged = project.harness("merge", *files, code=1)
    assert cells(merged.record) == cells(whole.record)
    for field in ("causes", "changes", "stale", "headline", "baseline", "shard"):
        assert merged.record[field] == whole.record[field]
    for name, pin in whole.record["pins"].items():
        assert merged.record["pins"][name] | {"paths": pin["paths"]} == pin
    assert (project.folder / ".harness" / "runs" / f"{merged.record['id']}.json").exists()

    refused = project.harness("merge", *files[:2], code=3)
    assert "missing: 2/3" in refused.err and refused.record is None


def test_shards_of_other_suites_or_costs_do_not_merge(project):
    project.write("last.json", json.dumps(project.harness("run", "-n1", code=0).record))
    run_shard(project, "1/2", "--balance", "last.json")
    project.suite(BASIC.replace('"mul"', '"add"'))
    pair = '{torch = "1", executorch = "1"}'
    waiver = f'signature = "s"\nreason = "r"\nfrom = {pair}\nto = {pair}'
    cells = 'cells = [{case = "cases::add", flow = "portable"}]'
    project.write("known-failures.toml", f"[[waiver]]\n{waiver}\n{cells}")
    run_shard(project, "2/2")
    done = project.harness("merge", "shard1.json", "shard2.json", code=3)
    assert "they differ in the suites and the waivers and --balance" in done.err


def test_a_listed_failure_that_has_turned_flaky_shows_though_its_baseline_is_elsewhere(project):
    project.pins(**PINS)
    project.suite("""
        import torch.version

        @case
        def now_and_then():
            assert torch.version.__version__ == "10.0.0" or os.environ["PYTHONHASHSEED"] != "1"
            return Example(Ops("add"), (1.0,))
    """)
    project.write(
        "known-failures.toml",
        '[[failure]]\ncase = "*"\npin = "new"\nsignature = "build: AssertionError"\nreason = "?"',
    )
    done = run_shard(project, "2/2")
    assert (done.code, done.cell("now_and_then")["outcome"]) == (1, "flaky"), done
    assert done.cell("now_and_then")["verdict"] == "unknown"
    assert "Shard 2/2: 1 unlisted failure" in done.out


@pytest.mark.parametrize(
    ("command", "source"),
    [
        (["run"], '{ wheel = "executorch-20.0.0-py3-none-any.whl" }'),
        (["run"], '{ path = "tree", binaries = "20.0.0" }'),
        (["run"], '{ git = "main", binaries = "20.0.0", patches = ["fix.patch"] }'),
        (["bump", "executorch=./tree"], "20.0.0"),
    ],
)
def test_shards_of_a_source_that_changed_between_them_do_not_merge(project, command, source):
    tree = Repository(project.folder / "tree")
    tree.commit(repository_files("executorch"))
    tree.git("tag", "v20.0.0")
    top = 'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "tree"'
    project.pins(top, old=("10.0.0", source))

    def edit(text):
        project.write("tree/exir/mine.py", text)
        project.write("fix.patch", f"--- /dev/null\n+++ b/exir/mine.py\n@@ -0,0 +1 @@\n+{text}\n")
        contents = package_files("executorch", "20.0.0") | {"executorch/exir/mine.py": text}
        write_wheel(project.folder, "executorch", "20.0.0", contents)

    shards = [f".harness/shards/{number}-of-2.json" for number in (1, 2)]
    edit("A = 1")
    for number in (1, 2):
        project.harness(*command, f"--shard={number}/2", "-n1", "-k", "add", code=0)
    project.harness("merge", *shards, code=3 if "bump" in command else 0)  # Nothing imports it.
    edit("A = 2")
    project.harness(*command, "--shard=2/2", "-n1", "-k", "add", code=0)
    assert "differ in the files of executorch" in project.harness("merge", *shards, code=3).err


def test_an_interpreters_package_is_known_by_its_code_wherever_it_lies(tmp_path):
    for name in "ab":
        (tmp_path / name / "exir").mkdir(parents=True)
        (tmp_path / name / "exir/native.so").write_text("1")
        (tmp_path / name / "exir/cached.pyc").write_text(name)
    assert installed_hash(tmp_path / "a") == installed_hash(tmp_path / "b")
    (tmp_path / "b/exir/native.so").write_text("2")
    assert installed_hash(tmp_path / "a") != installed_hash(tmp_path / "b")
