"""Damage to the cache is mended before it can pass for a regression."""

import fcntl
import os
import platform
import re
import shutil
import subprocess

import pytest
from standin_index import repository_files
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
def test_a_file_that_is_cut_short_is_mended(build, pattern):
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
