"""Describe this machine, and work out how many workers it can run."""

import contextlib
import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path

import psutil

from harness import files

_BYTES_PER_WORKER = 2**30
_BYTES_FOR_SERVERS = 2**30


def default_workers(root: Path = Path("/")) -> int:
    """Give the default number of workers: one for each usable core, as far as the memory goes."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits: list[float] = [cores or 1]
    memories = [psutil.virtual_memory().available]
    for group in _control_groups(root):
        quota = _numbers(group / "cpu.max") or [
            *_numbers(group / "cpu.cfs_quota_us"),
            *_numbers(group / "cpu.cfs_period_us"),
        ]
        if len(quota) == 2:
            limits.append(math.ceil(quota[0] / quota[1]))
        memories += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return max(1, int(min(*limits, (min(memories) - _BYTES_FOR_SERVERS) // _BYTES_PER_WORKER)))


def cpu_key() -> str:
    """Hash this machine's platform and CPU features, by which torch chooses its kernels."""
    features = [platform.system(), platform.machine(), platform.libc_ver()[1]]
    with contextlib.suppress(OSError), open("/proc/cpuinfo", encoding="utf-8") as info:
        features.append(next((line for line in info if line.startswith(("flags", "Feat"))), ""))
    return files.key(features, platform.mac_ver()[0])


def describe_machine() -> dict[str, str]:
    return {"system": platform.system(), "architecture": platform.machine(), "cpu": cpu_key()}


def _control_groups(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's cgroups and their ancestors, whose limits bind it too."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text("utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            for group in (Path(path.lstrip("/")), *Path(path.lstrip("/")).parents):
                yield root / "sys/fs/cgroup" / controllers / group


def _numbers(path: Path) -> list[int]:
    """Read the numbers in a cgroup's limit file. A limit of `max` or -1 gives none."""
    try:
        return [int(word) for word in path.read_text("utf-8").split() if word.isdigit()]
    except OSError:
        return []
