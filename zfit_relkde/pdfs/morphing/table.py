"""A template as the coefficients of a tensor-product spline, and its smearing."""

from __future__ import annotations

import functools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import scipy
import tensorflow as tf

from ...integration.mesh import Mesh
from ...integration.quadrature import get_unit_gauss_rule
from ...numerics.arrays import (
    Array,
    as_tensor,
    concatenate_arrays,
    gather_along_axis,
    get_backend,
    get_length,
)
from ...numerics.functions import Function
from ...numerics.grid import Axis, Grid
from ...numerics.interpolation import build_binning_matrix
from ...numerics.knots import MIN_RELATIVE_COEFFICIENT
from ...numerics.piecewise_basis import PiecewiseBasis
from ...numerics.smearing import DiffusionModes, smear_modes, transform_to_modes
from ...numerics.tails import Tail, compute_log_tail_factor
from ...numerics.tensor_spline import TensorSpline, integrate_basis, wrap_periodic
from .layout import AxisLayout

# The floor of the values, relative to the largest coefficient. Far from a peak, a smearing leaves only its round-off.
_FLOOR_IF_SMEARED = 1e-13
_FLOOR_IF_UNSMEARED = 1e-50
_MIN_ORDER = 3
_MAX_LOW_ORDER_WIDTH = 1 / 3  # of a panel of the template's mesh, relative to that of the spline
_POINTS_PER_BATCH = 2**20


class Projection(NamedTuple):
    """The linear map from a template's values along one variable to its integrals against the B-splines.

    Attributes:
        probe_indices: The three probe points, among the nodes, of each quadrature node outside the range.
        distances: Those nodes' distances from their first probe point, in units of the window.
        indices, weights: The four B-splines at each node and then at each outside one, and their weighted values.
        inverse_gram_matrix: The further map to the spline's coefficients, if the variable is not smeared.
        lower_bound_factors: Those that map the integrals to lower bounds on these coefficients.
    """

    probe_indices: Array
    distances: Array
    indices: Array
    weights: Array
    inverse_gram_matrix: Array | None
    lower_bound_factors: Array


class AxisRule(NamedTuple):
    """The `nodes` at which a template is evaluated. Without a `projection`, its values there are the coefficients."""

    nodes: Array
    projection: Projection | None


class Table(NamedTuple):
    """A template in `bases`. Its flat `entries` are coefficients, or amplitudes along the variables with `modes`."""

    bases: tuple[PiecewiseBasis, ...]
    modes: tuple[DiffusionModes | None, ...]
    entries: Array


def build_axis_rule(layout: AxisLayout, tails: tuple[Tail, Tail] | None, mesh: Mesh, grid: Grid | None) -> AxisRule:
    """Return the rule for a template that `mesh` resolves, times any function on `grid`."""
    axis, knots = layout.axis, layout.basis.edges
    if not layout.is_spline:
        nodes = knots[:-1, None] + np.outer(np.diff(knots), layout.unit_nodes[:-1])
        return AxisRule(np.r_[nodes.ravel(), knots[-1]], None)

    nodes, weights = _build_quadrature(layout, mesh, grid)
    is_outside = (nodes < axis.lower) | (nodes > axis.upper)
    outside_nodes = nodes[is_outside]
    is_upper = outside_nodes > axis.upper
    probes = np.r_[tails[0].probes, tails[1].probes] if tails else np.empty(0)
    distances = (
        np.where(is_upper, *(tail.compute_distances(outside_nodes) for tail in tails[::-1])) if tails else probes
    )
    evaluated_nodes = np.r_[probes, nodes[~is_outside]]

    indices, values = layout.basis.evaluate(np.r_[evaluated_nodes, outside_nodes])
    weights = np.r_[np.zeros(len(probes)), weights[~is_outside], weights[is_outside]]
    projection = Projection(
        probe_indices=(3 * is_upper + np.arange(3)[:, None]).astype(np.int32),
        distances=distances[:, None],
        indices=np.ascontiguousarray(indices.T),
        weights=np.ascontiguousarray((values * weights).T),
        inverse_gram_matrix=layout.inverse_gram_matrix,
        lower_bound_factors=MIN_RELATIVE_COEFFICIENT / layout.basis.integrate(knots[[0, -1]])[:, None],
    )
    return AxisRule(evaluated_nodes, projection)


