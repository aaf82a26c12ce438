"""Running in a batch job that limits cores and memory."""

import os
import threading
import time

import pytest
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.utils import resources, threads

# The file "cgroup" stands for /proc/self/cgroup, and the others for those under /sys/fs/cgroup.
CGROUP_FILES = {
    "v1": {
        "cgroup": "4:memory:/job/step\n3:cpu,cpuacct:/job/step\n",
        "memory/job/memory.limit_in_bytes": "300000000",
        "memory/job/memory.stat": "total_cache 9\ntotal_rss 100000000",
        "cpu,cpuacct/job/cpu.cfs_quota_us": "50000",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    },
    "v2": {
        "cgroup": "0::/job/step\n",
        "job/memory.max": "300000000",
        "job/memory.stat": "anon 100000000\nfile 9",
        "job/cpu.max": "100000 100000",
        "job/step/memory.max": "max",
        "job/step/cpu.max": "max 100000",
    },
}


@pytest.fixture(params=list(CGROUP_FILES))
def limited_cgroup(request, tmp_path, monkeypatch):
    """Mock a control group of one core and 300 MB as the parent of the process's group."""
    for name, text in CGROUP_FILES[request.param].items():
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    monkeypatch.setattr(resources, "_PROCESS_CGROUP_FILE", tmp_path / "cgroup")
    monkeypatch.setattr(resources, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(resources, "_read_cpu_quota", resources._read_cpu_quota.__wrapped__)


@pytest.fixture
def machine_with_64_cores(monkeypatch):
    for name in resources._THREAD_LIMIT_VARIABLES:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)


def count_worker_threads():
    def get_thread_id():
        time.sleep(0.01)
        return threading.get_ident()

    return len(set(threads.run_in_threads([get_thread_id] * 20)))


@pytest.mark.usefixtures("limited_cgroup", "machine_with_64_cores")
def test_cgroup_limits_are_respected():
    assert resources.get_core_count() == 1
    with pytest.raises(ValueError, match=r"only 0\.2 GB are free"):
        rk.RelativeKDE([0.5], obs=UNIT_INTERVAL, bandwidth=0.1, bins=2_000_000)


@pytest.mark.usefixtures("machine_with_64_cores")
def test_thread_count_follows_cpu_affinity_and_environment(monkeypatch):
    monkeypatch.setattr(resources, "_read_cpu_quota", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 4, 5}, raising=False)
    assert count_worker_threads() == 3
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert count_worker_threads() == 1
