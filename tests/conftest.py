import os
import signal

import hypothesis
import pytest
from standin_index import build_index
from support import Project

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")

collect_ignore = ["standins"]
pytest_plugins = ["building"]

# A shell starts background jobs with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def index(tmp_path_factory):
    return build_index(tmp_path_factory.mktemp("index"))


@pytest.fixture
def project(tmp_path, tmp_path_factory, index, monkeypatch):
    """A project on the stand-in packages: one pin, `old`, and three passing cases."""
    for name in list(os.environ):
        if name.startswith("UV_"):  # No index but ours.
            monkeypatch.delenv(name)
    project = Project(
        tmp_path / "my project é",
        HARNESS_CACHE=tmp_path / "the cache",
        UV_CACHE_DIR=tmp_path_factory.getbasetemp() / "uv",
        UV_DEFAULT_INDEX=index.as_uri(),
        UV_NO_CONFIG="1",
    )
    project.pins(old=("10.0.0", "20.0.0"))
    project.suite()
    return project


@pytest.fixture
def real_project(tmp_path):
    """An empty project for real pins. It shares the user's cache, since each pin is 5 GB."""
    return Project(tmp_path / "project")
