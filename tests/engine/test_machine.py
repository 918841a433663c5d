"""The default number of workers."""

import os
from types import SimpleNamespace

import psutil
import pytest

from harness.machine import default_workers

GIB = 2**30


@pytest.mark.parametrize(
    ("groups", "limits", "workers"),
    [
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 16),
        ("0::/job/step", {"job/cpu.max": "250000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/job", {"job/memory.max": 5 * GIB}, 4),
        ("0::/", {"memory.max": GIB // 2}, 1),
        (
            "3:cpu,cpuacct:/",
            {"cpu,cpuacct/cpu.cfs_quota_us": 4, "cpu,cpuacct/cpu.cfs_period_us": 2},
            2,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 16),
        ("4:memory:/docker/ab", {"memory/memory.limit_in_bytes": 3 * GIB}, 2),
    ],
)
def test_control_groups_limit_the_workers(tmp_path, monkeypatch, groups, limits, workers):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=64 * GIB))
    files = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in limits.items()}}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert default_workers(tmp_path) == workers
