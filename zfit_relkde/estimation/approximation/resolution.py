"""Measuring and limiting the resolution of an approximation on a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from ...numerics.axis_products import multiply_along_axis
from ...numerics.grid import Grid
from ...numerics.kernels import Gaussian
from ..smoothed_ratio import create_convolver, regularize_denominator

_RICHARDSON_LUCY_ITERATIONS = 60
_SOURCES_PER_WIDTH = 1.5
_KERNEL_RADIUS_IN_WIDTHS = 7
_MAX_SPARSE_FILL_FRACTION = 0.1
_UNIFORM_INVERSE_VARIANCE = 12


def apply_min_width(
    widths: Sequence[float], grid_values: np.ndarray, grid: Grid, node_integrals: np.ndarray
) -> np.ndarray:
    """Return the positive mixture of Gaussians that is closest to `grid_values`, by Richardson-Lucy iteration.

    `widths` are the Gaussians' standard deviations, as fractions of the ranges.
    """
    responses = {
        axis_index: _build_response_matrix(nodes, width, axis.periodic)
        for axis_index, (axis, nodes, width) in enumerate(zip(grid.axes, grid.unit_nodes, widths, strict=True))
        if width > np.diff(nodes).min() / 2
    }
    if not responses:
        return grid_values

    def to_nodes(values: np.ndarray) -> np.ndarray:
        for axis_index, response in responses.items():
            values = multiply_along_axis(response, values, axis_index)
        return values + 1e-300

    def to_sources(values: np.ndarray) -> np.ndarray:
        for axis_index, response in responses.items():
            values = multiply_along_axis(response.T, values, axis_index)
        return values

    node_weights = node_integrals + 1e-6 * node_integrals.mean()
    sensitivities = to_sources(node_weights) + 1e-300
    amplitudes = np.ones(sensitivities.shape)
    for _ in range(_RICHARDSON_LUCY_ITERATIONS):
        amplitudes *= to_sources(node_weights * grid_values / to_nodes(amplitudes)) / sensitivities
    return to_nodes(amplitudes)


def _build_response_matrix(nodes: np.ndarray, width: float, periodic: bool) -> np.ndarray | scipy.sparse.csr_array:
    """Return Gaussians of `width` about equidistant sources near the `nodes`, as (nodes, sources)."""
    source_count = math.ceil(_SOURCES_PER_WIDTH / width)
    sources = np.unique(np.round(nodes * source_count)[:, None] + np.arange(-4, 5)) / source_count
    offsets = nodes[:, None] - sources
    if periodic:
        offsets = (offsets + 0.5) % 1 - 0.5
    response = np.exp(-0.5 * (offsets / width) ** 2) * (np.abs(offsets) < _KERNEL_RADIUS_IN_WIDTHS * width)
    return scipy.sparse.csr_array(response) if np.mean(response > 0) < _MAX_SPARSE_FILL_FRACTION else response


def smooth_grid_values(
    widths: Sequence[float], grid_values: np.ndarray, grid: Grid, node_integrals: np.ndarray
) -> np.ndarray:
    """Return `grid_values` smoothed by a Gaussian whose standard deviations are the fractions `widths` of the axes."""
    # The convolver subtracts the variance of binning and interpolation. Neither applies here, so it is added back.
    bandwidth = [
        math.hypot(width * axis.length, spacing / 3**0.5)
        for width, axis, spacing in zip(widths, grid.axes, grid.spacing, strict=True)
    ]
    convolve = create_convolver(grid, Gaussian(), bandwidth)
    numerator, denominator = convolve(np.array([grid_values * node_integrals, node_integrals]), bandwidth)
    smoothed = np.maximum(numerator, 0) / regularize_denominator(denominator, node_integrals)
    is_inside = node_integrals > 1e-9 * node_integrals.max()
    return np.where(is_inside, smoothed, grid_values)


def compute_length_scales(
    grid_values: np.ndarray, node_integrals: np.ndarray, unit_nodes: Sequence[np.ndarray]
) -> np.ndarray:
    """Return, for each axis, the standard deviation of the Gaussian with the Fisher information of `grid_values`.

    It is at most the standard deviation of a uniform density.
    """
    roots = np.sqrt(grid_values)
    integral = np.sum(node_integrals * grid_values)
    information = [
        4 * np.sum(node_integrals * np.gradient(roots, nodes, axis=axis_index) ** 2) / integral
        for axis_index, nodes in enumerate(unit_nodes)
    ]
    return np.maximum(information, _UNIFORM_INVERSE_VARIANCE) ** -0.5
