"""A density on the square Dalitz plot, converted to the Dalitz plot."""

import numpy as np
import pytest
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ, compute_dalitz_limits, draw_events, flat_density
from scipy.integrate import trapezoid

import zfit_relkde as rk


def test_values_integrals_and_samples_include_the_jacobian(rng):
    square = DALITZ.square(("m", "t"))
    square_pdf = rk.FormulaPDF("1 + m + t^2", obs=square)
    dalitz_pdf = square_pdf.on(DALITZ)
    points = draw_events(DALITZ, flat_density, 100, rng)
    square_points = square.from_dalitz(points)
    assert_allclose(dalitz_pdf.pdf(points) * square.jacobian(square_points), square_pdf.pdf(square_points), rtol=1e-9)

    # A range of x is a range of m', over which the formula has a closed-form integral.
    end_points = [[x, np.mean(compute_dalitz_limits(x))] for x in (0.7, 1.9)]
    lower, upper = sorted(square.from_dalitz(end_points)[:, 0])
    expected = (4 / 3 * (upper - lower) + (upper**2 - lower**2) / 2) / (11 / 6)
    limits = zfit.Space("x", 0.7, 1.9) * zfit.Space("y", 0, 3)
    assert dalitz_pdf.integrate(limits).numpy() == pytest.approx([expected], abs=1e-4)
    x = np.linspace(0.7, 1.9, 201)
    assert trapezoid(dalitz_pdf.create_projection_pdf(obs="x").pdf(x), x) == pytest.approx(expected, abs=2e-4)
    assert limits.inside(dalitz_pdf.sample(500, limits=limits).to_numpy()).numpy().all()
    assert np.mean(limits.inside(dalitz_pdf.sample(20_000).to_numpy())) == pytest.approx(expected, abs=0.012)
