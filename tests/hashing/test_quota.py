import os

import pytest

from kernelsum.system import quota, threads
from tests.builders import put

V2 = "cgroup2 cgroup2 rw"
V1 = "cgroup cgroup rw,cpu,cpuacct"


def v1(limit, folder=""):
    return {f"{folder}cpu.cfs_quota_us": f"{limit}\n", f"{folder}cpu.cfs_period_us": "100000\n"}


@pytest.mark.parametrize(
    ("group", "root", "system", "files", "cores"),
    [
        ("0::/", "/", V2, {"cpu.max": "250000 100000\n"}, 3),
        ("0::/", "/", V2, {"cpu.max": "10000 100000\n"}, 1),
        ("0::/", "/", V2, {"cpu.max": "max 100000\n"}, None),
        ("0::/", "/", V2, {"cpu.max": "5 0\n"}, None),
        ("0::/", "/", V2, {}, None),
        ("0::/pod/app", "/", V2, {"pod/cpu.max": "200000 100000", "pod/app/cpu.max": "800000 100000"}, 2),
        ("0::/pod/app", "/", V2, {"other/cpu.max": "100000 100000", "pod/app/cpu.max": "800000 100000"}, 8),
        ("3:cpu,cpuacct:/docker/abc", "/docker/abc", V1, v1(400000), 4),
        ("3:cpu,cpuacct:/", "/docker/abc", V1, v1(400000), 4),
        ("4:cpuset:/b\n3:cpu,cpuacct:/a:1\n0::/", "/", V1, v1(-1) | v1(150000, "a:1/"), 2),
        ("3:cpu,cpuacct:/", "/", V1, v1(-1), None),
        ("3:cpu:/", "/", "cgroup cgroup rw,cpuset", v1(100000), None),
    ],
)
def test_quotas(tmp_path, group, root, system, files, cores):
    mount = put(tmp_path / "control groups", files).as_posix().replace(" ", "\\040")
    mounts = f"odd\n1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 {root} {mount} rw shared:1 - {system}\n"
    assert quota.cpu_quota(str(put(tmp_path, {"cgroup": f"{group}\n", "mountinfo": mounts}))) == cores


def test_a_system_without_control_groups(tmp_path):
    assert quota.cpu_quota(str(tmp_path)) is None


@pytest.mark.parametrize(("cores", "limit", "jobs"), [(64, 4, 4), (2, 4, 2), (8, None, 8), (64, None, 16)])
def test_default_jobs(monkeypatch, cores, limit, jobs):
    monkeypatch.setattr(os, "process_cpu_count", lambda: cores)
    monkeypatch.setattr(threads, "cpu_quota", lambda: limit)
    monkeypatch.setattr(threads, "_cached_cpu_quota", threads._cached_cpu_quota.__wrapped__)
    assert threads.default_jobs() == jobs
