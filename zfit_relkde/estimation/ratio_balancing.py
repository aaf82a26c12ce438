"""A correction with which the reweighted denominator of a ratio reproduces the numerator's peaks.

Under a high peak of the ratio the denominator has few events, so a fit's prior shrinks the peak however many events the
numerator has. The ratio r is therefore multiplied by exp(beta h), where h is the logarithm of its excess over its
surroundings. The exponent beta gives h the same mean in the numerator and in the reweighted denominator.
"""

from __future__ import annotations

import numpy as np

from ..numerics.regridding import interpolate_to_shape, rebin_sums
from .sample_pair import SamplePair, compute_coarse_shape, compute_window_stds, smooth_locally

_MIN_PEAK_CONTRAST = 1.5
_EXPONENT_PRIOR_STD = 1.0
_MAX_EXPONENT = 1.0


def balance_peaks(ratios: np.ndarray, pair: SamplePair, support: np.ndarray) -> np.ndarray:
    """Return the node values `ratios`, whose mean is about 1, corrected at their peaks.

    `support` runs from 0 where the denominator has no events to 1, and weights the nodes in the comparison.
    """
    excess = np.log(np.maximum(ratios / (_MIN_PEAK_CONTRAST * _compute_baseline(ratios, pair)), 1))
    numerator, denominator = pair.numerator, pair.denominator
    target_mean, target_variance, target_noise = _compute_moments(excess, support, numerator.sumw, numerator.sumw2)
    mean, variance, noise = _compute_moments(excess, support * ratios, denominator.sumw, denominator.sumw2)
    # The derivative of `mean` in beta is the variance, which runs from `variance` to about `target_variance`.
    slope = (variance + target_variance) / 2
    exponent = (target_mean - mean) * slope / (slope**2 + (noise + target_noise) / _EXPONENT_PRIOR_STD**2 + 1e-300)
    return ratios * np.exp(np.clip(exponent, -_MAX_EXPONENT, _MAX_EXPONENT) * excess)


def _compute_baseline(ratios: np.ndarray, pair: SamplePair) -> np.ndarray:
    """Return the local mean of `ratios`, but at least 1. A smooth trend is not shrunk, and must not count as a peak."""
    window_stds = compute_window_stds(pair.denominator)
    shape = compute_coarse_shape(pair.grid, window_stds)
    coarse_ratios = rebin_sums(ratios, shape) / rebin_sums(np.ones(ratios.shape), shape)
    return interpolate_to_shape(np.maximum(smooth_locally(coarse_ratios, pair.grid, window_stds), 1), ratios.shape)


def _compute_moments(
    values: np.ndarray, factors: np.ndarray, sumw: np.ndarray, sumw2: np.ndarray
) -> tuple[float, float, float]:
    """Return the mean and the variance of `values` under the weights times `factors`, and the variance of that mean."""
    total = np.sum(factors * sumw)
    if total <= 0:
        return 0.0, 0.0, np.inf
    mean = np.sum(values * factors * sumw) / total
    squared_deviations = (values - mean) ** 2
    variance = max(np.sum(squared_deviations * factors * sumw) / total, 0.0)
    return mean, variance, np.sum(squared_deviations * factors**2 * sumw2) / total**2
