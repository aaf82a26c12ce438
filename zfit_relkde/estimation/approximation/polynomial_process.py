"""The basis of a polynomial process: products of Chebyshev polynomials of warped axes, or of harmonics if periodic.

`orders[axis, term]` is the index of the function along each axis. An input warp maps equidistant points along an axis
of the grid to [-1, 1], so that the basis is bounded, and constant where the warp is.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ...numerics.grid import Grid
from ...numerics.regridding import average_around_nodes
from .cells import PoissonCells
from .gaussian_process import compute_frequencies, sum_series
from .regression import DenseDesign

type InputWarps = tuple[tuple[float, ...], ...]


def build_polynomial_design(cells: PoissonCells, orders: np.ndarray, input_warps: InputWarps) -> DenseDesign:
    """Return the mean in each cell of each term, as it is interpolated between the nodes."""
    grid = cells.grid
    values = np.ones((orders.shape[1], len(cells)))
    for index, node_values in enumerate(_evaluate_at_nodes(grid, orders, input_warps)):
        axis, starts = grid.axes[index], cells.start_indices[index]
        axis_grid = Grid((axis,), (grid.shape[index],))
        node_means = np.array([average_around_nodes(row, axis_grid) for row in node_values])
        if axis.periodic:
            node_means = node_means[:, :-1]
        cell_means = np.add.reduceat(node_means, starts, axis=1) / np.diff(np.r_[starts, node_means.shape[1]])
        functions = cell_means.take(cells.coordinates[index].index, axis=1)
        for term in np.flatnonzero(orders[index]):
            values[term] *= functions[orders[index, term]]
    return DenseDesign(values)


def tabulate_polynomials(
    orders: np.ndarray, input_warps: InputWarps, coefficients: np.ndarray, grid: Grid
) -> np.ndarray:
    """Return the sum of all terms at the nodes of `grid`."""
    return sum_series(orders, coefficients, _evaluate_at_nodes(grid, orders, input_warps))


def _evaluate_at_nodes(grid: Grid, orders: np.ndarray, input_warps: InputWarps) -> Sequence[np.ndarray]:
    """Return, for each axis, its functions as (functions, nodes)."""
    node_values = []
    for axis, node_count, axis_orders, input_warp in zip(grid.axes, grid.shape, orders, input_warps, strict=True):
        nodes = np.linspace(0, 1, node_count)
        indices = np.arange(axis_orders.max() + 1)[:, None]
        if axis.periodic:
            phases = compute_frequencies(len(indices), periodic=True)[:, None] * nodes - np.pi / 2 * (indices % 2)
        else:
            phases = indices * np.arccos(np.interp(nodes, np.linspace(0, 1, len(input_warp)), input_warp))
        node_values.append(np.cos(phases))
    return node_values
