"""A sample as counts in a few thousand cells, with the likelihood that every fitted model maximizes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...data.binned_sample import BinnedSample
from ...numerics.arrays import Array, get_namespace
from ...numerics.grid import Grid
from ...numerics.regridding import compute_marginal_sums

_CELLS_PER_AXIS = {1: 512, 2: 112, 3: 32, 4: 18}
_CELLS_PER_AXIS_HIGH_DIM = 13
_MAX_CELL_COUNT_HIGH_DIM = 4e5
# This fraction of the cells follows the quantiles of the events, so that narrow peaks get separate cells.
_QUANTILE_FRACTION = 0.4
_WEIGHT_SMOOTHING_WIDTH = 0.05  # as a fraction of each axis
_PEAK_RADII = 0.5 ** np.arange(30, 0, -0.5)
_TINY = 1e-300


def get_default_cell_count(dimensions: int) -> int:
    """Return the default number of cells per axis."""
    high_dim_count = min(_CELLS_PER_AXIS_HIGH_DIM, int(_MAX_CELL_COUNT_HIGH_DIM ** (1 / dimensions)))
    return _CELLS_PER_AXIS.get(dimensions, high_dim_count)


@dataclass(frozen=True, eq=False)
class CellCoordinate:
    """A coordinate in [0, 1] on the cells: cell i has the mean `values[index[i]]` and the matching `variances`."""

    values: np.ndarray
    variances: np.ndarray
    index: np.ndarray
    periodic: bool = False

    def compute_marginal(self, cell_values: np.ndarray) -> np.ndarray:
        """Return the sum of `cell_values` at each of `values`."""
        return np.bincount(self.index, cell_values, len(self.values))


@dataclass(frozen=True, eq=False)
class PoissonCells:
    """Groups of neighboring grid nodes. Arrays by cell hold only the active cells: those that touch the region.

    A density `f` of mean 1 predicts a sum of weights of `exposure * f` in each cell. With weights, `counts` are not
    Poisson distributed, but `poisson_scale * (counts + poisson_offset)` has a Poisson variable's mean and variance.
    """

    coordinates: tuple[CellCoordinate, ...]
    grid_coordinates: tuple[CellCoordinate, ...]
    """Coordinates in which the nodes are equidistant. They differ from `coordinates` if the grid is warped."""
    start_indices: tuple[np.ndarray, ...]
    """For each axis, the index of the first node of each cell."""
    grid: Grid
    active_mask: np.ndarray
    exposure: np.ndarray
    counts: np.ndarray
    poisson_scale: np.ndarray | float = 1.0
    poisson_offset: np.ndarray | float = 0.0

    @classmethod
    def from_sample(
        cls, sample: BinnedSample, node_integrals: np.ndarray, cells_per_axis: int | Sequence[int] | None = None
    ) -> PoissonCells:
        """Return the cells of `sample`, with an exposure that is proportional to `node_integrals`."""
        grid = sample.grid
        start_indices = _partition_grid(sample, cells_per_axis or get_default_cell_count(len(grid.shape)))
        exposure = _sum_in_cells(node_integrals, grid, start_indices)
        counts = _sum_in_cells(sample.sumw, grid, start_indices)
        min_relative_exposure = 1e-30 if grid.is_warped else 1e-13
        active_mask = exposure > min_relative_exposure * exposure.max()

        def build_coordinates(unit_nodes: Sequence[np.ndarray]) -> tuple[CellCoordinate, ...]:
            per_axis = zip(grid.axes, unit_nodes, start_indices, np.nonzero(active_mask), strict=True)
            return tuple(
                CellCoordinate(*_compute_cell_moments(nodes, starts, axis.periodic), index, axis.periodic)
                for axis, nodes, starts, index in per_axis
            )

        coordinates = grid_coordinates = build_coordinates(grid.unit_nodes)
        if grid.is_warped:
            grid_coordinates = build_coordinates([np.linspace(0, 1, node_count) for node_count in grid.shape])
        active_counts = counts[active_mask]
        active_exposure = exposure[active_mask] * (active_counts.sum() / exposure.sum())
        return cls(coordinates, grid_coordinates, start_indices, grid, active_mask, active_exposure, active_counts)

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def occupancy(self) -> np.ndarray:
        """Values by cell that are proportional to the sample's density."""
        return self.counts

    def multiply_exposure(self, factors: np.ndarray) -> PoissonCells:
        """Return cells whose exposure is multiplied by `factors`, and rescaled to the same total."""
        exposure = self.exposure * factors
        return replace(self, exposure=exposure * (self.exposure.sum() / exposure.sum()))

    def sum_in_cells(self, node_sums: np.ndarray) -> np.ndarray:
        """Return the sum of `node_sums`, which has the grid's shape, in each active cell."""
        return _sum_in_cells(node_sums, self.grid, self.start_indices)[self.active_mask]

    def to_dense(self, cell_values: np.ndarray) -> np.ndarray:
        """Return `cell_values` in the shape of `active_mask`, with 0 in the inactive cells."""
        dense = np.zeros(self.active_mask.shape)
        dense[self.active_mask] = cell_values
        return dense

    def broadcast_to_nodes(self, cell_values: np.ndarray) -> np.ndarray:
        """Return, in the grid's shape, the value of each node's cell, or 0 if that cell is inactive."""
        cell_indices = []
        for axis, node_count, starts in zip(self.grid.axes, self.grid.shape, self.start_indices, strict=True):
            distinct_node_count = node_count - 1 if axis.periodic else node_count
            node_indices = np.arange(node_count) % distinct_node_count
            cell_indices.append(np.searchsorted(starts, node_indices, side="right") - 1)
        return self.to_dense(cell_values)[np.ix_(*cell_indices)]

    def to_sumw2_cells(self, sample: BinnedSample) -> PoissonCells:
        """Return the same cells with the squared weights as counts. The variance between folds sets their scale."""
        fold_counts = np.array([self.sum_in_cells(sumw2) for sumw2 in sample.fold_sumw2])
        counts = fold_counts.sum(axis=0)
        total = counts.sum()
        fold_variance = fold_counts.var(axis=0, ddof=1).sum() * len(fold_counts)
        variance = max(fold_variance, total**2 / sample.totals.event_count)
        exposure = self.exposure * (total / self.exposure.sum())
        return replace(self, exposure=exposure, counts=counts, poisson_scale=total / variance)

    def with_weight_variance(self, sample: BinnedSample, expected_sumw2: np.ndarray | None = None) -> PoissonCells:
        """Return cells whose Poisson scale and offset reproduce the variance of the weights of `sample`.

        `expected_sumw2` is a smooth estimate of that variance by cell, which is used only for signed weights.
        """
        totals = sample.totals
        sumw2 = self.sum_in_cells(sample.sumw2)
        mean_scale = totals.sumw / totals.sumw2
        if not totals.negative_sumw and np.allclose(sumw2 * mean_scale, self.counts):
            return replace(self, poisson_scale=mean_scale)

        cancellation = 2 * totals.negative_sumw / totals.sumw2
        smoothed_sumw = np.maximum(self._smooth(self.counts), 0)
        smoothed_sumw2 = self._smooth(sumw2)
        regularizer = 1e-3 * sumw2.mean()
        scale = (smoothed_sumw + regularizer * mean_scale) / (smoothed_sumw2 + regularizer) + cancellation
        if not totals.negative_sumw:
            return replace(self, poisson_scale=scale, poisson_offset=0.0)

        if expected_sumw2 is None:
            expected_sumw2 = smoothed_sumw2
        # If `counts + offset` could be negative, one negative event could make the likelihood unbounded.
        offset = np.maximum(cancellation * expected_sumw2, -self.counts)
        return replace(self, poisson_scale=scale, poisson_offset=offset)

    def _smooth(self, cell_values: np.ndarray) -> np.ndarray:
        from scipy.ndimage import gaussian_filter

        widths = _WEIGHT_SMOOTHING_WIDTH * np.array(self.active_mask.shape)
        return gaussian_filter(self.to_dense(cell_values), widths)[self.active_mask]

    def limit_event_influence(self, sample: BinnedSample, max_counts_per_event: float) -> Self:
        """Return cells in which an event of any weight adds at most `max_counts_per_event` Poisson counts."""
        sumw2 = self.sum_in_cells(sample.sumw2)
        magnitudes = np.abs(self.counts) + self.poisson_offset
        if sample.totals.negative_sumw:
            magnitudes = magnitudes + np.sqrt(sumw2)
        max_scale = np.divide(max_counts_per_event * magnitudes, sumw2, out=np.full(len(self), np.inf), where=sumw2 > 0)
        return replace(self, poisson_scale=np.minimum(self.poisson_scale, max_scale))

    def compute_min_peak_widths(
        self, coordinate: CellCoordinate, sample: BinnedSample, min_event_count: float
    ) -> np.ndarray:
        """Return, at each of `coordinate.values`, the width of the narrowest peak that the sample can support.

        Such a peak has over `min_event_count` effective events within two widths of its center. If none has, it is 1.
        """
        totals = sample.totals
        sumw2 = self.sum_in_cells(sample.sumw2)
        abs_sumw = self.counts
        if totals.negative_sumw:
            abs_sumw = sumw2 * ((totals.sumw + 2 * totals.negative_sumw) / totals.sumw2)
        centers = coordinate.values
        edges = np.r_[0, (centers[1:] + centers[:-1]) / 2, 1]
        radii = _PEAK_RADII[:, None]

        def sum_within_radii(cell_values: np.ndarray) -> np.ndarray:
            cumulative = np.r_[0, np.cumsum(coordinate.compute_marginal(cell_values))]
            return np.interp(centers + radii, edges, cumulative) - np.interp(centers - radii, edges, cumulative)

        threshold = min_event_count * sum_within_radii(sumw2) + 1e-12 * totals.sumw2
        is_supported = sum_within_radii(abs_sumw) ** 2 > threshold
        return np.min(np.where(is_supported, radii, 2), axis=0) / 2

    @cached_property
    def saturated_log_likelihood(self) -> float:
        """The maximum of `compute_raw_log_likelihood` over all densities."""
        shifted_counts = np.maximum(self.counts + self.poisson_offset, 0)
        return float(np.sum(self.poisson_scale * (shifted_counts * np.log(shifted_counts + _TINY) - self.counts)))

    def compute_log_likelihood(self, density: Array) -> Array:
        """Return the log-likelihood of `density[..., cell]`. It is 0 for a density that reproduces the counts."""
        raw = compute_raw_log_likelihood(density, self.exposure, self.counts, self.poisson_scale, self.poisson_offset)
        return raw - self.saturated_log_likelihood

    def compute_score_and_information(
        self, density: np.ndarray, derivative: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-likelihood's derivative in each cell's predictor, and its variance.

        `derivative` is that of `density` in the predictor.
        """
        expected = density * self.exposure
        expected_derivative = derivative * self.exposure
        residual_weight = self.poisson_scale * expected_derivative / (expected + (self.poisson_offset + _TINY))
        return residual_weight * (self.counts - expected), residual_weight * expected_derivative


def compute_raw_log_likelihood(
    density: Array, exposure: Array, counts: Array, poisson_scale: Array, poisson_offset: Array
) -> Array:
    """Return the scaled, shifted Poisson log-likelihood, summed over the last axis. It takes arrays or tensors."""
    xp = get_namespace(density)
    expected = density * exposure
    log_expected = xp.log(expected + (poisson_offset + np.float64(_TINY)))
    return xp.sum((log_expected * (counts + poisson_offset) - expected) * poisson_scale, axis=-1)


def _partition_grid(sample: BinnedSample, cells_per_axis: int | Sequence[int]) -> tuple[np.ndarray, ...]:
    """Return, for each axis, the index of the first node of each cell."""
    axes = sample.grid.axes
    start_indices = []
    for axis_index, cell_count in enumerate(np.broadcast_to(cells_per_axis, len(axes))):
        marginal = compute_marginal_sums(sample.sumw2, axis_index)
        if axes[axis_index].periodic:
            marginal = marginal[:-1]
        start_indices.append(_partition_axis(marginal, cell_count))
    return tuple(start_indices)


def _partition_axis(marginal: np.ndarray, cell_count: int) -> np.ndarray:
    node_count = len(marginal)
    if node_count <= cell_count:
        return np.arange(node_count)
    fractions = _QUANTILE_FRACTION * marginal / marginal.sum() + (1 - _QUANTILE_FRACTION) / node_count
    # The irrational offset keeps round-off from deciding the partition of a sample with regular values.
    cell_indices = ((np.cumsum(fractions) - fractions / 2) * cell_count + 1e-7 * math.pi).astype(int)
    return np.unique(cell_indices, return_index=True)[1]


def _compute_cell_moments(nodes: np.ndarray, starts: np.ndarray, periodic: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each cell along an axis: those of the sum of its nodes' hat functions."""
    steps = np.diff(nodes)
    if periodic:
        left, right = np.roll(steps, 1), steps
    else:
        left, right = np.r_[0, steps], np.r_[steps, 0]
    hat_weights = left + right
    hat_means = nodes[: len(left)] + (right - left) / 3
    hat_variances = (left**2 + right**2 + left * right) / 18

    cell_weights = np.add.reduceat(hat_weights, starts)
    means = np.add.reduceat(hat_weights * hat_means, starts) / cell_weights
    offsets = hat_means - np.repeat(means, np.diff(np.r_[starts, len(hat_means)]))
    variances = np.add.reduceat(hat_weights * (offsets**2 + hat_variances), starts) / cell_weights
    return means, variances


def _sum_in_cells(sums: np.ndarray, grid: Grid, start_indices: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return the node `sums` added up in all cells, active or not."""
    for axis_index in reversed(range(len(grid.axes))):
        starts = start_indices[axis_index]
        node_count = grid.shape[axis_index]
        if grid.axes[axis_index].periodic:
            # The last node is the same point as the first.
            unwrapped = np.moveaxis(
                np.add.reduceat(sums, np.r_[starts, node_count - 1], axis=axis_index), axis_index, 0
            )
            unwrapped[0] += unwrapped[-1]
            sums = np.moveaxis(unwrapped[:-1], 0, axis_index)
        elif len(starts) < node_count:
            sums = np.add.reduceat(sums, starts, axis=axis_index)
    return sums
