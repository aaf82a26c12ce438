"""The default's error against peers that were tuned against the truth: python benchmarks/accuracy.py [case ...]

`simulated.py` and `cases.py` define the errors. A gain is a ratio of squared errors. `peers.json` holds the peers'
errors on the same samples.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from cases import CASES, Case
from regions import build_phase_space
from simulated import SIMULATED, SimulatedCase
from timing import measure_time_unit

import zfit_relkde as rk

# How many samples the peers were given, by number of variables.
_FORMULA_SAMPLE_COUNTS = (5, 5, 2, 2, 2)
_SIMULATED_SAMPLE_COUNTS = (5, 2, 1, 1, 1)
_SAMPLE_CACHE: dict[tuple[str, int], Any] = {}


def get_sample(name: str, case: Case | SimulatedCase, seed: int) -> Any:
    if (name, seed) not in _SAMPLE_CACHE:
        _SAMPLE_CACHE[name, seed] = case.sample(seed)
    return _SAMPLE_CACHE[name, seed]


def measure_error_and_time(
    name: str, case: Case | SimulatedCase, estimator: Callable[..., Any], sample_count: int | None = None
) -> tuple[float, float]:
    """Return the RMS error of `estimator` over `sample_count` samples, and the seconds of the last, warm build."""
    if sample_count is None:
        sample_counts = _FORMULA_SAMPLE_COUNTS if isinstance(case, Case) else _SIMULATED_SAMPLE_COUNTS
        sample_count = sample_counts[len(case.box) - 1]
    region = build_phase_space(name, case)
    errors = []
    for seed in range(sample_count):
        points, weights = get_sample(name, case, seed)
        start = time.perf_counter()
        pdf = estimator(points, obs=region, weights=weights)
        pdf.pdf(points[:1])
        seconds = time.perf_counter() - start
        errors.append(case.compute_error(pdf.pdf))
    return float(np.sqrt(np.mean(np.square(errors)))), seconds


def compute_geometric_mean(values: Any) -> np.ndarray:
    return np.exp(np.mean(np.log(values), axis=0))


def print_table(cases: dict[str, Any]) -> None:
    peer_errors = json.loads(Path(__file__).with_name("peers.json").read_text())
    gains = []
    print("| Case | Variables | Events | Error | Gain over Meerkat | Best peer | Gain over it | Build, units |")
    print("|---" * 8 + "|")
    for name, case in cases.items():
        error, seconds = measure_error_and_time(name, case, rk.RelativeKDE)
        best_peer = min(peer_errors[name], key=peer_errors[name].get)
        gains.append([(peer_errors[name][peer] / error) ** 2 for peer in ("Meerkat", best_peer)])
        row = f"| {name} | {len(case.box)} | {case.event_count:,} | {error:.4f} | {gains[-1][0]:.2f} | {best_peer} |"
        print(f"{row} {gains[-1][1]:.2f} | {seconds / measure_time_unit():.0f} |", flush=True)
    print("| geometric mean | | | | {:.2f} | | {:.2f} | |\n".format(*compute_geometric_mean(gains)))


def main(names: list[str]) -> None:
    for cases in (SIMULATED, CASES):
        selected_cases = {name: case for name, case in cases.items() if name in names or not names}
        if selected_cases:
            print_table(selected_cases)


if __name__ == "__main__":
    main(sys.argv[1:])
