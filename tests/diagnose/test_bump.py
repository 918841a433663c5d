"""`harness bump` and `harness lock` on the stand-in packages."""

import shutil
import tomllib

import pytest
from standin_index import package_files, publish, repository_files, write_wheel
from support import Repository

from harness.diagnose.bump.candidate import parse_target
from harness.diagnose.bump.overrides import broken_requirements
from harness.pins.model import Release

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"
MUL = "program: RuntimeError aten.mul"


def blames(done):
    return {cause["signature"]: cause["blame"] for cause in done.record["causes"]}


def test_one_package_moves_and_gets_the_blame_and_nothing_is_edited(project):
    before = project.read("pins.toml")
    done = project.harness("bump", "torch=10.3.0", "--write", code=1)
    assert blames(done) == {GUARD: "torch", "load: ImportError in portable_lib": "torch"}
    assert "Cannot land: 3 regressions from 2 causes" in done.out
    assert project.read("pins.toml") == before
    assert len(done.cell("convert", "old")["attempts"]) == 3, "a difference is confirmed on both"


def test_both_move_and_each_cause_gets_its_own_blame(project):
    project.pins(old=("10.0.0", "20.1.0"))
    done = project.harness("bump", "torch=10.2.0", "executorch=20.2.0", code=1)
    assert blames(done) == {MUL: "executorch"}
    assert "torch can land first" in done.out
    assert {r["case"] for r in done.record["bump"]["crossed_results"]} == {"cases::mul"}

    done = project.harness("bump", "torch=10.2.0", "executorch=20.0.0", code=1)
    assert blames(done) == {GUARD: "both"}


def test_a_crossed_pair_that_does_not_load_gives_no_blame(project):
    project.suite("""
        import executorch.version

        class Wrong(Ops):
            def on_device(self, x):
                return x + (2 if executorch.version.__version__ == "20.4.0" else 1)

        @case
        def wrong():
            return Example(Wrong(), (1.0,))
    """)
    done = project.harness("bump", "torch=latest", "executorch=latest", code=1)
    assert done.record["bump"]["moves"]["torch"] == ["10.0.0", "10.3.0"]
    assert blames(done) == {"compare: values": "unknown"}
    assert "Neither side" in done.out


def test_a_failure_that_was_there_before_does_not_block_and_write_keeps_comments(project):
    project.suite('@case(op=["unfold", "add"])\ndef one(op):\n    return Example(Ops(op), (1.0,))')
    text = '# Ours.\nsuites = ["suites"]\n\n[pins.old] # Why.\n'
    text += 'torch = "{}"  # Keep.\nexecutorch = "20.0.0"\n'
    (project.folder / "pins.toml").write_text(text.format("10.0.0"), newline="\r\n")
    project.harness("lock", code=0)
    done = project.harness("bump", "torch==10.1.0", "--flow=portable", "--write", code=0)
    assert "1 already failing" in done.out
    assert (project.folder / "pins.toml").read_bytes().decode() == text.format("10.1.0").replace(
        "\n", "\r\n"
    )
    assert tomllib.loads(project.read("pins.lock"))["pins"]["old"]["packages"]["torch"] == "10.1.0"
    project.harness("list", code=0)


def test_a_known_failure_does_not_excuse_a_regression(project):
    project.write("known-failures.toml", f'[[failure]]\ncase="*"\nsignature="{GUARD}"\nreason="x"')
    done = project.harness("bump", "torch=10.2.0", "-k", "convert", "--retries=0", code=1)
    assert done.cell("convert", "candidate")["verdict"] == "regressed"
    assert [(c["signature"], c["status"]) for c in done.record["causes"]] == [(GUARD, "regressed")]

    # The entry does match that failure: with no pass to compare with, it excuses it.
    project.pins(old=("10.2.0", "20.0.0"))
    done = project.harness("run", "-k", "convert", "--retries=0", code=0)
    assert (done.cell("convert")["signature"], done.cell("convert")["known"]) == (GUARD, "x")


def test_a_candidate_that_cannot_be_installed_is_no_verdict(project):
    before = project.read("pins.toml")
    assert "Could not tell" in project.harness("bump", "torch=10.9.0", "--write", code=3).out
    assert project.read("pins.toml") == before


def test_bad_moves_are_refused(project):
    assert "did you mean 'torch'" in project.harness("bump", "troch=10.1.0", code=2).err
    assert "give a version" in project.harness("bump", "torch=--upload-pack=x", code=2).err
    assert "give a version" in project.harness("bump", "torch", code=2).err
    assert "PACKAGE=SOURCE" in project.harness("bump", "torch>=10.1", code=2).err


def test_a_bump_to_a_revision_overlays_it_on_the_pins_binaries(project):
    repository = Repository(project.folder / "executorch")
    fix = repository.commit(repository_files("executorch", REMOVES_GUARD=True))
    project.pins('suites = ["suites"]\nrepos.executorch = "executorch"', old=("10.2.0", "20.0.0"))
    done = project.harness("bump", "executorch=main", "--flow=portable", "--write", code=0)
    assert done.cell("convert", "candidate")["verdict"] == "fixed"
    assert f"{fix[:10]} over 20.0.0" in done.out
    assert 'executorch = {git = "main", binaries = "20.0.0"}' in project.read("pins.toml")


