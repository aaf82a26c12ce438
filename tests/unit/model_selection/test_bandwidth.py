import numpy as np
import pytest
from scipy import stats

from zfit_relkde.estimation.cross_validation import HeldOutFolds, split_folds
from zfit_relkde.estimation.exposure import Exposure
from zfit_relkde.estimation.relative_kde import RelativeConfig
from zfit_relkde.estimation.smoothed_ratio import FixedBandwidth
from zfit_relkde.model_selection.bandwidth import compute_max_bandwidth, minimize_over_levels, select_bandwidth
from zfit_relkde.model_selection.config import SelectionConfig
from zfit_relkde.numerics.kernels import Epanechnikov


def select_half_width(inputs, **options):
    settings = RelativeConfig(FixedBandwidth(Epanechnikov()), (), None)
    (half_width,) = select_bandwidth(inputs.sample, Exposure(inputs.region), settings, **options)
    return half_width


def test_score_differences_equal_those_of_the_squared_error(rng):
    truth, first, second = rng.random((3, 20))
    node_integrals = np.full(20, 1 / 20)
    folds = HeldOutFolds(np.tile(truth * node_integrals, (5, 1)), node_integrals)
    difference = folds.compute_score(np.tile(first, (5, 1))) - folds.compute_score(np.tile(second, (5, 1)))
    assert difference == pytest.approx(np.mean((first - truth) ** 2) - np.mean((second - truth) ** 2))


def test_training_sums_exclude_the_held_out_fold():
    held_out, training = split_folds(np.array([1.0, 2.0, 3.0]), total=6)
    assert held_out == pytest.approx([0.5, 1, 1.5])
    assert training == pytest.approx([1.25, 1, 0.75])


@pytest.mark.parametrize(("minimum", "expected"), [((13, 6), (13, 6)), ((30, -4), (20, 0))])
def test_descent_finds_the_bounded_minimum_of_a_quadratic(minimum, expected):
    def compute_score(levels):
        return np.sum(np.subtract(levels, minimum) ** 2)

    assert minimize_over_levels(compute_score, np.array([20, 20]), (4, 2, 1)) == expected


def test_exact_approximation_selects_the_widest_kernel(rng, build_inputs):
    distribution = stats.beta(3, 4)
    inputs = build_inputs(distribution.rvs(5000, rng))
    (widest,) = compute_max_bandwidth(inputs.region.axes, Epanechnikov())
    assert select_half_width(inputs) < 0.25
    assert select_half_width(inputs, grid_values=distribution.pdf(inputs.grid.unit_nodes[0]) + 1e-6) == widest


def test_residual_kernel_can_be_disabled(rng, build_inputs):
    inputs = build_inputs(rng.beta(3, 4, 5000))
    wrong_approximation = np.ones(inputs.grid.shape)
    config = SelectionConfig(disabled=frozenset({"residual_kernel"}))
    assert select_half_width(inputs, grid_values=wrong_approximation) < 0.25
    assert select_half_width(inputs, grid_values=wrong_approximation, config=config) == config.max_half_width


def test_kernel_is_limited_by_min_width_or_by_the_grid(rng, build_inputs):
    inputs = build_inputs(rng.normal(0.5, 0.001, 5000), node_count=65)
    kernel_std = select_half_width(inputs, min_widths=[0.05]) / np.sqrt(5)
    assert 0.05 <= kernel_std < 0.05 * 2**0.25
    assert 1 < 64 * select_half_width(inputs) < 2
