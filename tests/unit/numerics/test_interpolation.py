"""Multilinear interpolation, and linear binning as its adjoint."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from zfit_relkde.numerics.grid import Axis, Grid
from zfit_relkde.numerics.interpolation import LinearGridInterpolator, build_binning_matrix


def compute_interpolation_error(node_count, x):
    grid = Grid((Axis("x", 0, 1),), (node_count,))
    interpolator = LinearGridInterpolator(grid, np.exp(grid.nodes["x"]))
    return np.abs(interpolator({"x": x}) - np.exp(x)).mean()


def test_interpolation_converges_quadratically(rng):
    x = rng.random(2000)
    assert compute_interpolation_error(21, x) / compute_interpolation_error(41, x) == pytest.approx(4, rel=0.05)


def test_binning_matrix_is_the_adjoint_of_interpolation(rng):
    grid = Grid((Axis("x", 0, 1), Axis("y", -1, 2)), (5, 8))
    columns = {"x": rng.random(50), "y": rng.uniform(-1, 2, 50)}
    weights = rng.normal(size=50)
    values = rng.random(grid.shape)
    expected = weights * LinearGridInterpolator(grid, values)(columns)
    assert_allclose(build_binning_matrix(grid, columns, weights) @ values.ravel(), expected, rtol=1e-12)
