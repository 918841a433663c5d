"""Tie uv and git, and whatever they start, to the life of this process.

An orphan would go on writing into a cache entry that the next run is rebuilding.
"""

import subprocess
import threading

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
