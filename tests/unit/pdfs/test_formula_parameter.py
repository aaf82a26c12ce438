"""`FormulaParameter` is a composed parameter for zfit, and a function of numbers for the engine."""

import numpy as np
import pytest
import tensorflow as tf
import zfit

import zfit_relkde as rk
from zfit_relkde.compat.parameters import get_composition_function


def test_value_and_gradient_follow_the_operands():
    strength, theta = zfit.Parameter("mu", 2.0), zfit.Parameter("theta", 1.0)
    factor = rk.FormulaParameter("factor", "1.1^theta", [theta])
    total = rk.FormulaParameter("total", "mu * n * k", {"mu": strength, "n": 5, "k": factor})
    assert set(total.get_params()) == {strength, theta}
    with tf.GradientTape() as tape:
        value = total.value()
    assert float(value) == pytest.approx(11, rel=1e-14)
    assert list(map(float, tape.gradient(value, [strength, theta]))) == pytest.approx([5.5, 11 * np.log(1.1)])


def test_function_of_numbers_needs_no_tensor():
    param = rk.FormulaParameter("root", "sqrt(a)", {"a": zfit.Parameter("a", 1.0)})
    value = get_composition_function(param)({"a": 9.0})
    assert not tf.is_tensor(value)
    assert value == 3


@pytest.mark.parametrize(
    ("formula", "params", "error_class", "message"),
    [
        ("a * b", {"a": 1}, ValueError, r"uses \['b'\]"),
        ("a", {"a": 1, "b": 2}, ValueError, r"\['b'\] are not in the formula"),
        ("log(a)", {"a": -1}, ValueError, "is nan"),
        ("a", {"a": "1"}, TypeError, "must be a dict"),
        ("a", [zfit.Parameter("a", 1), zfit.Parameter("a", 2)], ValueError, "same name"),
    ],
)
def test_invalid_arguments_are_rejected(formula, params, error_class, message):
    with pytest.raises(error_class, match=message):
        rk.FormulaParameter("invalid", formula, params)
