"""`harness repro` on the stand-in packages."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from standin_index import build_index, publish, repository_files
from support import BASIC, Project, Repository
from test_repo_tests import commit, configure, pytest_on_the_index, repo  # noqa: F401

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"
FAULTS = """
class Device(Ops):
    def __init__(self, fault):
        self.ops, self.fault = ("add",), fault

    def on_device(self, x):
        secret = 6 * 7
        print("running on the device")
        if self.fault == "crash":
            os.abort()
        if self.fault == "hang":
            time.sleep(600)
        if self.fault == "raise":
            raise RuntimeError("failed with error 0x12 at " + os.environ["MY_TOKEN"])
        return x + 5

@case(fault=["crash", "hang", "raise", "wrong"])
def device(fault):
    return Example(Device(fault), (1.0,))

@case
def unfold():
    return Example(Ops("unfold"), (1.0,))

@case
def skipped():
    skip("not today")
"""


@pytest.fixture
def faulty(project):
    project.suite(FAULTS, "faults")
    project.variables["MY_TOKEN"] = "hunter2hunter2"
    return project


def kept(project, done):
    return project.folder / done.out.partition("kept in ")[2].splitlines()[0]


def typed(project, keys, *arguments):
    process = project.start("repro", *arguments, stdin=subprocess.PIPE)
    out, _ = process.communicate(keys, timeout=600)
    return process.returncode, out


def uv_run(project, script):
    return subprocess.run(
        [Path(sys.executable).with_name("uv"), "run", "--script", script],
        cwd=project.folder,
        env={**os.environ, **project.variables},
        capture_output=True,
        text=True,
    )


def printed(done, command):
    (line,) = [line for line in done.out.splitlines() if f"harness {command} " in line]
    return shlex.split(line[line.index("harness ") :])[1:]


def test_a_wrong_value_is_shown_and_everything_is_kept(faulty):
    done = faulty.harness("repro", "faults::device[wrong]", code=1)

    assert "running on the device" in done.out
    assert "failed: compare: values" in done.out
    folder = kept(faulty, done)
    assert (folder / "expected.txt").read_text() == "call 1: [2.0]\n"
    assert (folder / "actual.txt").read_text() == "call 1: [6.0]\n"
    assert "1.0" in (folder / "inputs.txt").read_text()
    assert "running on the device" in (folder / "output.log").read_text()
    assert json.loads((folder / "result.json").read_text())["stage"] == "compare"
    assert {"export.txt", "edge.txt", "program.txt", "program.pte"} <= set(os.listdir(folder))


def test_without_a_flow_each_is_tried_until_one_fails(faulty):
    faulty.pins('suites = ["suites"]', old=("10.0.0", "20.0.0"))
    done = faulty.harness("repro", "unfold", code=1)

    assert "passed: faults::unfold (aten, old)" in done.out
    assert "failed: edge: SpecViolationError aten.unfold" in done.out
    assert "in to_edge" in done.out
    assert "xnnpack" not in done.out
    faulty.harness("repro", "unfold", "--flow", "aten", code=0)
    assert "not today" in faulty.harness("repro", "skipped", code=3).out


@pytest.mark.parametrize(("fault", "signature"), [("crash", "SIGABRT"), ("hang", "timeout")])
def test_a_crash_or_a_hang_shows_the_python_stack(faulty, fault, signature):
    limit = ["--timeout", "4"] if fault == "hang" else []
    done = faulty.harness("repro", f"device[{fault}]", *limit, code=1)

    assert f"run: {signature}" in done.out
    assert "in on_device" in done.err
    assert not faulty.processes()


def test_imports_do_not_count_against_a_timeout(project, index):
    # It takes longer than the timeout wherever a child imports it, and not a server.
    slow = "import sys, time\ntime.sleep(0 if 'server' in sys.argv else 4.5)"
    publish(index, "slow", "1.0", {"slow.py": slow})
    project.suite('needs(packages=["slow"], preload=["slow"])\n' + BASIC)
    project.harness("repro", "cases::add", "--timeout=4", code=0)
    project.harness("run", "-k", "add", "--timeout=4", "--retries=0", "--isolation=spawn", code=0)


def test_a_case_that_relies_on_preload_ends_as_it_does_in_a_run(project):
    project.suite("""
        needs(preload=["wave"])

        @case
        def warm():
            assert "wave" in sys.modules
            return Example(Ops("add"), (1.0,))
    """)
    project.harness("repro", "warm", code=0)


def test_pdb_stops_in_the_frame_that_raised_and_before_a_crash(faulty):
    code, out = typed(faulty, "p secret, sys.prefix\nq\n", "device[raise]", "--pdb")
    assert code == 1
    assert f"(42, '{faulty.variables['HARNESS_CACHE']}" in out

    code, out = typed(faulty, "p trial.current_stage\nq\n", "device[crash]", "--pdb")
    assert code == 1
    assert "(Pdb) 'run'" in out


def test_credentials_reach_neither_the_output_nor_the_folder(faulty):
    done = faulty.harness("repro", "device[raise]", "--script", "bug.py", code=1)

    texts = [path.read_bytes().decode("latin-1") for path in kept(faulty, done).iterdir()]
    assert "0x12 at ***" in done.out
    assert "hunter2" not in "".join([done.out, done.err, faulty.read("bug.py"), *texts])


def test_a_script_of_a_crossed_pair_fails_under_uv(project):
    project.pins(new=("10.2.0", "20.0.0"))
    done = project.harness("repro", "convert", "--script", "my bug.py", code=1)

    assert f"fails in the same way ({GUARD})" in done.out
    assert "uv run --script 'my bug.py'" in done.out
    script = project.read("my bug.py")
    assert "harness" not in script
    assert '"mul"' not in script and "'mul'" not in script
    assert 'override-dependencies = ["torch==10.2.0"]' in script
    alone = uv_run(project, "my bug.py")
    assert alone.returncode == 1
    assert "aten._assert_tensor_metadata.default is not canonical" in alone.stderr


def test_a_script_of_a_crash_crashes_and_holds_a_locked_package(faulty, tmp_path):
    index = build_index(tmp_path / "index")
    faulty.variables["UV_DEFAULT_INDEX"] = index.as_uri()
    faulty.harness("lock", code=0)
    publish(index, "helper", "2.0", {"helper.py": "VERSION = 2\n"})
    done = faulty.harness("repro", "device[crash]", "--script", "bug.py", code=1)

    assert "fails in the same way (run: SIGABRT)" in done.out
    assert 'constraint-dependencies = ["helper==1.0"]' in faulty.read("bug.py")
    assert "override" not in faulty.read("bug.py")
    assert uv_run(faulty, "bug.py").returncode in (-6, 134)


def test_a_script_that_ends_otherwise_is_not_written(project):
    project.suite("""
        @case
        def only_here():
            return Example(Ops("unfold" if "harness" in sys.modules else "add"), (1.0,))
    """)
    done = project.harness("repro", "only_here", "--script", "bug.py", code=1)

    assert "that script does not end as the cell did (it passes)" in done.err
    assert "bug.py was not written" in done.out
    assert not (project.folder / "bug.py").exists()


def test_printed_commands_work_after_pins_suite_and_seed(project):
    project.pins(old=("10.0.0", "20.0.0"))
    shutil.move(project.folder / "suites", project.folder / "other suites")
    project.write("ci/our pins.toml", project.read("pins.toml"))
    (project.folder / "pins.toml").unlink()
    project.suite(name="../ci/suites/unused")
    options = ["--pins", "ci/our pins.toml", "--suite", "other suites", "--seed", "7"]
    bumped = project.harness("bump", "torch=10.2.0", "--retries", "0", *options, code=1)

    done = project.harness(*printed(bumped, "repro"), code=1)
    assert f"failed: {GUARD}\n  as in the record" in done.out
    assert "note:" not in done.err
    assert printed(bumped, "bisect")[-6:] == options


def test_a_suite_that_does_not_import_can_be_seen(project):
    project.write("suites/broken.py", "import no_such_thing\n")
    ran = project.harness("run", "--retries", "0", code=1)

    assert "No module named 'no_such_thing'" in project.harness(*printed(ran, "repro"), code=1).out
    project.harness("repro", "cases::add", code=0)


def test_from_rebuilds_packages_commit_and_seed_elsewhere(project, tmp_path):
    index = build_index(tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = index.as_uri()
    repository = Repository(tmp_path / "executorch")
    repository.commit(repository_files("executorch"))
    top = f'suites = ["suites"]\nflows = ["portable"]\n[repos]\nexecutorch = "{repository.folder}"'
    project.pins(top, tip=("10.2.0", '{ git = "main", binaries = "20.0.0" }'))
    project.suite("""
        import helper, random

        @case
        def convert():
            print("helper", helper.VERSION, "drew", random.randrange(10**9))
            return Example(Ops("_to_copy"), (1.0,))
    """)
    ran = project.harness("run", "--seed", "5", "--retries", "0", code=1)
    record = project.write("../record.json", json.dumps(ran.record))

    # By now the branch has the fix, the index has moved on, and so has the pins file.
    repository.commit(repository_files("executorch", REMOVES_GUARD=True))
    publish(index, "helper", "2.0", {"helper.py": "VERSION = 2\n"})
    elsewhere = Project(tmp_path / "elsewhere", **project.variables)
    elsewhere.variables["HARNESS_CACHE"] = str(tmp_path / "another cache")
    elsewhere.pins(top, other=("10.0.0", "20.0.0"))
    shutil.copytree(project.folder / "suites", elsewhere.folder / "suites")
    done = elsewhere.harness("repro", "convert", "--from", record, code=1)
    assert f"failed: {GUARD}\n  as in the record" in done.out
    assert ran.cell("convert")["stdout"].startswith("helper 1 drew ")
    assert ran.cell("convert")["stdout"] in done.out

    (index / "helper" / "helper-1.0-py3-none-any.whl").unlink()
    publish(index, "helper", "3.0", {"helper.py": "VERSION = 3\n"})
    elsewhere.variables["HARNESS_CACHE"] = str(tmp_path / "a third cache")
    gone = elsewhere.harness("repro", "convert", "--from", record, code=3)
    assert "helper 1.0, which pin tip had in that run, is no longer on its index" in gone.err


def test_a_repositorys_test_runs_in_the_foreground_but_gets_no_script(project, repo):  # noqa: F811
    test = "def test_it():\n    answer = 6 * 7\n    assert answer == 41\n"
    commit(repo, {**repository_files("executorch"), "tests/test_x.py": test}, "v20.0.0")
    # The header wants pluggy's metadata, which the pytest on our index lacks.
    configure(project, repo, 'paths = ["tests"]\nargs = ["--no-header"]')
    case = "own::tests/test_x.py::test_it"

    code, out = typed(project, "p answer + 1\nq\n", case, "--flow", "pytest", "--pdb")
    assert code == 1
    assert "assert 42 == 41" in out
    assert "(Pdb) 43" in out
    assert "failed: run:" in out
    refused = project.harness("repro", case, "--script", "bug.py", code=2)
    assert "a repository's own test is its reproducer" in refused.err


def test_bad_input_says_what_to_do(project):
    project.write("mine.py", "from harness import Flow\nFLOW = Flow(print)\n")
    project.pins('suites = ["suites"]\nflows = ["portable", "mine.py"]', old=("10.0.0", "20.0.0"))
    for arguments, words in [
        (["cases::"], "matches 3 cases; name one:\n  cases::add"),
        (["cases::ad_"], "did you mean 'cases::add'"),
        (["add", "--pin", "odl"], "did you mean 'old'"),
        (["add", "--flow", "mine", "--shrink"], "cannot write the flow mine"),
        (["add", "--script", "suites/cases.py"], "is not an earlier script"),
        (["add", "--from", "pins.toml"], "not a whole run record"),
    ]:
        assert words in project.harness("repro", *arguments, code=2).err
