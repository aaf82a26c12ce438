"""Reweighting and transport on simulations whose truth is known: python benchmarks/sweighted.py"""

from __future__ import annotations

import time

import numpy as np
from hep_ml.reweight import GBReweighter
from scipy.special import expit, ndtr, ndtri
from scipy.stats import multivariate_normal
from timing import measure_time_unit

import zfit_relkde as rk

EVENT_COUNT = 100_000


def add_background(
    signal: np.ndarray, background: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the concatenated samples, and their sWeights from a mass in which the signal peaks."""
    mass = np.r_[rng.normal(0, 1, len(signal)), rng.uniform(-6, 6, len(background))]
    mass_pdfs = np.stack([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(len(mass), 1 / 12)])
    mass_pdfs /= np.array([len(signal), len(background)]) @ mass_pdfs
    return np.r_[signal, background], (np.linalg.inv(mass_pdfs @ mass_pdfs.T) @ mass_pdfs)[0]


def benchmark_reweighting(is_sweighted: bool, rng: np.random.Generator) -> None:
    """Two Gaussian copulas with skewed margins, whose means, widths and correlations differ."""
    correlation = 0.6 ** np.abs(np.subtract.outer(range(5), range(5)))
    widths = np.array([1, 0.9, 1, 0.95, 0.9])
    distributions = (
        multivariate_normal([0.2, 0.1, -0.15, 0, 0.2], correlation**0.9 * np.outer(widths, widths)),
        multivariate_normal(cov=correlation),
    )

    def transform_margins(z: np.ndarray) -> np.ndarray:
        return ndtr(z) ** np.array([2, 1, 0.6, 1.5, 3])

    data, simulation, test_points = (transform_margins(distributions[k].rvs(EVENT_COUNT, rng)) for k in (0, 1, 1))
    latent = ndtri(test_points ** (1 / np.array([2, 1, 0.6, 1.5, 3])))
    weights = None
    truth = distributions[0].pdf(latent) / distributions[1].pdf(latent)
    if is_sweighted:
        data, weights = add_background(data, rng.random((EVENT_COUNT, 5)), rng)
    space = rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(f"v{i}", 0, 1) for i in range(5)))
    builders = {"Ratio": lambda: rk.Ratio(data, simulation, obs=space, weights=weights)}
    for tree_count, learning_rate, max_depth, min_leaf_size in ((40, 0.2, 3, 200), (150, 0.1, 4, 1000)):
        peer = GBReweighter(tree_count, learning_rate, max_depth, min_leaf_size, gb_args={"subsample": 0.5})
        builders[f"GBReweighter, {tree_count} trees"] = lambda reweighter=peer: (
            reweighter.fit(simulation, data, target_weight=weights).predict_weights
        )
    for name, build in builders.items():
        start = time.perf_counter()
        predicted = build()(test_points)
        error = np.mean((predicted / predicted.mean() - truth / truth.mean()) ** 2)
        sample_label = "sWeighted" if is_sweighted else "unweighted"
        units = (time.perf_counter() - start) / measure_time_unit()
        print(f"| {sample_label} | {name} | {error:.4f} | {units:.0f} |", flush=True)


def draw_tracks(count: int, is_real: bool, rng: np.random.Generator) -> np.ndarray:
    """A PID response, log pT, eta and the number of tracks. The real response is lower and wider in busy events."""
    pt = np.log(0.3 + rng.gamma(2, 1.2, count) % 20)
    eta = 2 + 3 * rng.beta(2, 2.5, count)
    track_count = rng.gamma(6, 25, count) % 500
    mean = 2.2 - 0.5 * (pt + 0.8 * eta - 3.8) ** 2 / 2 - track_count / 400 - is_real * (0.2 + track_count / 600)
    return np.c_[expit(mean + rng.normal(0, 1, count) * (1.2 + is_real * 0.15 * (eta - 2))), pt, eta, track_count]


def benchmark_transport(rng: np.random.Generator) -> None:
    ranges = {"response": (0, 1), "log_pt": (np.log(0.3), np.log(20.3)), "eta": (2, 5), "tracks": (0, 500)}
    space = rk.CombinedPhaseSpace(*(rk.OneDimPhaseSpace(name, *limits) for name, limits in ranges.items()))
    background = draw_tracks(3 * EVENT_COUNT, False, rng)
    background[:, 0] = rng.beta(0.7, 2, len(background))
    data, weights = add_background(draw_tracks(5 * EVENT_COUNT, True, rng), background, rng)
    source = rk.RelativeKDE(draw_tracks(5 * EVENT_COUNT, False, rng), obs=space)
    target = rk.RelativeKDE(data, obs=space, weights=weights)
    simulation, truth = (draw_tracks(10**6, is_real, rng) for is_real in (False, True))
    start = time.perf_counter()
    transported = rk.transport(simulation, source, target, obs="response")
    print(f"\nTransport of 10^6 rows: {(time.perf_counter() - start) / measure_time_unit():.0f} units\n")
    print("| Tracks | Largest error of a cut's efficiency: before | after |\n|---|---|---|")
    cuts = np.linspace(0.1, 0.9, 9)
    selections = {
        "all": lambda x: x[:, 0] >= 0,
        "over 200": lambda x: x[:, 3] > 200,
        "eta over 4": lambda x: x[:, 2] > 4,
    }
    for name, select in selections.items():
        before, after, true = (
            np.mean(response[:, None] > cuts, axis=0)
            for response in (
                simulation[select(simulation), 0],
                transported[select(simulation)],
                truth[select(truth), 0],
            )
        )
        print(f"| {name} | {np.abs(before - true).max():.4f} | {np.abs(after - true).max():.4f} |")


if __name__ == "__main__":
    print("| Data | Method | Mean squared error of the weights | Time, units |\n|---|---|---|---|")
    for is_sweighted in (False, True):
        benchmark_reweighting(is_sweighted, np.random.default_rng(0))
    benchmark_transport(np.random.default_rng(0))
