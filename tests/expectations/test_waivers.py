"""Waivers: what `accept` writes after a bump, and all that it does not cover."""

import pytest
from msgspec.structs import replace
from report_records import bumped, wrong
from standin_index import repository_files
from support import Repository, record, result

from harness.errors import InputError
from harness.expectations.accept import Excuse, accept_waivers, check_acceptable
from harness.expectations.known_file import read_known, read_waivers
from harness.pins.file import load_project
from harness.results.assess import assess
from harness.results.attempts import fold
from harness.results.record import Bump, CellId, OverlayRecord, PinRecord, Waiver
from harness.results.waivers import Waivers, version_of

PASS = result()
MUL = wrong(0.01, culprit="aten.mul.Tensor in a (B)")
BASELINE = [PASS, PASS, result(metrics={"snr_db": 40})]
WAIVED = [PASS, MUL, result(metrics={"snr_db": 30})]


@pytest.fixture
def loaded(project):
    return load_project(project.folder / "pins.toml")


def bump(loaded, changes=None, **fields):
    candidate = {**dict(enumerate(WAIVED)), **(changes or {})}.values()
    return bumped(*zip(BASELINE, candidate, strict=True), waivers=read_waivers(loaded), **fields)


@pytest.mark.parametrize(
    ("changes", "torch", "exit_code", "stale"),
    [
        ({}, "2.16.0+cu128", 0, []),
        ({1: wrong(0.05)}, "2.16.0", 0, []),
        ({1: PASS}, "2.16.0", 0, [1]),
        ({}, "2.17.0", 1, [1, 2]),
        ({0: MUL}, "2.16.0", 1, []),
        ({1: wrong(0.01, culprit="aten.add.Tensor")}, "2.16.0", 1, [1]),
        ({1: wrong(0.2)}, "2.16.0", 1, [1]),
        ({1: wrong(0.01, non_finite=1)}, "2.16.0", 1, [1]),
        ({1: fold([MUL, result("crashed", "run", "SIGSEGV")])}, "2.16.0", 1, []),
        ({2: result(metrics={"snr_db": 23})}, "2.16.0", 1, [2]),
    ],
)
def test_a_waiver_covers_its_cause_cells_and_move_only(loaded, changes, torch, exit_code, stale):
    assert accept_waivers(loaded, bump(loaded), Excuse("agreed"))["added"] == 2
    made = bump(loaded, changes, torch=torch)
    assert (made.exit_code, [found.number for found in made.stale_waivers]) == (exit_code, stale)
    accept_waivers(loaded, made, Excuse("agreed again"))
    assert bump(loaded, changes, torch=torch).exit_code == 0


def test_a_waiver_stays_until_its_cells_mend_or_its_move_is_past(project, loaded):
    accept_waivers(loaded, bump(loaded), Excuse("agreed"))
    assert "2 regressions waived" in bump(loaded).verdict_details
    for elsewhere in (bumped((PASS, PASS)), bumped((PASS, PASS), torch="3.0"), record(PASS)):
        assert accept_waivers(loaded, elsewhere, Excuse()).total() == 0
    assert accept_waivers(loaded, bump(loaded, {1: PASS}), Excuse())["removed"] == 1
    run = replace(bump(loaded), command="run")
    assert assess(run).exit_code == 1, "a waiver excuses nothing in a run"
    moved = replace(run, baseline="b", pins={"b": run.pins["b"]}, results=run.results[1::2])
    assert "1 stale waiver" in assess(moved).verdict_details
    assert accept_waivers(loaded, moved, Excuse())["removed"] == 0, "the pin `old` did not run"
    loaded = load_project(project.pins(b=("2.16.0", "1.6.0")))
    assert accept_waivers(loaded, moved, Excuse())["removed"] == 1


