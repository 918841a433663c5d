"""Fixtures that build pins in the test's own process."""

import shutil
import sys

import pytest

from harness.envs.builder import Builder
from harness.envs.cache import Cache
from harness.pins.model import Pin
from harness.progress import Progress


@pytest.fixture
def usual(project, index, tmp_path, monkeypatch):
    """A default index that the test may add to, with a cache of uv's that it may damage."""
    ours = shutil.copytree(index, tmp_path / "usual")
    project.variables |= {"UV_DEFAULT_INDEX": ours.as_uri(), "UV_CACHE_DIR": str(tmp_path / "uv")}
    for name, value in project.variables.items():
        monkeypatch.setenv(name, value)
    return ours


class _Printed(Progress):
    def say(self, line):
        print(line, file=sys.stderr)


@pytest.fixture
def build(usual):
    """Builds a pin, as a new command would."""

    def build(torch, executorch, repos=None, frozen=None, **keys):
        with Cache() as cache:
            pin = Pin("p", {"torch": torch, "executorch": executorch}, **keys)
            return Builder(repos or {}, cache, _Printed()).build(pin, frozen=frozen)

    return build
