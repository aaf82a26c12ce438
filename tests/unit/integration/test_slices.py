"""An oblique ridge is resolved in each slice and bin, although its total integral converges much earlier."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL
from scipy.stats import norm

import zfit_relkde as rk

PLANE = UNIT_INTERVAL * zfit.Space("y", 0, 1)
WIDTH = 0.0015
Y = np.linspace(0.01, 0.99, 50)
CENTERS = 0.2 + 0.613 * Y


def build_ridge(width):
    return rk.FormulaPDF("gaus(x, 0.2 + 0.613 * y, width)", obs=PLANE, params={"width": width})


@pytest.fixture(scope="module")
def ridge():
    return build_ridge(WIDTH)


@pytest.mark.slow
def test_projection_with_a_floating_parameter_is_flat_in_a_graph():
    projection = build_ridge(zfit.Parameter("ridge_width", WIDTH)).create_projection_pdf(obs="y")
    assert_allclose(tf.function(lambda: projection.pdf(Y), autograph=False)(), 1, rtol=1e-4)


def test_projection_is_flat(ridge):
    assert_allclose(ridge.create_projection_pdf(obs="y").pdf(Y), 1, rtol=1e-4)


def test_slice_is_normalized(ridge):
    for y, center in zip(Y[::10], CENTERS[::10], strict=True):
        assert_allclose(ridge.at(y=y).pdf([center]), norm.pdf(0, 0, WIDTH), rtol=1e-4)


@pytest.mark.slow
def test_conditional_pdf_is_normalized(ridge):
    assert_allclose(ridge.conditional("y").pdf(np.c_[CENTERS, Y]), norm.pdf(0, 0, WIDTH), rtol=1e-4)


@pytest.mark.slow
def test_histogram_converges_in_each_bin(ridge):
    assert_allclose(rk.to_hist(ridge, bins=(3, 200)).values().sum(axis=0), 1 / 200, rtol=3e-4)


@pytest.mark.slow
def test_conditional_histogram_uses_enough_events(ridge, rng):
    y = rng.random(3000)
    edges = np.linspace(0, 1, 401)
    expected = np.diff(norm.cdf(edges, 0.2 + 0.613 * y[:, None], WIDTH).mean(axis=0))
    actual = rk.to_hist(ridge.conditional("y"), "x", 400, data={"x": y, "y": y}).values()
    assert np.abs(actual - expected).sum() < 0.1 * np.sqrt(400 / len(y))


def test_default_table_resolves_a_narrow_peak_or_is_refused():
    peak = rk.FormulaPDF("gaus(x, 301.3, 2)", obs=rk.OneDimPhaseSpace("x", 0, 30_000))
    assert_allclose(rk.GridPDF.from_pdf(peak).pdf([301.3]), norm.pdf(0, 0, 2), rtol=0.01)
    space = peak.phase_space * zfit.Space("y", 0, 1) * zfit.Space("z", 0, 1)
    with pytest.raises(ValueError, match=r"interpolation error .* Pass `bins`"):
        rk.GridPDF.from_pdf(rk.FactorisedPDF([peak], obs=space))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["slice", "approximation"])
def test_graph_follows_a_parameter_without_limits(kind, rng):
    width = zfit.Parameter("peak_width", 0.1)
    if kind == "slice":
        pdf = rk.FormulaPDF("y * gaus(x, 0.4, width)", obs=PLANE, params={"width": width}).at(y=0.5)
    else:
        peak = rk.FormulaPDF("0.1 + gaus(x, 0.4, width) / width", obs=UNIT_INTERVAL, params={"width": width})
        pdf = rk.RelativeKDE(rng.normal(0.4, 0.1, 500), obs=UNIT_INTERVAL, bandwidth=0.3, approximation=peak)
    x = np.linspace(0, 1, 200_001)
    evaluate = tf.function(lambda: pdf.pdf(x), autograph=False)
    for value in (0.1, 5e-5):
        width.set_value(value)
        assert np.trapezoid(evaluate(), x) == pytest.approx(1, abs=1e-4)
