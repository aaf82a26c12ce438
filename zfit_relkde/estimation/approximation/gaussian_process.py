"""The spectral basis of a reduced-rank Gaussian process: cosine modes on a box slightly larger than the sample's.

`orders[axis, term]` is the index of the mode along each axis, and a term is the product of its modes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from ...numerics.grid import Grid
from .cells import PoissonCells

type Windows = tuple[tuple[float, float], ...]
"""For each axis, the interval within [0, 1] that the modes span."""

_MARGIN = 0.2  # on each side of a window, as a fraction of its length


def compute_frequencies(mode_count: int, periodic: bool) -> np.ndarray:
    """Return the angular frequency of each mode along an axis. Mode 0 is the constant."""
    if periodic:
        return 2 * np.pi * ((np.arange(mode_count) + 1) // 2)
    return np.pi * np.arange(mode_count) / (1 + 2 * _MARGIN)


def _evaluate_modes(
    points: np.ndarray, variance: np.ndarray | float, mode_count: int, periodic: bool, window: tuple[float, float]
) -> np.ndarray:
    """Return the modes as (modes, points), smoothed by `variance`. They are constant beyond the window's margin."""
    lower, upper = window
    frequencies = compute_frequencies(mode_count, periodic)[:, None]
    scaled_points = np.clip((points - lower) / (upper - lower), -_MARGIN, 1 + _MARGIN)
    phases = -np.pi / 2 * (np.arange(mode_count)[:, None] % 2) if periodic else frequencies * _MARGIN
    damping = np.exp(-0.5 * (frequencies / (upper - lower)) ** 2 * variance)
    return np.cos(frequencies * scaled_points + phases) * damping


def _contract_axes(tensor: np.ndarray, matrices: Sequence[np.ndarray]) -> np.ndarray:
    """Return `tensor` with `matrices[i]` applied along axis i."""
    for matrix in matrices:
        tensor = np.tensordot(tensor, matrix, (0, 1))
    return tensor


def sum_series(orders: np.ndarray, coefficients: np.ndarray, mode_values: Sequence[np.ndarray]) -> np.ndarray:
    """Return the sum of all terms on a tensor grid, given `mode_values[axis][mode, point]`."""
    dense_coefficients = np.zeros([len(modes) for modes in mode_values])
    dense_coefficients[tuple(orders)] = coefficients
    return _contract_axes(dense_coefficients, [modes.T for modes in mode_values])


@dataclass(frozen=True, eq=False)
class SpectralDesign:
    """The design of products of modes. Its operations factorize by axis, so the matrix need not be formed."""

    cells: PoissonCells
    orders: np.ndarray
    windows: Windows

    @cached_property
    def _mode_values(self) -> list[np.ndarray]:
        return [
            _evaluate_modes(coordinate.values, coordinate.variances, orders.max() + 1, coordinate.periodic, window)
            for coordinate, orders, window in zip(self.cells.grid_coordinates, self.orders, self.windows, strict=True)
        ]

    @cached_property
    def _mode_products(self) -> list[np.ndarray]:
        """For each axis, the product of each pair of modes, as (modes * modes, points)."""
        return [(modes[:, None] * modes).reshape(-1, modes.shape[1]) for modes in self._mode_values]

    @cached_property
    def _gram_indices(self) -> np.ndarray:
        """The flat index of each pair of terms in the tensor product of `_mode_products`, as (terms, terms)."""
        pair_indices = [
            len(modes) * orders[:, None] + orders for modes, orders in zip(self._mode_values, self.orders, strict=True)
        ]
        return np.ravel_multi_index(pair_indices, [len(products) for products in self._mode_products])

    def to_matrix(self) -> np.ndarray:
        """Return the design matrix, of shape (terms, cells)."""
        per_axis = zip(self._mode_values, self.orders, self.cells.grid_coordinates, strict=True)
        return np.prod([modes[orders][:, coordinate.index] for modes, orders, coordinate in per_axis], axis=0)

    def compute_predictor(self, coefficients: np.ndarray) -> np.ndarray:
        return sum_series(self.orders, coefficients, self._mode_values)[self.cells.active_mask]

    def project(self, values: np.ndarray) -> np.ndarray:
        return _contract_axes(self.cells.to_dense(values), self._mode_values)[tuple(self.orders)]

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        return _contract_axes(self.cells.to_dense(weights), self._mode_products).take(self._gram_indices)


def tabulate_modes(
    orders: np.ndarray, windows: Windows, coefficients: np.ndarray, grid: Grid, input_warp: Sequence[float]
) -> np.ndarray:
    """Return the sum of all terms at the nodes of `grid`, sharpened by as much as linear interpolation smooths."""
    mode_values = [
        _evaluate_modes_at_nodes(node_count, axis_orders.max() + 1, axis.periodic, window, tuple(input_warp))
        for axis, node_count, axis_orders, window in zip(grid.axes, grid.shape, orders, windows, strict=True)
    ]
    return sum_series(orders, coefficients, mode_values)


@lru_cache(maxsize=32)
def _evaluate_modes_at_nodes(
    node_count: int, mode_count: int, periodic: bool, window: tuple[float, float], input_warp: tuple[float, ...]
) -> np.ndarray:
    nodes = _warp_points(np.linspace(0, 1, node_count), input_warp)
    negative_variance = -1 / 6 / (node_count - 1) ** 2
    return _evaluate_modes(nodes, negative_variance, mode_count, periodic, window)


def warp_cells(cells: PoissonCells, input_warp: Sequence[float]) -> PoissonCells:
    """Return `cells` with `input_warp` applied to their grid coordinates."""
    warped = tuple(
        replace(coordinate, values=_warp_points(coordinate.values, input_warp)) for coordinate in cells.grid_coordinates
    )
    return replace(cells, grid_coordinates=warped)


def _warp_points(points: np.ndarray, input_warp: Sequence[float]) -> np.ndarray:
    if not input_warp:
        return points
    return np.interp(points, np.linspace(0, 1, len(input_warp)), input_warp)
