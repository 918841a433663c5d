"""A pin's own index, and `pinned_by` for wheels that are not releases."""

import base64
import contextlib
import functools
import hashlib
import http.server
import shutil
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from packaging.version import Version
from standin_index import package_files, publish, repository_files
from support import Repository

from harness.diagnose.bisect.points import commit_of
from harness.envs import uv
from harness.envs.cache import Cache
from harness.envs.clones import Clone
from harness.envs.releases import paired_release
from harness.errors import MachineError
from harness.pins import upstream
from harness.pins.model import Commit, PinnedBy, Release, Wheel
from harness.pins.packages import TRACKED
from harness.progress import Progress
from harness.results.record import PinRecord

NIGHTLY, EXECUTORCH = "2.40.0.dev20260101", Release("20.0.0")


def own_torch(tmp_path, version=NIGHTLY, requires=(), commit="0" * 40):
    publish(tmp_path / "own", "torch", version, package_files("torch", version, commit), requires)
    return Release(version.partition("+")[0], (tmp_path / "own").as_uri())


def installed(environment):
    found = environment.python.parents[1].glob("lib/*/site-packages/*.dist-info")
    return dict(path.stem.split("-") for path in found)


@pytest.mark.parametrize("stray", ["0.5", "1.0+stray", "9.0"])
def test_a_pins_index_swaps_no_other_package(build, tmp_path, stray):
    publish(tmp_path / "own", "helper", stray, {"helper.py": ""})
    publish(tmp_path / "own", "executorch", "20.0.0+stray", package_files("executorch"))
    found = installed(build(own_torch(tmp_path), EXECUTORCH))
    assert found == {"torch": NIGHTLY, "executorch": "20.0.0", "helper": "1.0"}


def test_it_does_supply_companions_and_what_no_other_index_has(build, usual, tmp_path):
    for name, version in [
        ("torchvision", "0.55.0.dev20260101"),
        ("triton", "3+git"),
        ("helper", "9"),
    ]:
        publish(tmp_path / "own", name, version, {})
    publish(usual, "torchvision", "0.54.0", {})
    publish(usual, "triton", "2", {})
    torch = own_torch(tmp_path, requires=["triton==3+git"])
    found = installed(build(torch, EXECUTORCH, requirements=("torchvision",)))
    assert found["torchvision"] == "0.55.0.dev20260101"
    assert (found["triton"], found["helper"]) == ("3+git", "1.0")


def test_the_index_of_executorch_supplies_neither_torch_nor_its_companions(build, usual, tmp_path):
    for name, version in [("torch", "10.0.0+stray"), ("torchaudio", "10"), ("executorch", "21")]:
        publish(tmp_path / "own", name, version, {})
    publish(usual, "torchaudio", "9", {})
    executorch = Release("21", (tmp_path / "own").as_uri())
    found = installed(build(Release("10.0.0"), executorch, requirements=("torchaudio",)))
    assert found == {"torch": "10.0.0", "torchaudio": "9", "executorch": "21"}


def test_a_pins_index_outranks_the_torch_backend_with_and_without_a_lock(
    build, tmp_path, monkeypatch
):
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    monkeypatch.setenv("UV_OFFLINE", "1")  # So that only the indexes on disk can answer.
    torch = own_torch(tmp_path, "10.0.0+cpu")
    first = build(torch, EXECUTORCH)
    assert installed(first)["torch"] == "10.0.0+cpu"
    assert build(torch, EXECUTORCH, frozen=first.frozen).key == first.key


