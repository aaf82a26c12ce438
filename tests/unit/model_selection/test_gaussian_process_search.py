import numpy as np
from numpy.testing import assert_allclose
from scipy import stats

from zfit_relkde.estimation.approximation.gaussian_process import SpectralDesign
from zfit_relkde.model_selection.config import DEFAULT_CONFIG
from zfit_relkde.model_selection.gaussian_process_search import compute_input_warp, select_gaussian_process


def test_factorized_design_matches_the_dense_matrix(rng, build_inputs):
    cells = build_inputs(rng.random((200, 2)), node_count=17, cell_count=8).cells
    orders = np.array([[0, 1, 0, 3, 2], [0, 0, 2, 1, 2]])
    design = SpectralDesign(cells, orders, ((0.0, 1.0), (0.0, 1.0)))
    matrix = np.ones((orders.shape[1], len(cells)))
    for coordinate, axis_orders in zip(cells.coordinates, orders, strict=True):
        frequencies = np.pi * axis_orders[:, None] / 1.4  # the box extends 0.2 beyond each end
        damping = np.exp(-0.5 * frequencies**2 * coordinate.variances[coordinate.index])
        matrix *= np.cos(frequencies * (coordinate.values[coordinate.index] + 0.2)) * damping
    coefficients = rng.normal(size=len(matrix))
    weights = rng.random(len(cells))
    assert_allclose(design.compute_predictor(coefficients), coefficients @ matrix, atol=1e-12)
    assert_allclose(design.project(weights), matrix @ weights, atol=1e-12)
    assert_allclose(design.compute_gram(weights), (matrix * weights) @ matrix.T, atol=1e-12)


def test_selected_process_recovers_a_smooth_density(rng, build_inputs):
    def evaluate_truth(points):
        return 1 + 0.5 * np.sin(4 * np.pi * points)

    points = rng.random(30_000)
    inputs = build_inputs(points[1.5 * rng.random(len(points)) < evaluate_truth(points)])
    model, _ = select_gaussian_process(inputs.cells, "product", 4, DEFAULT_CONFIG)
    grid_values = model.tabulate_fit(model.fit_coefficients(inputs.cells, ()), inputs.grid, ())
    assert np.sqrt(np.mean((grid_values - evaluate_truth(inputs.grid.unit_nodes[0])) ** 2)) < 0.04


def test_input_warp_is_steepest_where_the_pilot_is_curved(rng, build_inputs):
    cells = build_inputs(rng.random(1000)).cells
    warp = np.array(compute_input_warp(cells, 1 + stats.norm.pdf(cells.coordinates[0].values, 0.7, 0.02)))
    slopes = np.diff(warp)
    assert (warp[0], warp[-1]) == (0, 1)
    assert abs(slopes.argmax() / len(slopes) - 0.7) < 0.02
    assert slopes.max() > 2 * slopes[0] > 0