def test_a_bump_that_moves_a_further_package_is_another_move(loaded):
    accept_waivers(loaded, bump(loaded), Excuse("agreed"))
    moves = {"torch": ("2.15.0", "2.16.0"), "numpy": ("1.26", "2.2")}
    assert bump(loaded, bump=Bump(candidate="b", moves=moves)).exit_code == 1


def test_a_bump_needs_a_reason_and_all_its_cells(loaded):
    with pytest.raises(InputError, match="--reason"):
        accept_waivers(loaded, bump(loaded), Excuse())
    with pytest.raises(InputError, match="--maxfail 0"):
        check_acceptable(bump(loaded, not_run=[CellId("b", "s::x", "portable")]))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("reason", "# reason", r"waiver\[1\] has no reason"),
        ('to = {torch = "2.16.0", ', "to = {", "the same packages"),
        ('"2.16.0"', "2.16", "must be a string"),
        ("max_error = 0.01", "max_error = nan", "must be a number"),
        ("max_error = 0.01", "max_error = -1", "cannot be negative"),
    ],
)
def test_a_bad_waiver_is_named_before_anything_runs(project, loaded, old, new, words):
    accept_waivers(loaded, bump(loaded), Excuse("agreed"))
    project.write("known-failures.toml", project.read("known-failures.toml").replace(old, new))
    with pytest.raises(InputError, match=words):
        read_known(loaded)


def test_from_refused_to_waived_to_written(project):
    project.harness("bump", "torch=10.2.0", code=1)
    assert "--reason is empty" in project.harness("accept", "--reason", " ", code=2).err
    assert "1 added" in project.harness("accept", "--reason=Fix is due.", "--link=", code=0).out
    done = project.harness("bump", "torch=10.2.0", "--write", code=0)
    assert "1 regression waived" in done.out and "Fix is due." in done.out
    assert '"10.2.0"' in project.read("pins.toml")


def test_a_waiver_for_a_work_tree_covers_that_content_only(project):
    tree = Repository(project.folder / "tree")
    tree.commit(repository_files("executorch"))
    for name, text in repository_files("executorch", EMITS_MUL=False).items():
        project.write(f"tree/{name}", text)
    command = ("bump", "executorch=./tree", "-k", "add or mul", "-n1", "--retries=0")
    project.harness(*command, code=1)
    project.harness("accept", "--reason=Fix is due.", code=0)
    other_edit = project.write("tree/exir/other.py", "")
    project.harness(*command, code=1)
    other_edit.unlink()
    tree.commit({"README.md": "Committing the edit changes nothing that runs."})
    project.harness(*command, code=0)


def pin(wheel=None, **laid):
    overlays = {"executorch": OverlayRecord("1.6.0+cpu", **laid)} if laid else {}
    hashes = {"executorch": wheel} if wheel else {}
    return PinRecord(loaded={"executorch": "1.6.0"}, overlays=overlays, wheel_hashes=hashes)


def applies(version, candidate):
    waiver = Waiver(signature="s", reason="r", before={}, after={"executorch": version}, cells=[])
    return bool(Waivers([waiver], PinRecord(), candidate).of_this_move)


@pytest.mark.parametrize(
    "make",
    [
        lambda content: pin(content),
        lambda content: pin(content, path="tree", head="abc", content="same"),
        lambda content: pin(path="tree", content=content),
        lambda content: pin(path="tree", head="abc", dirty=True, content=content),
        lambda content: pin(commit="abc", patches=["fix.patch"], content=content),
    ],
)
def test_a_source_that_can_change_under_its_name_is_waived_by_content(make):
    version = version_of(make("1"), "executorch")
    assert applies(version, make("1")) and not applies(version, make("2"))
    assert not applies(make("1").describe("executorch"), make("1"))


def test_a_waiver_without_a_hash_still_covers_a_clean_work_tree():
    clean = pin(path="tree", head="abc", content="1")
    assert applies("abc (clean work tree) over 1.6.0", clean)
    assert not applies("def (clean work tree) over 1.6.0", clean)
