"""What a source build of executorch installs, downloads and is cached by."""

import json
from pathlib import Path

import pytest
import standin_index
from standin_index import publish
from support import Repository

from harness.envs.cache import Cache
from harness.errors import MachineError
from harness.pins import upstream
from harness.pins.model import Build, Commit, Release

PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
BACKEND = """
import json, os, pathlib
from standin_index import write_wheel

def build_wheel(folder, config_settings=None, metadata_directory=None):
    seen = {"executorch/seen.json": json.dumps(os.environ["CMAKE_ARGS"])}
    requires = pathlib.Path("requires.txt").read_text().split()
    return write_wheel(pathlib.Path(folder), "executorch", "22.0.0", seen, requires).name
"""
NIGHTLY = "0.18.0.dev20260729"
INSTALLER = f'AO = "{NIGHTLY}"\ninstall(["torch==10.0.0", f"torchao=={{AO}}"])\n'


@pytest.fixture
def built(build, tmp_path):
    """Builds a commit with these further files."""
    repository = Repository(tmp_path / "et")
    helper = Path(standin_index.__file__).read_text()
    base = {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "standin_index.py": helper}
    repository.commit({**base, "requires.txt": ""})

    def built(files=None, env=(), **keys):
        if files:
            repository.commit(files)
        source, repos = Commit("main", Build(env)), {"executorch": repository.folder}
        return build(Release("10.0.0"), source, repos, **keys)

    return built


def cmake_arguments(environment):
    return json.loads(next(environment.python.parents[1].rglob("seen.json")).read_text())


def test_a_build_of_main_gets_the_torchao_of_its_installer(built, usual, tmp_path, monkeypatch):
    def torchao(environment):
        return environment.frozen.packages["torchao"], len(environment.notes)

    monkeypatch.setattr(upstream, "NIGHTLY_INDEX", (tmp_path / "nightly").as_uri())
    publish(tmp_path / "nightly", "torchao", NIGHTLY, {})
    for version in ("0.17.0", "0.18.0", "0.19.0"):
        publish(usual, "torchao", version, {})
    assert torchao(built({"install_requirements.py": INSTALLER})) == (NIGHTLY, 0)
    assert torchao(built(requirements=("torchao==0.17.0",))) == ("0.17.0", 0)
    expired = INSTALLER.replace("0729", "0101")
    assert torchao(built({"install_requirements.py": expired})) == ("0.18.0", 1)
    assert torchao(built({"install_requirements.py": 'pip("third-party/ao")'})) == ("0.19.0", 1)
    assert torchao(built({"requires.txt": "torchao==0.17.0"})) == ("0.17.0", 0)


def test_qualcomms_sdk_is_downloaded_only_when_asked_for(built):
    assert cmake_arguments(built(env=(("CMAKE_ARGS", "-DA=1"),))) == (
        "-DA=1 -DEXECUTORCH_BUILD_QNN=OFF"
    )
    assert cmake_arguments(built(env=(("CMAKE_ARGS", ""), ("QNN_SDK_ROOT", "/sdk")))) == ""
    with pytest.raises(MachineError, match="always downloads Qualcomm's SDK"):
        built({"setup.py": "path = _download_qnn_sdk(folder)"})
    asked = "-DEXECUTORCH_BUILD_QNN=ON"
    assert cmake_arguments(built(env=(("CMAKE_ARGS", asked),))) == asked


def test_a_wheel_is_cached_by_each_variable_that_its_build_may_read(built, monkeypatch):
    def builds_after(*names):
        for name in names:
            monkeypatch.setenv(name, "1")
        built()
        return len(list(Cache().root.glob("builds/*/*.whl")))

    monkeypatch.setenv("CMAKE_ARGS", "")
    built({"cmake/a.cmake": "# ABOUT\nset(a $ENV{OUR_SDK} $ENV{MAX_JOBS} $ENV{GITHUB_RUN_ID})"})
    assert builds_after("UNNAMED", "ABOUT", "MAX_JOBS", "GITHUB_RUN_ID") == 1
    names = ("OUR_SDK", "QNN_SDK_ROOT", "BLAS", "ATEN_THREADING")
    assert [builds_after(name) for name in names] == [2, 3, 4, 5]
