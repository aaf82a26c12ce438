"""Time and memory for 10^7 and 10^8 events in 5D from ROOT files: python benchmarks/streaming.py

It writes 200 MB to a temporary directory, and reads that file ten times for the larger sample.
"""

from __future__ import annotations

import gc
import shutil
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import uproot
from cases import CASES
from regions import get_phase_space
from timing import Workload

import zfit_relkde as rk

REGION = get_phase_space("efficiency_5d")
BOX = CASES["efficiency_5d"].box


def measure_time_and_memory(workload: Workload) -> tuple[float, int]:
    """Return the seconds that `workload` takes, and the peak resident memory in bytes."""
    gc.collect()
    done = threading.Event()
    rss_samples = []
    start = time.perf_counter()

    def poll_memory() -> None:
        while not done.wait(0.02):
            rss_samples.append(psutil.Process().memory_info().rss)

    threading.Thread(target=poll_memory).start()
    try:
        workload()
    finally:
        done.set()
    return time.perf_counter() - start, max(rss_samples)


def read_all(files: list[str]) -> int:
    return sum(len(chunk["m2ab"]) for path in files for chunk in uproot.iterate(path, library="np", step_size=2**20))


def main() -> None:
    baseline_rss = psutil.Process().memory_info().rss
    with tempfile.TemporaryDirectory() as directory:
        with uproot.recreate(Path(directory) / "events.root") as file:
            tree = file.mktree("tree", dict.fromkeys(REGION.obs, np.float32))
            for _ in range(100):
                points = rk.UniformPDF(obs=REGION).sample(100_000).to_numpy().astype(np.float32)
                tree.extend(dict(zip(REGION.obs, points.T, strict=True)))
        print("| Events | uproot alone, s | Build, s | Peak memory beyond the imports, MB |\n|---|---|---|---|")
        copies = [shutil.copy(f"{directory}/events.root", f"{directory}/copy_{index}.root") for index in range(10)]
        file_lists = [[f"{path}:tree" for path in copies[:file_count]] for file_count in (1, 10)]
        builds = [
            measure_time_and_memory(partial(rk.RelativeKDE, files, obs=REGION, bandwidth=np.ptp(BOX, axis=1) / 4))
            for files in file_lists
        ]
        for files, (seconds, peak_rss) in zip(file_lists, builds, strict=True):
            read_seconds = measure_time_and_memory(partial(read_all, files))[0]
            peak_megabytes = (peak_rss - baseline_rss) / 1e6
            print(f"| {len(files) * 10**7:,} | {read_seconds:.1f} | {seconds:.1f} | {peak_megabytes:.0f} |")


if __name__ == "__main__":
    main()
