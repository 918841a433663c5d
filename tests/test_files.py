"""Reading and replacing the files that users keep."""

import os
import resource
import stat
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import Repository

from harness import files
from harness.errors import InputError


def test_a_replaced_file_keeps_its_mode_line_ends_bom_and_link(tmp_path):
    real, link = tmp_path / "real.toml", tmp_path / "pins.toml"
    real.write_bytes(b"\xef\xbb\xbfa = 1\r\n")
    real.chmod(0o600)
    link.symlink_to(real.name)
    files.replace(link, "a = 2\nb = 3\n", files.read_toml)
    assert link.is_symlink()
    assert real.read_bytes() == b"\xef\xbb\xbfa = 2\r\nb = 3\r\n"
    assert stat.S_IMODE(real.stat().st_mode) == 0o600


def test_no_file_changes_unless_every_draft_reads_back(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    first.write_text("a = 1\n")
    with pytest.raises(InputError, match=r"second was left as it is.*: second: not valid TOML"):
        files.replace_together((first, "a = 2\n", files.read_toml), (second, "=", files.read_toml))
    assert first.read_text() == "a = 1\n"
    assert os.listdir(tmp_path) == ["first"]


def test_a_write_that_fails_half_way_names_the_file_and_loses_nothing(tmp_path):
    path = tmp_path / "pins.toml"
    path.write_text("a = 1\n")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3, limits[1]))
    try:
        with pytest.raises(OSError, match=r"pins\.toml"):
            files.replace(path, "a = 22222\n", files.read_toml)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert path.read_text() == "a = 1\n"
    assert os.listdir(tmp_path) == ["pins.toml"]


def test_edits_under_the_lock_are_all_kept_and_git_sees_only_the_file(tmp_path):
    repository = Repository(tmp_path / "project")
    repository.commit({"count.toml": "n = 0\n"})
    path = repository.folder / "count.toml"

    def add_one(_):
        with files.locked(repository.folder), files.locked(repository.folder):
            files.replace(path, f"n = {files.read_toml(path)['n'] + 1}\n", files.read_toml)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(20)))
    assert path.read_text() == "n = 20\n"
    assert repository.git("status", "--porcelain") == "M count.toml"


def test_reading_takes_memory_in_step_with_the_file(tmp_path):
    (tmp_path / "small").write_bytes(b"x" * 1000)
    tracemalloc.start()
    content = files.read_bytes(tmp_path / "small", 2**30)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(content) == 1000
    assert peak < 2**20


def test_a_pipe_is_read_whole_and_held_to_the_limit(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[b"x" * 200_000]).start()
    assert len(files.read_bytes(pipe, 200_000)) == 200_000
    threading.Thread(target=pipe.write_bytes, args=[b"x" * 11]).start()
    with pytest.raises(InputError, match="larger than the limit"):
        files.read_bytes(pipe, 10)


def test_a_line_that_is_not_toml_is_shown_with_what_an_editor_hides(tmp_path):
    (tmp_path / "pins.toml").write_text('a = 1\nindex =\xa0"https://me:hunter2@host"\n', "utf-8")
    with pytest.raises(InputError, match=r"""the line is 'index =\\xa0"https://\*\*\*@host"""):
        files.read_toml(tmp_path / "pins.toml")
