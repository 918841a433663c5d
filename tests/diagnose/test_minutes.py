"""`bump --minutes`: the telling cells go first, and whatever was left out is said."""

import json
import time

import pytest
from msgspec.structs import replace
from standin_index import repository_files
from support import Repository, record, result

from harness.engine.deadline import Deadline, Hurry, next_round
from harness.engine.ledger import Ledger, Policy
from harness.plan import hints
from harness.plan.cells import Cell, ListedPin
from harness.plan.suites import BUILTIN, Suite
from harness.results.assess import assess
from harness.results.record import Answers, CellId, PinRecord, Settings

# The time is up when the first task ends, so these tests do not depend on the machine's speed.
AT_ONCE = ("--minutes", "0.0001", "-n", "1")
MANY = """
@case(n=range(60))
def plain(n): return Example(Ops("add"), (1.0,))
"""


def test_a_verdict_at_the_deadline_gives_the_share_that_ran(project):
    project.suite(MANY)
    done = project.harness("bump", "torch=10.1.0", *AT_ONCE)
    # A move of torch may change eager's answers, so a pass counts only beside the baseline's.
    passed = [r for r in done.record["results"] if r["pin"] == "candidate"]
    assert done.code == 0, done
    assert 1 <= len(passed) < 24
    assert {r["verdict"] for r in passed} == {"same"}
    assert f"with {len(passed) * 100 // 60}% of 60 affected cells run" in done.record["headline"]
    assert "without --minutes" in project.harness("accept", code=2).err


def test_the_case_that_the_change_names_goes_first_and_gets_its_baseline(project):
    project.suite(MANY + "@case\ndef soft_sign(): return Example(Ops('softsign'), (1.0,))")
    tree, files = Repository(project.folder / "tree"), repository_files("executorch")
    tree.commit(files)
    tree.git("checkout", "--quiet", "-b", "mine")
    tree.commit({"exir/__init__.py": files["exir/__init__.py"].replace("unfold", "softsign")})
    done = project.harness("bump", "executorch=./tree", "--against", "main", *AT_ONCE, code=1)
    assert done.cell("soft_sign", "candidate")["verdict"] == "regressed"
    assert len(done.cell("soft_sign", "candidate")["attempts"]) == 3
    assert len(done.record["not_run"]) > 100


def test_a_failure_that_both_pins_share_is_no_pass(project):
    project.suite(MANY.replace("add", "unfold"))
    done = project.harness("bump", "torch=10.1.0", *AT_ONCE, code=3)
    assert "no affected cell passed" in done.record["headline"]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--minutes", "0"], "above 0"),
        (["--minutes", "nan"], "above 0"),
        (["--minutes", "1", "--write"], "--write needs every cell's result"),
        (["--minutes", "1", "--replay"], "--no-replay"),
    ],
)
def test_bad_uses_are_refused(project, arguments, said):
    assert said in project.harness("bump", "torch=10.1.0", *arguments, code=2).err


def test_the_baseline_is_owed_for_a_failure_and_not_for_a_pass():
    results = [result(pin="b", case="s::good"), result("failed", "edge", pin="b", case="s::bad")]
    hurry = Hurry(Deadline(60), lambda found: found.succeeded)
    assert hurry.unsettled({r.id: r for r in results}, "a") == results[1:]


def test_a_pass_without_its_baseline_is_not_called_a_pass_on_both_pins():
    results = [result(pin="a"), result(pin="b"), result(pin="b", case="s::d")]
    spared = [CellId("a", "s::d", "portable")]
    found = assess(record(*results, command="bump", not_run=spared, settings=Settings(minutes=1)))
    assert (found.exit_code, found.headline) == (0, "Can land: no regression in 2 cells")
    counts = "1 passed on both pins, 1 passed with no need of the baseline"
    assert f"of 2 cells on the candidate: {counts}" in found.verdict_details
    assert found.coverage["portable"].cells == 2


