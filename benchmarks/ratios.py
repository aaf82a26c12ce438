"""The default efficiency and ratio: python benchmarks/ratios.py [--bands] [--samples N] [case ...]

The gain is the squared error of the best peer over that of the default. The peers' errors are in ratio_peers.json.
For a held-out case, the peer is a plain kernel estimate with the best of `PEER_BANDWIDTHS`. The time is that of a
build, divided by that of the default density of as many events as both samples have distinct ones.
"""

from __future__ import annotations

import argparse
import functools
import json
import operator
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from ratio_cases import HELD_OUT_CASES, RATIO_CASES, RatioCase

import zfit_relkde as rk

PEER_ERRORS = json.loads(Path(__file__).with_name("ratio_peers.json").read_text())
PEER_BANDWIDTHS = 0.005 * 1.5 ** np.arange(12)
BAND_POINT_COUNT = 2000


def build_space(case: RatioCase) -> rk.PhaseSpace:
    lines = (rk.OneDimPhaseSpace(f"v{index}", 0, 1) for index in range(case.dimension_count))
    return functools.reduce(operator.mul, lines)


def build_estimate(case: RatioCase, samples: Any, **options: Any) -> Any:
    (numerator, weights), (denominator, denominator_weights) = samples
    options |= {"obs": build_space(case), "weights": weights}
    if case.numerator_count is None:
        return rk.Efficiency(numerator, denominator, generated_weights=denominator_weights, **options)
    return rk.Ratio(numerator, denominator, denominator_weights=denominator_weights, **options)


def compute_rms_error(case: RatioCase, estimates: list[Any]) -> float:
    return float(np.sqrt(np.mean([case.compute_error(estimate(case.test_points)) ** 2 for estimate in estimates])))


def compute_kernel_error(case: RatioCase, all_samples: list[Any]) -> float:
    """Return the lowest error of a plain kernel estimate."""
    with warnings.catch_warnings(action="ignore"):
        return min(
            compute_rms_error(case, [build_estimate(case, samples, bandwidth=bandwidth) for samples in all_samples])
            for bandwidth in PEER_BANDWIDTHS[4 * (case.dimension_count - 1) :]
        )


def compute_coverage(case: RatioCase, estimate: Any) -> np.ndarray:
    """Return the fractions of the points at which the truth lies within one band, and within two."""
    points = case.test_points[:BAND_POINT_COUNT]
    expected = case.truth(*points.T)
    if case.numerator_count is not None:
        expected = expected / case.truth(*case.test_points.T).mean()
    pulls = (estimate(points) - expected) / estimate.uncertainty(points)
    return np.mean(np.abs(pulls)[:, None] < [1, 2], axis=0)


def measure_density_seconds(case: RatioCase, samples: Any) -> float:
    distinct_samples = samples[1:] if case.numerator_count is None else samples
    points, weights = (np.concatenate(arrays) for arrays in zip(*distinct_samples, strict=True))
    start = time.process_time()
    rk.RelativeKDE(points, obs=build_space(case), weights=weights)
    return time.process_time() - start


def score_case(name: str, case: RatioCase, sample_count: int | None, with_bands: bool) -> float:
    """Print the row of `case`, and return its gain."""
    all_samples = [case.draw_samples(seed) for seed in case.seeds[:sample_count]]
    start = time.process_time()
    estimates = [build_estimate(case, samples) for samples in all_samples]
    seconds = (time.process_time() - start) / len(estimates)

    error = compute_rms_error(case, estimates)
    peer_error = min(PEER_ERRORS[name].values()) if name in PEER_ERRORS else compute_kernel_error(case, all_samples)
    gain = (peer_error / error) ** 2
    cells = [name, f"{error:.4f}", f"{gain:.2f}", f"{seconds / measure_density_seconds(case, all_samples[0]):.1f}"]
    if with_bands:
        coverage = np.mean([compute_coverage(case, estimate) for estimate in estimates], axis=0)
        cells += [f"{fraction:.0%}" for fraction in coverage]
    print(f"| {' | '.join(cells)} |", flush=True)
    return gain


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="default: all cases")
    parser.add_argument("--bands", action="store_true", help="measure the coverage too")
    parser.add_argument("--samples", type=int, help="the maximum number of samples for each case")
    arguments = parser.parse_args()

    # The first build imports modules and compiles loops.
    rk.Ratio(*np.random.default_rng(0).random((2, 1000)), obs=rk.OneDimPhaseSpace("x", 0, 1))
    titles = ["Case", "Error", "Gain", "Time", *(["Within one band", "Within two"] if arguments.bands else [])]
    print(f"| {' | '.join(titles)} |\n{'|---' * len(titles)}|")
    for cases in (RATIO_CASES, HELD_OUT_CASES):
        names = [name for name in cases if name in arguments.names or not arguments.names]
        gains = [score_case(name, cases[name], arguments.samples, arguments.bands) for name in names]
        if gains:
            print(f"| geometric mean | | {np.exp(np.mean(np.log(gains))):.2f} |")


if __name__ == "__main__":
    main()
