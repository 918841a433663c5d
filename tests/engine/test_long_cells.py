"""A cell that runs for long shows its stage, in a log and on a terminal."""

import os
import pty
import select
import subprocess

import pytest

from harness.cli.live import Lines
from harness.progress import Standing

# The case waits in each of two stages until the test has seen that stage shown.
WAITING = """
def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["TEST_PROJECT"], name)):
        time.sleep(0.05)

@case
def large():
    wait_for("saw build")
    return Example(Ops("add"), (1.0,), checks={"edge": lambda program: wait_for("saw edge")})

@case
def small():
    return Example(Ops("add"), (1.0,))
"""


@pytest.mark.parametrize("opener", [os.pipe, pty.openpty], ids=["log", "terminal"])
def test_each_stage_of_a_long_cell_is_shown_while_it_lasts(project, opener):
    project.suite(WAITING)
    project.variables |= {"CI": "", "TERM": "xterm", "COLUMNS": "200"}
    ours, theirs = opener()
    process = project.start("run", "--workers", 1, stdout=subprocess.DEVNULL, stderr=theirs)
    shown = b""
    try:
        for stage in ("build", "edge"):
            while f"cases::large (portable, old): {stage}".encode() not in shown:
                assert process.poll() is None, shown.decode()
                shown += os.read(ours, 2**16) if select.select([ours], [], [], 0.2)[0] else b""
            project.write(f"saw {stage}", "")
        while process.poll() is None:
            shown += os.read(ours, 2**16) if select.select([ours], [], [], 0.2)[0] else b""
    finally:
        process.terminate()
        os.close(ours)
        os.close(theirs)
    assert process.returncode == 0
    assert b"cases::small" not in shown


def test_a_log_is_reminded_of_every_long_cell_beside_the_count(capsys):
    now = [0.0]
    lines = Lines(lambda: now[0])
    with lines.counting(Standing("running", 0, 3)), lines.task("a: edge"), lines.task("b: run"):
        now[0] = 20
        with lines.task("c: edge"):
            capsys.readouterr()
            lines.tick()
    assert capsys.readouterr().err.splitlines() == [
        "running: 0/3",
        "a: edge (20 s so far)",
        "b: run (20 s so far)",
    ]