def test_a_lock_gives_another_machine_the_same_packages_and_commit(project, index, tmp_path):
    ours = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = ours.as_uri()
    repository = Repository(tmp_path / "executorch")
    locked = repository.commit(repository_files("executorch"))
    project.pins(
        f'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "{repository.folder}"',
        old=("10.0.0", '{ git = "main", binaries = "20.0.0" }'),
    )
    project.harness("lock", code=0)
    assert "://" not in project.read("pins.lock")
    assert str(tmp_path) not in project.read("pins.lock")

    publish(ours, "helper", "2.0", {"helper.py": ""})
    publish(ours, "torch", "10.0.1", package_files("torch", "10.0.1"))
    repository.commit(repository_files("executorch", EMITS_MUL=False))
    project.variables["HARNESS_CACHE"] = str(tmp_path / "another machine")
    done = project.harness("bump", "torch=10.0.1", code=0)
    old, new = done.record["pins"].values()
    assert old["packages"]["helper"] == "1.0"
    assert (
        old["overlays"]["executorch"]["commit"] == new["overlays"]["executorch"]["commit"] == locked
    )
    assert new["packages"]["helper"] == "1.0", "nothing forces it to move"

    project.write("pins.toml", project.read("pins.toml").replace("10.0.0", "10.1.0"))
    error = project.harness("run", code=2).err
    assert "out of step" in error
    assert "harness lock" in error


def test_a_pin_follows_the_other_repositorys_pin_files(project):
    executorch = Repository(project.folder / "executorch")
    commit = executorch.commit(
        {
            **repository_files("executorch"),
            "torch_pin.py": 'TORCH_VERSION = "10.1.0"\n# NIGHTLY_VERSION = "dev20260101"\n',
            ".ci/docker/ci_commit_pins/pytorch.txt": "release/10.1\n",
        }
    )
    torch = Repository(project.folder / "pytorch")
    torch.commit({".ci/docker/ci_commit_pins/executorch.txt": commit})
    torch.git("tag", "v10.0.0")
    project.pins(
        'suites = ["suites"]\nrepos = { executorch = "executorch", torch = "pytorch" }',
        down=('{ pinned_by = "executorch" }', '{ git = "main", binaries = "20.0.0" }'),
        up=("10.0.0", '{ pinned_by = "torch", binaries = "20.0.0" }'),
    )
    done = project.harness("run", "--flow=portable", "-k", "add", code=0)
    assert done.record["pins"]["down"]["loaded"]["torch"] == "10.1.0"
    assert done.record["pins"]["down"]["notes"] == []
    assert done.record["pins"]["up"]["overlays"]["executorch"]["commit"] == commit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2.17.0", Release("2.17.0")),
        ("2.17.0.dev20270101", Release("2.17.0.dev20270101", "file:///own")),
        ("2.17.0rc1", Release("2.17.0rc1", "file:///own")),
        ("2.17.0@https://me@example.invalid/t", Release("2.17.0", "https://me@example.invalid/t")),
    ],
)
def test_which_index_a_version_comes_from(text, expected):
    assert parse_target("torch", text, Release("2.16.0", "file:///own")) == expected


def test_the_verdict_says_that_a_pair_installs_only_with_an_override(project):
    done = project.harness("bump", "torch=10.1.0", "-k", "add", "-n1", code=0)
    assert done.record["headline"].endswith("but the pair installs only with an override")
    assert "executorch 20.0.0 requires torch==10.0.0, and the candidate has 10.1.0" in done.out
    assert done.record["bump"]["overrides"] == [
        {
            "package": "executorch",
            "version": "20.0.0",
            "requirement": "torch==10.0.0",
            "installed": "10.1.0",
        }
    ]
    done = project.harness("bump", "torch=10.0.0", "-k", "add", "-n1", code=0)
    assert done.record["bump"]["overrides"] == [] and "override" not in done.out


def test_a_broken_requirement_counts_only_where_its_marker_and_extra_apply(tmp_path):
    needs = {
        "a": ["b[fast]", 'c<1; python_version < "3.10"', 'c<2; extra == "x"', "absent>1", "d>=1"],
        "b": ['C<3; extra == "fast"', "not a requirement"],
        "c": [],
        "d": [],
    }
    for name, requires in needs.items():
        version = "5.0.dev1+cpu" if name == "d" else "5"
        shutil.unpack_archive(write_wheel(tmp_path, name, version, {}, requires), tmp_path, "zip")
    for asked, broken in (([], ["c<3"]), (["A[x]"], ["c<2", "c<3"])):
        assert [o.requirement for o in broken_requirements(tmp_path, "3.11.2", asked)] == broken
