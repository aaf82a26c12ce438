"""The term search, and the regression and screening that it builds on."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

from zfit_relkde.estimation.approximation.basis_functions import BasisFunction
from zfit_relkde.estimation.approximation.regression import DenseDesign, apply_inverse_link, fit_regression
from zfit_relkde.model_selection.approximation_search import build_screener
from zfit_relkde.model_selection.config import DEFAULT_CONFIG
from zfit_relkde.model_selection.term_search import select_terms


def make_screener(inputs):
    return build_screener(inputs.base_model, inputs.cells, inputs.sample, DEFAULT_CONFIG)


def search_terms(inputs, link):
    return select_terms(inputs.cells, make_screener(inputs), link, 20, multi_start=True, config=DEFAULT_CONFIG)


def draw_peak_on_background(rng):
    return np.r_[rng.normal(0.3, 0.02, 2000), rng.random(8000)]


@pytest.mark.parametrize("link", ["product", "sum", "power"])
def test_regression_finds_the_maximum_of_the_posterior(rng, build_inputs, link):
    cells = build_inputs(rng.beta(1.2, 1.5, 3000)).cells
    design_values = np.polynomial.legendre.legvander(2 * cells.coordinates[0].values - 1, 2).T
    prior_variances = np.array([100.0, 1.0, 0.001])

    def compute_loss(coefficients):
        expected = cells.exposure * apply_inverse_link(link, coefficients @ design_values)
        return np.sum(expected - cells.counts * np.log(expected)) + np.sum(coefficients**2 / prior_variances) / 2

    reference = optimize.minimize(compute_loss, np.zeros(3), method="Nelder-Mead", options={"xatol": 1e-6})
    fit = fit_regression(cells, link, DenseDesign(design_values), prior_variances)
    assert compute_loss(fit.coefficients) == pytest.approx(reference.fun, abs=2e-3)
    assert_allclose(fit.coefficients, reference.x, atol=2e-3)


def test_laplace_evidence_matches_numerical_integration(rng, build_inputs):
    cells = build_inputs(rng.beta(1, 1.2, 2000)).cells
    linear_term = 2 * cells.coordinates[0].values - 1
    coefficients = np.linspace(-1, 1, 2001)
    log_likelihoods = cells.compute_log_likelihood(np.exp(np.outer(coefficients, linear_term)))
    evidence = integrate.trapezoid(np.exp(log_likelihoods) * stats.norm.pdf(coefficients, 0, 0.5), coefficients)
    fit = fit_regression(cells, "product", DenseDesign(linear_term[None]), np.array([0.25]))
    assert fit.evidence == pytest.approx(np.log(evidence), abs=0.01)


def test_shortlist_starts_with_the_peak_in_the_residuals(rng, build_inputs):
    inputs = build_inputs(draw_peak_on_background(rng))
    constant_fit = fit_regression(inputs.cells, "sum", DenseDesign(np.ones((1, len(inputs.cells)))), np.array([1e4]))
    (function,) = make_screener(inputs).build_shortlist(constant_fit)[0]
    assert function.kind == "peak"
    assert function.location == pytest.approx(0.3, abs=0.015)
    assert 0.01 < function.width < 0.04


def test_halving_a_peak_width_halves_the_prior_of_its_location(rng, build_inputs):
    prior = make_screener(build_inputs(rng.random(100))).prior
    wide, narrow = (prior.compute_term_penalty((BasisFunction(0, "peak", 0.5, width),)) for width in (0.1, 0.05))
    assert narrow - wide == pytest.approx(np.log(2) + DEFAULT_CONFIG.octave_penalty)
    assert prior.compute_term_penalty(()) == 0


def test_uniform_sample_selects_only_the_constant(rng, build_inputs):
    assert search_terms(build_inputs(rng.random(5000)), "product").terms == ((),)


def test_exponential_sample_selects_one_linear_term(rng, build_inputs):
    rate = 3
    selection = search_terms(build_inputs(stats.truncexpon(rate, scale=1 / rate).rvs(5000, rng)), "product")
    assert selection.terms == ((), (BasisFunction(0, "polynomial", 1.0),))
    assert selection.fit.coefficients[1] == pytest.approx(-rate / 2, abs=0.1)


def test_search_recovers_a_peak_on_a_background(rng, build_inputs):
    """The greedy search may represent one peak as a few overlapping ones, so their sum is compared with the truth."""
    inputs = build_inputs(draw_peak_on_background(rng))
    selection = search_terms(inputs, "sum")
    assert {function.kind for term in selection.terms for function in term} == {"peak"}
    expected = 0.8 + 0.2 * stats.norm.pdf(inputs.cells.coordinates[0].values, 0.3, 0.02)
    relative_errors = apply_inverse_link("sum", selection.fit.predictor) / expected - 1
    assert np.sqrt(np.mean(relative_errors**2)) < 0.04


def test_search_recovers_the_location_of_a_step(rng, build_inputs):
    _, (function,) = search_terms(build_inputs(np.r_[rng.random(4000), rng.uniform(0.6, 1, 4000)]), "product").terms
    assert function.kind == "step"
    assert function.location == pytest.approx(0.6, abs=0.01)
