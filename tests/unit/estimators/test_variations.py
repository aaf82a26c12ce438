"""`with_bandwidth` and `variations`: other estimates from the same sample."""

import functools

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose, assert_array_equal
from reference import DALITZ, UNIT_INTERVAL, draw_events, flat_density

import zfit_relkde as rk


def compute_roughness(values):
    return np.abs(np.diff(values, 2)).sum()


@pytest.mark.parametrize(
    "estimator_class",
    [
        rk.RelativeKDE,
        pytest.param(rk.AdaptiveKDE, marks=pytest.mark.slow),
        pytest.param(rk.ExactKDE, marks=pytest.mark.slow),
    ],
)
def test_with_bandwidth_equals_estimate_with_scaled_bandwidth(rng, estimator_class):
    events = draw_events(DALITZ, lambda points: np.exp(-1.2 * points[:, 0]), 1000, rng)
    points = draw_events(DALITZ, flat_density, 20, rng)
    expected = estimator_class(events, obs=DALITZ, bandwidth=(0.6, 0.45)).pdf(points)

    fixed = estimator_class(events, obs=DALITZ, bandwidth=0.3).with_bandwidth(scale=(2, 1.5))
    assert_allclose(fixed.pdf(points), expected, rtol=0.01)

    width = zfit.Parameter("width", 0.3)
    floating = estimator_class(events, obs=DALITZ, bandwidth=(width, 0.3)).with_bandwidth({"x": 2, "y": 1.5})
    assert floating.get_params() == {width}
    assert_allclose(floating.pdf(points), expected, rtol=0.01)
    with pytest.raises(ValueError, match="positive"):
        floating.with_bandwidth(0)


def test_wider_gem_kernels_reduce_noise(rng):
    events = rng.uniform(0, 1, 2000)
    points = np.linspace(0.1, 0.9, 200)
    pdf = rk.GEM(events, obs=UNIT_INTERVAL)
    wider_values = pdf.with_bandwidth(4).pdf(points)
    assert_array_equal(wider_values, rk.GEM(events, obs=UNIT_INTERVAL, scale=4).pdf(points))
    assert np.std(wider_values) < 0.75 * np.std(pdf.pdf(points))


def test_with_bandwidth_smooths_fitted_approximation_like_plain_kernel(rng):
    events = rng.normal(0.5, 0.1, 1000)
    points = np.linspace(0, 1, 501)
    pdf = rk.RelativeKDE(events, obs=UNIT_INTERVAL)
    nominal = pdf.pdf(points).numpy()
    wider = pdf.with_bandwidth(2).pdf(points).numpy()
    narrower = pdf.with_bandwidth(0.4).pdf(points).numpy()

    # Doubling the rule-of-thumb kernel, whose standard deviation is std * N^(-1/5), adds three times its variance.
    kernel_variance = events.var() * 1000**-0.4
    added_variance = np.cov(points, aweights=wider) - np.cov(points, aweights=nominal)
    assert added_variance == pytest.approx(3 * kernel_variance, rel=0.15)
    assert compute_roughness(narrower) > 2 * compute_roughness(nominal)
    assert_allclose(pdf.with_bandwidth(1).pdf(points), nominal, rtol=1e-3, atol=1e-6)
    assert_allclose(pdf.with_bandwidth(2).rebuild(events).pdf(points), wider, rtol=1e-3, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator_class",
    [
        rk.RelativeKDE,
        rk.AdaptiveKDE,
        rk.ExactKDE,
        rk.GEM,
        rk.NearestNeighbourPDF,
        rk.PolynomialPDF,
        pytest.param(rk.GaussianMixturePDF, marks=pytest.mark.slow),
        pytest.param(rk.ClassifierPDF, marks=pytest.mark.slow),
        pytest.param(functools.partial(rk.NeuralPDF, layers=[3]), marks=pytest.mark.slow),
    ],
)
def test_variations_differ_moderately_from_nominal_estimate(rng, estimator_class):
    pdf = estimator_class(rng.beta(2, 3, 1000), obs=UNIT_INTERVAL)
    points = np.linspace(0.1, 0.8, 30)
    variations = pdf.variations()
    assert {"smoother", "rougher"} <= set(variations)
    assert ("choice 1" in variations) == ("chosen automatically" in pdf.describe())
    deviations = {name: np.std(variation.pdf(points) / pdf.pdf(points)) for name, variation in variations.items()}
    assert 1e-3 < deviations["rougher"] <= max(deviations.values()) < 0.3
