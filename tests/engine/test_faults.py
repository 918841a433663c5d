"""Each fault ends in a true record or a clear error, no process left, and a next run that works."""

import functools
import http.server
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from standin_index import repository_files
from support import BASIC, Repository, wait_until

# Waits on the device until the test removes the file, in which it leaves its pid.
GATED = """
from pathlib import Path
GATE = Path(os.environ["TEST_PROJECT"], "gate")

class Gated(Ops):
    def on_device(self, x):
        if GATE.exists() and not GATE.read_text():
            GATE.write_text(str(os.getpid()))
            while GATE.exists():
                time.sleep(0.05)
        return x + 1

@case
def gated():
    return Example(Gated(), (1.0,))
"""


@pytest.fixture(autouse=True)
def nothing_is_left(project):
    yield
    wait_until(lambda: not project.processes())


@pytest.fixture
def web(tmp_path, index):
    """Our own server of the index and of repositories. It stalls on paths that hold `stall`."""
    shutil.copytree(index, tmp_path / "web" / "simple")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            if server.stall and server.stall in self.path:
                server.stalled.set()
                server.released.wait()
            return super().send_head()

        def log_message(self, *arguments):
            pass

    class Server(http.server.ThreadingHTTPServer):
        def handle_error(self, *arguments):  # Clients are killed on purpose.
            pass

    server = Server(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path / "web"))
    server.stall, server.stalled, server.released = None, threading.Event(), threading.Event()
    server.address = f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.released.set()
    server.shutdown()
    server.server_close()


def start_gated(project, *arguments):
    """Start a run, and give it with the process of its child that is waiting."""
    project.suite(GATED + BASIC)
    gate = project.write("gate", "")
    process = project.start("run", *arguments, start_new_session=True)
    wait_until(gate.read_text)
    (child,) = [p for p in project.processes() if p.pid == int(gate.read_text())]
    return process, child


def serve_repository(project, web, tmp_path):
    repository = Repository(tmp_path / "web" / "et")
    repository.commit(repository_files("executorch"))
    repository.git("update-server-info")
    project.pins(
        f'suites = ["suites"]\nflows = ["portable"]\nrepos.executorch = "http://{web.address}/et/.git"',
        old=("10.0.0", '{ git = "main", binaries = "20.0.0" }'),
    )