def test_a_pins_index_may_ask_for_a_password(build, tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if self.headers["Authorization"] == f"Basic {base64.b64encode(b'me:hunter2').decode()}":
                return super().send_head()
            return self.send_error(401)

    own_torch(tmp_path)
    handler = functools.partial(Handler, directory=tmp_path / "own")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        torch = Release(NIGHTLY, f"http://me:hunter2@127.0.0.1:{server.server_port}/")
        assert installed(build(torch, EXECUTORCH))["torch"] == NIGHTLY
        server.shutdown()
    kept = [path for path in Cache().root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert [path for path in kept if b"hunter2" in path.read_bytes()] == []


@contextlib.contextmanager
def serving(folder, before_wheel=lambda: None):
    """Serve an index as a CDN does, with leave to cache everything."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            del self.headers["If-Modified-Since"]  # Its whole seconds are too coarse for a test.
            if self.path.endswith(".whl"):
                before_wheel()
            super().do_GET()

        def end_headers(self):
            self.send_header("Cache-Control", "max-age=86400")
            super().end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


@pytest.mark.parametrize("source", ["index", "index with hashes", "url", "usual index", "locked"])
def test_a_wheel_that_was_replaced_under_its_version_runs_as_the_new_one(
    build, usual, tmp_path, source
):
    index = usual if source == "usual index" else tmp_path / "own"

    def release(mark, requires=()):
        contents = package_files("torch", "11.0.0") | {"torch/mark.txt": mark}
        wheel = publish(index, "torch", "11.0.0", contents, requires)
        if source == "index with hashes":
            link = f"{wheel.name}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
            wheel.with_name("index.html").write_text(f'<a href="{link}">{wheel.name}</a>')
        return wheel.name

    with serving(index) as url:
        wheel = Wheel(f"{url}torch/{release('first')}", "11.0.0")
        torch = {"url": wheel, "usual index": Release("11.0.0")}.get(source, Release("11.0.0", url))
        frozen = build(torch, EXECUTORCH).frozen if source == "locked" else None
        first = build(torch, EXECUTORCH, frozen=frozen)
        assert build(torch, EXECUTORCH, frozen=frozen).key == first.key
        release("later", ["extra"])
        second = build(torch, EXECUTORCH, frozen=frozen)
    assert second.key != first.key  # Results are cached by this key.
    assert next(second.python.parents[1].rglob("mark.txt")).read_text() == "later"
    assert "extra" in installed(second)


def test_an_index_that_does_not_answer_stops_only_an_unlocked_candidate(
    build, usual, tmp_path, monkeypatch
):
    candidate, nightly = own_torch(tmp_path, "11.0.0"), own_torch(tmp_path)
    first = build(candidate, EXECUTORCH)
    build(candidate, EXECUTORCH, frozen=first.frozen)
    dated = build(nightly, EXECUTORCH)
    shutil.rmtree(tmp_path / "own/torch")
    shutil.rmtree(usual / "executorch")
    with pytest.raises(MachineError, match=r"whether the wheel of torch 11\.0\.0 was replaced"):
        build(candidate, EXECUTORCH)
    assert build(candidate, EXECUTORCH, frozen=first.frozen).key == first.key
    assert build(nightly, EXECUTORCH).key == dated.key
    monkeypatch.setenv("UV_OFFLINE", "1")
    assert build(candidate, EXECUTORCH).key == first.key


def test_a_download_outlasts_uvs_wait_for_its_lock(usual, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_LOCK_TIMEOUT", "1")  # In place of its default of 300 s.

    def install(name):
        options = [f"--target={tmp_path / name}", f"--python={sys.executable}", "--no-deps"]
        uv.run("pip", "install", "helper==1.0", *options, folder=tmp_path)
        return (tmp_path / name / "helper.py").exists()

    with serving(usual, lambda: time.sleep(3)) as url, ThreadPoolExecutor() as pool:
        monkeypatch.setenv("UV_DEFAULT_INDEX", url)
        assert list(pool.map(install, ["one", "other"])) == [True, True]


def test_pinned_by_takes_a_release_candidate_until_the_release_is_out(
    build, usual, tmp_path, monkeypatch
):
    monkeypatch.setattr(upstream, "CANDIDATE_INDEX", own_torch(tmp_path, "11.0.0+rc").index)
    repository = Repository(tmp_path / "et")
    installer = 'URL = "https://example.invalid/whl/test"\ninstall("torch==11.0.0")'
    repository.commit({**repository_files("executorch"), "install_requirements.py": installer})
    pin = (PinnedBy(), Commit("main", EXECUTORCH), {"executorch": repository.folder})
    early = build(*pin)
    assert installed(early)["torch"] == "11.0.0+rc"
    assert early.notes == ("its torch is from the index of release candidates",)

    publish(usual, "torch", "11.0.0", package_files("torch", "11.0.0"))
    assert installed(build(*pin))["torch"] == "11.0.0"


def test_pinned_by_follows_a_nightly_and_pairs_by_the_wheels_metadata(build, usual, tmp_path):
    executorch, torch = Repository(tmp_path / "et"), Repository(tmp_path / "pt")
    pinned = executorch.commit(repository_files("executorch"))
    built_from = torch.commit({TRACKED["torch"].commit_pin: pinned})
    torch.commit({TRACKED["torch"].commit_pin: "a later commit"})
    for version, requires in [("21", ["torch>=2.40,<2.41"]), ("22", []), ("23", ["torch==2.41.0"])]:
        publish(usual, "executorch", version, package_files("executorch", version), requires)
    repos = {"torch": torch.folder, "executorch": executorch.folder}
    built = build(own_torch(tmp_path, commit=built_from), PinnedBy(), repos)
    laid = built.overlays["executorch"]
    assert (laid.commit, laid.binaries, built.notes) == (pinned, "21", ())


def test_a_past_torch_is_paired_by_the_table_and_an_unknown_one_is_refused(usual):
    with Cache() as cache:
        pair = functools.partial(
            paired_release, "executorch", python=None, cache=cache, progress=Progress()
        )
        assert pair(Version("2.7.1")) == Release("0.6.0")
        with pytest.raises(MachineError, match="no executorch wheel is known to suit torch"):
            pair(Version("2.1"))


def test_a_nightly_stands_for_the_commit_on_main_that_it_copies(tmp_path):
    repository = Repository(tmp_path / "pt")
    on_main = repository.commit({"a": "1"})
    repository.git("checkout", "--quiet", "--orphan", "nightly")
    snapshot = repository.commit({}, f"2026-01-01 nightly release ({on_main})")
    with Cache(tmp_path / "cache") as cache:
        clone = Clone(repository.folder, cache, Progress())
        session = SimpleNamespace(builder=SimpleNamespace(clone=lambda package: clone))
        pin = SimpleNamespace(record=PinRecord(wheel_commits={"torch": snapshot}))
        attempts = SimpleNamespace(session=session, package="torch", listed=lambda release: pin)
        assert commit_of(attempts, Release(NIGHTLY)) == on_main


def test_a_clone_follows_moved_tags_and_holds_names_that_differ_only_in_case(tmp_path):
    remote = Repository(tmp_path / "remote")
    remote.git("config", "uploadpack.allowFilter", "true")
    first, second = remote.commit({"a": "1"}), remote.commit({"a": "2"})
    remote.git("tag", "--annotate", "-m", "Release", "v1", first)
    remote.git("branch", "Fix/a", first)
    remote.git("branch", "fix/a", second)

    def commits(*names):
        with Cache(tmp_path / "cache") as cache:
            clone = Clone(remote.folder.as_uri(), cache, Progress())
            return [clone.commit(name) for name in names]

    assert commits("v1", "Fix/a", "fix/a") == [first, first, second]
    paths = [str(path).lower() for path in (tmp_path / "cache").rglob("*")]
    assert len(paths) == len(set(paths))

    third = remote.commit({"a": "3"})
    remote.git("tag", "--force", "v1")
    remote.git("branch", "-D", "fix/a")
    assert commits("v1", "HEAD") == [third, third]
    with pytest.raises(MachineError, match="has no commit"):
        commits("fix/a")
