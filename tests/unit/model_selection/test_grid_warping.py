import numpy as np
import pytest
from numpy.testing import assert_allclose

from zfit_relkde.model_selection.config import DEFAULT_CONFIG
from zfit_relkde.model_selection.grid_warping import (
    CumulativeWeights,
    build_warped_grid,
    compute_cell_sizes,
    compute_knots,
)


def draw_narrow_peak(rng):
    return np.r_[rng.normal(0.3, 1e-4, 2000), rng.random(5000)]


def test_bin_sums_match_a_histogram(rng):
    values, weights = rng.random((2, 500))
    edges = np.sort(rng.random(8))
    sumw, sumw2 = CumulativeWeights.from_events(values, weights, weights**2).sum_in_bins(edges)
    assert_allclose(sumw, np.histogram(values, edges, weights=weights)[0])
    assert_allclose(sumw2, np.histogram(values, edges, weights=weights**2)[0])


def test_knots_invert_the_integral_of_the_cell_density():
    """Cells of size 0.01 (1 + x) number 100 log(1 + x) up to x."""
    points = np.linspace(0, 1, 1001)
    knots, cell_count = compute_knots(points, 0.01 * (1 + points))
    assert cell_count == pytest.approx(100 * np.log(2), rel=1e-6)
    assert_allclose(knots, 2 ** np.linspace(0, 1, len(knots)) - 1, atol=1e-6)


@pytest.mark.parametrize("min_size", [0, 1e-3])
def test_cell_sizes_resolve_a_peak_within_their_limits(rng, min_size):
    values = draw_narrow_peak(rng)
    cumulative = CumulativeWeights.from_events(values, np.ones(len(values)), np.ones(len(values)))
    points, sizes = compute_cell_sizes(cumulative, 100, min_size, DEFAULT_CONFIG)
    assert np.interp(0.3, points, sizes) < 1.001 * max(2e-4, min_size)
    assert np.interp(0.8, points, sizes) == pytest.approx(0.01)
    assert sizes.min() > 0.999 * min_size
    assert np.all(np.abs(np.diff(sizes)) <= DEFAULT_CONFIG.warp_grading * np.diff(points) + 1e-12)


def test_grid_is_unchanged_for_a_uniform_sample(rng, build_inputs):
    inputs = build_inputs(rng.random(5000), node_count=2049)
    grid, _ = build_warped_grid(inputs.events, inputs.region, inputs.grid, [0.0], DEFAULT_CONFIG)
    assert grid == inputs.grid


def test_only_the_axis_with_a_narrow_peak_is_warped(rng, build_inputs):
    inputs = build_inputs(np.c_[draw_narrow_peak(rng), rng.random(7000)])
    grid, _ = build_warped_grid(inputs.events, inputs.region, inputs.grid, [0.0, 0.0], DEFAULT_CONFIG)
    assert grid.axes[1] == inputs.grid.axes[1]
    assert np.count_nonzero(np.abs(grid.nodes["x"] - 0.3) < 2e-4) >= 5


def test_grid_of_a_ratio_resolves_its_denominator(rng, build_inputs):
    inputs, denominator = build_inputs(rng.random(7000)), build_inputs(draw_narrow_peak(rng)).events
    grid, _ = build_warped_grid(inputs.events, inputs.region, inputs.grid, [0.0], DEFAULT_CONFIG, denominator)
    assert np.count_nonzero(np.abs(grid.nodes["x"] - 0.3) < 2e-4) >= 5


def test_structure_of_both_samples_takes_fewer_cells_than_that_of_one(rng, build_inputs):
    inputs = build_inputs(draw_narrow_peak(rng))
    shared_counts, unshared_counts = (
        build_warped_grid(inputs.events, inputs.region, inputs.grid, [0.0], DEFAULT_CONFIG, denominator.events)[1]
        for denominator in (build_inputs(draw_narrow_peak(rng)), build_inputs(rng.random(7000)))
    )
    assert shared_counts < unshared_counts
