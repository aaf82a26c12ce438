"""The derivatives of expressions against TensorFlow's, and compressed events against direct sums."""

import numpy as np
import pytest
import tensorflow as tf
import zfit
from numpy.testing import assert_allclose
from reference import UNIT_INTERVAL

from zfit_relkde.likelihood.channel_data import ChannelData
from zfit_relkde.likelihood.compression import compress_events
from zfit_relkde.likelihood.expressions import MatrixProduct, Reciprocal, SumOfProducts, Variable, add, multiply
from zfit_relkde.likelihood.finite_differences import FunctionExpression
from zfit_relkde.likelihood.objective import ExpectedChi2Term, LogTerm, Objective, SquareTerm, SumTerm
from zfit_relkde.likelihood.parameter_space import ParameterSpace

X = np.linspace(0.1, 1, 7)


@pytest.mark.parametrize("unit", [1e-9, 1, 1e6])
@pytest.mark.parametrize("is_at_limit", [False, True])
def test_gradient_and_hessian_equal_automatic_ones(rng, unit, is_at_limit):
    point = np.array([2.0, 3.0, 0.0, 0.5 * unit])
    lower_limits = np.nextafter(point, -1) if is_at_limit else [None] * 4
    space = ParameterSpace([zfit.Parameter(f"p{i}", point[i], lower_limits[i]) for i in range(4)])
    matrix = rng.random((5, 7))
    counts = rng.random(5)

    def compute_shape(point, xp):
        return xp.exp(point[2] * X) + xp.sin(point[3] / unit * X + point[2])

    shape = FunctionExpression(lambda point: compute_shape(point, np), [2, 3], space)
    mixture = SumOfProducts([(Variable([0]), shape), (Variable([1]), multiply(shape, shape))])
    contents = MatrixProduct(matrix, multiply(Reciprocal(add([Variable([0]), Variable([1])])), mixture))
    terms = [LogTerm(contents, counts, counts), SumTerm(contents), SquareTerm(contents, counts, counts)]
    objective = Objective([*terms, ExpectedChi2Term(contents, counts)], space)

    variable = tf.Variable(point)
    with tf.GradientTape(persistent=True) as outer_tape:
        with tf.GradientTape() as inner_tape:
            values = compute_shape(variable, tf)
            values = tf.linalg.matvec(matrix, variable[0] * values + variable[1] * values**2) / (
                variable[0] + variable[1]
            )
            loss = tf.reduce_sum(
                values - counts * tf.math.log(values) + (values - counts) ** 2 * (counts + values**-0.5)
            )
        gradient = inner_tape.gradient(loss, variable)
    hessian = outer_tape.jacobian(gradient, variable, experimental_use_pfor=False)
    assert objective.evaluate(point) == pytest.approx(float(loss))
    assert_allclose(objective.compute_gradient(point), gradient, rtol=1e-4)
    assert_allclose(objective.compute_hessian(point), hessian, rtol=5e-3)


def test_compressed_events_give_the_sums_of_smooth_functions(rng):
    region = UNIT_INTERVAL.veto("x", 0.5, 0.501).region
    x = np.r_[rng.beta(1, 8, 50_000), np.full(100, 0.25), 1.0]
    x = x[region.contains({"x": x})]
    weights = rng.normal(1, 2, len(x))
    compressed = compress_events(ChannelData({"x": x}, weights, weights**2), region, 256)
    nodes = compressed.columns["x"]
    assert len(nodes) <= 1024 + 100
    assert region.contains({"x": nodes}).all()
    assert compressed.weights @ np.cos(20 * nodes) == pytest.approx(weights @ np.cos(20 * x), abs=1e-3)
    assert compressed.squared_weights @ np.cos(20 * nodes) == pytest.approx(weights**2 @ np.cos(20 * x), abs=1e-3)
