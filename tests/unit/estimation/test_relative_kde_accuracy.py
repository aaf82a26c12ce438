"""`RelativeKDE` against the unbinned formula, and with special axes and approximations."""

import numpy as np
import pytest
import zfit
from densities import ANGLE, SCENARIOS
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

import zfit_relkde as rk

RESONANCE_FORMULA = "1 + 5 / (1 + ((x - 0.8) / 0.004)^2)"


def evaluate_resonance(points):
    return 1 + 5 / (1 + ((points[:, 0] - 0.8) / 0.004) ** 2)


@pytest.mark.parametrize(("kernel", "bandwidth"), [("epanechnikov", 0.08), ("gaussian", 0.03)])
@pytest.mark.parametrize("has_approximation", [False, True])
def test_matches_direct_sum_in_one_dimension(rng, kernel, bandwidth, has_approximation):
    sample = draw_events(
        UNIT_INTERVAL, lambda points: evaluate_resonance(points) * np.exp(-2 * points[:, 0]), 2000, rng
    )
    weights = rng.normal(1, 0.8, 2000)
    points = np.linspace(0, 1, 401)[:, None]
    approximation = rk.FormulaPDF(RESONANCE_FORMULA, obs=UNIT_INTERVAL) if has_approximation else None

    pdf = rk.RelativeKDE(
        sample, obs=UNIT_INTERVAL, weights=weights, bandwidth=bandwidth, kernel=kernel, approximation=approximation
    )

    rule = ReferenceRegion([(0, 1)]).build_rule()
    evaluate_approximation = evaluate_resonance if has_approximation else flat_density
    expected = compute_relative_kde(points, sample, weights, rule, bandwidth, evaluate_approximation, kernel=kernel)
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.001


@pytest.mark.slow
@pytest.mark.parametrize("has_approximation", [False, True])
@pytest.mark.parametrize("location", ["interior", "boundary"])
def test_matches_direct_sum_on_dalitz_plot(rng, has_approximation, location):
    sample = draw_events(DALITZ, lambda points: evaluate_resonance(points) * np.exp(-points[:, 1]), 5000, rng)
    weights = rng.normal(1, 0.6, 5000)
    points = draw_events(DALITZ, flat_density, 100, rng)
    if location == "boundary":
        lower, upper = compute_dalitz_limits(points[:, 0])
        points[:, 1] = np.where(np.arange(100) % 2, lower + 1e-9, upper - 1e-9)
    bandwidth = (0.3, 0.2)
    approximation = rk.FormulaPDF(RESONANCE_FORMULA, obs=DALITZ) if has_approximation else None

    pdf = rk.RelativeKDE(sample, obs=DALITZ, weights=weights, bandwidth=bandwidth, approximation=approximation)

    rule = DALITZ_REFERENCE_REGION.build_rule(nodes=(2000, 100))
    evaluate_approximation = evaluate_resonance if has_approximation else flat_density
    expected = compute_relative_kde(points, sample, weights, rule, bandwidth, evaluate_approximation)
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.005


@pytest.mark.slow
@pytest.mark.parametrize("location", ["interior", "boundary"])
def test_matches_direct_sum_in_three_dimensions(rng, location):
    def evaluate_density(points):
        x, y, phi = points.T
        return (1 - 0.7 * x**2) * (2 + np.cos(phi + y))

    phase_space = rk.OneDimPhaseSpace("x", -1, 1) * zfit.Space("y", -1, 1) * ANGLE
    sample = draw_events(phase_space, evaluate_density, 20_000, rng)
    points = draw_events(phase_space, flat_density, 60, rng)
    if location == "boundary":
        points[:40, 0] = 1
        points[20:, 1] = -1
        points[::3, 2] = np.pi
    bandwidth = (0.4, 0.4, 1.2)

    pdf = rk.RelativeKDE(sample, obs=phase_space, bandwidth=bandwidth)

    rule = ReferenceRegion([(-1, 1)], (lambda _: (-1, 1), lambda _: (-np.pi, np.pi)), (60, 60, 80)).build_rule()
    expected = compute_relative_kde(points, sample, np.ones(len(sample)), rule, bandwidth, periods={2: 2 * np.pi})
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.005


@pytest.mark.slow
def test_matches_direct_sum_in_five_dimensions(rng):
    scenario = SCENARIOS["5d"]
    sample = draw_events(scenario.phase_space, scenario.true_density, 200_000, rng)
    points = draw_events(scenario.phase_space, flat_density, 25, rng)
    bandwidth = scenario.lengths / 3

    pdf = rk.RelativeKDE(sample, obs=scenario.phase_space, bandwidth=bandwidth)

    rule = scenario.reference_region.build_rule(nodes=(20, 10, 20, 20, 20))
    expected = compute_relative_kde(points, sample, np.ones(len(sample)), rule, bandwidth, periods={4: 2 * np.pi})
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.01


