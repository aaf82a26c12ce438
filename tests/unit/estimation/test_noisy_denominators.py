"""Efficiencies and ratios whose denominator is signed, small, empty in places, or shared with the numerator."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.special import ndtr

import zfit_relkde as rk

X = np.linspace(0, 1, 401)
SETTINGS = [{}, {"degree": 1}, {"bandwidth": 0.02}, {"bandwidth": 0.15}]


def add_background(signal, background, rng):
    """Return both samples, and their sWeights from a Gaussian peak on a flat background."""
    mass = np.r_[rng.normal(0, 1, len(signal)), rng.uniform(-6, 6, len(background))]
    scores = np.stack([np.exp(-(mass**2) / 2) / np.sqrt(2 * np.pi), np.full(len(mass), 1 / 12)])
    scores /= np.array([len(signal), len(background)]) @ scores
    return np.r_[signal, background], np.linalg.solve(scores @ scores.T, scores)[0]


def build_tag_and_probe(rng, **options):
    """Return an efficiency of 0.95 - 0.3 x from a sample without signal above 0.7, that sample, and its passed mask."""
    signal = 0.7 * rng.beta(2, 3, 20_000)
    x, weights = add_background(signal, rng.random(20_000), rng)
    is_passed = rng.random(len(x)) < np.r_[0.95 - 0.3 * signal, np.full(20_000, 0.2)]
    efficiency = rk.Efficiency(
        x[is_passed], x, obs=UNIT_INTERVAL, weights=weights[is_passed], generated_weights=weights, **options
    )
    return efficiency, x, weights, is_passed


@pytest.mark.parametrize("options", SETTINGS)
def test_sweighted_efficiency_is_a_probability_with_the_right_mean(rng, options):
    efficiency, x, weights, is_passed = build_tag_and_probe(rng, **options)
    values = efficiency(X)
    assert np.all((values > 0) & (values <= 1))
    assert np.average(efficiency(x), weights=weights) == pytest.approx(np.average(is_passed, weights=weights), abs=2e-3)
    assert_allclose(efficiency([0.2, 0.4]), [0.89, 0.83], atol=0.05)
    assert np.all(values[X > 0.75] > 0.4)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"degree": 1}, {"bandwidth": 0.05}])
@pytest.mark.parametrize("is_signed", [False, True])
def test_band_grows_where_the_denominator_has_no_signal(rng, is_signed, options):
    if is_signed:
        efficiency, *_ = build_tag_and_probe(rng, **options)
    else:
        generated = rng.uniform(0, 0.6, 20_000)
        passed = generated[rng.random(20_000) < 0.95 - 0.3 * generated]
        efficiency = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, **options)
    filled, empty = efficiency.uncertainty([0.3, 0.9])
    assert empty > 4 * filled


@pytest.mark.parametrize("options", SETTINGS)
def test_mean_is_preserved_if_the_efficiency_is_capped_at_one(rng, options):
    generated = rng.random(20_000)
    is_passed = rng.random(20_000) < 0.3 + 2 * generated
    efficiency = rk.Efficiency(generated[is_passed], generated, obs=UNIT_INTERVAL, **options)
    assert efficiency(X).max() <= 1
    assert efficiency(generated).mean() == pytest.approx(is_passed.mean(), abs=1e-4)


@pytest.mark.parametrize(
    ("compute_truth", "max_rms_error"),
    [
        (lambda x: 0.995 * ndtr((x - 0.3) / 0.02), 0.008),
        (lambda x: 0.005 + 0.02 * x, 0.002),
        (lambda x: 0.9 - 0.8 * np.exp(-(((x - 0.6) / 0.01) ** 2)), 0.01),
    ],
    ids=["turn-on", "percent rate", "narrow gap"],
)
def test_default_efficiency_follows_the_truth(rng, compute_truth, max_rms_error):
    generated = rng.random(40_000)
    passed = generated[rng.random(40_000) < compute_truth(generated)]
    errors = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL)(X) - compute_truth(X)
    assert np.sqrt(np.mean(errors**2)) < max_rms_error


@pytest.mark.parametrize("copies", ["smeared", "reweighted", "weighted", "independent"])
def test_default_efficiency_accepts_passed_events_that_are_no_exact_subset(rng, copies):
    generated = rng.random(30_000)
    source = rng.random(30_000) if copies == "independent" else generated
    is_passed = rng.random(30_000) < 0.95 - 0.5 * source
    passed, weights = source[is_passed], rng.exponential(1, 30_000)
    options = {
        "smeared": {"independent": False},
        "reweighted": {"weights": rng.normal(1, 0.1, len(passed))},
        "weighted": {"weights": weights[is_passed], "generated_weights": weights},
        "independent": {},
    }[copies]
    if copies == "smeared":
        passed = 1 - np.abs(1 - np.abs(passed + rng.normal(0, 0.005, len(passed))))
    efficiency = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL, **options)
    assert_allclose(efficiency(X[20:-20]), 0.95 - 0.5 * X[20:-20], atol=0.03)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.05}])
def test_ratio_over_an_sweighted_sample_reproduces_the_mean(rng, options):
    x, weights = add_background(rng.beta(2, 6, 20_000), rng.random(20_000), rng)
    target = rng.beta(2.5, 6, 30_000)
    ratio = rk.Ratio(target, x, obs=UNIT_INTERVAL, denominator_weights=weights, **options)
    assert np.average(x, weights=weights * ratio(x)) == pytest.approx(target.mean(), abs=0.008)
    assert ratio(X).max() < 6


@pytest.mark.parametrize("denominator_count", [500, 2000])
def test_default_ratio_over_a_small_sample_keeps_a_narrow_peak(rng, denominator_count):
    denominator = rng.random(denominator_count)
    numerator = np.r_[rng.normal(0.5, 0.005, 2000), rng.random(8000)]
    weights = rk.Ratio(numerator, denominator, obs=UNIT_INTERVAL)(denominator)
    peak_fraction = np.average(np.abs(denominator - 0.5) < 0.015, weights=weights)
    assert peak_fraction == pytest.approx(np.mean(np.abs(numerator - 0.5) < 0.015), abs=0.025)


def test_ratio_of_two_weightings_has_less_noise_than_either_sample(rng):
    events = rng.random(3000)
    ratio = rk.Ratio(events, events, obs=UNIT_INTERVAL, weights=1 + 0.1 * np.sin(2 * np.pi * events))
    assert_allclose(ratio(X[20:-20]), 1 + 0.1 * np.sin(2 * np.pi * X[20:-20]), atol=0.03)


@pytest.mark.parametrize("options", [{}, {"bandwidth": 0.3}])
def test_signed_efficiency_does_not_vanish_far_beyond_the_sample(rng, options):
    x = rng.random(5000)
    weights = rng.normal(1, 1.5, 5000)
    is_passed = rng.random(5000) < 0.5
    space = rk.OneDimPhaseSpace("x", -50, 50)
    efficiency = rk.Efficiency(
        x[is_passed], x, obs=space, weights=weights[is_passed], generated_weights=weights, **options
    )
    assert_allclose(efficiency([-40, 0.5, 40]), 0.5, atol=0.15)


@pytest.mark.slow
@pytest.mark.parametrize("background_count", [0, 5000])
def test_default_efficiency_does_not_follow_its_trend_beyond_the_sample(rng, background_count):
    x, weights = rng.random(5000), np.ones(5000)
    probabilities = np.r_[0.2 + 0.6 * x, np.full(background_count, 0.1)]
    if background_count:
        x, weights = add_background(x, rng.uniform(-50, 50, background_count), rng)
    is_passed = rng.random(len(x)) < probabilities
    space = rk.OneDimPhaseSpace("x", -50, 50)
    efficiency = rk.Efficiency(x[is_passed], x, obs=space, weights=weights[is_passed], generated_weights=weights)
    distances = np.geomspace(0.01, 48, 40)
    assert_allclose(efficiency(np.r_[-distances, 1 + distances]), 0.5, atol=0.38)
    inside, *outside = efficiency.uncertainty([0.5, -0.5, 1.5, 30])
    assert min(outside) > 4 * inside


@pytest.mark.slow
def test_default_efficiency_finds_an_oblique_threshold(rng):
    def compute_truth(points):
        return 0.9 * ndtr((points[:, 0] - 0.04 * points[:, 1] + 0.2) / 0.03)

    generated = rng.uniform([0, 10], [1, 20], (30_000, 2))
    passed = generated[rng.random(30_000) < compute_truth(generated)]
    efficiency = rk.Efficiency(passed, generated, obs=UNIT_INTERVAL * rk.OneDimPhaseSpace("y", 10, 20))
    oblique = efficiency.settings["approximation"].linear_coordinates[-1]
    threshold_points = np.array([[0.2, 0.6], [0, 1]])  # in unit coordinates
    assert_allclose(np.interp(oblique(threshold_points), [0, 1], oblique.limits), -0.2, atol=0.05)
    assert np.ptp(oblique(threshold_points)) < 0.02
    assert (
        np.sqrt(np.mean((efficiency(generated) - compute_truth(generated)) ** 2)) < 0.012
    )  # the axes alone give 0.016


@pytest.mark.slow
def test_tiny_signed_samples_have_finite_bands():
    x, weights = np.array([0.1, 0.3, 0.35, 0.6, 0.8]), np.array([1, 1, -0.3, 1, 1])
    efficiency = rk.Efficiency(x[:3], x, obs=UNIT_INTERVAL, weights=weights[:3], generated_weights=weights)
    ratio = rk.Ratio(x + 0.05, x[:3], obs=UNIT_INTERVAL, denominator_weights=weights[:3])
    for estimate in (efficiency, ratio):
        relative_errors = estimate.uncertainty(X) / estimate(X)
        assert np.all(np.isfinite(relative_errors))
        assert np.median(relative_errors) > 0.1
