"""Sidebands and four-body decays against the truth: python benchmarks/amplitude_tools.py"""

from __future__ import annotations

import sys
from dataclasses import replace

import numpy as np
from cases import CASES, Case
from regions import get_phase_space

import zfit_relkde as rk

EVENT_COUNT = 40_000
SIGNAL_WINDOW = (-0.35, 0.35)


def shifting_band_density(points: np.ndarray) -> np.ndarray:
    """Bands in two pairs that move, each at its own rate, by more than their width from one sideband to the other."""
    s, t, mass = points.T
    bands = 3 / (1 + ((s - 0.8 - 0.07 * mass) / 0.045) ** 2) + 2 * np.exp(-0.5 * ((t - 0.9 + 0.1 * mass) / 0.08) ** 2)
    return np.exp(-0.4 * mass) * (np.exp(-0.4 * s) + bands)


def benchmark_sidebands() -> None:
    dalitz = get_phase_space("dalitz_background")
    dalitz_case = CASES["dalitz_background"]
    space = dalitz * rk.OneDimPhaseSpace("mass", -1, 1)
    case = Case([*dalitz_case.box, (-1, 1)], shifting_band_density, EVENT_COUNT, dalitz_case.inside)
    masses = np.linspace(*SIGNAL_WINDOW, 15)[1::2]

    def average_over_window(density):
        return lambda x: np.mean([density(np.c_[x, np.full(len(x), mass)]) for mass in masses], axis=0)

    window_case = replace(dalitz_case, truth=average_over_window(shifting_band_density))
    print("| Sample | Squared error, relative to pooling | Truth within one band | Within two |\n|---|---|---|---|")
    for seed in range(2):
        sample = case.sample(seed)[0]
        interpolated = rk.RelativeKDE(sample, obs=space, observed=space.veto("mass", *SIGNAL_WINDOW))
        pooled = rk.RelativeKDE(sample[np.abs(sample[:, 2]) > SIGNAL_WINDOW[1], :2], obs=dalitz)
        interpolated_error = window_case.compute_error(average_over_window(interpolated.pdf))
        ratio = (interpolated_error / window_case.compute_error(pooled.pdf)) ** 2
        points = case.nodes[np.abs(case.nodes[:, 2]) < SIGNAL_WINDOW[1]][:3000]
        truth = shifting_band_density(points) / shifting_band_density(case.nodes).mean() / space.volume
        pulls = np.abs(interpolated.pdf(points) - truth) / interpolated.uncertainty(points)
        print(f"| {seed} | {ratio:.2f} | {np.mean(pulls < 1):.0%} | {np.mean(pulls < 2):.0%} |", flush=True)


def benchmark_four_body() -> None:
    import phasespace

    space = rk.FourBodyPhaseSpace(["m1", "m2", "c1", "c2", "phi"], mother=5.28, daughters=(0.494, 0.14, 0.14, 0.14))
    weights, momenta = phasespace.nbody_decay(space.mother, space.daughters).generate(200_000, seed=0)
    p_value = rk.goodness_of_fit(space.flat(), space.from_momenta(*momenta.values()), np.asarray(weights), toys=100)
    print(f"\n`flat()` against 200,000 decays from `phasespace`: p = {p_value:.2f}")


if __name__ == "__main__":
    benchmarks = {"sidebands": benchmark_sidebands, "four_bodies": benchmark_four_body}
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
