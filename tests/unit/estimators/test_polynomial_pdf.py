"""PolynomialPDF against closed forms, and the selection of its degree."""

import numpy as np
import pytest
from densities import ANGLE, SCENARIOS
from numpy.polynomial import legendre
from numpy.testing import assert_allclose
from reference import DALITZ, UNIT_INTERVAL, compute_rms_difference, draw_events

import zfit_relkde as rk


def test_estimate_on_an_interval_is_the_legendre_series(rng):
    sample = rng.beta(1, 1.3, 2000)
    weights = rng.normal(1, 1, 2000)
    x = np.linspace(0.1, 0.9, 7)
    moments = weights @ legendre.legvander(2 * sample - 1, 4) / weights.sum()
    expected = legendre.legval(2 * x - 1, moments * (2 * np.arange(5) + 1))
    assert_allclose(rk.PolynomialPDF(sample, obs=UNIT_INTERVAL, weights=weights, degree=4).pdf(x), expected, rtol=1e-5)


def test_polynomial_is_reproduced_on_a_dalitz_plot_and_an_angle():
    """The sample consists of weighted quadrature nodes, so it has no statistical noise."""

    def evaluate_true_density(points):
        x, y, angle = points.T
        return 9 + x**2 * y - y**3 + x * np.sin(2 * angle + 1)

    points, weights = SCENARIOS["3d"].reference_region.build_rule(nodes=(60, 30, 40))
    expected = evaluate_true_density(points)
    pdf = rk.PolynomialPDF(points, obs=DALITZ * ANGLE, weights=weights * expected, degree=3)
    assert compute_rms_difference(pdf.pdf(points), expected) < 1e-6


def test_degree_is_selected_from_the_sample(rng):
    def evaluate_true_density(points):
        return 1 + 3 * (points[:, 0] - 1.2) ** 2 * points[:, 1]

    sample = draw_events(DALITZ, evaluate_true_density, 50_000, rng)
    pdf = rk.PolynomialPDF(sample, obs=DALITZ)
    assert 3 <= pdf.degree <= 5
    assert_allclose(rk.PolynomialPDF(sample, obs=DALITZ, **pdf.settings).pdf(sample), pdf.pdf(sample), rtol=1e-6)


@pytest.mark.parametrize(("degree", "message"), [(-1, "whole number"), (2.5, "whole number"), (60, "terms; the limit")])
def test_invalid_degree_is_rejected(degree, message):
    with pytest.raises(ValueError, match=message):
        rk.PolynomialPDF([[1, 1, 1]], obs=DALITZ * ANGLE, degree=degree)
