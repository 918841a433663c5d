"""`accept` touches only what the run covered, and writes only what reads back."""

import math
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from report_records import AWKWARD, wrong
from support import BASIC, PRELUDE, record, result

from harness.errors import InputError
from harness.expectations import known_file, snapshots
from harness.expectations.accept import Excuse, accept_failures, accept_waivers
from harness.expectations.accept_graphs import accept_snapshots
from harness.expectations.known_file import read_known, read_waivers
from harness.pins.file import load_project
from harness.results import patterns
from harness.results.assess import assess
from harness.results.record import KnownFailure, Settings

GRAPHS = {"export": "main:\n"}
FAILS = result("failed", "edge", pin="old", case="s::f", graphs=GRAPHS)
PASSES = result(pin="old", case="s::p")
SETTINGS = Settings(project_pins=["old"], project_flows=["portable"])
WIDE = 'case = "s::*"\nsignature = "edge: Error"\nreason = "r"\n'


@pytest.fixture
def loaded(project):
    return load_project(project.folder / "pins.toml")


def accept(loaded, *results, reason=None):
    ran = record(*results, settings=SETTINGS, known_failures=read_known(loaded))
    done = accept_failures(loaded, ran, Excuse(reason, ""))
    return done + accept_snapshots(loaded, ran, new=True, changed=True, ended=math.inf)


def exit_code(loaded, *results):
    return assess(record(*results, known_failures=read_known(loaded))).exit_code


def test_a_suite_that_did_not_run_keeps_its_entries_and_snapshots(loaded):
    extra = replace(FAILS, case="extra::f")
    assert accept(loaded, extra) == {"added": 2}
    assert exit_code(loaded, PASSES) == 0
    assert accept(loaded, PASSES) == {}
    assert accept(loaded, replace(PASSES, case="extra::p")) == {"removed": 1, "pruned": 1}


@pytest.mark.parametrize("typo", ["", "= ="], ids=["whole", "broken"])
def test_another_pins_file_keeps_its_entries_and_snapshots(project, loaded, typo):
    other = '[pins.b]\ntorch = "10.0.0"\nexecutorch = "20.0.0"\n'
    project.write("other.toml", other)
    project.write("known-failures.toml", "[[failure]]\n" + WIDE.replace("*", "p"))
    assert accept(loaded, replace(FAILS, pin="b"))["added"] == 2
    project.write("other.toml", other + typo)
    assert accept(loaded, PASSES) == {"narrowed": 1}


def test_an_entry_may_name_a_flow_of_another_pins_file(project, loaded):
    project.write(
        "other.toml", 'flows = ["mine.py"]\n' + project.read("pins.toml").split("\n", 2)[2]
    )
    project.write("mine.py", "")
    assert accept(loaded, replace(FAILS, flow="mine"), replace(FAILS, flow="portable@old"))
    assert [entry.flow for entry in read_known(loaded)] == ["mine", "portable@old"]


@pytest.mark.parametrize("text", [AWKWARD, "a\nb", "a\r\n", "a\0", " a ", "\\*", '"""', "[edge]\n"])
def test_any_text_is_written_so_that_it_reads_back(loaded, text):
    cell = replace(FAILS, case=f"s::{text}", message=text)
    accept(loaded, cell, replace(FAILS, message="\0"))
    assert exit_code(loaded, cell, FAILS) == 0
    assert snapshots.read_snapshot(snapshots.snapshot_path(loaded.folder, cell.id)).cell == cell.id
    assert accept(loaded, cell, FAILS) == {}


def test_a_file_that_would_not_read_back_is_left_as_it_is(project, loaded):
    project.write("known-failures.toml", "# Ours.\n")
    entry = KnownFailure(case="s::f", signature="edge: Error", reason=" ")
    with pytest.raises(InputError, match="was left as it is"):
        known_file.update(loaded, "failure", (), [entry], {})
    assert project.read("known-failures.toml") == "# Ours.\n"


WAIVER = """
# Waived.
[[waiver]]
signature = "x"
reason = '''
[[failure]]
'''
from = { torch = "1", executorch = "1" }
to = { torch = "2", executorch = "1" }
cells = []
"""
GONE = WIDE.replace("*", "gone")
CELL = 'pin = "a"\ncase = "b"\nflow = "c"\n'


