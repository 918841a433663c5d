"""Moves of packages other than torch and executorch, and the blame for what a move forces."""

import shutil
import tomllib

import pytest
from msgspec.structs import replace
from standin_index import package_files, publish
from support import record, result

from harness.diagnose.bump.crossed import sample
from harness.pins.model import Pin, Release
from harness.results.assess import assess
from harness.results.blame import Crossing

SUITE = """
needs(packages=["extra"])

@case
def uses_extra():
    import extra
    assert extra.VERSION < 3
    return Example(Ops("add"), (1.0,))

@case
def uses_helper():
    import helper
    assert helper.VERSION < 2
    return Example(Ops("add"), (1.0,))

@case
def mul():
    return Example(Ops("mul"), (1.0,))
"""


@pytest.fixture
def moving(project, index, tmp_path):
    """The lock is made first, and then newer releases come out."""
    ours = shutil.copytree(index, tmp_path / "index")
    project.variables["UV_DEFAULT_INDEX"] = ours.as_uri()
    publish(ours, "bystander", "1.0", {"bystander.py": ""})
    requires = ["torch==10.0.0", "helper==1.0", "bystander"]
    publish(ours, "executorch", "21.0.0", package_files("executorch", "21.0.0"), requires)
    project.pins(old=("10.0.0", "21.0.0"))
    project.suite(SUITE)
    project.harness("lock", code=0)
    for package in ("helper", "extra", "bystander"):
        for version in (2, 3, 4):
            publish(ours, package, f"{version}.0", {f"{package}.py": f"VERSION = {version}"})
    newer = package_files("executorch", "21.1.0", EMITS_MUL=False)
    publish(ours, "executorch", "21.1.0", newer, ["helper==2.0", "bystander==2.0"])
    return project


def blames(done):
    return {c["example"]["case"].partition("::")[2]: c["blame"] for c in done.record["causes"]}


def test_a_package_that_the_new_wheel_forces_along_gets_the_blame_for_its_own_fault(moving):
    done = moving.harness("bump", "executorch=21.1.0", "--retries=0", code=1)
    changes = done.record["pins"]["candidate"]["package_changes"]
    assert changes.keys() == {"executorch", "helper", "bystander"}, "extra stays"
    assert blames(done) == {"uses_helper": "helper", "mul": "executorch"}
    assert "harness bisect helper 1.0 2.0" in " ".join(done.out.split())


def test_any_package_can_be_named_and_is_blamed_apart_from_the_others(moving):
    done = moving.harness("bump", "torch=10.1.0", "Extra=latest", "--retries=0", code=1)
    assert done.record["bump"]["moves"]["extra"] == ["1.0", "4.0"]
    assert blames(done) == {"uses_extra": "extra"}
    assert done.record["bump"]["lands_first"] == ["torch"]

    assert "did you mean 'extra'" in moving.harness("bump", "extar=2.0", code=2).err
    assert "give a version" in moving.harness("bump", "extra=main", code=2).err


def test_a_written_move_may_cross_what_executorch_requires(moving):
    done = moving.harness("bump", "helper=3.0", "-k", "mul", "--write", code=0)
    assert "overrides what other packages require of helper" in done.out
    assert tomllib.loads(moving.read("pins.toml"))["pins"]["old"]["with"] == ["helper==3.0"]
    packages = moving.harness("run", "-k", "mul", code=0).record["pins"]["old"]["packages"]
    assert (packages["helper"], packages["extra"]) == ("3.0", "1.0")


def test_a_moved_requirement_keeps_its_extras_and_its_place():
    pin = Pin("a", requirements=("Hf_Hub[cli]>=1", "numpy"))
    assert pin.moved("b", {"hf-hub": Release("2.0")}).requirements == ("hf-hub[cli]==2.0", "numpy")


def test_a_few_cells_of_each_cause_are_crossed_in_all_its_flows():
    failures = [("export", "portable")] * 200 + [("export", "xnnpack")] * 200 + [("run", "aten")]
    after = [
        result("failed", s, pin="b", case=f"s::{n}", flow=f) for n, (s, f) in enumerate(failures)
    ]
    before = [result(case=cell.case, flow=cell.flow) for cell in after]
    chosen = sample(assess(record(*before, *after, command="bump")))
    assert sorted(cell.flow for cell in chosen) == ["aten", *["portable"] * 2, *["xnnpack"] * 2]


PASS, WRONG, OTHERWISE = result(), result("failed", "run"), result("failed", "run", "TypeError")
NO_RUNTIME = result("failed", "load", "ImportError")


@pytest.mark.parametrize(
    ("pairs", "forced", "blame"),
    [
        ({"torch": NO_RUNTIME, "executorch": NO_RUNTIME, "extra": WRONG}, {}, "extra"),
        ({"torch": PASS, "executorch": PASS, "extra": OTHERWISE}, {}, "extra"),
        ({"torch": NO_RUNTIME, "extra": OTHERWISE}, {}, "unknown"),
        ({"torch": WRONG, "extra": WRONG}, {}, "both"),
        ({"a+b": WRONG, "a": PASS, "b": WRONG}, {"torch": ["a", "b"]}, "b"),
        ({"a+b": WRONG, "a": PASS, "b": PASS}, {"torch": ["a", "b"]}, "torch"),
        ({"a": OTHERWISE}, {"torch": ["a"]}, "torch"),
        ({"torch": WRONG, "extra": WRONG, "a": WRONG}, {"torch": ["a"], "extra": ["a"]}, "a"),
    ],
)
def test_blame_among_more_packages(pairs, forced, blame):
    crossing = Crossing({p: {("s::c", "portable"): r} for p, r in pairs.items()}, forced)
    assert crossing.blame(WRONG, PASS) == blame
    assert crossing.blame(replace(WRONG, case="s::not_crossed"), PASS) == "unknown"
