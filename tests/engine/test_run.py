"""`harness run`, `list` and `init` on the stand-in packages."""

import contextlib
import json
import os
import pty
import subprocess

import pytest
from support import BASIC, wait_until

GUARD = "edge: SpecViolationError aten._assert_tensor_metadata"


def test_a_break_is_one_cause_with_its_stage_and_frame(project):
    project.pins('suites = ["suites"]', old=("10.0.0", "20.0.0"), new=("10.2.0", "20.0.0"))
    done = project.harness("run", code=1)

    assert done.record["schema"] == 1
    assert done.record["pins"]["new"]["loaded"] == {"torch": "10.2.0", "executorch": "20.0.0"}
    assert [pin["stability"] for pin in done.record["pins"].values()] == [1, 7 / 9]
    broken = done.cell("convert", "new", "portable")
    assert (broken["outcome"], broken["stage"], broken["verdict"]) == (
        "failed",
        "edge",
        "regressed",
    )
    assert broken["asserts"] == {"export": 1}
    assert broken["ops"] == {"export": 3}
    assert "SpecViolationError" in broken["traceback"]
    assert done.cell("convert", "new", "aten")["verdict"] == "same"
    assert done.cell("convert", "old", "portable")["verdict"] is None
    (cause,) = done.record["causes"]
    assert (cause["signature"], cause["cells"]) == (GUARD, 2)
    assert f"regressed: {GUARD} (2 cells on new)" in done.out
    assert "from executorch, executorch/exir/__init__.py" in done.out
    assert len(done.out.splitlines()) < 24
    (stored,) = (project.folder / ".harness" / "runs").iterdir()
    assert json.loads(stored.read_text()) == done.record


@pytest.mark.parametrize("isolation", ["fork", "spawn"])
def test_unruly_cases_get_their_own_outcome_and_harm_no_neighbour(project, isolation):
    project.suite("""
        import signal, subprocess

        def hang():
            for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM):
                signal.signal(number, signal.SIG_IGN)
            time.sleep(600)

        def flood():
            for _ in range(2000):
                os.write(1, b'{"outcome": "failed"}\\n\\xff' * 5000)

        def meddle():
            assert not hasattr(torch, "meddled")
            torch.meddled = True

        def abort():
            os.write(2, b"[op_mul.cpp:12] assert failed\\n")
            os.abort()

        ACTS = {
            "abort": abort, "exit0": lambda: os._exit(0), "sys_exit": lambda: sys.exit(3),
            "hang": hang, "flood": flood, "meddle": meddle, "meddle_too": meddle,
            "daemon": lambda: subprocess.Popen(["sleep", "600"], start_new_session=True),
            "interrupt": lambda: signal.raise_signal(signal.SIGINT),
            "mute": lambda: sys.stdout.close(), "calm": lambda: None,
        }

        class Acts(Ops):
            def on_device(self, x):
                ACTS[self.act]()
                return x + 1

        @case(act=list(ACTS))
        def does(act):
            module = Acts("add")
            module.act = act
            return Example(module, (1.0,))
    """)
    done = project.harness("run", "--timeout=5", "--retries=0", "--isolation", isolation, code=1)

    got = {r["case"][12:-1]: (r["outcome"], r["signature"]) for r in done.record["results"]}
    assert got == {
        "abort": ("crashed", "run: SIGABRT aten.mul"),
        "exit0": ("crashed", "run: exit 0"),
        "sys_exit": ("crashed", "run: exit 3"),
        "hang": ("timeout", "run: timeout"),
        "interrupt": ("failed", "run: KeyboardInterrupt"),
        **dict.fromkeys(
            ["flood", "meddle", "meddle_too", "daemon", "mute", "calm"], ("passed", None)
        ),
    }
    assert "assert failed" in done.cell("does[abort]")["message"]
    assert "in abort" in done.cell("does[abort]")["stderr"]
    wait_until(lambda: not project.processes())