def test_a_baseline_with_no_answers_in_one_flow_is_asked_for_them_in_another():
    own = [result(pin="b", flow=flow, answers=Answers(values=[])) for flow in ("aten", "portable")]
    results = {r.id: r for r in (result("skipped", "build", flow="aten"), *own)}
    hurry = Hurry(Deadline(60), lambda found: found.succeeded, may_drift={"s::c"})
    assert hurry.unsettled(results, "a") == own[1:]


def test_imports_and_cells_that_never_started_do_not_make_up_the_share():
    failing = [result("failed", "edge", pin=pin) for pin in "ab"]
    imported = [result(pin=pin, case="imports::m", flow="imports") for pin in "ab"]
    settled = [replace(result("skipped", pin=pin, case="s::d"), attempts=[]) for pin in "ab"]
    fields = {"not_run": [CellId(pin, "s::e", "portable") for pin in "ab"], "command": "bump"}
    found = assess(record(*failing, *imported, *settled, settings=Settings(minutes=1), **fields))
    assert found.exit_code == 3 and "no affected cell passed" in found.headline
    assert "it stopped after 2 of the 3 affected cells" in found.verdict_details


def test_every_reader_takes_the_merged_shards_of_a_bump_that_was_cut_short(project):
    project.suite(MANY + "@case\ndef soft_sign(): return Example(Ops('softsign'), (1.0,))")
    tree, files = Repository(project.folder / "tree"), repository_files("executorch")
    tree.commit(files)
    tree.git("checkout", "--quiet", "-b", "mine")
    tree.commit({"exir/notes.py": "NOTE = 1\n"})
    tree.commit({"exir/__init__.py": files["exir/__init__.py"].replace("unfold", "softsign")})
    bump = ("bump", "executorch=./tree", "--against", "main", *AT_ONCE)
    shards = [project.harness(*bump, f"--shard={n}/2").record for n in (1, 2)]
    names = [project.write(f"{n}.json", json.dumps(shard)) for n, shard in enumerate(shards)]
    merged = project.harness("merge", *names, "--html=page.html", "--junit=junit.xml", code=1)
    assert "1 regression" in merged.record["headline"] and merged.record["not_run"]
    assert "harness bisect executorch" in merged.out
    assert 'failures="0"' not in project.read("junit.xml").splitlines()[1]
    assert "1 regression" in project.harness("report").out
    assert "Traceback" not in project.harness("history", code=0).err


def test_time_is_kept_for_the_nearest_tests_only_while_changed_code_has_not_run():
    deadline = Deadline(600, for_tests=1 / 3, start=time.monotonic() - 450)
    assert deadline.is_near(unreached=True) and not deadline.is_near()


def test_a_cell_that_fails_on_the_release_goes_last():
    flow, case = (hints.FOLDER / "1.6.0.txt").read_text().splitlines()[0].split(" ")[:2]

    def first(release):
        pin = ListedPin("b", PinRecord(loaded={"executorch": release}))
        suite = Suite(BUILTIN / "sweep.py", BUILTIN)
        cells = [Cell(CellId("b", name, flow), suite, pin) for name in (case, "sweep::other")]
        return next_round(cells, {}, "a", lambda cell: cell.case != case)[0].id.case

    assert (first("1.6.0+cpu"), first("1.7.0"), first("0.4.0")) == ("sweep::other",) * 2 + (case,)


def test_what_a_failed_pack_hands_back_runs_however_late_it_is():
    pin, suite = ListedPin("b", PinRecord()), Suite(BUILTIN / "sweep.py", BUILTIN)
    cells = [Cell(CellId("b", f"sweep::{name}", "portable"), suite, pin) for name in "xy"]
    hurry = Hurry(Deadline(0), lambda found: found.succeeded)
    ledger = Ledger(cells, Policy(baseline="a", hurry=hurry), repeat=1, packs=True)
    ledger.out_of_time, ledger.handed_back = True, {cells[1].id}
    assert ledger.waiting == cells[1:]
