"""`harness bisect` on generated repositories of the stand-in packages."""

import shlex
import shutil
import signal

import pytest
from standin_index import package_files, publish, repository_files
from support import Repository, wait_until
from test_repo_tests import pytest_on_the_index  # noqa: F401

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"
EXIR, NATIVE = "exir/__init__.py", "extension/pybindings/portable_lib.py"
CONVERT = ("-k", "cases::convert", "-n", "1")


class Executorch(Repository):
    """On torch 10.2.0 its first commit refuses the guard of `convert`."""

    def __init__(self, folder):
        super().__init__(folder)
        self.first = self.commit(repository_files("executorch"), "Start")

    def edit(self, old, new, message="Edit", path=EXIR):
        text = (self.folder / path).read_text()
        assert old in text
        return self.commit({path: text.replace(old, new)}, message)

    def fix(self, message="Remove the guard"):
        return self.edit("REMOVES_GUARD = False", "REMOVES_GUARD = True", message)

    def unfix(self, message="Keep the guard"):
        return self.edit("REMOVES_GUARD = True", "REMOVES_GUARD = False", message)

    def noise(self, count=1, folder="exir", suffix=".py"):
        start = len(list(self.folder.rglob("noise*")))
        names = [f"{folder}/noise{start + number}{suffix}" for number in range(count)]
        return [self.commit({name: f"# {name}\n"}) for name in names]


@pytest.fixture
def repo(project, tmp_path):
    """The project's `[repos]` are both local, so that nothing can reach for the official ones."""
    Repository(tmp_path / "torch")
    repo = Executorch(tmp_path / "the repo é")
    pin(project, "10.2.0", "20.0.0")
    return repo


def pin(project, *sources, **more):
    top = 'suites = ["suites"]\nflows = ["portable"]\n'
    top += '[repos]\nexecutorch = "../the repo é"\ntorch = "../torch"'
    project.pins(top, old=sources, **more)


def release(project, index, tmp_path, repo, versions):
    """Publish wheels of the repository's commits, on an index of this test's own."""
    own = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = own.as_uri()
    for version, commit in versions.items():
        contents = package_files("executorch", version, commit)
        for path in (EXIR, NATIVE):
            contents[f"executorch/{path}"] = repo.git("show", f"{commit}:{path}") + "\n"
        publish(own, "executorch", version, contents)


def sides(done):
    return {step["revision"]: step["side"] for step in done.record["steps"]}


def test_a_fix_is_found_through_the_merge_base_past_a_reworded_message(project, repo):
    (base,) = repo.noise()
    repo.git("checkout", "-b", "release")
    repo.noise(2, "backends")
    repo.git("tag", "v1.0.0")
    repo.git("checkout", "main")
    idle = repo.noise(3, "docs", ".md")
    repo.edit("is not canonical", "is not in the Core ATen opset", "Reword")
    idle += repo.noise(3, "kernels", ".cpp")
    (parent,) = repo.noise(1, "docs", ".md")
    fix = repo.fix("Remove [bold]the guard (#7277)")
    idle += repo.noise(3, "docs", ".md")
    repo.noise(2)
    log = project.folder.parent / "listed"
    project.suite(f"open({str(log)!r}, 'a').write('.')\n@case\ndef other(): pass", "unrelated")

    done = project.harness("bisect", "executorch", "v1.0.0", "main", "-k", "conv", "-n", 2, code=0)

    found = done.record
    assert (found["schema"], found["first_changed"], found["candidates"]) == (1, fix, [fix])
    assert (found["change"], found["signature"], found["merge_base"]) == ("fix", GUARD, base)
    assert found["before"]["revision"] == parent
    assert "Core ATen opset" in found["before"]["message"]
    assert sides(done)[base] == "old"
    assert not sides(done).keys() & set(idle)
    assert log.read_text() in (".", "..")  # At no step, and one end may reuse the other's listing.
    for text in (f"Fixed by executorch {fix}", "[bold]the guard", "pull request #7277", EXIR):
        assert text in done.out
    wait_until(lambda: not project.processes())


