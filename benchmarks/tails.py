"""The default's tails on a logarithmic scale: python benchmarks/tails.py docs/tails.png"""

from __future__ import annotations

import sys

import matplotlib.pyplot as plt
import numpy as np
from scipy import stats

import zfit_relkde as rk

# Each case: the distribution, its range, the event count, and the standard deviation of the log weights.
CASES = {
    "an end point, 300 events": (stats.beta(3, 3, 4950, 220), (4900, 5400), 300, 0),
    "Student's t, log-normal weights": (stats.t(3, 5280, 18), (4900, 5700), 3000, 1),
    "a power law, 100,000 events": (stats.pareto(4, scale=20), (20, 700), 100_000, 0),
    "a dozen events": (stats.gamma(9, scale=0.55), (0, 12), 12, 0),
}


def main(path: str) -> None:
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained")
    for ax, (title, (distribution, limits, count, log_weight_std)) in zip(axes.flat, CASES.items(), strict=True):
        x = np.linspace(*limits, 1000)
        space = rk.OneDimPhaseSpace("x", *limits)
        for rng in map(np.random.default_rng, range(4)):
            points = distribution.rvs(count, rng)
            weights = rng.lognormal(0, log_weight_std, count)
            pdf = rk.RelativeKDE(points, obs=space, weights=weights)
            ax.plot(x, pdf.pdf(x), color="C0", linewidth=0.8)
        ax.plot(x, distribution.pdf(x), "k--", linewidth=1)
        ax.set(title=title, yscale="log", ylim=(1e-7 * distribution.pdf(x).max(), 3 * distribution.pdf(x).max()))
    figure.savefig(path, dpi=80)


if __name__ == "__main__":
    main(sys.argv[1])
