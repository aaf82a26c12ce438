"""How often the default's band covers the truth: python benchmarks/bands.py [case ...]

For a formula, coverage is measured at points throughout the region. For a simulation it is measured on the
probabilities of the bins with at least one expected event, with the reference's variance added to the band. Model
selection is repeated for each sample.
"""

from __future__ import annotations

import sys
import time
from typing import Any

import numpy as np
from cases import CASES, Case
from regions import build_phase_space
from simulated import SIMULATED

import zfit_relkde as rk

SAMPLE_COUNTS = {1: 10, 2: 2}
REPLICA_COUNT = 30


def compute_point_pulls(case: Case, pdf: rk.Estimator) -> np.ndarray:
    points = case.nodes[:2000]
    normalization = case.truth(case.nodes).mean() * pdf.phase_space.volume
    return (pdf.pdf(points) - case.truth(points) / normalization) / pdf.uncertainty(points)


def compute_bin_pulls(case: Any, pdf: rk.Estimator) -> np.ndarray:
    expected, reference_variances = case.reference
    probabilities = case.compute_bin_probabilities(pdf.pdf)
    replicas = pdf.bootstrap(REPLICA_COUNT, seed=0)
    residuals = [case.compute_bin_probabilities(replica.pdf) - probabilities for replica in replicas]
    variances = np.mean(np.square(residuals), axis=0)
    pulls = (probabilities - expected) / np.sqrt(variances + reference_variances + 1e-300)
    return pulls[expected * case.event_count > 1]


def format_row(name: str, coverage: np.ndarray, relative_time: str = "") -> str:
    return f"| {name} | {coverage[0]:.0%} | {coverage[1]:.1%} | {1 - coverage[2]:.2%} | {relative_time} |"


def main(names: list[str]) -> None:
    print("| Case | Within one band | Within two | Beyond four | Time, in builds |\n|---|---|---|---|---|")
    for kind, cases, compute_pulls in (
        ("formulas", CASES, compute_point_pulls),
        ("simulations", SIMULATED, compute_bin_pulls),
    ):
        case_coverages = []
        for name in (name for name in cases if name in names or not names):
            case = cases[name]
            sample_coverages = []
            for seed in range(SAMPLE_COUNTS.get(len(case.box), 1)):
                points, weights = case.sample(seed)
                start = time.perf_counter()
                pdf = rk.RelativeKDE(points, obs=build_phase_space(name, case), weights=weights)
                build_end = time.perf_counter()
                sample_coverages.append(np.mean(np.abs(compute_pulls(case, pdf))[:, None] < [1, 2, 4], axis=0))
            case_coverages.append(np.mean(sample_coverages, axis=0))
            relative_time = (time.perf_counter() - build_end) / (build_end - start)
            print(format_row(name, case_coverages[-1], f"{relative_time:.0f}"), flush=True)
        if case_coverages:
            print(format_row(f"mean of the {kind}", np.mean(case_coverages, axis=0)))


if __name__ == "__main__":
    main(sys.argv[1:])
