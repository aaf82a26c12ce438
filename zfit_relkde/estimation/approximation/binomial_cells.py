"""Cells with a binomial quasi-likelihood, for efficiencies and ratios whose denominator is a sample.

With the sums of weights G of all events and P of the passed ones, the log-likelihood of a probability p is

    sum_cells q * ((P + a G) log(p + a) + (G - P + b G) log(1 - p + b)).

Its score is proportional to P - p G, and so unbiased for weights of either sign. The scale q and the offsets a and b
come from smoothed sums. They give that score its variance, and are 1, 0 and 0 for unweighted events.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...numerics.arrays import Array
from ..sample_pair import SamplePair, compute_window_stds, smooth_locally
from .cells import PoissonCells
from .regression import Link

_CAP_EXPONENT = 40  # the soft minimum of u and 1 is u / (1 + u^n)^(1/n)
_MAX_CAP_ARGUMENT = 2.0
_MAX_SLOPE_DENSITY = 1e6
_MIN_OFFSET = 1e-9
_OFFSET_PER_NEGATIVE_FRACTION = 4.0
_PILOT_LIMITS = (0.01, 0.99)
_HALF_WEIGHT_SIGNIFICANCE = 3.0
_MIN_SIGNIFICANCE = 0.01
_MIN_DISPERSION = 0.005
_MIN_CORRELATION_SIGNIFICANCE = 4.0


@dataclass(frozen=True, eq=False, kw_only=True)
class BinomialCells(PoissonCells):
    """The occupied cells of a pooled sample. `counts` is G, `exposure` its expectation, and `poisson_scale` q.

    A candidate's positive function, which is 1 for a constant, multiplies the odds or the probability of passing.
    """

    passed_counts: np.ndarray
    passed_fraction: float
    passed_offset: np.ndarray | float
    failed_offset: np.ndarray | float
    multiplies_odds: bool
    dispersion: float
    """The factor on the variance from events that the classes share. `poisson_scale` includes its inverse."""

    @classmethod
    def from_pair(cls, pair: SamplePair, cells_per_axis: Sequence[int] | None) -> BinomialCells:
        """Return the cells of `pair`, for a function that multiplies the odds."""
        pooled = pair.pooled
        pooled_cells = PoissonCells.from_sample(pooled, pooled.sumw2, cells_per_axis)
        sums = _CellSums(pair, pooled_cells)
        noise = sums.estimate_signed_noise() if pooled.totals.negative_sumw else sums.estimate_positive_noise()
        dispersion = sums.estimate_dispersion(noise)
        return cls(
            coordinates=pooled_cells.coordinates,
            grid_coordinates=pooled_cells.grid_coordinates,
            start_indices=pooled_cells.start_indices,
            grid=pooled_cells.grid,
            active_mask=pooled_cells.active_mask,
            exposure=noise.expected_counts,
            counts=pooled_cells.counts,
            poisson_scale=noise.scale / dispersion,
            passed_counts=sums.passed,
            passed_fraction=pair.passed_fraction,
            passed_offset=noise.passed_offset,
            failed_offset=noise.failed_offset,
            multiplies_odds=True,
            dispersion=dispersion,
        )

    @property
    def occupancy(self) -> np.ndarray:
        return self.exposure * self.poisson_scale

    def for_link(self, link: Link, is_subset: bool) -> BinomialCells:
        """Return the cells for a candidate of `link`. Its function is the estimate itself, unless `link` is "odds"."""
        return replace(self, multiplies_odds=link == "odds" or not is_subset)

    def to_probability(self, density: np.ndarray) -> np.ndarray:
        """Return the probability of passing for the values `density` of a candidate's function."""
        return self._compute_probability_and_slope(density)[0]

    def compute_log_likelihood(self, density: np.ndarray) -> np.ndarray:
        """Return the log-likelihood of `density[..., cell]`, up to a constant."""
        probability = self.to_probability(density)
        passed_weights, failed_weights = self._class_weights
        passed_term = np.log(probability + self.passed_offset) @ passed_weights
        return passed_term + np.log(1 - probability + self.failed_offset) @ failed_weights

    def compute_score_and_information(
        self, density: np.ndarray, derivative: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        probability, slope = self._compute_probability_and_slope(density)
        probability_derivative = slope * derivative
        precision = self.poisson_scale / _compute_unit_variance(probability, self.passed_offset, self.failed_offset)
        residual_weight = precision * probability_derivative
        residuals = self.passed_counts - probability * self.counts
        return residual_weight * residuals, residual_weight * probability_derivative * self.exposure

    @cached_property
    def _class_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The factors on the logarithms for passing and for failing."""
        passed = self.passed_counts + self.passed_offset * self.counts
        failed = self.counts - self.passed_counts + self.failed_offset * self.counts
        return self.poisson_scale * passed, self.poisson_scale * failed

    def _compute_probability_and_slope(self, density: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the probability of passing, and its derivative in `density`."""
        fraction = self.passed_fraction
        if self.multiplies_odds:
            total = fraction * density + (1 - fraction)
            return fraction * density / total, fraction * (1 - fraction) / total**2
        uncapped = np.minimum(fraction * density, _MAX_CAP_ARGUMENT)
        base = 1 + np.maximum(uncapped, 1e-3) ** _CAP_EXPONENT  # the lower limit avoids slow denormal numbers
        factor = base ** (-1 / _CAP_EXPONENT)
        # Far beyond the cap the slope must fall, or its product with the derivative of an exponential overflows.
        return uncapped * factor, fraction * factor / base / np.maximum(density / _MAX_SLOPE_DENSITY, 1)


@dataclass(frozen=True, eq=False)
class _NoiseModel:
    """The expectation of G given the cells' squared weights, and q, a and b."""

    expected_counts: np.ndarray
    scale: np.ndarray
    passed_offset: np.ndarray | float
    failed_offset: np.ndarray | float

    def compute_variance(self, probability: np.ndarray) -> np.ndarray:
        """Return the variance of P - p G in each cell."""
        unit_variance = _compute_unit_variance(probability, self.passed_offset, self.failed_offset)
        return self.expected_counts * unit_variance / self.scale


def _compute_unit_variance(probability: np.ndarray, passed_offset: Array, failed_offset: Array) -> np.ndarray:
    """Return the variance of P - p G per unit of G, for q = 1."""
    return (probability + passed_offset) * (1 - probability + failed_offset) / (1 + passed_offset + failed_offset)


class _CellSums:
    """The sums of weights of a pair in `cells`, from which the variance of P - p G is estimated."""

    def __init__(self, pair: SamplePair, cells: PoissonCells) -> None:
        self._pair = pair
        self._cells = cells
        self._window_stds = compute_window_stds(pair.pooled)
        self.passed = cells.sum_in_cells(pair.passed.sumw)
        self._pooled_sumw2 = cells.sum_in_cells(pair.pooled.sumw2)
        self._local_sumw = np.maximum(self._smooth(cells.counts), 0)
        self._local_sumw2 = self._smooth(self._pooled_sumw2)

    def estimate_positive_noise(self) -> _NoiseModel:
        """Return the noise for positive weights. Only smeared or reweighted copies give a class negative sums."""
        counts = self._cells.counts
        offset_per_deficit = _OFFSET_PER_NEGATIVE_FRACTION / counts.sum()
        passed_deficit = np.maximum(-self.passed, 0).sum()
        failed_deficit = np.maximum(self.passed - counts, 0).sum()
        return _NoiseModel(
            expected_counts=np.maximum(counts, 0),
            scale=self._local_sumw / self._local_sumw2 + 1e-30,
            passed_offset=offset_per_deficit * passed_deficit + _MIN_OFFSET,
            failed_offset=offset_per_deficit * failed_deficit + _MIN_OFFSET,
        )

    def estimate_signed_noise(self) -> _NoiseModel:
        """Return the noise for weights of either sign. The offsets are the part of each class that cancels."""
        passed_totals, pooled_totals = self._pair.passed.totals, self._pair.pooled.totals
        passed_sumw2 = self._smooth(self._cells.sum_in_cells(self._pair.passed.sumw2))
        failed_sumw2 = np.maximum(self._local_sumw2 - passed_sumw2, 0)
        failed_negative_sumw = max(pooled_totals.negative_sumw - passed_totals.negative_sumw, 0)
        failed_total_sumw2 = max(pooled_totals.sumw2 - passed_totals.sumw2, 1e-9 * pooled_totals.sumw2)

        # A local sum that is compatible with 0 is shrunk, so that its fluctuations do not count as information.
        std = self._local_std
        significance = self._local_sumw / std
        shrinkage = significance**4 / (significance**4 + _HALF_WEIGHT_SIGNIFICANCE**4)
        sumw = shrinkage * self._local_sumw + _MIN_SIGNIFICANCE * std
        passed_offset = 2 * passed_totals.negative_sumw / passed_totals.sumw2 * passed_sumw2 / sumw + _MIN_OFFSET
        failed_offset = 2 * failed_negative_sumw / failed_total_sumw2 * failed_sumw2 / sumw + _MIN_OFFSET

        pilot = self._pilot
        variance = (1 - pilot) ** 2 * passed_sumw2 + pilot**2 * failed_sumw2
        unit_variance = _compute_unit_variance(pilot, passed_offset, failed_offset)
        expected_counts = self._pooled_sumw2 * sumw / self._local_sumw2
        return _NoiseModel(expected_counts, sumw * unit_variance / variance, passed_offset, failed_offset)

    def estimate_dispersion(self, noise: _NoiseModel) -> float:
        """Return the variance of P - p G relative to `noise`, or 1 if the classes are independent, as that assumes.

        An event has the same fold in every sample, so common events correlate the fold residuals of the classes.
        """
        passed = np.array([self._cells.sum_in_cells(fold) for fold in self._pair.passed.fold_residuals])
        pooled = np.array([self._cells.sum_in_cells(fold) for fold in self._pair.pooled.fold_residuals])
        passed_noise = (1 - self._pilot) * passed
        failed_noise = self._pilot * (pooled - passed)
        products = passed_noise * failed_noise
        if abs(products.sum()) <= _MIN_CORRELATION_SIGNIFICANCE * np.linalg.norm(products.sum(axis=0)):
            return 1.0
        variance_per_sumw2 = noise.compute_variance(self._pilot) / self._pooled_sumw2
        return max(np.sum((passed_noise - failed_noise) ** 2) / np.sum(variance_per_sumw2 * pooled**2), _MIN_DISPERSION)

    @cached_property
    def _local_std(self) -> np.ndarray:
        """The standard deviation of `_local_sumw`."""
        window_lengths = 2 * np.sqrt(np.pi) * self._window_stds * np.array(self._cells.active_mask.shape)
        return np.sqrt(self._local_sumw2 / np.prod(np.maximum(window_lengths, 1)))

    @cached_property
    def _pilot(self) -> np.ndarray:
        """A smooth estimate of p, which tends to its mean where G is compatible with 0."""
        prior_sumw = 2 * self._local_std
        passed = self._smooth(self.passed) + prior_sumw * self._pair.passed_fraction
        return np.clip(passed / (self._local_sumw + prior_sumw), *_PILOT_LIMITS)

    def _smooth(self, cell_values: np.ndarray) -> np.ndarray:
        cells = self._cells
        return smooth_locally(cells.to_dense(cell_values), cells.grid, self._window_stds)[cells.active_mask]