def test_a_break_by_a_deleted_file_is_found_beside_commits_that_cannot_run(project, repo):
    # The wheel has the partitioner too, so the overlay has to remove it.
    path = "backends/xnnpack/partition/xnnpack_partitioner.py"
    text = (repo.folder / EXIR).read_text()
    condition = f"os.path.exists(os.path.dirname(__file__) + '/../{path}')"
    old = repo.edit("REMOVES_GUARD = False", f"import os\nREMOVES_GUARD = {condition}")
    working = (repo.folder / EXIR).read_text()
    # This one fails with the very signature that is searched for, but in every case.
    always = text.replace("in program.ops if", "in ['_assert_tensor_metadata'] if")
    broken = repo.commit({EXIR: always})
    repo.commit({EXIR: working})
    guilty = repo.commit({path: None}, "Delete the partitioner")

    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, "-n", 3, code=0)

    assert (done.record["first_changed"], done.record["change"]) == (guilty, "break")
    assert done.record["commits"][0]["files"] == [path]
    assert sides(done)[broken] == "skipped"
    assert "cannot run a trivial case" in done.out


def test_skips_around_the_change_leave_every_candidate_and_no_name(project, repo):
    repo.noise()
    broken = repo.edit("import pickle", "import pickle(")
    repo.noise(1, "docs", ".md")
    fix = repo.fix()
    hidden = repo.edit("import pickle(", "import pickle")
    repo.commit({EXIR: (repo.folder / EXIR).read_text() + "\n"})

    done = project.harness("bisect", "executorch", repo.first, "HEAD", *CONVERT, code=3)

    assert done.record["first_changed"] is None
    assert done.record["candidates"] == [broken, fix, hidden]
    assert all(commit[:10] in done.out for commit in (broken, fix, hidden))


def test_a_change_that_only_the_old_branch_has_is_found_there(project, repo):
    repo.git("checkout", "-b", "release")
    picked = repo.fix()
    repo.noise()
    repo.git("checkout", "main")
    repo.noise(3, "backends")

    done = project.harness("bisect", "executorch", "release", "main", *CONVERT, code=0)

    assert (done.record["first_changed"], done.record["change"]) == (picked, "fix")
    assert "release has this change, and main does not" in done.out


def test_the_search_goes_into_a_merged_branch(project, repo):
    repo.git("checkout", "-b", "topic")
    fix = repo.fix()
    repo.noise()
    repo.git("checkout", "main")
    repo.noise(1, "backends")
    repo.git("merge", "--no-ff", "-m", "Merge pull request #5 from topic", "topic")

    done = project.harness("bisect", "executorch", repo.first, "main", *CONVERT, code=0)

    assert done.record["first_changed"] == fix


def test_a_merge_of_two_innocent_branches_is_named_itself(project, repo):
    both = "import glob\nREMOVES_GUARD = len(glob.glob(__file__[:-11] + 'half_*.py')) < 2"
    old = repo.edit("REMOVES_GUARD = False", both)
    repo.git("checkout", "-b", "topic")
    repo.commit({"exir/half_a.py": ""})
    repo.git("checkout", "main")
    repo.commit({"exir/half_b.py": ""})
    repo.git("merge", "--no-ff", "-m", "Merge pull request #5 from topic", "topic")

    done = project.harness("bisect", "executorch", old, "main", *CONVERT, code=0)

    assert done.record["first_changed"] == repo.git("rev-parse", "main")
    assert done.record["commits"][0]["files"] == ["exir/half_a.py"]


