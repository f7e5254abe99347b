"""The cores and the memory that a process may use, read from folders that imitate /proc and /sys/fs/cgroup."""

import os
from types import SimpleNamespace

import psutil
import pytest

from slm_lab.process.machine import available_cpus, total_memory

GB = 10**9
NO_LIMIT = 9223372036854771712  # as version 1 writes it


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """Returns a function that gives the cores and gigabytes of a process on a host with 16 cores and 64 GB."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=64 * GB))
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)

    def read(groups, mounts, files):
        lines = ["22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"]
        for root, folder, kind, options in mounts:
            mount_point = str(tmp_path / folder).replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {mount_point} rw,nosuid shared:4 - {kind} cgroup {options}")
        for name, text in {"proc/cgroup": groups, "proc/mountinfo": "\n".join(lines), **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return available_cpus(tmp_path / "proc"), total_memory(tmp_path / "proc") / GB

    return read


def version_1(root="/"):
    return [
        (root, "cpuset", "cgroup", "rw,cpuset"),
        (root, "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"),
        (root, "memory", "cgroup", "rw,memory"),
    ]


VERSION_2 = [("/", "the groups", "cgroup2", "rw,nsdelegate")]


@pytest.mark.parametrize(
    ("quota", "memory", "expected"),
    [
        ("100000 100000", GB, (1, 1)),
        ("max 100000", "max", (16, 64)),
        ("125000 50000", 100 * GB, (2, 64)),
        ("20000 100000", GB, (1, 1)),
        ("6400000 100000", GB, (16, 1)),
        ("100000 0", "", (16, 64)),
    ],
)
def test_a_container_of_version_2(limits, quota, memory, expected):
    assert limits("0::/", VERSION_2, {"the groups/cpu.max": quota, "the groups/memory.max": memory}) == expected


def test_the_tightest_group_around_the_process_counts_and_no_other(limits):
    files = {
        "the groups/slurm/cpu.max": "800000 100000",
        "the groups/slurm/memory.max": 2 * GB,
        "the groups/slurm/job:7/cpu.max": "300000 100000",
        "the groups/slurm/job:7/memory.max": 8 * GB,
        "the groups/slurm/job:7/step/cpu.max": "max 100000",
        "the groups/slurm/job:7/step/memory.max": "max",
        "the groups/slurm/job:8/cpu.max": "100000 100000",
        "the groups/slurm/job:7/step/child/memory.max": GB,
        "memory.max": GB,
    }
    assert limits("0::/slurm/job:7/step", VERSION_2, files) == (3, 2)


def test_version_1_has_a_group_for_each_controller(limits):
    files = {
        "cpu,cpuacct/a/cpu.cfs_quota_us": 200000,
        "cpu,cpuacct/a/cpu.cfs_period_us": 50000,
        "cpu,cpuacct/a/b/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/a/b/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/other/cpu.cfs_quota_us": 100000,
        "cpu,cpuacct/other/cpu.cfs_period_us": 100000,
        "memory/a/memory.limit_in_bytes": GB,
        "memory/c/memory.limit_in_bytes": 3 * GB,
        "memory/c/d/memory.limit_in_bytes": NO_LIMIT,
    }
    groups = "5:cpuset:/other\n4:memory:/c/d\n2:cpu,cpuacct:/a/b\n0::/"
    assert limits(groups, version_1() + VERSION_2, files) == (4, 3)


def test_a_container_of_version_1_sees_its_own_group_at_the_top(limits):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": 100000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": NO_LIMIT,
        "memory/memory.stat": f"cache 0\nhierarchical_memory_limit {GB}\nhierarchical_memsw_limit 5",
    }
    assert limits("4:memory:/pod/abc\n2:cpu,cpuacct:/pod/abc", version_1("/pod/abc"), files) == (1, 1)


@pytest.mark.parametrize("groups", ["0::/../elsewhere", "not a group", ""])
def test_the_limits_of_a_group_that_the_process_is_not_in_do_not_count(limits, groups):
    files = {"the groups/cpu.max": "100000 100000", "elsewhere/memory.max": GB}
    assert limits(groups, VERSION_2, files) == (16, 64)


def test_a_slurm_job_keeps_to_what_it_was_granted(limits, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    assert limits("0::/", VERSION_2, {}) == (4, 64)


def test_without_control_groups_the_affinity_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {2, 5, 7}, raising=False)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)
    assert available_cpus(tmp_path) == 3
    assert total_memory(tmp_path) == psutil.virtual_memory().total
