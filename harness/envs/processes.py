"""Start uv, git and builds so that none of their processes outlives the harness.

An orphan would go on writing into a cache entry that the next run is rebuilding. For a build,
killing a process group is not enough, because ninja gives each compiler a group of its own. So this
file also runs as a script, which leads a new session and ends every process in it.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import psutil

_SECONDS_TO_CLEAN_UP = 2
_lock = threading.Lock()
_leader: list[subprocess.Popen[bytes]] = []


def group_killed_with_parent() -> int:
    """Give a process group that is killed when this process ends, even by SIGKILL."""
    with _lock:
        if not _leader or _leader[0].poll() is not None:
            # The pipe closes with us, and the shell then kills its own group.
            _leader[:] = [
                subprocess.Popen(
                    ["/bin/sh", "-c", "read -r _; kill -s KILL 0"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    process_group=0,
                )
            ]
        return _leader[0].pid


def run_build(
    command: Sequence[str], folder: Path, variables: Mapping[str, str], log: Callable[[str], object]
) -> int:
    """Run a build command, pass its output to `log`, and give its exit status.

    A build may take hours, so there is no time limit.
    """
    with subprocess.Popen(
        [sys.executable, "-P", __file__],
        stdin=subprocess.PIPE,  # It closes when we end, even by SIGKILL.
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        start_new_session=True,
    ) as leader:
        assert leader.stdin and leader.stdout
        print(json.dumps([command, str(folder), variables]), file=leader.stdin, flush=True)
        for line in leader.stdout:
            log(line)
        return leader.wait()


def _lead() -> int:
    """Run the build that stdin describes, and kill its session when it or the harness ends."""
    command, folder, variables = json.loads(sys.stdin.readline())
    try:
        build = subprocess.Popen(command, cwd=folder, env=variables, stdin=subprocess.DEVNULL)
    except OSError as error:
        print(f"error: {command[0]}: {error.strerror}")
        return 127
    over = threading.Event()

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (build.wait, lambda: os.read(0, 1)):
        threading.Thread(target=end_after, args=(wait,), daemon=True).start()
    over.wait()
    status = build.returncode
    # First politely, so that make and ninja delete the files that they had half written.
    stop = psutil.Process.terminate
    while running := _running():
        for process in running:
            with contextlib.suppress(psutil.NoSuchProcess):
                stop(process)
        psutil.wait_procs(running, _SECONDS_TO_CLEAN_UP)
        stop = psutil.Process.kill
    return 1 if status is None else 128 - status if status < 0 else status


def _running() -> list[psutil.Process]:
    """List the live processes of this session, and its descendants that left the session."""
    descendants, found = psutil.Process().children(recursive=True), []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            ours = os.getsid(process.pid) == os.getpid() != process.pid or process in descendants
            if ours and process.status() != psutil.STATUS_ZOMBIE:
                process.send_signal(0)  # One that runs as another user cannot be ended.
                found.append(process)
    return found


if __name__ == "__main__":
    sys.exit(_lead())