def test_a_failure_that_does_not_repeat_names_no_innocent_commit(project, repo, tmp_path):
    old = repo.fix()
    mark = str(tmp_path / "mark")
    once = f"""
    import os
    if "_to_copy" in program.ops and not os.path.exists({mark!r}):
        os.mkdir({mark!r})
        raise SpecViolationError("aten._assert_tensor_metadata")"""
    working = (repo.folder / EXIR).read_text()
    unlucky = repo.edit("def to_edge(program):", "def to_edge(program):" + once)
    repo.commit({EXIR: working})
    guilty = repo.unfix()

    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, "-n", 2, code=0)

    assert done.record["first_changed"] == guilty
    assert sides(done)[unlucky] == "skipped"


def test_a_flaky_failure_gets_more_attempts_and_its_own_commit(project, repo, tmp_path):
    old = repo.fix()
    repo.noise(2)
    # Each overlay fails at every fourth attempt, never at its first.
    flake = f"""
    import hashlib
    if "_to_copy" in program.ops:
        with open({str(tmp_path)!r} + "/" + hashlib.md5(__file__.encode()).hexdigest(), "a") as f:
            f.write(".")
            if f.tell() % 4 == 0:
                raise KeyError("now and then")"""
    guilty = repo.edit("def to_edge(program):", "def to_edge(program):" + flake)
    repo.noise(3)

    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, code=0)

    assert done.record["first_changed"] == guilty
    assert done.record["after"]["outcome"] == "flaky"
    assert done.record["before"]["attempts"] > 20
    assert "the cell is flaky" in done.out


def test_a_failure_under_one_hash_seed_is_followed_under_that_seed(project, repo):
    old = repo.fix()
    unlucky = "import os\nREMOVES_GUARD = os.environ['PYTHONHASHSEED'] != '2'"
    guilty = repo.edit("REMOVES_GUARD = True", unlucky)
    repo.noise()

    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, code=0)

    assert done.record["first_changed"] == guilty


def test_ends_that_agree_or_cannot_run_name_nothing(project, repo):
    repo.noise(2)
    done = project.harness("bisect", "executorch", repo.first, "HEAD", *CONVERT, code=3)
    assert (done.record["first_changed"], done.record["candidates"]) == (None, [])
    assert "the ends agree" in done.out
    assert [step["signature"] for step in done.record["steps"]] == [GUARD, GUARD]

    old = repo.fix()
    everything = repo.edit("import pickle", "import absent_native_module")
    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, code=3)
    assert done.record["first_changed"] is None
    assert "cannot run a trivial case" in done.out
    done = project.harness("bisect", "executorch", old, "HEAD", *CONVERT, "--trust-overlays")
    assert done.record["first_changed"] == everything


def test_the_command_that_a_report_prints_finds_the_release(project, repo):
    pin(project, "10.0.0", "20.0.0", new=("10.3.0", "20.0.0"))
    printed = project.harness("run", "-k", "convert", "-n", 1, "--retries", 0, code=1).out
    (line,) = [line for line in printed.splitlines() if "harness bisect" in line]

    done = project.harness(*shlex.split(line[line.index("bisect") :]), code=0)

    assert (done.record["first_changed"], done.record["candidates"]) == ("10.2.0", ["10.2.0"])
    assert done.record["releases"] == ["10.1.0", "10.2.0"]
    assert "the commits were not searched" in done.out  # The clone of torch is empty.