def test_wrong_values_fail_at_compare_and_state_is_followed_across_calls(project):
    project.suite("""
        class Counter(Ops):
            total = 0.0
            def forward(self, x):
                self.total += x
                return self.total

        class Forgets(Counter):
            def on_device(self, x):
                return x

        @case(module=[Counter, Forgets])
        def count(module):
            return Example(module("mul"), (1.0,), more_args=[(2.0,)])
    """)
    done = project.harness("run", code=1)
    assert done.cell("count[Counter]")["outcome"] == "passed"
    wrong = done.cell("count[Forgets]")
    assert wrong["signature"] == "compare: values"
    assert wrong["message"] == "output 0 of call 2 has values 2.0, where eager has 3.0"
    assert wrong["error"]["max_abs"] == 1
    assert wrong["culprit"] == "aten.mul.default", "it is the graph's only operator"


def test_a_pin_imports_nothing_of_the_controller_or_the_user(project):
    project.write("stray.py", "")
    project.write("path/on_path.py", "")
    project.write("suites/_shared.py", "VALUE = 1.0")
    project.variables["PYTHONPATH"] = str(project.folder / "path")
    project.suite(BASIC, name="random")
    project.suite("""
        import importlib.util, random, _shared

        @case
        def sealed():
            names = ["stray", "on_path", "pytest", "msgspec", "harness.cli", "server", "cases"]
            assert [name for name in names if importlib.util.find_spec(name)] == []
            assert "executorch.exir" in sys.modules, "the server was not warm"
            return Example(Ops(), (_shared.VALUE + random.random(),))
    """)
    project.harness("run", code=0)


def test_the_users_pytest_configuration_changes_nothing(project):
    project.write("pytest.ini", "[pytest]\naddopts = --no-such-flag")
    project.write("queue.py", "raise SystemExit(9)")
    project.write("conftest.py", "raise SystemExit(9)")
    project.variables |= {"PYTEST_ADDOPTS": "-k nothing -x", "PYTEST_PLUGINS": "no_such_plugin"}
    assert len(project.harness("run", code=0).record["results"]) == 3


# Each suite's text, and what is said of it.
BROKEN = {
    "missing": ("import not_installed", "No module named 'not_installed'"),
    "syntax": ("def broken(:", "invalid syntax"),
    "aborts": ("os.abort()", "SIGABRT"),
    "blank": ("", "defines no @case"),
    "empty": ("@case(n=[])\ndef empty(n): ...", "has no values"),
    "many": ("@case(a=range(9999), b=range(9999))\ndef many(a, b): ...", "the limit is 500,000"),
    "unnamed": ("@case(n=[object()])\ndef unnamed(n): ...", "no stable name"),
}


def test_a_suite_that_does_not_import_is_red_and_the_others_run(project):
    for name, (text, _) in BROKEN.items():
        project.suite(text, name=name)
    done = project.harness("run", "-n1", code=1)
    listed, bumped = (
        project.harness("list", code=1),
        project.harness("bump", "torch=10.1.0", code=3),
    )

    results = {result["case"]: result for result in done.record["results"]}
    assert results["cases::add"]["outcome"] == "passed"
    assert ".py does not import" in done.out
    for name, (_, words) in BROKEN.items():
        result = results[f"{name}::<import>"]
        assert result["stage"] == "build"
        assert f"{name}.py does not import" in result["message"] and words in result["message"]
        assert words in listed.err
        assert f"suite {name} does not import" in bumped.out


def test_a_case_that_vanishes_on_one_pin_has_regressed(project):
    project.pins(old=("10.0.0", "20.0.0"), new=("10.1.0", "20.0.0"))
    project.suite("""
        import torch.version
        @case(version=[torch.version.__version__, "any"])
        def on(version):
            return Example(Ops(), (1.0,))
    """)
    done = project.harness("run", code=1)
    gone = done.cell("on[10.0.0]", "new")
    assert (gone["signature"], gone["verdict"]) == ("build: absent", "regressed")
    assert done.cell("on[10.1.0]")["verdict"] == "new"

    project.write("suites/cases.py", project.read("suites/cases.py") + "needs(generated=True)")
    assert "new no longer generates cases::on[10.0.0]" in project.harness("run", code=0).out


