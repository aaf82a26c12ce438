"""Timing, in units that make machines comparable."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import cache

import numpy as np

Workload = Callable[[], object]


def measure_seconds(workload: Workload, repeats: int) -> list[float]:
    """Return the wall-clock duration of each of `repeats` calls of `workload`."""
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        workload()
        durations.append(time.perf_counter() - start)
    return durations


@cache
def measure_time_unit() -> float:
    """Return the minimum of five timings of a 200 x 200 `np.histogram2d` of 10^6 points."""
    x, y = np.random.default_rng(0).uniform(size=(2, 10**6))
    return min(measure_seconds(lambda: np.histogram2d(x, y, 200, [(0, 1)] * 2), 5))
