"""Watching a change, in each Python that this machine has. They differ in how they watch."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

from harness.engine.servers import BOOT
from harness.engine.watch import watch_for
from harness.envs.code_change import CodeChange, Versions, describe

SOURCE = """\
import functools

def passed_over():
    return 0

@functools.lru_cache
def decorated(x):
    if x:
        return (
            1
        )
    return 2

def generator():
    yield 1

def in_a_thread(): return 1

def in_a_fork():
    return 1

CALLED = [lambda: 1]
IDLE = [lambda: 1]
"""
CHILD = """
import os, runpy, sys, threading
runpy.run_path(sys.argv[1])["_mount_probe"]()
from harness.probe import reach, reads
os.mkdir("scratch")
reach.watch()
reads.watch(os.path.abspath("scratch"))
reach.begin_attempt("told", 0)
assert sys.gettrace() is None
sys.path.insert(0, os.path.abspath("site-packages"))
import changed
changed.decorated(1), next(changed.generator()), changed.CALLED[0]()
(thread := threading.Thread(target=changed.in_a_thread)).start(), thread.join()
os.wait() if os.fork() else os._exit(changed.in_a_fork())
os.abort()
"""


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.12", "3.13"])
def test_calls_and_lines_are_seen_in_threads_and_forks_and_outlast_a_crash(tmp_path, version):
    own = sys.version.startswith(f"{version}.")
    python = sys.executable if own else shutil.which(f"python{version}")
    if not python or subprocess.run([python, "-V"], capture_output=True).returncode:
        pytest.skip(f"there is no Python {version}")
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/changed.py").write_text(SOURCE)
    versions = {"a/changed.py": Versions(b"import functools", SOURCE.encode(), ("changed.py",))}
    watch = watch_for("new", CodeChange(*describe("executorch", versions, python), alone=True))
    command = [python, "-c", CHILD, BOOT]
    variables = os.environ | watch.variables("new", tmp_path)
    assert subprocess.run(command, cwd=tmp_path, env=variables).returncode == -signal.SIGABRT

    ran = 0
    for word, points in map(str.split, (tmp_path / "told").read_text().splitlines()):
        ran |= int(points, 16) * (word == "ran")
    started = {each.edit.function: each for each in watch.edits if each.start & ran}
    functions = ["decorated", "generator", "in_a_thread", "in_a_fork"]
    assert list(started) == ["<module>", *functions, "CALLED.<lambda>"]
    assert [bool(line & ran) for line in started["decorated"].lines] == [True, True, False]
