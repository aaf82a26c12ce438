"""Histograms of sums and of conditional models are normalized like the models themselves."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

import zfit_relkde as rk


def test_histogram_of_a_sum_on_a_subrange_matches_its_pdf():
    exponential = zfit.pdf.Exponential(-3.0, obs=UNIT_INTERVAL.space)
    components = [
        zfit.pdf.Gauss(0.5, 0.03, obs=UNIT_INTERVAL.space),
        rk.FormulaPDF("(1 - x)^2", obs=UNIT_INTERVAL),
        zfit.pdf.SumPDF([exponential, rk.UniformPDF(obs=UNIT_INTERVAL)], 0.5),
    ]
    model = zfit.pdf.SumPDF(components, [0.2, 0.5], obs=zfit.Space("x", 0.4, 0.9), extended=50.0)
    midpoints = 0.4 + (np.arange(1000) + 0.5) / 2000
    expected = np.asarray(model.ext_pdf(midpoints)).reshape(5, -1).sum(axis=1) / 2000
    assert_allclose(rk.to_hist(model, bins=5).values(), expected, rtol=1e-4)


def compute_exponential_bin_probabilities(slopes):
    """Return the probabilities of 5 equal bins on [0, 1] under exp(slope * x), with shape (bins, slopes)."""
    edges = np.linspace(0, 1, 6)[:, None]
    return np.diff(np.expm1(slopes * edges) / np.expm1(slopes), axis=0)


@pytest.mark.parametrize("in_sum", [False, True])
def test_histogram_takes_conditional_variables_from_the_data(rng, in_sum):
    phase_space = UNIT_INTERVAL * rk.OneDimPhaseSpace("q", 1, 6)
    efficiency = rk.Efficiency.from_density(rk.UniformPDF(obs=phase_space))
    falling_pdf = efficiency.apply(rk.FormulaPDF("exp(-q * x)", obs=phase_space), given="q")
    rising_pdf = efficiency.apply(rk.FormulaPDF("exp(+q * x)", obs=phase_space), given="q")
    q = 1 + 5 * rng.beta(1, 4, 20_000)
    weights = rng.normal(1, 0.3, len(q))
    data = phase_space.data({"x": rng.random(len(q)), "q": q}, weights)

    model = falling_pdf
    bin_probabilities = compute_exponential_bin_probabilities(-q)
    if in_sum:
        model = zfit.pdf.SumPDF([falling_pdf, rising_pdf], 0.7)
        bin_probabilities = 0.7 * bin_probabilities + 0.3 * compute_exponential_bin_probabilities(q)
    expected_x_counts = bin_probabilities @ weights
    expected_q_counts, _ = np.histogram(q, 5, (1, 6), weights=weights)

    assert_allclose(rk.to_hist(model, "x", 5, data=data).values(), expected_x_counts / weights.sum(), rtol=1e-3)
    assert_allclose(rk.to_hist(model, "q", 5, data=data).values(), expected_q_counts / weights.sum())
    assert_allclose(rk.to_hist(model, "x", 5, at={"q": q[0]}).values(), bin_probabilities[:, 0], rtol=1e-4)
    curve = rk.plot.projection(model, data, "x", 5).lines[0].get_ydata()
    assert_allclose(curve.reshape(5, -1).mean(axis=1), expected_x_counts, rtol=1e-3)
    with pytest.raises(ValueError, match=r"does not describe \('q',\)"):
        rk.to_hist(model, "x")


def test_histogram_errors_include_those_of_expected_yields(rng):
    template = rk.RelativeKDE(rng.random(400), obs=UNIT_INTERVAL, bandwidth=0.3, extended=True)
    model = zfit.pdf.SumPDF([template, rk.UniformPDF(obs=UNIT_INTERVAL, extended=1000.0)])
    total = rk.to_hist(model, bins=1, errors=True).sum()
    assert (total.value, total.variance**0.5) == (pytest.approx(1400), pytest.approx(20, rel=0.35))