def inline(keys):
    return "{" + ", ".join(keys.splitlines()) + "}"


@pytest.mark.parametrize(
    "text",
    [
        f"failure = [\n  {inline(GONE)},\n  {inline(WIDE)},\n]\n{WAIVER}",
        f"[[failure]]\n{GONE}{WAIVER}\n[[ failure ]] # Wide.\n{WIDE}",
        f"[[failure]]\n{WIDE}[[failure.except]]\n{CELL}{WAIVER}\n[[failure]]\n{GONE}",
        f"[[failure]]\n{GONE}\n[[failure]]\n{WIDE}except = [{inline(CELL)}]\n{WAIVER}",
    ],
    ids=["inline", "interleaved", "except tables", "except list"],
)
def test_entries_are_edited_however_they_are_written(project, loaded, text):
    project.write("known-failures.toml", text)
    cells = [replace(FAILS, graphs={}), PASSES, result("failed", "run", pin="old", case="t::f")]
    assert accept(loaded, *cells) == {"added": 1, "narrowed": 1, "removed": 1}
    assert exit_code(loaded, *cells) == 0
    assert WAIVER in project.read("known-failures.toml")


def test_a_known_failure_excuses_no_much_worse_one(loaded):
    accept(loaded, wrong(0.001, pin="old"))
    assert exit_code(loaded, wrong(0.009, pin="old")) == 0
    for worse in (wrong(0.02, pin="old"), wrong(0.02, non_finite=1, pin="old")):
        assert exit_code(loaded, worse) == 1
        assert accept(loaded, worse) == {"updated": 1}
        assert exit_code(loaded, worse) == 0


def test_an_entry_without_a_size_is_held_to_the_baseline(project, loaded):
    project.write(
        "known-failures.toml", "[[failure]]\n" + WIDE.replace("edge: Error", "compare: values")
    )
    assert exit_code(loaded, wrong(0, non_finite=1)) == 1
    assert exit_code(loaded, wrong(0.001), wrong(0.002, pin="b")) == 0
    assert exit_code(loaded, wrong(0.001), wrong(0, non_finite=1, pin="b")) == 1


UNSIZED = 'case = "s::c"\nsignature = "compare: values"\nreason = "r"\nlink = "l"\n'


@pytest.mark.parametrize(
    "text",
    [
        f"# Ours.\n[[failure]]\n{UNSIZED}max_error = 1e-5 # Small.\n{WAIVER}",
        f"# Ours.\n[[failure]]\n{UNSIZED}[[failure.except]] # Small.\n{CELL}",
        f"# Ours.\nfailure = [\n  {inline(UNSIZED)}, # Small.\n]\n",
    ],
    ids=["sized", "except tables", "inline"],
)
def test_an_error_is_recorded_in_its_entry_which_keeps_its_words(project, loaded, text):
    project.write("known-failures.toml", text)
    assert accept(loaded, wrong(0.5, pin="old"), reason="other") == {"updated": 1}
    assert [(e.reason, e.link, e.max_error) for e in read_known(loaded)] == [("r", "l", 0.5)]
    assert re.findall("# (Ours|Small)", project.read("known-failures.toml")) == ["Ours", "Small"]


def test_a_cell_that_outgrows_a_wide_entry_gets_its_own_with_the_same_reason(project, loaded):
    project.write("known-failures.toml", "[[failure]]\n" + UNSIZED.replace("s::c", "s::*"))
    cells = [wrong(0, non_finite=1, pin="old"), wrong(0.01, pin="old", case="s::d")]
    assert accept(loaded, *cells) == {"added": 1}
    assert [(e.case, e.reason, e.link) for e in read_known(loaded)][1:] == [("s::c", "r", "l")]
    assert exit_code(loaded, *cells) == 0


def test_stray_memory_can_be_accepted_and_a_jitter_stays_bounded(loaded):
    jitter = wrong(0.001, pin="old", varies=["outputs"])
    stray = wrong(1e30, non_finite=1, pin="old", varies=["outputs"])
    accept(loaded, jitter)
    assert (exit_code(loaded, jitter), exit_code(loaded, stray)) == (0, 1)
    accept(loaded, stray)
    assert exit_code(loaded, wrong(1e38, non_finite=50, pin="old")) == 0


