"""Slices and partial integrals stay accurate in a graph whose parameters move far from their values at trace time."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import DALITZ
from scipy import stats

import zfit_relkde as rk

pytestmark = pytest.mark.slow

SQUARE = zfit.Space(["x", "y"], lower=[0, 0], upper=[1, 1])


def trace_function(function):
    traced = tf.function(function, autograph=False)
    traced()
    return traced


def test_projection_of_a_shifted_template_follows_the_shift():
    shift = zfit.Parameter("shift", 0.0)
    template = rk.FormulaPDF("gaus(x, 0.3, 0.0005) * (1 + y)", obs=SQUARE)
    projection = template.morph(shift={"x": shift}).create_projection_pdf(obs="y")
    y = np.array([0.1, 0.5, 0.9])
    evaluate = trace_function(lambda: projection.pdf(y))
    shift.set_value(0.3456)
    assert_allclose(evaluate(), (1 + y) / 1.5, rtol=1e-4)


def test_integral_of_a_renamed_pdf_follows_its_parameters():
    mean = zfit.Parameter("mean", 0.2)
    pdf = rk.FormulaPDF("gaus(x, mean, 0.0005)", obs=zfit.Space("x", 0, 1), params=[mean]).rename(x="m")
    evaluate = trace_function(lambda: pdf.integrate(zfit.Space("m", 0, 0.7)))
    mean.set_value(0.6996)
    assert_allclose(evaluate(), stats.norm.cdf(0.7, 0.6996, 0.0005), atol=1e-4)


def test_integral_on_a_square_plot_follows_the_parameters():
    width = zfit.Parameter("width", 1.0)
    pdf = rk.FormulaPDF("1 / ((x - 3)^2 + width^2)", obs=DALITZ, params=[width])
    square = DALITZ.square(("m", "t"))
    lower_part, upper_part = (zfit.Space("m", *limits) * zfit.Space("t", 0, 1) for limits in ((0, 0.3), (0.3, 1)))
    mapped = pdf.on(square)
    evaluate = trace_function(lambda: mapped.integrate(lower_part) + mapped.integrate(upper_part))
    width.set_value(0.005)
    assert_allclose(evaluate(), 1, atol=1e-4)


@pytest.mark.parametrize("is_traced", [False, True])
def test_projection_has_two_derivatives_in_its_variable(is_traced):
    triangle = rk.ParametricPhaseSpace(rk.OneDimPhaseSpace("x", 0, 1), "y", "0", "x", limits=(0, 1))
    projection = rk.FormulaPDF("x * y", obs=triangle).create_projection_pdf(obs="x")  # 4 x^3

    def compute_derivatives(x):
        with tf.GradientTape() as outer_tape:
            outer_tape.watch(x)
            with tf.GradientTape() as tape:
                tape.watch(x)
                values = projection.evaluator.evaluate_normalized({"x": x})
            slopes = tape.gradient(values, x)
        return slopes, outer_tape.gradient(slopes, x)

    x = np.array([0.2, 0.5, 0.999])
    compute = tf.function(compute_derivatives, autograph=False) if is_traced else compute_derivatives
    assert_allclose(compute(tf.constant(x)), [12 * x**2, 24 * x], rtol=1e-3)