@pytest.mark.parametrize("phase", ["install", "checkout", "run"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=str)
def test_the_controller_is_stopped(project, web, tmp_path, phase, number):
    if phase == "run":
        process, _ = start_gated(project)
    else:
        if phase == "install":
            # Resolving comes first, and reads the wheel too.
            project.variables["UV_DEFAULT_INDEX"] = f"http://{web.address}/simple"
            project.variables["UV_NO_CACHE"] = "1"
            project.harness("lock", code=0)
            (project.folder / "pins.lock").unlink()
        else:
            serve_repository(project, web, tmp_path)
        web.stall = ".whl" if phase == "install" else "/objects/"
        process = project.start("run", start_new_session=True)
        assert web.stalled.wait(60)

    # Ctrl-C reaches the whole foreground group.
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
    _, said = process.communicate(timeout=60)
    if number != signal.SIGKILL:
        assert (process.returncode, "interrupted" in said) == (130, True), said
    assert "Traceback" not in said
    wait_until(lambda: not project.processes())
    assert not (project.folder / ".harness" / "runs").exists()

    web.stall = None
    project.harness("run", code=0)


@pytest.mark.parametrize("victim", ["worker", "warm server", "first server", "child"])
def test_a_process_of_ours_is_killed_and_the_cell_runs_again(project, victim):
    process, child = start_gated(project, "-n1", "--json", "out.json")
    servers = [parent for parent in child.parents() if "server" in parent.cmdline()]
    (worker,) = [p for p in project.processes() if p.ppid() == process.pid and "-u" in p.cmdline()]
    targets = {"worker": worker, "warm server": servers[0], "first server": servers[-1]}
    targets.get(victim, child).kill()
    if victim == "first server":  # Its copy notices, and ends the child.
        wait_until(lambda: not child.is_running())
    out, err = process.communicate(timeout=120)
    assert process.returncode == 0, out + err
    assert "Passed: 4 cells" in out


def test_a_lost_cell_is_an_error_and_no_regression(project):
    project.suite(
        BASIC
        + """
import signal, torch.version

@case
def kills_its_server():
    if torch.version.__version__ == "10.1.0":
        os.kill(os.getppid(), signal.SIGKILL)
        time.sleep(600)
    return Example(Ops(), (1.0,))
"""
    )
    done = project.harness("bump", "torch=10.1.0", "-n1", code=3)
    lost = done.cell("kills_its_server", "candidate")
    assert (lost["outcome"], lost["verdict"]) == ("error", "unknown")


def test_a_repeat_that_was_lost_is_not_a_pass(project):
    project.suite("""
        @case
        def later_kills_its_server():
            if os.environ["PYTHONHASHSEED"] != "1":
                os.kill(os.getppid(), 9)
                time.sleep(600)
            return Example(Ops(), (1.0,))
    """)
    project.harness("run", "--repeat=2", "--retries=0", "-n1", code=3)


def test_a_child_that_prints_gigabytes_or_passes_the_memory_limit(project):
    project.suite("""
        @case
        def loud():
            for _ in range(2048):
                os.write(2, bytes(2**20))
            raise ValueError("after the noise")

        @case
        def greedy():
            held = b"x" * 2**29
            time.sleep(600)
    """)
    done = project.harness("run", "--memory=200M", "--retries=0", code=1)
    assert done.cell("loud")["message"] == "after the noise"
    assert len(done.cell("loud")["stderr"]) <= 8000
    assert done.cell("greedy")["signature"] == "build: out of memory"


@pytest.mark.parametrize("what", ["TMPDIR", "HARNESS_CACHE"])
def test_a_full_disk(project, tmp_path_factory, what):
    small = tmp_path_factory.mktemp("d")
    mount = [
        "unshare",
        "-rm",
        "sh",
        "-c",
        'mount -t tmpfs -o size=$0 none "$1" && shift && exec "$@"',
    ]
    if not shutil.which("unshare") or subprocess.run([*mount, "1m", small, "true"]).returncode:
        pytest.skip("this machine lets us mount no small disk of our own")
    project.suite(
        BASIC
        + """
import torch.version

@case
def fills_the_disk():
    if torch.version.__version__ == "10.1.0":
        with open("ballast", "wb") as file:
            file.write(bytes(2**23))
    return Example(Ops(), (1.0,))
"""
    )
    command = [Path(sys.executable).with_name("harness"), "bump", "torch=10.1.0", "-k", "fills"]
    done = subprocess.run(
        [*mount, "4m" if what == "TMPDIR" else "64k", small, *command],
        cwd=project.folder,
        env={**os.environ, **project.variables, what: str(small)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 3, done
    assert re.search("No space left on device|disk .* is full", done.stdout + done.stderr)
    assert "Traceback" not in done.stderr
    project.harness("bump", "torch=10.1.0", code=0)


def test_cached_pins_run_without_their_index_and_no_password_is_kept(project, web, tmp_path):
    serve_repository(project, web, tmp_path)
    project.write("pins.toml", project.read("pins.toml").replace("http://", "http://me:hunter2x@"))
    project.suite(BASIC + '@case\ndef tells():\n    raise OSError(os.environ["MY_TOKEN"])')
    project.variables |= {
        "UV_DEFAULT_INDEX": f"http://me:hunter2y@{web.address}/simple",
        "UV_HTTP_RETRIES": "0",
        "MY_TOKEN": "hunter2z",
    }
    first = project.harness("run", "--retries=0", code=1)
    assert first.cell("tells")["message"] == "***"
    project.harness("lock", code=0)
    project.harness("run", "-k", "add", code=0)

    web.shutdown()
    web.server_close()
    project.harness("lock", code=3)
    done = project.harness("bump", "torch=10.9.0", "-k", "add", "--no-cache", code=3)
    assert done.cell("add", "old")["outcome"] == "passed"
    assert done.cell("add", "candidate")["outcome"] == "error"
    (project.folder / "pins.lock").rename(project.folder / ".harness" / "pins.lock")
    assert "could not be fetched" in project.harness("run", "-k", "add", code=3).out
    kept = [*(project.folder / ".harness").rglob("*"), *(tmp_path / "the cache").rglob("*")]
    kept = [path for path in kept if path.is_file()]
    assert [
        path for path in kept if not path.is_symlink() and b"hunter2" in path.read_bytes()
    ] == []
    assert "hunter2" not in repr(first) + repr(done)


def test_damage_to_the_cache_is_mended_and_a_damaged_record_is_named(project, tmp_path):
    project.harness("run", code=0)
    cache = tmp_path / "the cache"
    for path in [*cache.glob("results/*/*.json"), *cache.glob("resolutions/*/*.json")]:
        path.write_bytes(path.read_bytes()[:20])
    next(cache.glob("environments/*/lib/*/site-packages/executorch/exir/__init__.py")).unlink()
    (record,) = (project.folder / ".harness" / "runs").iterdir()
    record.write_bytes(record.read_bytes()[:200])

    assert f"{record.name}: not a whole run record" in project.harness("accept", code=2).err
    assert "installing" in project.harness("run", code=0).err


def test_two_runs_share_a_cold_cache(project):
    runs = [project.start("run") for _ in range(2)]
    said = [run.communicate() for run in runs]
    assert [run.returncode for run in runs] == [0, 0], said
    assert sum(err.count("installing") for _, err in said) == 1
    assert len(list((project.folder / ".harness" / "runs").iterdir())) == 2


def test_pruning_spares_what_a_run_is_using(project, tmp_path):
    project.pins(old=("10.0.0", "20.0.0"), other=("10.1.0", "20.0.0"))
    project.harness("list", "--pin=other", code=0)
    stranger = tmp_path / "the cache" / "notes" / "mine"
    stranger.mkdir(parents=True)
    process, _ = start_gated(project, "--pin=old", "-n1")

    def environments():
        return len(list((tmp_path / "the cache").glob("environments/*/pyvenv.cfg")))

    assert "environments       2" in project.harness("cache", code=0).out
    assert "Removed 0 entries" in project.harness("cache", "prune", "--older-than=1", code=0).out
    assert "in use" in project.harness("cache", "prune", "--max-size=0K", code=0).out
    assert environments() == 1
    (project.folder / "gate").unlink()
    assert "Passed: 4 cells" in process.communicate()[0]

    project.harness("cache", "prune", "--older-than=0", code=0)
    assert (environments(), stranger.exists()) == (0, True)
    project.harness("run", "--pin=old", code=0)
