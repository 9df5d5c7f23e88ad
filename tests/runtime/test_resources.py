import os

import pytest

from cytograde.runtime import resources

VERSION_2 = {
    "membership": "0::/job/step\n",
    "job/step/cpu.max": "max 100000\n",
    "job/step/memory.max": "max\n",
    "job/cpu.max": "250000 100000\n",
    "job/memory.max": "5000\n",
    "job/memory.stat": "anon 1000\nfile 3000\n",
}
VERSION_1 = {
    "membership": "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n",
    "cpu,cpuacct/cpu.cfs_quota_us": "250000\n",
    "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
    "memory/memory.limit_in_bytes": "5000\n",
    "memory/memory.stat": "cache 3000\nrss 10\ntotal_rss 1000\n",
}
UNLIMITED = {
    "membership": "3:cpu:/\n",
    "cpu/cpu.cfs_quota_us": "-1",
    "cpu/cpu.cfs_period_us": "100000",
}


@pytest.fixture
def write_cgroup(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_CGROUP_MEMBERSHIP", tmp_path / "membership")

    def write_files(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write_files


@pytest.mark.parametrize("files", [VERSION_1, VERSION_2])
def test_container_limits_apply(write_cgroup, files):
    write_cgroup(files)
    assert resources.get_available_cpu_count() == 3
    assert resources.get_available_memory_bytes() == 4000


@pytest.mark.parametrize("files", [{}, UNLIMITED])
def test_host_resources_apply_without_limits(write_cgroup, files):
    write_cgroup(files)
    assert resources.get_available_cpu_count() == 64
    assert resources.get_available_memory_bytes() > 10_000_000
