"""The cores and the memory available to this process. A batch job may have far less than the machine."""

from __future__ import annotations

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
# Version 2 of the cgroup interface has the quota and the period in one file, version 1 in two.
_CPU_QUOTA_FILES = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
_MEMORY_LIMIT_FILES = ("memory.max", "memory.limit_in_bytes")
_THREAD_LIMIT_VARIABLES = ("OMP_NUM_THREADS", "SLURM_CPUS_PER_TASK", "NSLOTS")


def get_core_count() -> int:
    """Return the number of cores that the CPU affinity, the cgroup quota and the environment variables all allow."""
    settings = [os.environ.get(name, "") for name in _THREAD_LIMIT_VARIABLES]
    thread_limits = [int(setting) for setting in settings if setting.isdigit()]
    return max(int(min(_count_affinity_cores(), _read_cpu_quota(), *thread_limits)), 1)


def get_available_memory() -> float:
    """Return the bytes that the machine, the cgroup limits and the address space limit all leave available."""
    process = psutil.Process()
    usage = process.memory_info()
    available_bytes = [psutil.virtual_memory().available]
    for directory in _iter_cgroup_directories("memory"):
        for limit in _read_tokens(directory, _MEMORY_LIMIT_FILES):
            if limit.isdigit():
                available_bytes.append(int(limit) - _read_anonymous_bytes(directory, default=usage.rss))
    if hasattr(psutil, "RLIMIT_AS"):
        address_space_limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space_limit != psutil.RLIM_INFINITY:
            available_bytes.append(address_space_limit - usage.vms)
    return max(min(available_bytes), 0)


def _count_affinity_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@functools.cache
def _read_cpu_quota() -> float:
    """Return the smallest CPU quota of the enclosing cgroups, rounded up to cores. Infinite if there is none."""
    core_counts = [math.inf]
    for directory in _iter_cgroup_directories("cpu"):
        match _read_tokens(directory, _CPU_QUOTA_FILES):
            case [quota, period] if quota.isdigit():
                core_counts.append(math.ceil(int(quota) / int(period)))
    return min(core_counts)


def _read_anonymous_bytes(directory: Path, default: int) -> int:
    """Return the memory usage of a cgroup without its page cache, which the kernel reclaims on demand."""
    tokens = _read_file_tokens(directory / "memory.stat")
    statistics = dict(zip(tokens[::2], tokens[1::2], strict=True))
    return int(statistics.get("anon") or statistics.get("total_rss") or default)


def _iter_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's Linux control group and of its ancestors, for cgroup v1 and v2."""
    for line in _read_file_tokens(_PROCESS_CGROUP_FILE):
        _, _, entry = line.partition(":")
        controllers, _, group_name = entry.partition(":")
        if not controllers or controller in controllers.split(","):
            group_path = Path(group_name.lstrip("/"))
            for path in (group_path, *group_path.parents):
                yield _CGROUP_ROOT / controllers / path


def _read_tokens(directory: Path, file_names: tuple[str, ...]) -> list[str]:
    return [token for name in file_names for token in _read_file_tokens(directory / name)]


def _read_file_tokens(path: Path) -> list[str]:
    """Return the whitespace-separated tokens of a file, or none if it is not readable."""
    return path.read_text().split() if os.access(path, os.R_OK) else []
