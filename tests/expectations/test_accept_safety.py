"""`accept` touches only what the run covered, and writes only what reads back."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from report_records import AWKWARD, wrong
from support import record, result

from harness.errors import InputError
from harness.expectations import known_file, snapshots
from harness.expectations.accept import Excuse, accept_failures
from harness.expectations.accept_graphs import accept_snapshots
from harness.expectations.known_file import read_known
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
    ran = record(*results, settings=SETTINGS)
    done = accept_failures(loaded, ran, Excuse(reason, ""))
    return done + accept_snapshots(loaded, ran, new=True, changed=True)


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
        assert accept(loaded, worse) == {"added": 1, "removed": 1}
        assert exit_code(loaded, worse) == 0


def test_an_entry_without_a_size_is_held_to_the_baseline(project, loaded):
    project.write(
        "known-failures.toml", "[[failure]]\n" + WIDE.replace("edge: Error", "compare: values")
    )
    assert exit_code(loaded, wrong(0, non_finite=1)) == 1
    assert exit_code(loaded, wrong(0.001), wrong(0.002, pin="b")) == 0
    assert exit_code(loaded, wrong(0.001), wrong(0, non_finite=1, pin="b")) == 1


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
