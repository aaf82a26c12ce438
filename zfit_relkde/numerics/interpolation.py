"""Multilinear interpolation on a grid, and its adjoint, linear binning."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from ..utils.lazy_imports import is_tensor, tf
from .arrays import (
    Array,
    Columns,
    apply_in_batches,
    as_tensor,
    as_tensors,
    compute_cell_index,
    gather_values,
    get_namespace,
    unstack_rows,
)
from .grid import Grid
from .xla import compile_pointwise

if TYPE_CHECKING:
    import scipy.sparse

_POINTS_PER_BATCH = 2**14  # keeps the temporaries in the CPU cache


@dataclass(frozen=True, eq=False)
class LinearGridInterpolator:
    """The multilinear interpolant of `values` at the nodes of `grid`. Outside, the nearest cell is extrapolated."""

    grid: Grid
    values: Array

    def __post_init__(self) -> None:
        if tuple(self.values.shape) != self.grid.shape:
            raise ValueError(f"`values` has the shape {self.values.shape}, but `grid` has {self.grid.shape} nodes.")
        if is_tensor(self.values):
            # Fill the cache now: tensors created on first use could be confined to one branch of a graph.
            self._tensors  # noqa: B018

    @cached_property
    def _tensors(self) -> tuple[Array, Array, Array]:
        """The arguments of `_interpolate` that follow the coordinates."""
        # Padding to a power of two lets grids of similar size use the same compiled code.
        padding = 2 ** (self.grid.size - 1).bit_length() - self.grid.size
        backend = tf if is_tensor(self.values) else np
        padded_values = backend.pad(backend.reshape(self.values, [-1]), [(0, padding)])
        axis_parameters, strides = _encode_grid(self.grid)
        return as_tensor(padded_values), as_tensor(axis_parameters), as_tensor(strides)

    @property
    def padded_values(self) -> Array:
        """`values` as a flat tensor, padded with zeros to a power of two."""
        return self._tensors[0]

    def __call__(self, columns: Columns) -> Array:
        columns = {name: columns[name] for name in self.grid.obs}
        if get_namespace(self.values, *columns.values()) is not np:
            return _interpolate_compiled(self.grid.transform_columns(as_tensors(columns)), *self._tensors)
        flat_values = self.values.ravel()
        axis_parameters, strides = _encode_grid(self.grid)

        def interpolate_batch(batch: Columns) -> np.ndarray:
            return _interpolate(self.grid.transform_columns(batch), flat_values, axis_parameters, strides)

        return apply_in_batches(interpolate_batch, columns, _POINTS_PER_BATCH)


def bin_tensor_weights(grid: Grid, columns: Columns, weights: Array) -> Array:
    """Return the linearly binned `weights` of the points `columns`, as a differentiable tensor of `grid.shape`."""
    corner_sums = [
        tf.math.unsorted_segment_sum(corner_weights, node_indices, grid.size)
        for node_indices, corner_weights in _distribute_to_corners(grid, columns, weights)
    ]
    return tf.reshape(tf.add_n(corner_sums), grid.shape)


def build_binning_matrix(grid: Grid, columns: Columns, weights: np.ndarray) -> scipy.sparse.csr_array:
    """Return the matrix of shape (points, nodes) in which each row is the linearly binned weight of one point."""
    import scipy.sparse

    corners = _distribute_to_corners(grid, columns, weights)
    node_indices = np.column_stack([indices for indices, _ in corners])
    node_weights = np.column_stack([corner_weights for _, corner_weights in corners])
    del corners
    point_count, corner_count = node_indices.shape
    row_starts = np.arange(point_count + 1) * corner_count
    return scipy.sparse.csr_array((node_weights.ravel(), node_indices.ravel(), row_starts), (point_count, grid.size))


def _distribute_to_corners(grid: Grid, columns: Columns, weights: Array) -> list[tuple[Array, Array]]:
    """Return, for each corner of a cell, the flat node index and the part of `weights` of each point."""
    base_index, cell_coordinates, _ = _locate_points(grid.transform_columns(columns), *_encode_grid(grid))
    corners = [(0, weights)]
    for stride, coordinate in zip(grid.strides.tolist(), cell_coordinates, strict=True):
        split_corners = []
        for offset, weight in corners:
            split_corners.append((offset, weight * (1 - coordinate)))
            split_corners.append((offset + stride, weight * coordinate))
        corners = split_corners
    return [(base_index + offset, weight) for offset, weight in corners]


def _encode_grid(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """Return `grid` as arrays, so that one compiled function serves all grids of a dimension.

    The first has a row (start, 1 / spacing, index of the last cell) per axis, and the second holds the strides.
    """
    axis_parameters = np.stack([grid.start, 1 / grid.spacing, np.array(grid.shape) - 2.0], axis=1)
    return axis_parameters, grid.strides.astype(np.int32)


def _locate_points(
    coordinates: Sequence[Array], axis_parameters: Array, strides: Array
) -> tuple[Array, list[Array], list[Array]]:
    """Return the flat index of each point's lowest corner, its coordinates in that cell, and the unstacked strides."""
    # TensorFlow's functions are called by name, because its operators are slow to check their argument types.
    backend = tf if is_tensor(coordinates[0]) else np
    axis_strides = unstack_rows(strides)
    base_index = None
    cell_coordinates = []
    for coordinate, parameters, stride in zip(coordinates, unstack_rows(axis_parameters), axis_strides, strict=True):
        start, inverse_spacing, last_cell = unstack_rows(parameters)
        position = backend.multiply(backend.subtract(coordinate, start), inverse_spacing)
        cell_index, cell_start = compute_cell_index(position, last_cell)
        cell_coordinates.append(backend.subtract(position, cell_start))
        offset = backend.multiply(cell_index, stride)
        base_index = offset if base_index is None else backend.add(base_index, offset)
    return base_index, cell_coordinates, axis_strides


def _interpolate(coordinates: Sequence[Array], flat_values: Array, axis_parameters: Array, strides: Array) -> Array:
    backend = tf if is_tensor(flat_values) else np
    base_index, cell_coordinates, axis_strides = _locate_points(coordinates, axis_parameters, strides)

    def interpolate_from_axis(corner_index: Array, axis: int) -> Array:
        if axis == len(coordinates):
            return gather_values(flat_values, corner_index)
        lower = interpolate_from_axis(corner_index, axis + 1)
        upper = interpolate_from_axis(backend.add(corner_index, axis_strides[axis]), axis + 1)
        return backend.add(lower, backend.multiply(cell_coordinates[axis], backend.subtract(upper, lower)))

    return interpolate_from_axis(base_index, 0)


_interpolate_compiled = compile_pointwise(_interpolate)
