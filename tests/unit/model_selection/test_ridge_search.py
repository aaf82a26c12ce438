import numpy as np
import pytest

from zfit_relkde.model_selection.config import DEFAULT_CONFIG
from zfit_relkde.model_selection.ridge_search import estimate_ridge_slope, find_ridges, merge_intervals


def draw_line_on_background(rng, slope, width):
    points = rng.random((4000, 2))
    points[:2000, 1] = 0.5 + slope * (points[:2000, 0] - 0.5) + rng.normal(0, width, 2000)
    return rng.permutation(points)


def search_ridges(inputs):
    return find_ridges(inputs.events, inputs.region, inputs.grid, (112, 112), (0.0, 0.0), DEFAULT_CONFIG)


@pytest.mark.parametrize("slope", [0.7, -0.4])
def test_slope_is_robust_to_background(rng, slope):
    assert estimate_ridge_slope(*draw_line_on_background(rng, slope, 1e-3).T) == pytest.approx(slope, abs=1e-3)


def test_line_along_an_axis_is_not_a_ridge(rng):
    assert estimate_ridge_slope(*draw_line_on_background(rng, 0, 1e-3).T) is None


def test_uniform_sample_has_no_ridge(rng, build_inputs):
    assert search_ridges(build_inputs(rng.random((4000, 2)))) == []


def test_ridge_factor_has_the_true_height(rng, build_inputs):
    width = 1e-3
    (ridge,) = search_ridges(build_inputs(draw_line_on_background(rng, 0.7, width)))
    on_ridge, off_ridge = ridge.factor({"x": np.array([0.5, 0.5]), "y": np.array([0.5, 0.9])})
    assert on_ridge == pytest.approx(1 + 1 / (width * np.sqrt(2 * np.pi)), rel=0.25)
    assert off_ridge == pytest.approx(1, abs=0.01)


def test_overlapping_and_nested_intervals_are_merged():
    assert merge_intervals([(6, 7), (0, 3), (1, 2), (3, 4)]) == [(0, 4), (6, 7)]
