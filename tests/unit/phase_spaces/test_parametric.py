"""Phase spaces with a variable that lies between two functions of the others."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import get_bounding_box

import zfit_relkde as rk


def test_nested_limits_describe_a_ball():
    disc = rk.ParametricPhaseSpace(zfit.Space("x", -1, 1), "y", "-sqrt(1-x^2)", "sqrt(1-x^2)")
    ball = rk.ParametricPhaseSpace(disc, "z", lambda x, y: -np.sqrt(1 - x**2 - y**2), "sqrt(1 - x*x - y*y)")
    assert_allclose(get_bounding_box(ball), [[-1] * 3, [1] * 3], atol=1e-12)
    assert ball.volume == pytest.approx(4 / 3 * np.pi, rel=1e-6)
    cap_fraction = rk.UniformPDF(obs=ball).integrate(zfit.Space("z", 0.5, 1))
    assert cap_fraction.numpy() == pytest.approx([0.5**2 * (3 - 0.5) / 4], abs=1e-4)


def test_region_is_empty_where_lower_exceeds_upper():
    triangle = rk.ParametricPhaseSpace(zfit.Space("x", 0, 3), "y", 1, lambda x: tf.sqrt(x * x))
    assert triangle.volume == pytest.approx(2)
    assert_allclose(get_bounding_box(triangle), [[0, 1], [3, 3]])
