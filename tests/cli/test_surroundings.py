"""Commands under a closed pipe, a hangup, a full disk and missing permissions."""

import errno
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import BASIC, record, result, wait_until

from harness.errors import InputError
from harness.history.store import Store


def test_a_closed_pipe_costs_neither_the_files_nor_the_exit_code(project):
    reader, writer = os.pipe()
    os.close(reader)
    process = project.start("run", "-k", "add", "--json", "r.json", stdout=writer, stderr=writer)
    os.close(writer)
    assert process.wait(120) == 0
    assert json.loads(project.read("r.json"))["exit_code"] == 0


def test_a_hangup_leaves_no_scratch_folder(project):
    project.suite("""
        @case
        def waits():
            open(os.environ["TEST_PROJECT"] + "/started", "w").close()
            time.sleep(300)
    """)
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:  # A long path would not be used.
        project.variables["TMPDIR"] = scratch
        default = functools.partial(signal.signal, signal.SIGHUP, signal.SIG_DFL)
        process = project.start("run", "-n1", preexec_fn=default)
        wait_until((project.folder / "started").exists)
        assert list(Path(scratch).glob("harness-*"))
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=60)
        assert process.returncode == 130
        assert not list(Path(scratch).glob("harness-*"))


def test_a_run_that_is_not_stored_gives_its_verdict_and_accept_refuses(project):
    project.write(".harness/runs", "A file, where the folder should be.")
    done = project.harness("run", "-k", "add", code=0)
    assert "Passed: 1 cell" in done.out and "this run was not stored" in done.out
    assert "last run could not be stored" in project.harness("accept", code=2).err


def test_a_disk_that_takes_no_new_file_still_remembers_the_lost_run(tmp_path, monkeypatch):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    store = Store(tmp_path)
    store.keep(record(result(), id="1"))
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", full)
        patch.setattr(Path, "touch", full)
        assert "No space left" in store.keep(record(result(), id="2")).notes[-1]
    with pytest.raises(InputError, match="could not be stored"):
        store.last()
    assert store.find("1").id == "1"
    store.keep(record(result(), id="3"))
    assert store.last().id == "3"


@pytest.mark.parametrize(
    ("path", "mode", "remedy"),
    [
        ("suites/cases.py", 0o000, "give this user access"),
        ("suites/data.bin", 0o000, "give this user access"),
        ("../the cache", 0o555, "set HARNESS_CACHE"),
    ],
)
def test_a_missing_permission_is_bad_input(project, path, mode, remedy):
    project.write("suites/data.bin", "")
    project.suite('needs(data=["data.bin"])' + BASIC)
    Path(project.variables["HARNESS_CACHE"]).mkdir()
    (project.folder / path).chmod(mode)
    # File modes mean nothing to root, until it gives up these two capabilities.
    plain = (
        ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    )
    done = subprocess.run(
        [*plain, Path(sys.executable).with_name("harness"), "run"],
        cwd=project.folder,
        env=os.environ | project.variables,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 2, done
    assert Path(path).name in done.stderr and remedy in done.stderr
