"""Models stay normalized at any overall scale, and at any parameter values that a fit reaches."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk

POINTS = ((np.arange(1000) + 0.5) / 1000)[::99]


def fit_model(model, data, **minimizer_options):
    return zfit.minimize.Minuit(**minimizer_options).minimize(zfit.loss.UnbinnedNLL(model, data))


def create_unit_efficiency(phase_space):
    return rk.Efficiency.from_density(rk.UniformPDF(obs=phase_space))


def compute_results_at_scale(scale, sample):
    """Return the values of many objects that are built on a model with the prefactor `scale`, concatenated."""
    slope = zfit.Parameter("k", 1.0, -5, 5)
    model = rk.FormulaPDF(f"{scale} * exp(k * x)", obs=UNIT_INTERVAL, params=[slope])
    kde = rk.RelativeKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.2, approximation=model)
    pdfs_1d = [
        model,
        kde,
        rk.RelativeKDE(sample, obs=UNIT_INTERVAL, approximation=model),
        model.morph(shift=0.1),
        rk.ExactKDE(sample, obs=UNIT_INTERVAL, bandwidth=0.2, approximation=model),
        rk.GridPDF.from_pdf(model),
    ]
    q_interval = rk.OneDimPhaseSpace("q", 0, 1)
    pdfs_2d = [
        rk.FactorisedPDF([model, rk.FormulaPDF(f"{scale} * q", obs=q_interval)]),
        create_unit_efficiency(UNIT_INTERVAL * q_interval).apply(model, given="q"),
    ]
    results = [
        *(pdf.pdf(POINTS) for pdf in pdfs_1d),
        *(pdf.pdf(np.c_[POINTS, POINTS]) for pdf in pdfs_2d),
        kde.uncertainty(POINTS),
        rk.Efficiency(sample, model, obs=UNIT_INTERVAL, n_generated=9000)(POINTS),
        rk.Efficiency(sample, obs=UNIT_INTERVAL, bandwidth=0.2, approximation=model)(POINTS),
    ]
    zfit.settings.set_seed(0)
    loss = zfit.loss.UnbinnedNLL(model, model.sample(500))
    gradient = np.ravel(loss.gradient([slope], numgrad=False))
    hessian = np.ravel(loss.hessian([slope], numgrad=False))
    return np.concatenate([*results, gradient, hessian])


@pytest.mark.slow
@pytest.mark.parametrize("scale", ["1e-260", "1e260"])
def test_results_do_not_depend_on_the_scale_of_a_model(rng, scale):
    sample = rng.random(2000)
    assert_allclose(compute_results_at_scale(scale, sample), compute_results_at_scale("1", sample), rtol=1e-6)


def test_exponential_near_underflow_is_normalized():
    pdf = rk.FormulaPDF("exp(-0.3 * m)", obs=rk.OneDimPhaseSpace("m", 2004.5, 2020))
    assert_allclose(pdf.pdf([2005.0, 2019.0]), 0.3 * np.exp([-0.15, -4.35]) / -np.expm1(-4.65), rtol=1e-9)


@pytest.mark.parametrize("lower", [2340, 5280])
def test_exponential_that_underflows_raises(lower):
    with pytest.raises(ValueError, match=r"too small for float64.*exp\(-a \* \(x - x0\)\)"):
        rk.FormulaPDF("exp(-0.3 * m)", obs=rk.OneDimPhaseSpace("m", lower, lower + 60))


@pytest.mark.slow
def test_restricted_zfit_exponential_far_from_zero_gives_the_same_fit(rng):
    interval = rk.OneDimPhaseSpace("m", 5250, 5310)
    slope = zfit.Parameter("slope", -0.001, -1, 0)
    zfit_pdf = zfit.pdf.Exponential(slope, obs=interval.space)
    data = interval.data(5250 + rng.exponential(5, 5000))
    restricted_slope = fit_model(rk.restrict(zfit_pdf, interval), data).params[slope]["value"]
    assert restricted_slope == pytest.approx(fit_model(zfit_pdf, data).params[slope]["value"], abs=1e-4)


def test_underflow_at_a_parameter_value_raises_eagerly_and_gives_nan_in_a_graph():
    slope = zfit.Parameter("slope", -0.01)
    pdf = rk.FormulaPDF("exp(slope * m)", obs=rk.OneDimPhaseSpace("m", 5250, 5310), params=[slope])
    loss = zfit.loss.UnbinnedNLL(pdf, pdf.sample(10))
    assert np.isfinite(loss.value())

    slope.set_value(-0.2)
    with pytest.raises(ValueError, match=r"At \{'slope': -0.2\}.*too small"):
        pdf.pdf([5260.0])
    assert np.isnan(tf.function(lambda: pdf.pdf([5260.0]), autograph=False)())


@pytest.mark.slow
@pytest.mark.parametrize("conditional_obs", [(), ("q",)])
def test_fit_converges_to_a_peak_far_narrower_than_its_initial_width(rng, conditional_obs):
    mean = zfit.Parameter("mean", 0.6)
    width = zfit.Parameter("width", 0.02, 1e-4, 0.1)
    phase_space = UNIT_INTERVAL * rk.OneDimPhaseSpace("q", 1, 6)
    gaussian = zfit.pdf.Gauss(mean, width, obs=UNIT_INTERVAL.space)
    pdf = create_unit_efficiency(phase_space).apply(gaussian, given=conditional_obs)
    x = rng.normal(0.6137, 0.001, 2000)
    weights = rng.uniform(0.5, 1.5, 2000)
    q = rng.uniform(1, 6, 2000)

    result = fit_model(pdf, phase_space.data(np.c_[x, q], weights), gradient="zfit")

    sample_mean = np.average(x, weights=weights)
    sample_std = np.average((x - sample_mean) ** 2, weights=weights) ** 0.5
    expected_error = np.linalg.norm(weights * (x - sample_mean)) / weights.sum()
    assert float(mean) == pytest.approx(sample_mean, abs=2e-6)
    assert float(width) == pytest.approx(sample_std, rel=2e-3)
    assert result.hesse(name="weighted")[mean]["error"] == pytest.approx(expected_error, rel=0.02)

    q_density = pdf.pdf([[float(mean), 3.0]]).numpy() * float(width) * np.sqrt(2 * np.pi)
    assert q_density == pytest.approx(1 if conditional_obs else 0.2, rel=1e-4)
