"""`AdaptiveKDE` against a direct sum, and its options."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import (
    DALITZ,
    DALITZ_REFERENCE_REGION,
    UNIT_INTERVAL,
    ReferenceRegion,
    compute_kernel_sum,
    compute_rms_difference,
    draw_events,
    flat_density,
)

import zfit_relkde as rk

UNIT_SQUARE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
UNIT_POINTS = np.linspace(0, 1, 201)[:, None]


def evaluate_peak(points):
    return 1 + 8 * np.exp(-((points[:, 0] - 0.8) ** 2) / 0.01)


def compute_adaptive_kde(points, sample, weights, rule, get_bandwidths):
    """Return the direct sum, with the bandwidth at each event in the numerator and at each point in the denominator."""
    event_bandwidths = get_bandwidths(sample)
    numerator = compute_kernel_sum(points, sample, weights / event_bandwidths.prod(axis=1), event_bandwidths)
    denominator = [
        compute_kernel_sum(point[None], *rule, bandwidth)[0] / bandwidth.prod()
        for point, bandwidth in zip(points, get_bandwidths(points), strict=True)
    ]
    return numerator / denominator


@pytest.mark.parametrize(
    ("phase_space", "rule", "bandwidth"),
    [
        (UNIT_INTERVAL, ReferenceRegion([(0, 1)]).build_rule(), 0.1),
        (DALITZ, DALITZ_REFERENCE_REGION.build_rule(nodes=(400, 200)), 0.3),
    ],
)
def test_matches_direct_sum_with_square_root_law(rng, phase_space, rule, bandwidth):
    sample = draw_events(phase_space, evaluate_peak, 3000, rng)
    weights = rng.normal(1, 0.5, 3000)
    points = draw_events(phase_space, flat_density, 100, rng)

    pdf = rk.AdaptiveKDE(sample, obs=phase_space, weights=weights, bandwidth=bandwidth)

    expected = compute_adaptive_kde(points, sample, weights, rule, pdf.local_bandwidth)
    assert compute_rms_difference(pdf.pdf(points), expected) < 0.01
    pilot = rk.RelativeKDE(sample, obs=phase_space, weights=weights, bandwidth=bandwidth)
    relative_density = pilot.pdf(points).numpy() * phase_space.volume
    expected_bandwidths = bandwidth * np.clip(relative_density**-0.5, 1 / 3, 3)
    assert_allclose(pdf.local_bandwidth(points)[:, 0], expected_bandwidths, rtol=0.01)


def test_pilot_sensitivity_and_iterations_set_local_bandwidth(rng):
    sample = draw_events(UNIT_INTERVAL, evaluate_peak, 3000, rng)

    def build_pdf(**options):
        return rk.AdaptiveKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.1, **options)

    linear_pilot_pdf = build_pdf(pilot=rk.FormulaPDF("x", obs=UNIT_INTERVAL), sensitivity=1)
    assert_allclose(linear_pilot_pdf.local_bandwidth([0.05, 0.25, 0.9])[:, 0], [0.3, 0.2, 0.1 / 1.8], rtol=1e-3)
    assert_allclose(build_pdf(iterations=2).pdf(UNIT_POINTS), build_pdf(pilot=build_pdf()).pdf(UNIT_POINTS), rtol=1e-3)
    fixed_bandwidth_pdf = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.1)
    assert_allclose(build_pdf(sensitivity=0).pdf(UNIT_POINTS), fixed_bandwidth_pdf.pdf(UNIT_POINTS))


def test_error_on_peak_is_below_that_of_best_fixed_bandwidth():
    def evaluate_density(points):
        return 1 + 4 * np.exp(-(points[:, 0] ** 2) / 0.02)

    phase_space = rk.OneDimPhaseSpace("x", -1, 1)
    points = 2 * UNIT_POINTS - 1
    samples = [draw_events(phase_space, evaluate_density, 10_000, np.random.default_rng(seed)) for seed in range(8)]

    def compute_mean_squared_error(estimator, **options):
        pdfs = (estimator(sample, obs=phase_space, **options) for sample in samples)
        return np.mean([compute_rms_difference(pdf.pdf(points), evaluate_density(points)) ** 2 for pdf in pdfs])

    bandwidths = np.geomspace(0.025, 0.1, 9)
    min_fixed_error = min(compute_mean_squared_error(rk.RelativeKDE, bandwidth=bandwidth) for bandwidth in bandwidths)
    assert compute_mean_squared_error(rk.AdaptiveKDE, approximation="flat") < 0.9 * min_fixed_error


@pytest.mark.parametrize(
    ("options", "message"), [({"sensitivity": -1}, "from 0 to 1"), ({"iterations": 0}, "from 1 to")]
)
def test_invalid_options_are_rejected(rng, options, message):
    with pytest.raises(ValueError, match=message):
        rk.AdaptiveKDE(rng.uniform(0, 1, (50, 2)), obs=UNIT_SQUARE, **options)
