"""Cubic B-splines on a grid. Unlike linear interpolants, they have two continuous derivatives."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from ..utils.lazy_imports import is_tensor, tf
from .arrays import (
    Array,
    Columns,
    apply_in_batches,
    as_tensor,
    compute_cell_index,
    gather_values,
    get_namespace,
    unstack_rows,
)
from .axis_products import multiply_along_axis
from .grid import Grid

_VALUES_PER_BATCH = 2**22
# In squared node spacings: the variances of the cubic and of the linear B-spline.
_CUBIC_VARIANCE = 1 / 3
_LINEAR_VARIANCE = 1 / 6


@dataclass(frozen=True, eq=False)
class Spline:
    """A tensor-product B-spline that is cubic along the variables `cubic_obs`, and linear along the others.

    `coefficients` has the shape of `grid`, with one more entry at each end of each cubic axis.
    """

    grid: Grid
    coefficients: Array
    cubic_obs: tuple[str, ...]

    def __post_init__(self) -> None:
        if is_tensor(self.coefficients):
            # Fill the cache now: a tensor created on first use could be confined to one branch of a graph.
            self._flat_tensor  # noqa: B018

    @classmethod
    def interpolate(cls, grid: Grid, values: np.ndarray) -> Spline:
        """Return the cubic spline that equals `values` at the nodes of `grid`."""
        from scipy.sparse.linalg import spsolve

        coefficients = values
        for axis_index, axis in enumerate(grid.axes):
            rows = np.moveaxis(coefficients, axis_index, 0)
            right_hand_side = np.pad(rows.reshape(len(rows), -1), [(1, 1), (0, 0)])
            solution = spsolve(_build_collocation_matrix(len(rows), axis.periodic), right_hand_side)
            coefficients = np.moveaxis(solution.reshape(-1, *rows.shape[1:]), 0, axis_index)
        return cls(grid, coefficients, grid.obs)

    @classmethod
    def approximate(
        cls, grid: Grid, values: Array, cubic_obs: Collection[str], min_node_counts: Sequence[int] | None = None
    ) -> Spline:
        """Return a positive spline that approximates the positive node `values`, and is differentiable in them.

        A cubic axis with more than twice its entry of `min_node_counts` is downsampled to that entry, so that the
        spline does not reproduce small kinks in `values`.
        """
        xp = get_namespace(values)
        shape = list(grid.shape)
        coefficients = values
        for axis_index, axis in enumerate(grid.axes):
            if axis.name not in cubic_obs:
                continue
            rows = xp.moveaxis(coefficients, axis_index, 0)
            excess_variance = _CUBIC_VARIANCE - _LINEAR_VARIANCE
            if min_node_counts is not None and min_node_counts[axis_index] < shape[axis_index] / 2:
                rows = _downsample_rows(rows, grid.shape[axis_index], min_node_counts[axis_index], len(shape))
                shape[axis_index] = min_node_counts[axis_index]
                excess_variance = _CUBIC_VARIANCE
            rows = _sharpen_rows(rows, excess_variance, axis.periodic)
            coefficients = xp.moveaxis(_extend_rows(rows, axis.periodic), 0, axis_index)
        return cls(Grid(grid.axes, tuple(shape)), coefficients, tuple(cubic_obs))

    def __call__(self, columns: Columns) -> Array:
        columns = {name: columns[name] for name in self.grid.obs}
        return apply_in_batches(self._evaluate_batch, columns, _VALUES_PER_BATCH // len(self._stencil_offsets))

    def evaluate_on_product(self, nodes: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the values on the Cartesian product of `nodes`, with one axis for each variable of `grid`."""
        values = self.coefficients
        for axis, coordinate in reversed(list(enumerate(self.grid.transform_columns(nodes)))):
            cell_indices, basis_values = self._locate_points(axis, coordinate)
            indices = cell_indices[:, None] + np.arange(len(basis_values))
            row_starts = np.arange(len(indices) + 1) * len(basis_values)
            entries = np.column_stack(basis_values).ravel(), indices.ravel(), row_starts
            matrix = scipy.sparse.csr_array(entries, (len(indices), values.shape[axis]))
            values = multiply_along_axis(matrix, values, axis)
        return values

    def _locate_points(self, axis: int, coordinate: Array) -> tuple[Array, list[Array]]:
        """Return the cell of each transformed `coordinate` along `axis`, and the B-splines that are nonzero there."""
        grid = self.grid
        position = (coordinate - grid.start[axis]) / grid.spacing[axis]
        cell_index, cell_start = compute_cell_index(position, np.float64(grid.shape[axis] - 2))
        return cell_index, _evaluate_basis(position - cell_start, is_cubic=grid.obs[axis] in self.cubic_obs)

    @cached_property
    def _flat_tensor(self) -> Array:
        return as_tensor(get_namespace(self.coefficients).reshape(self.coefficients, [-1]))

    @cached_property
    def _stencil_offsets(self) -> np.ndarray:
        """The flat offsets, from the lowest one, of the coefficients that contribute to a cell."""
        stencil_shape = [4 if name in self.cubic_obs else 2 for name in self.grid.obs]
        indices = np.indices(stencil_shape).reshape(len(stencil_shape), -1)
        return np.array(np.ravel_multi_index(tuple(indices), tuple(self.coefficients.shape)), np.int32)

    def _evaluate_batch(self, columns: Columns) -> Array:
        base_index = np.int32(0)
        basis_values = []
        for axis, coordinate in enumerate(self.grid.transform_columns(columns)):
            cell_index, axis_values = self._locate_points(axis, coordinate)
            base_index = cell_index + base_index * np.int32(self.coefficients.shape[axis])
            basis_values.append(axis_values)

        flat_coefficients = self._flat_tensor if is_tensor(base_index) else self.coefficients.ravel()
        add_all = tf.add_n if is_tensor(base_index) else sum
        values = unstack_rows(gather_values(flat_coefficients, base_index + self._stencil_offsets[:, None]))
        # Contract the stencil with the basis, one axis at a time from the last.
        for weights in reversed(basis_values):
            groups = (values[start : start + len(weights)] for start in range(0, len(values), len(weights)))
            values = [
                add_all([weight * value for weight, value in zip(weights, group, strict=True)]) for group in groups
            ]
        return values[0]


