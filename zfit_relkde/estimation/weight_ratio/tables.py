"""Smoothed ratios as tables, on the coarsest grid that resolves them."""

from __future__ import annotations

import math

import numpy as np

from ...data.binned_sample import BinnedSample
from ...numerics.grid import Grid
from ...numerics.interpolation import LinearGridInterpolator
from ...numerics.regridding import coarsen_node_count, interpolate_to_shape, rebin_sums
from .regression import WeightRatios

_MAX_GRID_SIZE = 2**18
_MIN_FINEST_NODE_COUNT = 129
_MIN_NODE_COUNT = 5
_TOLERANCE = 2e-4  # of the root-mean-square error over the events, for each axis


def tabulate_ratios(fit: WeightRatios, sample: BinnedSample) -> list[LinearGridInterpolator]:
    """Return the ratios of `fit` on one grid, which has the axes of the nominal `sample`."""
    grid = _build_finest_grid(sample.grid)
    values = fit.evaluate_on_grid(grid.unit_nodes)
    weights = interpolate_to_shape(np.abs(sample.sumw), grid.shape)
    for axis in range(len(grid.shape)):
        values, weights = _coarsen_axis(values, weights, axis)
    grid = Grid(grid.axes, weights.shape)
    return [LinearGridInterpolator(grid, np.ascontiguousarray(table)) for table in values]


def _build_finest_grid(sample_grid: Grid) -> Grid:
    """Return a grid of 2^k + 1 nodes along each axis, at least as fine as `sample_grid` if its size allows that."""
    shape = [max(2 ** math.ceil(math.log2(count - 1)) + 1, _MIN_FINEST_NODE_COUNT) for count in sample_grid.shape]
    while math.prod(shape) > _MAX_GRID_SIZE and max(shape) > 2:
        shape[int(np.argmax(shape))] = coarsen_node_count(max(shape))
    return Grid(sample_grid.axes, tuple(shape))


def _coarsen_axis(values: np.ndarray, weights: np.ndarray, axis: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the tables `values` with as few nodes along `axis` as the tolerance allows, and their `weights`."""
    node_count = weights.shape[axis]
    step = max((node_count - 1) // (_MIN_NODE_COUNT - 1), 1)
    while step > 1:
        coarse_values = values.take(np.arange(0, node_count, step), axis=axis + 1)
        squared_errors = (interpolate_to_shape(coarse_values, weights.shape) - values) ** 2
        if np.tensordot(squared_errors, weights, weights.ndim).max() <= _TOLERANCE**2 * weights.sum():
            return coarse_values, rebin_sums(weights, coarse_values.shape[1:])
        step //= 2
    return values, weights
