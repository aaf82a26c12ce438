"""The default on cases that played no part in its design: python benchmarks/unseen.py

It is compared with RelativeKDE and AdaptiveKDE over a flat approximation, each at the bandwidth that minimizes the true
error, as one fraction of all ranges; and on the simulated cases with scikit-learn's Gaussian mixture of the best size.
"""

from __future__ import annotations

import sys
import warnings
from functools import partial

import numpy as np
from accuracy import compute_geometric_mean, measure_error_and_time
from cases import Case, build_dalitz_mask, compute_dalitz_box
from further_decays import HELD_OUT_DECAYS
from scipy.special import expit
from sklearn.mixture import GaussianMixture

import zfit_relkde as rk

B_MEV = (5279.0, 494.0, 140.0, 140.0)
DS = (1.968, 0.494, 0.494, 0.140)
SAMPLE_COUNT = 2


def gaussian(x: np.ndarray, mean: float | np.ndarray, width: float) -> np.ndarray:
    return np.exp(-0.5 * ((x - mean) / width) ** 2)


def argus(mass: np.ndarray) -> np.ndarray:
    z = np.maximum(1 - (mass / 5.291) ** 2, 0)
    return np.sqrt(z) * np.exp(-20 * z)


def unpack_columns(function):
    return lambda points: function(*points.T)


def build_dalitz_case(masses: tuple[float, ...], truth, event_count: int, **options) -> Case:
    return Case(
        compute_dalitz_box(masses), unpack_columns(truth), event_count, build_dalitz_mask(masses), masses, **options
    )


HELD_OUT_FORMULAS = {
    "mass peak with a tail, MeV": Case(
        [(5000, 5600)],
        unpack_columns(
            lambda m: gaussian(m, 5280, 18) + 0.15 * np.exp((m - 5280) / 70) * expit((5280 - m) / 10) + 0.01
        ),
        200,
    ),
    "ARGUS end point": Case([(5.2, 5.3)], unpack_columns(argus), 3000),
    "decay time with turn-on, s": Case(
        [(0, 1e-11)], unpack_columns(lambda t: np.exp(-t / 1.5e-12) * t**2 / (t**2 + 2.5e-25)), 10**6
    ),
    "three Upsilons, sWeighted": Case(
        [(9, 11)],
        unpack_columns(
            lambda m: (
                0.03 + gaussian(m, 9.46, 0.05) + 0.3 * gaussian(m, 10.02, 0.055) + 0.15 * gaussian(m, 10.355, 0.06)
            )
        ),
        20_000,
        background=unpack_columns(lambda m: 12 - m),
    ),
    "detector gaps in phi": Case(
        [(0, 360)],
        unpack_columns(lambda p: 1 + 0.2 * np.sin(np.radians(p)) - 0.6 * gaussian(p % 120, 50, 4)),
        50_000,
        periodic=(0,),
    ),
    "momentum against rapidity": Case(
        [(0, 2e5), (2, 5)],
        unpack_columns(lambda p, y: gaussian(np.log(p + 1), 7 + 0.9 * y, 0.6) / (p + 1e3) * gaussian(y, 3.3, 1)),
        10_000,
    ),
    "two tilted clusters": Case(
        [(-4, 6), (0, 100)],
        unpack_columns(
            lambda x, y: (
                gaussian(x, 0, 1) * gaussian(y, 40 + 8 * x, 9)
                + 0.7 * gaussian(x, 3, 0.6) * gaussian(y, 30 - 5 * x, 12)
                + 0.01
            )
        ),
        400,
    ),
    "B plot with resonances, MeV^2": build_dalitz_case(
        B_MEV,
        lambda s, t: 0.1 + 2 / (1 + ((s - 2.05e6) / 4e5) ** 2) + 1 / (1 + ((t - 11.7e6) / 3e5) ** 2) + np.exp(-t / 2e6),
        30_000,
    ),
    "Ds plot with interference": build_dalitz_case(
        DS, lambda s, t: np.abs(0.6 + 0.05 * (s - 1.9) / (0.8 - t - 0.045j) + 0.3 / (1.9 - s - 0.35j)) ** 2, 10**6
    ),
    "square-plot efficiency": Case(
        [(0, 1), (0, 1)],
        unpack_columns(
            lambda m, t: (1 - 0.7 * gaussian(t, 0, 0.1) * m) * (1 - 0.5 * gaussian(np.hypot(m - 0.2, t - 1), 0, 0.2))
        ),
        100_000,
    ),
    "PID response in 3D": Case(
        [(0, 1), (0, 1), (-3, 3)],
        unpack_columns(lambda p, n, r: np.exp(-p) * (1.2 - n) * gaussian(r, 1.2 * expit(8 * (0.5 - p)) - 0.5 * n, 0.6)),
        50_000,
    ),
}


def find_min_error(name: str, case: Case, estimator: type) -> float:
    """Return the minimum error of `estimator`, reducing the bandwidth until the error rises by 10%."""
    min_error = np.inf
    for relative_bandwidth in 0.5 / 1.3 ** np.arange(30):
        options = {
            "bandwidth": relative_bandwidth * np.ptp(case.box, axis=1),
            "bins": {1: 4096, 2: 400, 3: 48, 4: 20}[len(case.box)],
        }
        error, _ = measure_error_and_time(name, case, partial(estimator, **options), SAMPLE_COUNT)
        if error > 1.1 * min_error:
            break
        min_error = min(min_error, error)
    return min_error


def compute_mixture_error(case: Case) -> float:
    points, weights = case.sample(0)
    if isinstance(case, Case) or weights is not None:
        return np.inf
    mixtures = (GaussianMixture(size, random_state=0).fit(points) for size in (6, 15, 40))
    return min(case.compute_error(lambda x, mixture=mixture: np.exp(mixture.score_samples(x))) for mixture in mixtures)


def main(kinds: list[str]) -> None:
    warnings.simplefilter("ignore", rk.RelKDEWarning)
    for kind in kinds or ("simulated", "formulas"):
        gains = []
        print("| Case | Variables | Events | Error | Gain over the best peer |\n|---|---|---|---|---|")
        for name, case in {"simulated": HELD_OUT_DECAYS, "formulas": HELD_OUT_FORMULAS}[kind].items():
            error = measure_error_and_time(name, case, rk.RelativeKDE, SAMPLE_COUNT)[0]
            kernel_errors = (find_min_error(name, case, estimator) for estimator in (rk.RelativeKDE, rk.AdaptiveKDE))
            gains.append((min(compute_mixture_error(case), *kernel_errors) / error) ** 2)
            print(f"| {name} | {len(case.box)} | {case.event_count:,} | {error:.4f} | {gains[-1]:.2f} |", flush=True)
        print(f"| geometric mean | | | | {compute_geometric_mean(gains):.2f} |\n")


if __name__ == "__main__":
    main(sys.argv[1:])
