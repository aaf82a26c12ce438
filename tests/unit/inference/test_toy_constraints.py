"""Each constraint's observation is redrawn from its own distribution. The data hardly constrain these parameters."""

import numpy as np
import pytest
import zfit
import zfit.z.numpy as znp
from reference import UNIT_INTERVAL

import zfit_relkde as rk
from zfit_relkde.inference.toy_constraints import build_residuals
from zfit_relkde.likelihood.constraints import build_constraint_terms
from zfit_relkde.likelihood.expression_builder import ExpressionBuilder
from zfit_relkde.likelihood.objective import Objective
from zfit_relkde.likelihood.parameter_space import ParameterSpace


def fit_toys(constraint, toy_count=150):
    """Return the fitted values of the parameters of `constraint`, by name."""
    model = zfit.pdf.Gauss(zfit.Parameter("mean", 0.5), 0.1, obs=UNIT_INTERVAL.space)
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data([0.4, 0.6]), constraints=constraint))
    table = rk.toys(result, toy_count, seed=1).table
    assert table["valid"].all()
    return table.pivot(index="toy", columns="parameter", values="value")


def test_correlated_gaussian_fluctuates_at_any_scale():
    scales = np.array([1e-10, 1e3])
    params = [zfit.Parameter(name, 10 * scale, stepsize=scale) for name, scale in zip("ab", scales, strict=True)]
    covariance = np.outer(scales, scales) * [[1, 0.8], [0.8, 1]]
    values = fit_toys(zfit.constraint.GaussianConstraint(params, observation=10 * scales, cov=covariance))
    assert np.cov((values[["a", "b"]] / scales).T).ravel() == pytest.approx([1, 0.8, 0.8, 1], abs=0.3)


def compute_residuals(constraint, params, values):
    """Return the magnitudes of the quantities that toys draw as independent standard normal ones, at `values`."""
    builder = ExpressionBuilder(ParameterSpace(params), [])
    objective = Objective(build_constraint_terms(constraint, builder), builder.space)
    residuals = build_residuals(objective, builder.space.read_point())
    return np.abs(np.concatenate([residual.evaluate(np.array(values, float)) for residual in residuals]))


def test_handwritten_log_normal_constraints_are_independent_and_log_normal():
    a, b = (zfit.Parameter(name, 12.0, 1e-3, 1e4) for name in "ab")
    constraint = zfit.constraint.SimpleConstraint(lambda: (znp.log(a / 10) ** 2 + 4 * znp.log(b / 10) ** 2) / 2, [a, b])
    assert compute_residuals(constraint, [a, b], [1, 40]) == pytest.approx([np.log(10), 2 * np.log(4)])


def test_constraint_on_a_product_has_one_residual():
    a, b = (zfit.Parameter(name, 1.1) for name in "ab")
    constraint = zfit.constraint.SimpleConstraint(lambda: 50 * (a * b - 1) ** 2, [a, b])
    assert compute_residuals(constraint, [a, b], [0.5, 2.4]) == pytest.approx([2])


@pytest.mark.slow
def test_poisson_constraint_fluctuates_with_the_poisson_variance():
    count = zfit.Parameter("count", 25.0, 0, 200)
    values = fit_toys(zfit.constraint.PoissonConstraint(count, observation=25.0), 60)["count"]
    assert values.std() == pytest.approx(5, rel=0.25)


def test_constraint_without_a_minimum_is_rejected(rng):
    mean = zfit.Parameter("mean", 0.5, 0, 1)
    model = zfit.pdf.Gauss(mean, 0.1, obs=UNIT_INTERVAL.space)
    constraint = zfit.constraint.SimpleConstraint(lambda: 3 * mean, [mean])
    result = rk.Minuit().minimize(zfit.loss.UnbinnedNLL(model, UNIT_INTERVAL.data([0.4, 0.6]), constraints=constraint))
    with pytest.raises(ValueError, match="cannot redraw its observation"):
        rk.toys(result, 1)
