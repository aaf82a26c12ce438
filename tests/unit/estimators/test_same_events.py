"""`rebuild` and vertical `interpolate` smooth the ratio of two weightings of the same events."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose, assert_array_equal

import zfit_relkde as rk

LINE = rk.OneDimPhaseSpace("x", 0, 1)
POINTS = np.linspace(0.05, 0.95, 10)


def compute_wave(x):
    return 1 + 0.1 * np.cos(2 * np.pi * x)


def assert_has_ratio(varied, nominal, expected, tolerance):
    quotient = np.asarray(varied.pdf(POINTS) / nominal.pdf(POINTS)) / expected
    assert_allclose(quotient, quotient.mean(), rtol=tolerance)


@pytest.mark.parametrize(
    ("event_count", "weight_std", "noise", "tolerance"),
    [(3000, 0, 0, 0.005), (3000, 1, 0, 0.01), (100_000, 0, 0.3, 0.01)],
)
def test_rebuild_follows_weights_that_the_selected_model_lacks(rng, event_count, weight_std, noise, tolerance):
    events, weights = rng.exponential(0.5, event_count) % 1, rng.normal(1, weight_std, event_count)
    nominal = rk.RelativeKDE(events, obs=LINE, weights=weights, extended=True)
    varied_weights = weights * compute_wave(events) * rng.normal(1, noise, event_count)
    varied = nominal.rebuild(events, varied_weights)
    assert_has_ratio(varied, nominal, compute_wave(POINTS), tolerance)
    assert float(varied.get_yield().value()) == pytest.approx(varied_weights.sum())


@pytest.mark.slow
def test_rebuilt_estimate_keeps_its_ratio(rng, tmp_path):
    events = rng.random(20_000)
    nominal = rk.RelativeKDE(events, obs=LINE)
    varied = nominal.rebuild(events, compute_wave(events))
    rk.save(varied, tmp_path / "varied.rkde")
    loaded = rk.load(tmp_path / "varied.rkde")
    replicas = [loaded.resampler.resample(rng, scheme) for scheme in ("bootstrap", "fixed_settings", "parametric")]
    for estimate in (loaded, loaded.with_bandwidth(1.5), *replicas):
        assert_has_ratio(estimate, nominal, compute_wave(POINTS), 0.04)
    assert_has_ratio(loaded.rebuild(events), nominal, 1, 0.003)


def test_only_noisy_weights_refit_the_approximation(rng):
    """A refit can jump by more than a small variation, whereas bootstrap weights must move it."""
    events = rng.beta(2, 5, 2000)
    nominal = rk.RelativeKDE(events, obs=LINE)
    assert_array_equal(nominal.rebuild(events, compute_wave(events)).state.fit, nominal.state.fit)
    assert not np.allclose(nominal.rebuild(events, rng.poisson(1, 2000)).state.fit, nominal.state.fit, rtol=0.01)


@pytest.mark.parametrize("event_count", [300, 3000])
def test_vertical_interpolation_follows_the_weights(rng, event_count):
    events = rng.beta(1, 1.5, event_count)
    weights = {key: compute_wave(events) ** key for key in (-1, 0, 1)}
    templates = {key: rk.RelativeKDE(events, obs=LINE, weights=weights[key], extended=True) for key in weights}
    for key in weights:
        interpolated = rk.interpolate(key, templates, method="vertical")
        assert_has_ratio(interpolated, templates[0], compute_wave(POINTS) ** key, 0.015)
        assert float(interpolated.get_yield().value()) == pytest.approx(weights[key].sum())


def test_vertical_interpolation_keeps_other_samples_and_chosen_smoothings(rng):
    events = rng.beta(2, 2, 1000)
    nominal = rk.RelativeKDE(events, obs=LINE)
    others = [
        rk.RelativeKDE(rng.beta(2, 2.2, 1000), obs=LINE),
        rk.RelativeKDE(events, obs=LINE, weights=rng.poisson(1, 1000)),
        rk.RelativeKDE(events, obs=LINE, weights=compute_wave(events), bandwidth=0.4),
        nominal.with_bandwidth(3),
    ]
    for other in others:
        assert_has_ratio(rk.interpolate(1, {0: nominal, 1: other}, method="vertical"), other, 1, 1e-4)


def test_pdfs_of_the_same_events_as_systematics_get_the_smoothed_ratio(rng):
    events = rng.beta(1, 1.5, 500)
    reweighted = rk.RelativeKDE(events, obs=LINE, weights=1.1 * compute_wave(events))
    template = rk.RelativeKDE(events, obs=LINE, systematics={zfit.Parameter("theta", 1): (1, reweighted)})
    assert_has_ratio(template, rk.RelativeKDE(events, obs=LINE), compute_wave(POINTS), 0.015)
    assert float(template.expected_yield.value()) == pytest.approx(1.1 * compute_wave(events).sum())
