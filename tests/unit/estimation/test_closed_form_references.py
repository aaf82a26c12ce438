"""The relative KDE and its variance, called directly and compared with direct sums and closed forms."""

from dataclasses import FrozenInstanceError

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.stats import norm

from zfit_relkde.data.sample_reader import SampleReader
from zfit_relkde.estimation.exposure import Exposure, GeneratedExposure
from zfit_relkde.estimation.normalization import compute_normalized_variance
from zfit_relkde.estimation.relative_kde import RelativeConfig, estimate_relative_kde
from zfit_relkde.estimation.smoothed_ratio import FixedBandwidth
from zfit_relkde.numerics.grid import Grid
from zfit_relkde.numerics.kernels import Gaussian

REGION = UNIT_INTERVAL.region
GRID = Grid(REGION.axes, (2049,))
X = np.linspace(0, 1, 21)


def bin_events(events, weights=None):
    return SampleReader(REGION, events, weights).read_binned(GRID)


def make_gaussian_config(bandwidth):
    return RelativeConfig(FixedBandwidth(Gaussian()), (bandwidth,), None)


def test_relative_estimate_equals_direct_kernel_sum(rng):
    events = rng.beta(1, 1.5, 300)
    weights = rng.normal(1, 0.7, 300)
    estimate = estimate_relative_kde(bin_events(events, weights), Exposure(REGION), make_gaussian_config(0.15))
    kernel_sum = norm.pdf(X[:, None], events, 0.15) @ weights
    kernel_integral = norm.cdf(1, X, 0.15) - norm.cdf(0, X, 0.15)
    assert_allclose(estimate.interpolator({"x": X}), kernel_sum / kernel_integral / weights.sum(), rtol=1e-4)
    with pytest.raises(FrozenInstanceError):
        estimate.interpolator = None


def test_generated_exposure_gives_ratio_of_kernel_sums(rng):
    generated = rng.beta(1, 1.5, 20_000)
    passed = generated[rng.random(20_000) < 0.2 + 0.6 * generated]
    exposure = GeneratedExposure(REGION, bin_events(generated))
    estimate = estimate_relative_kde(bin_events(passed), exposure, make_gaussian_config(0.05))
    numerator = norm.pdf(X[:, None], passed, 0.05).sum(axis=1)
    denominator = norm.pdf(X[:, None], generated, 0.05).sum(axis=1)
    assert_allclose(estimate.interpolator({"x": X}), numerator / denominator, rtol=5e-3)


def test_delta_method_gives_the_binomial_variance():
    count = 30
    total = 100
    assert compute_normalized_variance(count, count, total, count / total, total) == pytest.approx(0.3 * 0.7 / total)