def test_versions_lead_to_a_commit_or_to_native_code(project, repo, index, tmp_path):
    repo.noise()
    fix = repo.fix()
    (second,) = repo.noise()
    innocent = repo.noise() + repo.noise(1, "docs", ".md")
    other = repo.commit({"kernels/op_sub.cpp": ""})
    kernel = repo.commit({"kernels/op_add.cpp": ""})
    binding = repo.edit("ADDS_RIGHT = True", "ADDS_RIGHT = False", path=NATIVE)
    versions = {"21.0.0": repo.first, "21.1.0": second, "21.2.0": binding}
    release(project, index, tmp_path, repo, versions)

    done = project.harness("bisect", "executorch", "21.0.0", "21.2.0", *CONVERT, code=0)
    assert (done.record["first_changed"], done.record["native"]) == (fix, False)
    assert done.record["releases"] == ["21.0.0", "21.1.0"]

    done = project.harness("bisect", "executorch", "21.1.0", "latest", *CONVERT, code=3)
    assert (done.record["first_changed"], done.record["native"]) == (None, True)
    assert done.record["candidates"] == [kernel, binding, other]
    assert "The change is in native code, between executorch 21.1.0 and 21.2.0" in done.out
    assert not any(commit[:10] in done.out for commit in innocent)

    # A report gives a version and a hash where a wheel's pin is held against an overlay's.
    done = project.harness("bisect", "executorch", "21.0.0", fix, *CONVERT, code=0)
    assert done.record["first_changed"] == fix


def test_an_interrupted_search_resumes_and_a_finished_one_is_forgotten(project, repo, tmp_path):
    log, hold = tmp_path / "attempts", tmp_path / "hold"
    project.suite(f"""
        @case
        def convert():
            import contextlib, executorch, zlib
            with open({str(log)!r}, "a") as log:
                print(executorch.__path__[0], file=log)
            # Count overlays by writing alone: reading a file that grows would make attempts stale.
            with open({str(log)!r} + ".count", "a") as count:
                with contextlib.suppress(FileExistsError):
                    os.mkdir({str(log)!r} + str(zlib.crc32(executorch.__path__[0].encode())))
                    count.write(".")
                overlays = count.tell()
            while overlays > 3 and os.path.exists({str(hold)!r}):
                time.sleep(0.05)
            return Example(Ops("_to_copy"), (1.0,))
    """)
    repo.noise(2)
    fix = repo.fix()
    repo.noise(4)
    hold.touch()
    command = ("bisect", "executorch", repo.first, "HEAD", *CONVERT)
    process = project.start(*command)
    wait_until(lambda: log.exists() and len(set(log.read_text().splitlines())) == 4, 300)
    process.send_signal(signal.SIGINT)
    process.communicate()
    assert process.returncode == 130
    wait_until(lambda: not project.processes())
    ends = set(log.read_text().splitlines()[:2])
    hold.unlink()
    log.write_text("")

    done = project.harness(*command, code=0)

    assert done.record["first_changed"] == fix
    assert sum(step["resumed"] for step in done.record["steps"]) == 3
    assert not ends & set(log.read_text().splitlines())

    log.write_text("")
    steps = project.harness(*command, code=0).record["steps"]
    assert not any(step["resumed"] for step in steps)
    failures = sum(step["failures"] for step in steps)
    assert len(log.read_text().splitlines()) == failures, "passes come from the cache"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["torhc", "1.0", "2.0"], "did you mean 'torch'?"),
        (["executorch", "a..b", "main"], "neither a version"),
        (["executorch", "nowhere", "main"], "has no commit 'nowhere'"),
        (["executorch", "HEAD", "main"], "give two different ends"),
    ],
)
def test_bad_ends_are_refused(project, repo, arguments, said):
    assert said in project.harness("bisect", *arguments, code=2).err


def test_a_repositorys_own_test_is_taken_from_each_commit(project, repo):
    test = "def test_limit():\n    assert open('data/limit.txt').read() == '1'\n"
    old = repo.commit({"tests/test_limit.py": test, "data/limit.txt": "1"})
    guilty = repo.commit({"data/limit.txt": "2"})  # No overlay holds this file.
    repo.noise()
    table = '[tests.own]\nrepo = "executorch"\npaths = ["tests"]\n'
    project.write("pins.toml", project.read("pins.toml") + table)
    cell = ("-k", "own::tests/test_limit.py::test_limit", "--flow", "pytest")

    done = project.harness("bisect", "executorch", old, "HEAD", *cell, code=0)

    assert (done.record["first_changed"], done.record["flow"]) == (guilty, "pytest")
