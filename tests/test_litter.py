"""What a killed command leaves behind is removed, and what a running one uses is not."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness import files, litter

# It stops with a draft in each of the folders that it is given, and a scratch folder.
WRITER = """
import sys, tempfile
from pathlib import Path
from harness import files, litter

def wait(draft):
    print(tempfile.mkdtemp(), flush=True)
    input()

*first, last = (Path(folder, "file.txt") for folder in sys.argv[1:])
with litter.scratch_folder():
    files.replace_together(*((path, "new", Path.exists) for path in first), (last, "new", wait))
"""


@pytest.fixture
def writer(project, tmp_path):
    folders = [project.folder, project.folder / "snapshots/old/cases", tmp_path / "reports"]
    with subprocess.Popen(
        [sys.executable, "-c", WRITER, *folders], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        process.scratch = Path(os.fsdecode(process.stdout.readline().strip())).parent
        yield process
        process.kill()


def drafts(folder):
    return list(folder.rglob("*.tmp"))


def test_the_litter_of_a_running_command_stays(project, writer, tmp_path):
    litter.remove_litter(project.folder)
    files.write(tmp_path / "reports/other.txt", "")
    assert len(drafts(tmp_path)) == 3 and writer.scratch.is_dir()
    writer.communicate(b"\n")
    assert (writer.returncode, project.read("file.txt")) == (0, "new")
    assert not writer.scratch.exists()


def test_the_next_command_removes_the_litter_of_a_killed_one(project, writer, tmp_path):
    project.write(f"snapshots/old/cases/.{'0' * 32}.tmp", "A draft of an earlier release.")
    theirs = [project.write(".notes.tmp", ""), tmp_path / f"reports/.{'0' * 32}.tmp"]
    theirs[1].touch()
    writer.kill()
    writer.wait()
    project.harness("cache", code=0)
    files.write(tmp_path / "reports/other.txt", "")
    assert sorted(drafts(tmp_path)) == sorted(theirs)
    assert not writer.scratch.exists()


def test_a_folder_that_only_has_the_name_of_a_scratch_folder_stays(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "harness-reports").mkdir()
    litter.remove_litter(tmp_path)
    assert (tmp_path / "harness-reports").is_dir()
