"""Known failures, snapshots and `harness accept`."""

import pytest
from msgspec.structs import replace
from support import record, result

from harness.errors import InputError
from harness.expectations.accept import Excuse, accept_failures, check_acceptable
from harness.expectations.known_file import read_known
from harness.expectations.snapshots import snapshot_path
from harness.pins.file import load_project
from harness.results.assess import assess
from harness.results.attempts import fold
from harness.results.record import CellId, KnownFailure, Settings

FAILS = result("failed", "edge", case="s::f[int32]")
PASSES = result(case="s::p")
ENTRY = KnownFailure(case="s::f[int32]", signature="edge: Error", reason="why")


@pytest.mark.parametrize(
    ("fields", "exit_code"),
    [
        ({}, 0),
        ({"case": "s::f[*]", "flow": "portable", "pin": "a"}, 0),
        ({"torch": ">=2.7,<2.16", "executorch": "==1.6.0"}, 0),
        ({"torch": ">=2.16"}, 1),
        ({"flow": "aten"}, 1),
        ({"signature": "edge: OtherError"}, 1),
        ({"signature": "*"}, 1),
        ({"excepted": [FAILS.id]}, 1),
    ],
)
def test_a_failure_is_known_only_where_and_how_it_is_listed(fields, exit_code):
    judged = assess(record(FAILS, PASSES, known_failures=[replace(ENTRY, **fields)]))
    assert judged.exit_code == exit_code
    assert not judged.stale


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"case": "s::p"}, "now passes"),
        ({"case": "s::*"}, "now passes"),
        ({"case": "s::renamed"}, "names no case"),
        ({"case": "not_run::*"}, None),
        ({"case": "*::renamed"}, None),
        ({"case": "s::<pack>[ab12cd+ef34ab]"}, None),
        ({"pin": "gone"}, "names no pin: there is no 'gone'"),
        ({"case": "s::p", "flaky": True}, None),
        ({"case": "s::p", "torch": "<2.7"}, None),
        ({"case": "unloaded::x"}, None),
        ({"case": "s::f[int32]::test_in_a_file_that_does_not_collect"}, None),
    ],
)
def test_stale_entries_are_red(fields, problem):
    entries = [ENTRY, replace(ENTRY, **fields)]
    settings = Settings(other_suites=["unloaded"])
    judged = assess(record(FAILS, PASSES, known_failures=entries, settings=settings))
    assert [stale.problem for stale in judged.stale] == ([problem] if problem else [])
    assert judged.exit_code == bool(problem)


def test_a_flake_is_known_only_as_one_and_every_way_of_failing_must_be_listed():
    flake = fold([FAILS, replace(PASSES, case=FAILS.case)])
    assert assess(record(flake, known_failures=[ENTRY])).exit_code == 1
    assert assess(record(flake, known_failures=[replace(ENTRY, flaky=True)])).exit_code == 0
    two_ways = fold([FAILS, result("failed", "run", case=FAILS.case)])
    assert assess(record(two_ways, known_failures=[ENTRY])).exit_code == 1


def accept(project, text, *results, cases=()):
    project.write("known-failures.toml", text)
    project.pins(a=("10.0.0", "20.0.0"))
    loaded = load_project(project.folder / "pins.toml")
    settings = Settings(project_pins=["a"], project_flows=["portable"])
    ran = record(*results, settings=settings, known_failures=read_known(loaded))
    ran.pins["a"].cases.extend(cases)
    accept_failures(loaded, ran, Excuse("new reason"))
    assert assess(replace(ran, known_failures=read_known(loaded))).exit_code == 0
    return project.read("known-failures.toml")


def entry(case, comment, signature="edge: Error"):
    keys = f'case = "{case}"\nsignature = "{signature}"\nreason = "r" # Ours.\n'
    return f"\n# {comment}\n[[failure]]\n{keys}"


def test_accept_adds_and_removes_and_keeps_comments_and_what_was_not_selected(project):
    head, unselected = "# About the file.\nformat = 1\n", entry("s::other", "Not selected.")
    text = head + entry("s::p", "Fixed.") + unselected + entry("s::gone", "Gone.")
    hidden = entry("s::f[int32]", "An earlier failure hides this one.", "run: Error")
    text += hidden + "\n# The end.\n"
    written = accept(project, text, FAILS, PASSES, cases=["s::other"])
    kept, _, added = written.rpartition('\n[[failure]]\ncase = "s::f[int32]"')
    assert kept == head + unselected + hidden + "\n# The end.\n"
    assert 'reason = "new reason"' in added


