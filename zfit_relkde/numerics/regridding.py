"""Transferring arrays between grids on the same axes, and local operations on node values.

Where an array may have more axes than the grid, the leading ones are batch axes.
"""

from __future__ import annotations

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from .arrays import Array
from .axis_products import multiply_along_axes, multiply_along_axis
from .grid import Grid


def rebin_sums(sums: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the linearly binned `sums` on the coarser grid of `shape`.

    If the new nodes are a subset of the old ones, this equals binning the events on the new grid.
    """
    for axis, node_count in enumerate(shape, start=-len(shape)):
        if node_count != sums.shape[axis]:
            sums = multiply_along_axis(_get_resampling_matrix(node_count, sums.shape[axis]).T, sums, axis)
    return np.ascontiguousarray(sums)


def interpolate_to_shape(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the node `values` of a function, linearly interpolated to the grid of `shape`."""
    for axis, node_count in enumerate(shape, start=-len(shape)):
        if node_count != values.shape[axis]:
            values = multiply_along_axis(_get_resampling_matrix(values.shape[axis], node_count), values, axis)
    return np.ascontiguousarray(values)


@dataclass(frozen=True)
class Regridder:
    """Transfers arrays between `grid`, which may be warped, and the usually unwarped `uniform_grid` on its ranges."""

    grid: Grid
    uniform_grid: Grid

    def rebin_sums(self, sums: Array) -> Array:
        """Return the linearly binned `sums` of `grid` on `uniform_grid`."""
        for axis, _, transpose in _get_regridding_matrices(self.grid, self.uniform_grid):
            sums = multiply_along_axis(transpose, sums, axis)
        return sums

    def interpolate_values(self, values: Array) -> Array:
        """Return the node `values` of `uniform_grid` interpolated to `grid`. A scalar is returned unchanged."""
        if np.ndim(values) == 0:
            return values
        for axis, matrix, _ in reversed(_get_regridding_matrices(self.grid, self.uniform_grid)):
            values = multiply_along_axis(matrix, values, axis)
        return values


@functools.lru_cache(maxsize=32)
def _get_regridding_matrices(grid: Grid, uniform_grid: Grid) -> list[tuple[int, Any, Any]]:
    """Return each axis' negative index, the sparse matrix that interpolates to `grid` along it, and its transpose."""
    if grid == uniform_grid:
        return []
    matrices = []
    for index, target_nodes in enumerate(grid.nodes.values()):
        source_count = uniform_grid.shape[index]
        positions = uniform_grid.axes[index].to_unit_interval(target_nodes).clip(0, 1) * (source_count - 1)
        matrix = _build_interpolation_matrix(source_count, positions)
        matrices.append((index - len(grid.shape), matrix, matrix.T))
    return matrices


@functools.lru_cache(maxsize=64)
def _get_resampling_matrix(source_count: int, target_count: int) -> scipy.sparse.csr_array:
    """Return the matrix that interpolates from `source_count` to `target_count` evenly spaced nodes."""
    positions = np.arange(target_count) * (source_count - 1) / (target_count - 1)
    return _build_interpolation_matrix(source_count, positions)


def _build_interpolation_matrix(source_count: int, positions: np.ndarray) -> scipy.sparse.csr_array:
    """Return the matrix of shape (positions, source_count) that interpolates linearly to fractional node indices."""
    lower_indices = np.minimum(positions.astype(int), source_count - 2)
    weights = np.r_[lower_indices + 1 - positions, positions - lower_indices]
    row_indices = np.tile(np.arange(len(positions)), 2)
    column_indices = np.r_[lower_indices, lower_indices + 1]
    return scipy.sparse.csr_array((weights, (row_indices, column_indices)), (len(positions), source_count))


def coarsen_node_count(node_count: int) -> int:
    """Return the number of nodes at twice the spacing."""
    return node_count // 2 + 1


def coarsen_grid(grid: Grid, max_node_count: int) -> Grid:
    """Return `grid` with the spacing of each axis doubled until it has at most `max_node_count` nodes."""
    shape = grid.shape
    while max(shape) > max_node_count:
        shape = tuple(coarsen_node_count(count) if count > max_node_count else count for count in shape)
    return Grid(grid.axes, shape)


def compute_marginal_sums(sums: np.ndarray, axis: int) -> np.ndarray:
    """Return `sums` summed over all axes except `axis`."""
    return sums.sum(axis=tuple(other for other in range(sums.ndim) if other != axis))


def smooth_by_variance(values: np.ndarray, variance: float) -> np.ndarray:
    """Return `values` after a diffusion step that adds `variance`, in squared node spacings, along each axis.

    The matrices are dense, so the axes should be short.
    """
    matrices = []
    for node_count in values.shape:
        difference = np.diff(np.eye(node_count), axis=0)
        matrices.append(np.eye(node_count) - difference.T @ difference * (variance / 2))
    return multiply_along_axes(matrices, values)


def average_around_nodes(values: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the mean of the linear interpolant of `values`, weighted by each node's linear-binning basis function."""
    for axis_index, axis in enumerate(grid.axes):
        rows = np.moveaxis(values, axis_index, 0)
        if axis.periodic:
            padded = np.concatenate([rows[-2:-1], rows, rows[1:2]])
        else:
            padded = np.concatenate([rows[1:2], rows, rows[-2:-1]])
        values = np.moveaxis((padded[:-2] + 4 * rows + padded[2:]) / 6, 0, axis_index)
    return values


def extrapolate_missing(values: np.ndarray) -> np.ndarray:
    """Return `values` with each NaN replaced: linearly within `ndim + 1` nodes of a value, and then by the nearest."""
    from scipy.ndimage import distance_transform_edt

    for _ in range(values.ndim + 1):
        is_missing = np.isnan(values)
        if not is_missing.any():
            return values
        sums, counts = _sum_linear_extrapolations(values)
        values = np.where(is_missing & (counts > 0), sums / np.maximum(counts, 1), values)
    nearest_indices = distance_transform_edt(np.isnan(values), return_distances=False, return_indices=True)
    return values[tuple(nearest_indices)]


def _sum_linear_extrapolations(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sum and the number of the extrapolations to each node from its two neighbors in each direction."""
    sums = np.zeros(values.shape)
    counts = np.zeros(values.shape)
    for axis, direction in itertools.product(range(values.ndim), (1, -1)):
        rows, row_sums, row_counts = (np.moveaxis(array, axis, 0)[::direction] for array in (values, sums, counts))
        # The lower bound keeps a steep decrease from being extrapolated to negative values.
        extrapolated = np.maximum(2 * rows[1:-1] - rows[:-2], np.minimum(rows[1:-1], 0))
        row_sums[2:] += np.nan_to_num(extrapolated)
        row_counts[2:] += np.isfinite(extrapolated)
    return sums, counts
