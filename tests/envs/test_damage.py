"""Damage to the cache is repaired before it can pass for a regression."""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess

import pytest
from standin_index import package_files, publish, repository_files
from support import Repository
from uv import find_uv_bin

from harness.envs.cache import Cache
from harness.pins.model import Commit, Release

TORCH, EXECUTORCH = Release("10.0.0"), Release("20.0.0")


def imports(environment):
    code = "import torch, executorch.exir; assert executorch.exir.to_edge"
    return subprocess.run([environment.python, "-I", "-c", code]).returncode == 0


def cut(environment, pattern, keep=20):
    """Cut a file short in place, which reaches every hard link to it."""
    (path,) = environment.python.parents[1].glob(pattern)
    os.truncate(path, keep)
    return path


@pytest.mark.parametrize(
    "pattern",
    [
        "pyvenv.cfg",
        "bin/activate",
        "lib/*/site-packages/executorch/exir/__init__.py",
        "lib/*/site-packages/executorch/exir/__pycache__/__init__.*.pyc",
    ],
)
def test_a_file_that_is_cut_short_is_repaired(build, pattern):
    first = build(TORCH, EXECUTORCH)
    assert imports(first)
    build(TORCH, EXECUTORCH)  # Bytecode that was found whole once may still be cut later.
    path = cut(first, pattern)
    assert imports(build(TORCH, EXECUTORCH))
    assert path.stat().st_size > 20


def test_damage_in_uvs_cache_reaches_no_new_environment_and_no_overlay(build, tmp_path):
    repository = Repository(tmp_path / "et")
    repository.commit(repository_files("executorch"))
    overlaid = (TORCH, Commit("main", EXECUTORCH), {"executorch": repository.folder})
    path = cut(build(*overlaid), "lib/*/site-packages/executorch/exir/__init__.py")
    assert any(path.samefile(cached) for cached in (tmp_path / "uv").rglob("*.py"))
    assert imports(build(Release("10.1.0"), EXECUTORCH))
    assert imports(build(*overlaid))


def edit(environment, name, keep_time=False):
    """Change a file's first byte in place, and give its path and its right content."""
    (path,) = environment.python.parents[1].glob(f"lib/*/site-packages/{name}")
    content, before = path.read_bytes(), path.stat()
    with path.open("r+b") as file:
        file.write(b"?")
    if keep_time:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return path, content


@pytest.fixture
def large_torch(usual):
    library = {"torch/lib/large.so": bytes(2**20 + 1)}
    publish(usual, "torch", "11.0.0", package_files("torch", "11.0.0") | library)
    return Release("11.0.0")


@pytest.mark.parametrize("keep_time", [False, True])
@pytest.mark.parametrize("name", ["torch/export.py", "torch/lib/large.so"])
def test_an_edit_of_the_same_size_is_undone(build, large_torch, name, keep_time):
    path, content = edit(build(large_torch, EXECUTORCH), name, keep_time)
    build(large_torch, EXECUTORCH)
    assert path.read_bytes() == content


def test_an_edit_of_the_same_size_reaches_no_other_environment(build, tmp_path):
    repository = Repository(tmp_path / "et")
    repository.commit(repository_files("executorch"))
    overlaid = (TORCH, Commit("main", EXECUTORCH), {"executorch": repository.folder})
    build(*overlaid)
    edit(build(Release("10.1.0"), EXECUTORCH), "executorch/exir/__init__.py", keep_time=True)
    assert imports(build(Release("10.2.0"), EXECUTORCH))  # New, from uv's damaged cache.
    assert imports(build(*overlaid))


@pytest.mark.parametrize("damaged", [False, True])
def test_an_environment_without_hashes_is_checked_against_its_wheels(build, damaged):
    first = build(TORCH, EXECUTORCH)
    folder = first.python.parents[1]
    (folder / "stamps.json").unlink()
    (folder / "mark").touch()
    if damaged:
        edit(first, "executorch/exir/__init__.py")
    assert imports(build(TORCH, EXECUTORCH))
    assert (folder / "mark").exists() != damaged


def test_new_links_and_times_cause_no_rebuild_and_no_large_file_is_hashed_for_a_link(
    build, large_torch, monkeypatch
):
    folder = build(large_torch, EXECUTORCH).python.parents[1]
    (folder / "mark").touch()
    monkeypatch.delattr(hashlib, "file_digest")
    build(large_torch, Release("20.1.0"))
    next(folder.rglob("export.py")).touch()
    build(large_torch, EXECUTORCH)
    assert (folder / "mark").exists()


def test_the_advised_command_repairs_uvs_cache(build, capsys):
    cut(build(TORCH, EXECUTORCH), "lib/*/site-packages/executorch/exir/__init__.py")
    build(Release("10.1.0"), EXECUTORCH)
    (advice,) = re.findall(r"`uv (.*?)`", capsys.readouterr().err)
    subprocess.run([find_uv_bin(), *advice.split()], check=True)  # On this test's own cache.
    assert imports(build(Release("10.2.0"), EXECUTORCH))
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("pattern", "content"),
    [
        ("resolutions/*/*.json", '{"python": "3.11", "packages": {}, "as_of": null, "notes": []}'),
        ("environments/*/manifest.json", "{}"),
        ("overlays/*/", "a file in the place of the folder"),
        ("clones/*/HEAD", ""),
        ("clones/*/config", "[cor"),
        ("clones/*/packed-refs", "0123"),
    ],
)
def test_a_damaged_entry_is_made_again(build, tmp_path, pattern, content):
    repository = Repository(tmp_path / "et")
    repository.commit(repository_files("executorch"))
    pin = (TORCH, Commit("main", EXECUTORCH), {"executorch": repository.folder.as_uri()})
    build(*pin)
    (path,) = Cache().root.glob(pattern)
    shutil.rmtree(path, ignore_errors=True)
    path.write_text(content)
    assert imports(build(*pin))
    assert path.is_dir() or path.read_text() != content


def test_an_entry_can_be_held_where_flock_is_a_lock_on_a_range_as_on_nfs(tmp_path, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", fcntl.lockf)
    with Cache(tmp_path) as cache:
        folder = cache.entry("kind", "key")
    assert cache.remove(folder)


def test_two_platforms_that_share_a_cache_share_no_environment(build, monkeypatch):
    ours = build(TORCH, EXECUTORCH)
    monkeypatch.setattr(platform, "system", lambda: "Another")
    assert build(TORCH, EXECUTORCH).key != ours.key