def test_accept_narrows_an_entry_that_still_stands_for_other_cells(project):
    written = accept(project, entry("s::*", "Wide.") + entry("s::f*", "Next."), FAILS, PASSES)
    assert '{pin = "a", case = "s::p", flow = "portable"}' in written
    assert "# Wide.\n[[failure]]" in written
    assert "# Next.\n[[failure]]" in written


def test_accept_lists_a_star_as_itself_and_marks_an_entry_that_turned_flaky(project):
    star = replace(FAILS, case="s::op[*]")
    flake = fold([FAILS, replace(PASSES, case=FAILS.case)])
    assert entry(FAILS.case, "Ours.") in accept(project, entry(FAILS.case, "Ours."), star, flake)
    entries = read_known(load_project(project.folder / "pins.toml"))
    assert [(e.case, e.flaky) for e in entries] == [(FAILS.case, True), (r"s::op[\*]", False)]
    other = replace(FAILS, case="s::op[+]")
    assert assess(record(star, flake, other, known_failures=entries)).results[2].known is None


def test_an_entry_for_a_pin_that_did_not_run_is_not_stale():
    entries = [replace(ENTRY, case="s::only_on_b"), replace(ENTRY, pin="in_another_file")]
    settings = Settings(project_pins=["a", "b"], other_pins=["in_another_file"])
    assert not assess(record(PASSES, known_failures=entries, settings=settings)).stale


def test_accept_refuses_errors():
    with pytest.raises(InputError, match="cannot be accepted"):
        check_acceptable(record(FAILS, result("error")))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[[failure]]\ncase = "a"\nsignature = "b"', r"failure\[1\] has no reason"),
        ('[[failure]]\ncase = "a"\nsignatur = "b"', "did you mean 'signature'"),
        ('[failure]\ncase = "a"', "two brackets"),
        (entry("a", "") + 'flow = "portabel"', "did you mean 'portable'"),
        (entry("a", "") + "torch = 2.10", "must be a string"),
        (entry("a", "") + 'torch = "from 2.7"', "a version or a range"),
        (entry("a", "") + 'any_error = "yes"', "true or false"),
        (entry("a", "") + "wrong_values = 1.5", "whole number"),
        ("format = 2", "upgrade"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(project, text, words):
    project.write("known-failures.toml", text)
    with pytest.raises(InputError, match=words):
        read_known(load_project(project.folder / "pins.toml"))


def test_from_red_to_accepted_to_stale_and_back(project):
    project.pins(old=("10.2.0", "20.0.0"))
    assert "no run yet" in project.harness("accept", code=2).err
    project.harness("run", code=1)
    project.harness("accept", "--snapshots=none", "--link=https://example.invalid/1", code=0)
    assert "is not canonical" in project.harness("run", code=0).cell("convert")["known"]

    project.pins(old=("10.2.0", "20.1.0"))
    assert "now passes" in project.harness("run", code=1).out
    project.harness("accept", "--snapshots=none", code=0)
    project.harness("run", code=0)
    assert "[[failure]]" not in project.read("known-failures.toml")


def test_snapshots_are_added_compared_overwritten_and_pruned(project):
    project.pins(old=("10.0.0", "20.1.0"))
    project.harness("run", "-k", "not mul", code=0)
    assert "2 added" in project.harness("accept", code=0).out
    assert "%2 = aten.add.default(%1)" in project.read("snapshots/old/cases/convert.portable.txt")

    project.pins(old=("10.2.0", "20.1.0"))
    project.write("suites/cases.py", project.read("suites/cases.py").replace("def add", "def plus"))
    assert "+  %1 = aten._assert_tensor_metadata" in project.harness("run", code=1).out
    assert "2 added, 0 overwritten, 1 pruned" in project.harness("accept", "--snapshots=new").out
    assert project.harness("run", code=1).cell("convert")["cached"]
    assert "0 added, 1 overwritten" in project.harness("accept", "--snapshots=changed").out
    project.harness("run", code=0)


def test_no_case_name_leaves_the_snapshot_folder_or_collides(tmp_path):
    names = ["../../x", "a/b", "a_b", "A_b", "..", "x" * 300, "x" * 301]
    paths = [snapshot_path(tmp_path, CellId("p", f"s::{name}", "aten")) for name in names]
    assert {path.parent for path in paths} == {tmp_path / "snapshots" / "p" / "s"}
    assert len({path.name.lower() for path in paths}) == len(names)
    assert max(len(path.name) for path in paths) < 200
