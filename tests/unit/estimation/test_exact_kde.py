"""`ExactKDE` against direct sums, SciPy and finite differences."""

import tracemalloc

import numpy as np
import pytest
import tensorflow as tf
import zfit
from densities import ANGLE
from numpy.testing import assert_allclose
from reference import (
    DALITZ,
    DALITZ_REFERENCE_REGION,
    UNIT_INTERVAL,
    ReferenceRegion,
    compute_dalitz_limits,
    compute_relative_kde,
    compute_rms_difference,
    draw_events,
    flat_density,
)
from scipy.stats import gaussian_kde

import zfit_relkde as rk

PLANE = zfit.Space("x", -12, 12) * zfit.Space("y", -20, 20)
UNIT_SQUARE = UNIT_INTERVAL * zfit.Space("y", 0, 1)


def evaluate_peak(points):
    return 1 + 8 * np.exp(-((points[:, 0] - 0.8) ** 2) / 0.01)


@pytest.mark.slow
@pytest.mark.parametrize("is_weighted", [False, True])
def test_static_bandwidth_matches_scipy(rng, is_weighted):
    sample = rng.multivariate_normal([0.5, -1], [[1, 1.2], [1.2, 4]], 1500)
    weights = rng.uniform(0.2, 2, 1500) if is_weighted else None
    points = sample[:200] * 0.9
    scipy_kde = gaussian_kde(sample.T, weights=weights)

    pdf = rk.ExactKDE(sample, obs=PLANE, weights=weights, bandwidth="static")

    assert_allclose(pdf.pdf(points), scipy_kde(points.T), rtol=1e-5)
    assert_allclose(pdf.bandwidth, scipy_kde.covariance, rtol=1e-10)
    explicit_pdf = rk.ExactKDE(sample, obs=PLANE, weights=weights, bandwidth=scipy_kde.covariance.tolist())
    assert_allclose(explicit_pdf.pdf(points), pdf.pdf(points))
    wide_scipy_kde = gaussian_kde(sample.T, 2 * scipy_kde.factor, weights)
    assert_allclose(pdf.with_bandwidth(2).pdf(points), wide_scipy_kde(points.T), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "bandwidth"), [("epanechnikov", (0.3, 0.2)), ("gaussian", (0.15, 0.1))])
def test_matches_direct_sum_at_dalitz_boundary(rng, kernel, bandwidth):
    sample = draw_events(DALITZ, evaluate_peak, 3000, rng)
    weights = rng.normal(1, 0.4, 3000)
    points = draw_events(DALITZ, flat_density, 60, rng)
    points[:30, 1] = compute_dalitz_limits(points[:30, 0])[0] + 1e-9
    approximation = rk.FormulaPDF("1 + 8 * exp(-(x - 0.8)^2 / 0.01)", obs=DALITZ)

    pdf = rk.ExactKDE(
        sample, obs=DALITZ, weights=weights, bandwidth=bandwidth, kernel=kernel, approximation=approximation
    )

    rule = DALITZ_REFERENCE_REGION.build_rule()
    expected = compute_relative_kde(points, sample, weights, rule, bandwidth, evaluate_peak, kernel=kernel)
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.001


def test_correlated_kernel_matches_direct_sum_at_boundary(rng):
    sample = rng.beta(1, 2, (1000, 2))
    points = rng.uniform(0, 1, (40, 2)).round(1)
    covariance = np.array([[0.01, -0.007], [-0.007, 0.02]])

    pdf = rk.ExactKDE(sample, obs=UNIT_SQUARE, bandwidth=covariance)

    nodes, node_weights = ReferenceRegion([(0, 1)], (lambda _: (0, 1),), (200, 200)).build_rule()
    whitening = np.linalg.cholesky(np.linalg.inv(covariance))
    rule = (nodes @ whitening, node_weights)
    expected = compute_relative_kde(points @ whitening, sample @ whitening, np.ones(1000), rule, 1, kernel="gaussian")
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.002


def test_kernel_wraps_around_periodic_axis(rng):
    sample = rng.vonmises(3, 3, 300)
    points = np.linspace(-np.pi, np.pi, 20)

    pdf = rk.ExactKDE(sample, obs=ANGLE, bandwidth=1.5, kernel="gaussian")

    images = np.concatenate([sample + 2 * np.pi * period for period in range(-4, 5)])
    expected = np.exp(-((points[:, None] - images) ** 2) / 4.5).sum(axis=1) / (300 * np.sqrt(4.5 * np.pi))
    assert_allclose(pdf.pdf(points), expected, rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kernel", ["gaussian", pytest.param("epanechnikov", marks=pytest.mark.slow)])
def test_hessian_matches_finite_differences(rng, kernel):
    bandwidth = (zfit.Parameter("hx", 0.3), zfit.Parameter("hy", 0.4))
    space = zfit.Space(["x", "y"], lower=[-4] * 2, upper=[4] * 2)
    pdf = rk.ExactKDE(rng.normal(0, 0.3, (20, 2)), obs=space, bandwidth=bandwidth, kernel=kernel)
    x = tf.Variable(0.1, dtype=tf.float64)
    y = tf.Variable(-0.05, dtype=tf.float64)
    variables = [x, y, *bandwidth]

    def compute_gradient():
        with tf.GradientTape() as tape:
            value = pdf.pdf(tf.stack([x, y])[None], norm=False)
        return tf.stack(tape.gradient(value, variables))

    with tf.GradientTape(persistent=True) as outer_tape:
        derivatives = tf.unstack(compute_gradient())
    hessian = np.array([outer_tape.gradient(derivative, variables) for derivative in derivatives])

    step = 1e-6
    for column, variable in zip(hessian.T, variables, strict=True):
        center = float(variable.numpy())
        variable.assign(center + step)
        upper_gradient = compute_gradient()
        variable.assign(center - step)
        lower_gradient = compute_gradient()
        variable.assign(center)
        assert_allclose(column, (upper_gradient - lower_gradient) / (2 * step), rtol=1e-4, atol=1e-6)


def test_memory_does_not_grow_with_number_of_pairs(rng):
    sample = rng.uniform(0, 1, 30_000)
    pdf = rk.ExactKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.5)

    tracemalloc.start()
    pdf.pdf(sample)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert peak_bytes < 30e6  # an array of all pairs would take 7 GB


@pytest.mark.slow
def test_kernels_too_narrow_for_quasi_monte_carlo_are_refined_or_refused(rng):
    phase_space = UNIT_SQUARE * zfit.Space("c", 0, 1) * zfit.Space("d", 0, 1)
    sample = rng.random((10, 4))
    pdf = rk.ExactKDE(sample, obs=phase_space, bandwidth=0.2)
    quarters = [zfit.Space("d", lower, lower + 0.25) for lower in (0, 0.25, 0.5, 0.75)]
    assert sum(
        float(pdf.integrate(UNIT_SQUARE * zfit.Space("c", 0, 1) * quarter)[0]) for quarter in quarters
    ) == pytest.approx(1, abs=1e-3)
    with pytest.raises(ValueError, match="normalised only to about"):
        rk.ExactKDE(sample, obs=phase_space, bandwidth=0.09).pdf(sample)


@pytest.mark.parametrize(("bandwidth", "message"), [([[1, 2], [2, 1]], "positive definite"), (np.eye(3), "2 x 2")])
def test_invalid_bandwidth_matrix_is_rejected(rng, bandwidth, message):
    with pytest.raises(ValueError, match=message):
        rk.ExactKDE(rng.uniform(0, 1, (50, 2)), obs=UNIT_SQUARE, bandwidth=bandwidth)