def _build_quadrature(layout: AxisLayout, mesh: Mesh, grid: Grid | None) -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss nodes and weights on the panels of `layout`, which are split where the template needs that."""
    axis, knots = layout.axis, layout.basis.edges
    needs_mesh = layout.is_finest | (len(mesh.edges) == 1)
    mesh_edges = mesh.edges[axis.name]
    splits = [mesh_edges[needs_mesh[np.searchsorted(knots[1:-1], mesh_edges)]], [axis.lower, axis.upper]]
    if grid is not None:
        splits.append(grid.nodes[axis.name])
    edges = np.union1d(knots, np.concatenate(splits).clip(axis.lower, axis.upper))

    widths = np.diff(edges)
    panels = np.searchsorted(knots[1:-1], edges[:-1], side="right")
    orders = np.where(needs_mesh[panels], max(mesh.order, _MIN_ORDER), _MIN_ORDER)
    if mesh.order < _MIN_ORDER:
        orders[widths < _MAX_LOW_ORDER_WIDTH * np.diff(knots)[panels]] = _MIN_ORDER - 1
    nodes, weights = [], []
    for order in np.unique(orders).tolist():
        unit_nodes, unit_weights = get_unit_gauss_rule(order)
        selected = orders == order
        nodes.append((edges[:-1][selected, None] + np.outer(widths[selected], unit_nodes)).ravel())
        weights.append(np.outer(widths[selected], unit_weights).ravel())
    return np.concatenate(nodes), np.concatenate(weights)


def evaluate_on_product(function: Function, nodes: Mapping[str, Array]) -> Array:
    """Return `function` on the Cartesian product of `nodes`, with the first variable varying slowest."""
    if len(nodes) == 1:
        return function(nodes)
    backend = get_backend(*nodes.values())
    first, *others = nodes.values()
    batch_count = 1 if backend is not np else math.ceil(math.prod(map(len, nodes.values())) / _POINTS_PER_BATCH)
    batches = [first] if batch_count == 1 else np.array_split(first, min(batch_count, len(first)))
    results = []
    for batch in batches:
        coordinates = backend.meshgrid(batch, *others, indexing="ij")
        results.append(function({name: backend.reshape(x, [-1]) for name, x in zip(nodes, coordinates, strict=True)}))
    return concatenate_arrays(results)


def project_values(values: Array, rules: Sequence[AxisRule], table: Table) -> Array:
    """Return the entries of `table`, from the template's `values` on the product of the nodes of `rules`."""
    backend = get_backend(values)
    for (nodes, projection), basis, modes in zip(rules, table.bases, table.modes, strict=True):
        values = backend.reshape(values, [get_length(nodes), -1])
        if projection is not None:
            values = _project_columns(_append_tails(values, projection), projection, basis.size)
        values = backend.transpose(values)  # after the last variable, all are in their order again
        if modes is not None:
            values = transform_to_modes(values, modes)
    return backend.reshape(values, [-1])


def get_anchored_nodes(rule: AxisRule) -> Array:
    """Return the nodes of the spline's `rule`, followed by the anchor in the range of each node outside it."""
    assert rule.projection is not None
    return concatenate_arrays([rule.nodes, gather_along_axis(rule.nodes, rule.projection.probe_indices[0], 0)])


def project_product(values: Array, factors: Array, rule: AxisRule, table: Table) -> Array:
    """Return `project_values` in one variable, with the tails too multiplied by `factors` at `get_anchored_nodes`."""
    assert rule.projection is not None
    products = _append_tails(values[:, None], rule.projection) * factors[:, None]
    return _to_entries(_project_columns(products, rule.projection, table.bases[0].size), table)


class RatioProjection:
    """`project_product` for the template's `values`, as a fast function of factors on `grid`."""

    def __init__(self, values: np.ndarray, grid: Grid, rule: AxisRule, table: Table) -> None:
        assert rule.projection is not None
        self.rule = rule
        self._projection = projection = rule.projection
        self._table = table
        weights = _append_tails(values[:, None], projection)[:, 0]
        interpolation = build_binning_matrix(grid, {grid.obs[0]: get_anchored_nodes(rule)}, weights)
        self._matrix = _build_sparse_matrix(projection.indices, projection.weights, table.bases[0].size) @ interpolation

    def __call__(self, factors: np.ndarray) -> np.ndarray:
        return _to_entries(_solve_coefficients((self._matrix @ factors)[:, None], self._projection), self._table)

    @functools.cached_property
    def _entries(self) -> np.ndarray:
        """The entries for each node's factor, one row each. They keep the lower bounds that apply if all are 1."""
        integrals = self._matrix.toarray()
        (modes,) = self._table.modes
        if modes is not None:
            return transform_to_modes(integrals.T, modes)
        solutions = self._projection.inverse_gram_matrix @ integrals
        bounds = integrals * self._projection.lower_bound_factors
        return np.where(solutions.sum(axis=1) < bounds.sum(axis=1), bounds.T, solutions.T)

    def evaluate_linear_map(self, axis: Axis, width: float | None, x: np.ndarray, limits: np.ndarray) -> np.ndarray:
        """Return the matrix from the factors to the smeared spline at `x`, and in its last row to that in `limits`."""
        (basis,), (modes,) = self._table.bases, self._table.modes
        coefficients = (self._entries if modes is None else smear_modes(self._entries, modes, width)).T
        indices, weights = basis.evaluate(wrap_periodic(x, axis))
        values = _build_sparse_matrix(indices.T, weights.T, basis.size).T @ coefficients
        return np.vstack([values, integrate_basis(basis, axis, limits) @ coefficients])