def _evaluate_basis(t: Array, is_cubic: bool) -> list[Array]:
    """Return the B-splines that are nonzero in a cell, at the coordinate `t` in [0, 1] within it."""
    s = 1 - t
    if not is_cubic:
        return [s, t]
    t_squared = t * t
    s_squared = s * s
    return [s_squared * s / 6, 2 / 3 - t_squared * (1 - t / 2), 2 / 3 - s_squared * (1 - s / 2), t_squared * t / 6]


def _downsample_rows(rows: Array, source_count: int, target_count: int, ndim: int) -> Array:
    """Return `rows` interpolated from `source_count` to `target_count` nodes along the first of `ndim` axes."""
    xp = get_namespace(rows)
    positions = np.linspace(0, source_count - 1 - 1e-9, target_count)
    lower_indices = positions.astype(int)
    weights = (positions % 1).reshape(-1, *[1] * (ndim - 1))
    return xp.take(rows, lower_indices, axis=0) * (1 - weights) + xp.take(rows, lower_indices + 1, axis=0) * weights


def _sharpen_rows(rows: Array, variance: float, periodic: bool) -> Array:
    """Return `rows` with `variance`, in squared node spacings, removed along the first axis. Values at most halve."""
    padded = _extend_rows(rows, periodic)
    sharpened = rows + (2 * rows - padded[:-2] - padded[2:]) * (variance / 2)
    return get_namespace(rows).maximum(sharpened, rows / 2)


def _extend_rows(rows: Array, periodic: bool) -> Array:
    """Return `rows` with one more row at each end: wrapped, or extrapolated linearly to at least half the end value."""
    xp = get_namespace(rows)
    if periodic:
        return xp.concatenate([rows[-2:-1], rows, rows[1:2]])

    def extrapolate(end: Array, neighbor: Array) -> Array:
        return xp.maximum(2 * end - neighbor, end / 2)

    return xp.concatenate([extrapolate(rows[:1], rows[1:2]), rows, extrapolate(rows[-1:], rows[-2:-1])])


def _build_collocation_matrix(node_count: int, periodic: bool) -> scipy.sparse.csc_array:
    """Return the matrix that maps the coefficients to the node values, between two rows of boundary conditions.

    The conditions are periodic or not-a-knot. With at most 3 nodes, the second derivative vanishes at the ends instead.
    """
    size = node_count + 2
    matrix = scipy.sparse.diags_array([1 / 6, 2 / 3, 1 / 6], offsets=[-1, 0, 1], shape=(size, size)).tolil()
    matrix[0, :2] = 0
    matrix[-1, -2:] = 0
    if periodic:
        matrix[0, [0, size - 3]] = [1, -1]
        matrix[-1, [size - 1, 2]] = [1, -1]
    else:
        difference = [1, -4, 6, -4, 1] if node_count > 3 else [1, -2, 1]
        matrix[0, : len(difference)] = difference
        matrix[-1, -len(difference) :] = difference
    return matrix.tocsc()