def test_a_pin_that_cannot_be_installed_leaves_the_others_to_report(project):
    project.pins(old=("10.0.0", "20.0.0"), absent=("10.9.9", "20.0.0"))
    done = project.harness("run", code=3)
    assert "absent: could not be set up" in done.out
    assert "10.9.9" in done.record["pins"]["absent"]["error"]
    assert done.cell("add", "old")["outcome"] == "passed"
    assert (done.cell("add", "absent")["outcome"], done.cell("add", "absent")["verdict"]) == (
        "error",
        "unknown",
    )
    project.harness("run", "--pin", "absent", code=3)


def test_a_run_in_which_everything_is_skipped_is_not_green(project):
    project.suite("@case\ndef later():\n    skip('not yet')")
    done = project.harness("run", code=3)
    assert done.cell("later")["message"] == "not yet"
    assert "nothing got past eager" in done.out


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-k", "nothing"], "matches no case"),
        (["-k", "add and"], "-k 'add and'"),
        (["--pin", "olde"], "did you mean 'old'"),
        (["--flow", "portabel"], "did you mean 'portable'"),
        (["--suite", "builtin:cor"], "did you mean 'core'"),
        (["--suite", "nowhere"], "there is no file or folder"),
        (["--pins", "other.toml"], "harness init"),
        (["--memory", "4"], "a number and a unit"),
        (["--timeout", "nan"], "--timeout"),
    ],
)
def test_a_bad_selection_exits_2(project, arguments, words):
    assert words in project.harness("run", *arguments, code=2).err


def test_two_cases_with_one_id_are_refused(project):
    project.suite(BASIC + BASIC)
    assert "2 cases have the id cases::add" in project.harness("run", code=2).err
    project.suite(BASIC)
    project.suite(BASIC, name="more/cases")
    assert "the same ids" in project.harness("run", code=2).err


def test_list_and_select(project):
    project.suite("""
        @case(size=[1, (2, 3)], mode={"a, b": 0})
        def pad(size, mode): ...
        @case
        def pad_more(): ...
        @case
        def p(): ...
    """)
    ids = ["cases::pad[1-a, b]", "cases::pad[2x3-a, b]", "cases::pad_more", "cases::p"]
    assert project.harness("list", code=0).out.splitlines() == ids
    assert project.harness("list", "-k", "PAD and not more").out.splitlines() == ids[:2]
    for case in (ids[0], ids[3]):
        assert project.harness("list", "-k", case).out.splitlines() == [case]


def test_a_suite_gets_the_packages_that_it_needs(project):
    project.suite('needs(packages=["extra"], preload=["helper"])\nimport extra\n'
                  'assert "helper" in sys.modules\n' + BASIC)  # fmt: skip
    done = project.harness("run", code=0)
    assert done.record["pins"]["old"]["packages"]["extra"] == "1.0"


def test_parameters_drawn_at_random_give_the_same_ids_when_listed_and_run(project):
    project.suite("""
        import random
        @case(n=[random.random()])
        def drawn(n):
            return Example(Ops(), (n,))
    """)
    project.harness("run", code=0)


def test_a_run_that_cannot_be_stored_still_reports(project):
    project.write(".harness/runs", "a file where the folder should be")
    assert "this run was not stored" in project.harness("run", code=0).out


def test_init_overwrites_nothing(project):
    before = project.read("pins.toml")
    assert "exists already" in project.harness("init", code=2).err
    assert project.read("pins.toml") == before
    project.harness("init", "--pins", "new/pins.toml", code=0)
    assert "@case" in project.read("new/suites/example.py")


def test_progress_is_live_on_a_terminal_and_plain_elsewhere(project):
    plain = project.harness("run", code=0)
    assert "old: installing torch 10.0.0, executorch 20.0.0 and 1 other package\n" in plain.err
    assert "\x1b" not in plain.err + plain.out

    project.variables |= {"CI": "", "TERM": "xterm", "COLUMNS": "100"}
    ours, theirs = pty.openpty()
    process = project.start("run", "--no-cache", stdout=subprocess.DEVNULL, stderr=theirs)
    os.close(theirs)
    shown = b""
    with contextlib.suppress(OSError):  # Linux ends a terminal's output with an error.
        while chunk := os.read(ours, 4096):
            shown += chunk
    os.close(ours)
    assert process.wait() == 0
    assert b"\x1b[" in shown
    assert b"running: " in shown
