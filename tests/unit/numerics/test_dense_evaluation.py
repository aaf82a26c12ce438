"""Interpolation at many points saves evaluations only where it is exact."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from zfit_relkde.numerics.dense_evaluation import evaluate_sorted_points


@pytest.mark.parametrize(
    ("function", "max_cost"),
    [
        (lambda x: np.exp(-300 * x**2), 0.2),
        (lambda x: np.sqrt(x) + (x > 0.3001) + np.abs(x - 0.7), 0.05),
        (lambda x: 1 + 1e-8 * np.sin(1e9 * x), 1.5),
    ],
    ids=["steep", "not smooth", "noisy"],
)
def test_values_are_exact_at_a_bounded_cost(rng, function, max_cost):
    x = np.sort(np.r_[0, rng.random(50_000), 1])
    point_counts = []

    def evaluate_counted(points):
        point_counts.append(len(points))
        return function(points)

    assert_allclose(evaluate_sorted_points(evaluate_counted, x, np.linspace(0, 1, 11)), function(x), rtol=1e-10)
    assert sum(point_counts) < max_cost * len(x)