BROKEN = """
@case
def broken():
    return Example(Ops("unfold"), (1.0,))
"""
ENTRY = """
# Ours.
[[failure]]
case = "cases::broken"
signature = "edge: SpecViolationError aten.unfold"
reason = "r"
"""


def stored(project):
    paths = [project.folder / "known-failures.toml", *snapshots.stored_snapshots(project.folder)]
    return {path: path.read_text() for path in paths}


def accepted(project):
    """Give a project a known failure and snapshots, and return those files."""
    project.suite(BASIC + BROKEN)
    project.write("known-failures.toml", "format = 1\n" + ENTRY)
    project.harness("run", code=0)
    assert "4 added" in project.harness("accept", code=0).out
    return stored(project)


def test_a_scratch_suite_with_the_name_of_the_projects_changes_nothing(project):
    before = accepted(project)
    other_graph = BASIC.replace('Ops("add")', 'Ops("mul")').replace("def convert", "def other")
    for text in (other_graph, BROKEN.replace("unfold", "add")):  # It lacks the case; it passes it.
        project.write("scratch/cases.py", PRELUDE + text)
        assert project.harness("run", "--suite", "scratch/cases.py", code=0).record["stale"] == []
        assert "Suite cases is left out" in project.harness("accept", code=0).out
        assert stored(project) == before
    project.suite()
    project.harness("run", "--suite", "./suites/cases.py", code=1)  # The project's own file.
    assert "1 removed" in project.harness("accept", code=0).out


def test_what_a_pull_brings_after_the_run_is_left_alone(project):
    pulled = accepted(project)
    for path in pulled:
        if "broken" in path.name or path.suffix == ".toml":
            path.unlink()
    project.suite()
    project.harness("run", code=0)
    # The suite's file stays as it is, as when the new case comes from a file of data.
    for path, text in pulled.items():
        path.write_text(text.replace("aten.add", "aten.sub"))
    project.write("known-failures.toml", ENTRY + ENTRY.replace("broken", "mul"))
    before = stored(project)
    project.harness("accept", code=0)
    assert stored(project) == before


def test_a_case_or_pin_that_is_back_or_gone_since_the_run_keeps_its_files(project):
    before = accepted(project)
    project.suite()
    assert "names no case" in project.harness("run", code=1).out
    project.suite(BASIC + BROKEN)
    project.pins(renamed=("10.0.0", "20.0.0"))
    project.harness("accept", code=0)
    assert stored(project) == before


def test_a_waiver_that_the_run_did_not_read_is_left_alone(project, loaded):
    ran = record(PASSES, settings=SETTINGS)
    project.write("known-failures.toml", WAIVER)
    assert accept_waivers(loaded, ran, Excuse())["removed"] == 0
    assert accept_waivers(loaded, replace(ran, waivers=read_waivers(loaded)), Excuse())["removed"]


def test_a_packed_suite_gets_no_snapshots(loaded):
    accept(loaded, FAILS, replace(PASSES, packed=True))
    assert not list(snapshots.stored_snapshots(loaded.folder))


@settings(derandomize=True)
@given(st.lists(st.text("ab*", max_size=10)), st.text("ab", max_size=12))
def test_the_index_finds_what_a_regular_expression_would(listed, case):
    wanted = {pattern for pattern in listed if re.fullmatch(pattern.replace("*", ".*"), case)}
    assert sorted(patterns.PatternIndex(listed).matching(case)) == sorted(wanted)


@pytest.mark.parametrize("shape", ["sweep::op{}[*]", "sweep::*op{}[*", "*p{}[int8]"])
def test_a_case_is_tried_against_few_patterns(monkeypatch, shape):
    tried, matches = [], patterns.matches
    monkeypatch.setattr(patterns, "matches", lambda *pair: tried.append(pair) or matches(*pair))
    index = patterns.PatternIndex(shape.format(n) for n in range(1000))
    assert all(index.matching(f"sweep::op{n}[int8]") == [shape.format(n)] for n in range(1000))
    assert len(tried) < 10_000
