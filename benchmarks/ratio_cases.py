"""Efficiencies and reweighting ratios with a known truth. All variables lie in [0, 1].

The error is the RMS of estimate minus truth over the signal events of the denominator, divided by the truth's mean.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit, ndtr

type Sample = tuple[np.ndarray, np.ndarray]  # points, weights


def compute_sweights(rng: np.random.Generator, signal_count: int, background_count: int) -> np.ndarray:
    """Return sWeights from a Gaussian peak on a flat background. The signal rows come first."""
    mass = np.r_[rng.normal(0, 1, signal_count), rng.uniform(-6, 6, background_count)]
    scores = np.stack([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(len(mass), 1 / 12)])
    scores /= np.array([signal_count, background_count]) @ scores
    return np.linalg.solve(scores @ scores.T, scores)[0]


@dataclass(frozen=True)
class RatioCase:
    """`draw(rng, n)` gives signal points of the denominator, and `truth(*columns)` the efficiency or the ratio.

    With `numerator_count` the case is a `Ratio` of independent samples; without, an `Efficiency` of one sample.
    `background_counts` are the flat background events, removed by sWeights, in the numerator and the denominator.
    """

    draw: Callable[[np.random.Generator, int], np.ndarray]
    truth: Callable[..., np.ndarray]
    denominator_count: int
    numerator_count: int | None = None
    background_counts: tuple[int, int] = (0, 0)
    background_efficiency: float = 0.2

    @cached_property
    def test_points(self) -> np.ndarray:
        return self.draw(np.random.default_rng(10**6), 20_000)

    @property
    def dimension_count(self) -> int:
        return self.test_points.shape[1]

    @property
    def seeds(self) -> range:
        return range(8 if self.dimension_count == 1 else 2)

    def _add_background(self, rng: np.random.Generator, signal: np.ndarray, count: int) -> Sample:
        weights = compute_sweights(rng, len(signal), count) if count else np.ones(len(signal))
        return np.r_[signal, rng.random((count, self.dimension_count))], weights

    def draw_samples(self, seed: int) -> tuple[Sample, Sample]:
        """Return the numerator and the denominator."""
        rng = np.random.default_rng(seed)
        points, weights = self._add_background(rng, self.draw(rng, self.denominator_count), self.background_counts[1])
        if self.numerator_count is None:
            is_signal = np.arange(len(points)) < self.denominator_count
            passed = rng.random(len(points)) < np.where(is_signal, self.truth(*points.T), self.background_efficiency)
            return (points[passed], weights[passed]), (points, weights)
        pool = self.draw(rng, 40 * self.numerator_count)
        values = self.truth(*pool.T)
        accepted = pool[rng.uniform(0, values.max(), len(pool)) < values][: self.numerator_count]
        return self._add_background(rng, accepted, self.background_counts[0]), (points, weights)

    def compute_error(self, values: np.ndarray) -> float:
        """Score `values` at `test_points`. The normalisation of a ratio is free."""
        expected = self.truth(*self.test_points.T)
        if self.numerator_count is not None:
            values = values * expected.mean() / values.mean()
        return float(np.sqrt(np.mean((values - expected) ** 2)) / expected.mean())


def make_beta_sampler(*shapes: tuple[float, float], correlation: float = 0.0) -> Callable:
    """Return a sampler with Kumaraswamy margins, which resemble beta distributions, and a Gaussian copula."""
    a, b = np.transpose(shapes)
    covariance = correlation ** np.abs(np.subtract.outer(range(len(a)), range(len(a))))
    return lambda rng, n: (1 - ndtr(rng.multivariate_normal(0 * a, covariance, n)) ** (1 / b)) ** (1 / a)


RATIO_CASES = {
    "trigger_turn_on": RatioCase(make_beta_sampler((1.2, 5)), lambda x: 0.99 * ndtr((x - 0.15) / 0.025), 3000),
    "tag_and_probe": RatioCase(
        make_beta_sampler((1.6, 7)), lambda x: 0.95 * expit((x - 0.08) / 0.03) - 0.2 * x, 20_000, None, (0, 30_000)
    ),
    "pid_map": RatioCase(
        make_beta_sampler((1.3, 5), (2, 2.5), correlation=0.6),
        lambda p, eta: (0.6 + 0.38 * expit((p - 0.09) / 0.01)) * expit((0.45 + 0.4 * eta - p) / 0.12),
        100_000,
        background_counts=(0, 50_000),
    ),
    "sparse_corners": RatioCase(
        make_beta_sampler((2.5, 4), (1.2, 2), correlation=-0.5),
        lambda x, y: 0.3 * (1 - np.exp(-np.hypot(x - 0.1, 1 - y) / 0.3)) * (1 - 0.5 * x * y),
        50_000,
    ),
    "small_simulation": RatioCase(
        make_beta_sampler((1.5, 5), (2, 5), correlation=0.2),
        lambda pt, tracks: np.exp(-pt) * (0.3 + 3 * tracks**1.5),
        5000,
        30_000,
        (30_000, 0),
    ),
    "four_correlated": RatioCase(
        make_beta_sampler((1.5, 4), (2, 2), (2, 5), (1, 2), correlation=0.6),
        lambda a, b, c, d: (0.4 + expit((b - a - 0.2) / 0.1)) * (0.5 + 2 * c) * np.exp(-((d - c) ** 2) / 0.3),
        50_000,
        50_000,
    ),
}


# No constant was tuned on these cases.
HELD_OUT_CASES = {
    "rare_fake_rate": RatioCase(make_beta_sampler((1.1, 4)), lambda p: 0.004 + 0.03 * np.exp(-p / 0.15), 150_000),
    "dead_module": RatioCase(
        make_beta_sampler((1, 1)),
        lambda phi: 0.98 - 0.6 * expit((phi - 0.61) / 0.002) * expit((0.65 - phi) / 0.002),
        20_000,
        background_counts=(0, 10_000),
    ),
    "both_sweighted": RatioCase(
        make_beta_sampler((2, 5)), lambda x: 1 + 0.6 * np.sin(7 * x), 15_000, 8000, (15_000, 15_000)
    ),
    "curved_threshold": RatioCase(
        make_beta_sampler((1.3, 3), (1.5, 1.5)), lambda pt, eta: 0.96 * ndtr((pt - 0.1 - 0.3 * eta**2) / 0.05), 30_000
    ),
    "small_numerator": RatioCase(
        make_beta_sampler((2, 3), (1.5, 4), correlation=-0.3),
        lambda x, y: 0.5 + x + 2 * np.exp(-((x - 0.6) ** 2 + (y - 0.25) ** 2) / 0.03),
        60_000,
        4000,
    ),
}
