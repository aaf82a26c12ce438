"""Conditional CDFs and quantiles along lines through a region."""

import numpy as np
from numpy.testing import assert_allclose

from zfit_relkde.geometry.constraints import Veto
from zfit_relkde.geometry.region import Region
from zfit_relkde.integration.cumulative import CumulativeIntegral
from zfit_relkde.integration.line_segments import find_allowed_intervals
from zfit_relkde.integration.mesh import Mesh
from zfit_relkde.numerics.grid import Axis

Y_AXIS = Axis("y", 0.0, 1.0)
TRIANGLE = Region((Axis("x", 0.0, 1.0), Y_AXIS), (Veto(("x", "y"), 1.0, np.inf, (1.0, 1.0)),))  # x + y <= 1


def integrate_along_y(x):
    mesh = Mesh.make_uniform(TRIANGLE, 8)
    return CumulativeIntegral.from_function(lambda columns: columns["y"], TRIANGLE, mesh, Y_AXIS, {"x": x})


def test_cdf_and_quantiles_match_the_closed_form():
    x = np.array([0.1, 0.4, 0.7])
    probabilities = np.array([0.2, 0.5, 0.9])
    expected_quantiles = (1 - x) * np.sqrt(probabilities)
    integral = integrate_along_y(x)
    assert_allclose(integral.totals, (1 - x) ** 2 / 2, rtol=1e-12)
    assert_allclose(integral.compute_cdf(np.arange(3), expected_quantiles), probabilities, rtol=1e-10)
    assert_allclose(integral.compute_quantiles(np.arange(3), probabilities), expected_quantiles, rtol=1e-10)


def test_line_outside_the_region_gives_nan():
    integral = integrate_along_y(np.array([0.5, 2.0]))
    assert_allclose(integral.compute_cdf(np.arange(2), np.full(2, 0.25)), [0.25, np.nan])


def test_allowed_intervals_exclude_a_veto():
    region = TRIANGLE.add_constraints(Veto(("y",), 0.2, 0.3))
    lower, upper = find_allowed_intervals(region, Y_AXIS, {"x": np.array([0.5, 0.9])})
    assert_allclose([lower[0], upper[0]], [[0, 0.3], [0.2, 0.5]])
    assert_allclose(upper[1] - lower[1], [0.1, 0])
