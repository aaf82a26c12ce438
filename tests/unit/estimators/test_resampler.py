"""Bootstrap replicas of estimators, and the uncertainties that follow from them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import UNIT_INTERVAL, draw_events, draw_sweighted_events, flat_density

import zfit_relkde as rk


def evaluate_exponential(points):
    return np.exp(-1.2 * points[:, 0])


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [rk.RelativeKDE, pytest.param(rk.ExactKDE, marks=pytest.mark.slow)])
@pytest.mark.parametrize("is_weighted", [pytest.param(False, marks=pytest.mark.slow), True])
def test_std_of_replicas_equals_uncertainty(rng, estimator_class, is_weighted):
    if is_weighted:
        events, weights = draw_sweighted_events(UNIT_INTERVAL, evaluate_exponential, flat_density, 1000, rng)
    else:
        events = draw_events(UNIT_INTERVAL, evaluate_exponential, 1000, rng)
        weights = None
    points = np.linspace(0, 1, 7)
    pdf = estimator_class(events, obs=UNIT_INTERVAL, weights=weights, bandwidth=0.2, extended=5.0)

    replicas = pdf.bootstrap(300, seed=1)
    values = np.array([replica.pdf(points) for replica in replicas])
    assert_allclose(values.std(axis=0), pdf.uncertainty(points), rtol=0.15)
    assert np.all(np.abs(values.mean(axis=0) - pdf.pdf(points)) < 0.25 * pdf.uncertainty(points))
    assert pdf.uncertainty([-1.0, 2.0]).tolist() == [0, 0]

    assert_array_equal(pdf.bootstrap(5, seed=1)[-1].pdf(points), values[4])
    assert not np.any(pdf.bootstrap(1, seed=2)[0].pdf(points).numpy() == values[0])
    assert len(replicas) == 300
    assert replicas[0].settings == pdf.settings
    assert replicas[0].get_yield() == pdf.get_yield()


@pytest.mark.slow
@pytest.mark.parametrize("estimator_class", [rk.RelativeKDE, rk.ExactKDE, rk.PolynomialPDF])
def test_uncertainty_includes_structure_too_weak_to_be_selected(rng, estimator_class):
    """A slope of 3% is not significant in 2,000 events."""
    pdf = estimator_class(rng.random(2000), obs=UNIT_INTERVAL)
    points = np.array([0.0, 0.25, 1.0])
    uncertainties = pdf.uncertainty(points)
    assert np.all((uncertainties > 0.008) & (uncertainties < 0.2))
    assert np.all(pdf.rebuild(rng.random(2000)).uncertainty(points) > 0.008)


def test_only_the_bootstrap_scheme_varies_selected_settings(rng):
    pdf = rk.PolynomialPDF(rng.beta(2, 3, 500), obs=UNIT_INTERVAL)
    degrees = {
        scheme: {pdf.resampler.resample(rng, scheme).degree for _ in range(8)} for scheme in pdf.resampler.schemes
    }
    assert degrees["fixed_settings"] == degrees["parametric"] == {pdf.degree}
    assert len(degrees["bootstrap"]) > 1


def test_histograms_have_sample_variances_only_on_request(rng):
    pdf = rk.RelativeKDE(rng.random(500), obs=UNIT_INTERVAL, bandwidth=0.01, extended=10**5)
    assert rk.to_hist(pdf, bins=5).variances() is None
    binomial_variance = 10**10 * 0.2 * 0.8 / 500
    for histogram in (rk.to_hist(pdf, bins=5, errors=True), pdf.to_binned(5).to_hist()):
        assert histogram.variances().mean() == pytest.approx(binomial_variance, rel=0.3)


def test_replicas_of_a_copy_have_its_yield(rng):
    template = rk.RelativeKDE(rng.beta(2, 3, 300), obs=UNIT_INTERVAL, approximation="flat")
    for expected_yield in (10, 20):
        pdf = template.create_extended(expected_yield)
        replicas = [pdf.bootstrap(1, seed=1)[0], pdf.resampler.resample(rng, "parametric")]
        assert [float(replica.get_yield().value()) for replica in replicas] == [expected_yield] * 2