def test_error_falls_quadratically_with_grid_spacing(rng):
    sample = rng.beta(2, 4, (500, 1))
    points = rng.uniform(0, 1, (300, 1))
    rule = ReferenceRegion([(0, 1)]).build_rule()
    expected = compute_relative_kde(points, sample, np.ones(500), rule, 0.05, kernel="gaussian")

    errors = []
    for cell_count in (50, 200, 800):
        pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.05, kernel="gaussian", bins=cell_count + 1)
        errors.append(compute_rms_difference(pdf.pdf(points), expected))

    assert np.all(np.divide(errors[:-1], errors[1:]) > 10)


@pytest.mark.parametrize("transform", ["log", (np.log, np.exp), (lambda x: -np.log(x), lambda t: np.exp(-t))])
def test_transformed_axis_gives_estimate_in_transformed_variable(rng, transform):
    log_sample = rng.normal(1, 1, 3000)
    log_points = np.linspace(-1, 3.9, 50)
    log_pdf = rk.RelativeKDE(log_sample, obs=zfit.Space("t", -1, 4), bandwidth=0.5)

    phase_space = rk.OneDimPhaseSpace("x", np.exp(-1), np.exp(4), transform=transform)
    pdf = rk.RelativeKDE(np.exp(log_sample), obs=phase_space, bandwidth=0.5)

    points = np.exp(log_points)
    assert_allclose(pdf.pdf(points), log_pdf.pdf(log_points) / points, rtol=1e-5)


def test_floating_parameters_reproduce_fixed_estimate(rng):
    sample = draw_events(DALITZ, evaluate_resonance, 2000, rng)
    points = draw_events(DALITZ, flat_density, 100, rng)

    def build_pdf(width, slope):
        approximation = rk.FormulaPDF("exp(-k*y)", obs=DALITZ, params={"k": slope})
        return rk.RelativeKDE(sample, obs=DALITZ, bandwidth=(width, 0.3), approximation=approximation, bins=90)

    width = zfit.Parameter("width", 0.5)
    slope = zfit.Parameter("slope", 2.0)
    floating_pdf = build_pdf(width, slope)

    assert floating_pdf.get_params() == {width, slope}
    expected = build_pdf(0.9, 1.0).pdf(points)
    assert_allclose(floating_pdf.pdf(points, params={width: 0.9, slope: 1.0}), expected, rtol=1e-8)


def test_kernel_wider_than_period_wraps_around(rng):
    sample = rng.vonmises(1, 3, 500)
    points = np.linspace(-np.pi, np.pi, 20)

    pdf = rk.RelativeKDE(sample, obs=ANGLE, bandwidth=2.0, kernel="gaussian")

    images = np.concatenate([sample + 2 * np.pi * period for period in range(-4, 5)])
    expected = np.exp(-((points[:, None] - images) ** 2) / 8).sum(axis=1) / (500 * np.sqrt(8 * np.pi))
    assert_allclose(pdf.pdf(points), expected, rtol=1e-5)


def test_events_count_where_approximation_vanishes(rng):
    narrow_peak = zfit.pdf.Gauss(0.1, 0.005, obs=UNIT_INTERVAL.space)
    sample = rng.uniform(0, 1, 20_000)
    points = np.linspace(0.3, 1, 30)

    plain_pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.05, approximation=None)
    relative_pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.05, approximation=narrow_peak)

    assert compute_rms_difference(relative_pdf.pdf(points), plain_pdf.pdf(points).numpy()) < 1e-3
    assert relative_pdf.integrate((0.3, 1)).numpy() == pytest.approx([0.7], abs=0.08)


def test_nested_approximations_stay_finite_next_to_empty_interval(rng):
    sample = rng.uniform(0, 0.3, 3000)
    pdf = None
    for bandwidth in (0.02, 0.1, 0.01, 0.05, 0.02, 0.03):
        pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=bandwidth, approximation=pdf)

    values = pdf.pdf(np.linspace(0, 1, 501)).numpy()

    assert np.all((values > 0) & (values < 6))
    assert values[200:].max() < 1e-4


@pytest.mark.slow
def test_approximation_on_different_grid_is_integrated_like_generic_pdf(rng):
    phase_space = rk.CombinedPhaseSpace(ANGLE, DALITZ)
    sample = draw_events(phase_space, lambda points: points[:, 1] * (2 + np.cos(points[:, 0])), 3000, rng)
    gridded_pdf = rk.RelativeKDE(sample, obs=phase_space, bandwidth=(1.5, 0.5, 0.4), bins=(19, 23, 17))
    # A zfit sum hides the grid, so that the same function is integrated point by point.
    generic_pdf = zfit.pdf.SumPDF([gridded_pdf, gridded_pdf.copy()], 0.5)
    options = {"obs": phase_space, "bandwidth": (2.5, 0.9, 0.7), "bins": (12, 14, 13)}

    actual = rk.RelativeKDE(sample, approximation=gridded_pdf, **options).pdf(sample)
    expected = rk.RelativeKDE(sample, approximation=generic_pdf, **options).pdf(sample)

    assert_allclose(actual, expected, rtol=1e-3)