def _to_entries(column: Array, table: Table) -> Array:
    backend = get_backend(column)
    (modes,) = table.modes
    return backend.reshape(column if modes is None else transform_to_modes(backend.transpose(column), modes), [-1])


def _append_tails(values: Array, projection: Projection) -> Array:
    """Return `values`, of shape (nodes, lines), followed by their extrapolation to the nodes outside the range."""
    first, middle, last = (gather_along_axis(values, projection.probe_indices[row], 0) for row in range(3))
    factors = get_backend(values).exp(compute_log_tail_factor(first, middle, last, projection.distances))
    return concatenate_arrays([values, first * factors])


def _project_columns(values: Array, projection: Projection, size: Array) -> Array:
    backend = get_backend(values)
    if backend is not np:
        integrals = tf.math.unsorted_segment_sum(
            projection.weights[..., None] * values[:, None], projection.indices, size
        )
    else:
        integrals = _build_sparse_matrix(projection.indices, projection.weights, size) @ values
    return _solve_coefficients(integrals, projection)


def _solve_coefficients(integrals: Array, projection: Projection) -> Array:
    """Return the spline's coefficients from its `integrals`, or those themselves if the variable is smeared."""
    if projection.inverse_gram_matrix is None:
        return integrals
    backend = get_backend(integrals)
    # Where the template falls steeply, a least-squares spline would oscillate around 0.
    lower_bounds = integrals * projection.lower_bound_factors
    return backend.maximum(backend.matmul(projection.inverse_gram_matrix, integrals), lower_bounds)


def _build_sparse_matrix(indices: np.ndarray, weights: np.ndarray, size: int) -> scipy.sparse.csc_array:
    """Return the matrix with `size` rows that has one row of `weights` in each column, at one row of `indices`."""
    column_count, stencil_size = indices.shape
    column_starts = np.arange(column_count + 1, dtype=np.int32) * stencil_size
    return scipy.sparse.csc_array((weights.ravel(), indices.ravel(), column_starts), (size, column_count))


def smear_table(table: Table, axes: Sequence[Axis], widths: Mapping[str, Array]) -> TensorSpline:
    """Return the template convolved with Gaussians of the standard deviations `widths`, by variable."""
    backend = get_backend(table.entries)
    coefficients = table.entries
    if widths:
        for axis, basis, modes in zip(axes, table.bases, table.modes, strict=True):
            coefficients = backend.transpose(backend.reshape(coefficients, [basis.size, -1]))
            if modes is not None:
                width = widths[axis.name] if backend is np else as_tensor(widths[axis.name])
                coefficients = smear_modes(coefficients, modes, width)
        coefficients = backend.reshape(coefficients, [-1])
    largest = coefficients.max() if backend is np else tf.stop_gradient(tf.reduce_max(coefficients))
    floor = largest * np.float64(_FLOOR_IF_SMEARED if widths else _FLOOR_IF_UNSMEARED)
    return TensorSpline(axes, table.bases, coefficients, floor)


def apply_adjoint(
    layout: AxisLayout, rule: AxisRule, values: np.ndarray, width: float | None, x: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return nodes, and the derivatives of `rows @ spline(x)` in the logarithm of a template of one variable there.

    `values` are the template's at the nodes of `rule`. A node outside the range is replaced by its anchor.
    """
    basis, projection = layout.basis, rule.projection
    assert projection is not None
    indices, weights = basis.evaluate(wrap_periodic(x, layout.axis))
    rows = rows @ _build_sparse_matrix(indices.T, weights.T, basis.size).T
    if layout.modes is None:
        rows = rows @ projection.inverse_gram_matrix
    else:  # the smearing is a symmetric map
        rows = smear_modes(transform_to_modes(rows, layout.modes), layout.modes, width)
    node_rows = rows @ _build_sparse_matrix(projection.indices, projection.weights, basis.size)
    return get_anchored_nodes(rule), node_rows * _append_tails(values[:, None], projection).T
