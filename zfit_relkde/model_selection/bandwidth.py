"""Selecting a bandwidth by cross-validation on a binned sample."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.binned_sample import BinnedSample
from ..estimation.approximation.augmented_sample import get_exact_factor
from ..estimation.approximation.exact_factors import NetworkFactor
from ..estimation.cross_validation import HeldOutFolds, split_folds
from ..estimation.exposure import Exposure
from ..estimation.grids import RESIDUAL_SEARCH_NODES
from ..estimation.relative_kde import RelativeConfig, build_base_density
from ..numerics.grid import Axis, Grid
from ..numerics.kernels import Kernel
from ..numerics.regridding import Regridder, average_around_nodes, coarsen_grid, coarsen_node_count, rebin_sums
from .config import DEFAULT_CONFIG, SelectionConfig, get_for_dimensions

_RESIDUAL_SEARCH_NODES_HIGH_DIM = 9

type CorrectionFunction = Callable[[Grid, tuple[float, ...], np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""Maps a grid, a bandwidth, and the folds' counts, exposure and expected counts to their corrections at the nodes."""

type LevelIndices = tuple[int, ...]
"""For each axis, an index into the geometric series of half-widths. Level 0 is the widest."""


def select_bandwidth(
    sample: BinnedSample,
    exposure: Exposure,
    settings: RelativeConfig,
    grid_values: np.ndarray | None = None,
    min_widths: Sequence[float] = (),
    config: SelectionConfig = DEFAULT_CONFIG,
) -> tuple[float, ...]:
    """Return the bandwidth that best corrects the base density, times any fitted approximation `grid_values`."""
    kernel = settings.smoothing.kernel
    axes = exposure.region.axes
    if not _needs_search(sample, grid_values is not None, config):
        return compute_max_bandwidth(axes, kernel, config)

    node_means = np.asarray(build_base_density(sample, exposure, settings).node_means)
    search_grid = sample.grid
    if grid_values is not None:
        node_means = node_means * average_around_nodes(grid_values, sample.grid)
        # The residual of a fitted approximation is smooth, and needs few nodes.
        node_count = RESIDUAL_SEARCH_NODES.get(len(axes), _RESIDUAL_SEARCH_NODES_HIGH_DIM)
        search_grid = coarsen_grid(Grid(axes, sample.grid.shape), node_count)

    base_smoothing = exposure.adapt_smoothing(settings.smoothing, node_means)

    def compute_correction(grid: Grid, bandwidth: tuple[float, ...], *node_sums: np.ndarray) -> np.ndarray:
        smoothing = base_smoothing.approximate_for_search(Regridder(sample.grid, grid))
        smoothed = smoothing(grid, bandwidth, *node_sums)
        return np.asarray(smoothed.density / smoothed.approximation)

    fold_variances = sample.fold_sumw2
    if pair := exposure.pair_with(sample):
        inflation = config.signed_pair_variance_factor if exposure.has_negative_weights else config.pair_variance_factor
        fold_variances = inflation * pair.compute_residual_variance(node_means)
    rebin = Regridder(sample.grid, search_grid).rebin_sums
    fold_exposure = exposure.compute_by_fold(sample)
    selector = BandwidthSelector(
        sample=BinnedSample(search_grid, rebin(sample.fold_sumw), rebin(fold_variances), sample.totals),
        exposure_integrals=rebin(fold_exposure),
        expected_integrals=rebin(fold_exposure * node_means),
        kernel=kernel,
        compute_correction=compute_correction,
        config=config,
    )
    return selector.find_best_bandwidth(min_widths or [0.0] * len(axes))


def find_grid_limited_obs(
    grid: Grid,
    kernel: Kernel,
    bandwidth: Sequence[float],
    min_widths: Sequence[float],
    config: SelectionConfig = DEFAULT_CONFIG,
) -> list[str]:
    """Return the variables without a minimum width in which `bandwidth` is the narrowest that `grid` resolves."""
    lengths = np.array([axis.length for axis in grid.axes])
    half_widths = np.array(bandwidth) * kernel.get_half_width(len(lengths)) / lengths
    is_narrowest = half_widths / config.bandwidth_level_ratio < _compute_min_half_widths(grid.shape)
    return list(itertools.compress(grid.obs, is_narrowest & (np.array(min_widths) == 0)))


def _compute_min_half_widths(shape: tuple[int, ...]) -> np.ndarray:
    """Return the half-widths of the narrowest kernel that a grid of `shape` resolves, as fractions of the ranges."""
    return math.sqrt((len(shape) + 4) / 3 + 1) / (np.array(shape) - 1)


def _needs_search(sample: BinnedSample, has_fitted_approximation: bool, config: SelectionConfig) -> bool:
    if isinstance(get_exact_factor(sample), NetworkFactor):
        return False
    if not has_fitted_approximation:
        return True
    return config.is_enabled("residual_kernel") and len(sample.grid.axes) <= config.max_fine_grid_dimensions


def compute_max_bandwidth(
    axes: Sequence[Axis], kernel: Kernel, config: SelectionConfig = DEFAULT_CONFIG
) -> tuple[float, ...]:
    """Return the bandwidth that leaves an approximation almost uncorrected."""
    return tuple(config.max_half_width * axis.length / kernel.get_half_width(len(axes)) for axis in axes)


@dataclass(frozen=True, eq=False)
class BandwidthSelector:
    """Finds the bandwidth at which estimates from all folds but one best predict that fold.

    Wide kernels are tried on few nodes, and the grid is refined only as needed.
    """

    sample: BinnedSample
    exposure_integrals: np.ndarray
    """The node integrals of a constant density, as (folds, *nodes), or (1, *nodes) if all folds share them."""
    expected_integrals: np.ndarray
    """The same for the approximation."""
    kernel: Kernel
    compute_correction: CorrectionFunction
    config: SelectionConfig

    @property
    def _dimensions(self) -> int:
        return len(self.sample.grid.shape)

    def find_best_bandwidth(self, min_widths: Sequence[float]) -> tuple[float, ...]:
        """Return the best bandwidth among kernels whose standard deviations are at least `min_widths`."""
        fine_grid = self.sample.grid
        max_initial_count = get_for_dimensions(self.config.bandwidth_initial_node_count, self._dimensions)
        nodes_per_half_width = get_for_dimensions(self.config.bandwidth_nodes_per_half_width, self._dimensions)
        node_count_stacks = [_list_coarsenings(node_count, max_initial_count) for node_count in fine_grid.shape]
        min_half_widths = np.array(min_widths) * math.sqrt(self._dimensions + 4)
        levels: LevelIndices | None = None
        while True:
            shape = tuple(stack[-1] for stack in node_count_stacks)
            max_levels = self._compute_max_levels(shape, min_half_widths)
            levels = self._search_levels(Grid(fine_grid.axes, shape), np.maximum(max_levels, 0).astype(int), levels)
            unresolved_stacks = [
                stack
                for stack, half_width in zip(node_count_stacks, self._compute_half_widths(levels), strict=True)
                if len(stack) > 1 and half_width * (stack[-1] - 1) < nodes_per_half_width
            ]
            if not unresolved_stacks:
                break
            for stack in unresolved_stacks:
                stack.pop()
        return self._compute_bandwidth(levels)

    def _compute_max_levels(self, shape: tuple[int, ...], min_half_widths: np.ndarray) -> np.ndarray:
        """Return, for each axis, the level of the narrowest kernel that `shape` and `min_half_widths` allow."""
        narrowest = np.maximum(_compute_min_half_widths(shape), min_half_widths)
        return np.log(self.config.max_half_width / narrowest) // math.log(self.config.bandwidth_level_ratio)

    def _compute_half_widths(self, levels: LevelIndices) -> np.ndarray:
        """Return the kernel's half-widths, as fractions of the ranges."""
        return self.config.max_half_width / self.config.bandwidth_level_ratio ** np.array(levels)

    def _compute_bandwidth(self, levels: LevelIndices) -> tuple[float, ...]:
        lengths = np.array([axis.length for axis in self.sample.grid.axes])
        half_widths = lengths * self._compute_half_widths(levels)
        return tuple((half_widths / self.kernel.get_half_width(self._dimensions)).tolist())

    def _search_levels(self, grid: Grid, max_levels: np.ndarray, start: LevelIndices | None) -> LevelIndices:
        """Return the best levels on `grid` if they are significantly better than level 0, and otherwise level 0."""
        sample = self.sample.to_binned(grid)
        held_out_sumw, training_sumw = split_folds(sample.fold_sumw, sample.totals.sumw)
        exposure = rebin_sums(self.exposure_integrals, grid.shape)
        expected = rebin_sums(self.expected_integrals, grid.shape)
        _, training_exposure = _split_integrals(exposure)
        held_out_expected, training_expected = _split_integrals(expected)
        folds = HeldOutFolds(held_out_sumw, held_out_expected, _compute_importance(exposure, expected))

        def predict_folds(levels: LevelIndices) -> np.ndarray:
            bandwidth = self._compute_bandwidth(levels)
            return self.compute_correction(grid, bandwidth, training_sumw, training_exposure, training_expected)

        @functools.cache
        def compute_score(levels: LevelIndices) -> float:
            return folds.compute_score(predict_folds(levels))

        strides = get_for_dimensions(self.config.bandwidth_strides, self._dimensions)
        best = minimize_over_levels(compute_score, max_levels, strides, start)
        widest = (0,) * self._dimensions
        variances = sample.fold_sumw2 * (len(held_out_sumw) / sample.totals.sumw) ** 2
        return best if folds.is_significantly_better(predict_folds(best), predict_folds(widest), variances) else widest


def minimize_over_levels(
    compute_score: Callable[[LevelIndices], float],
    max_levels: np.ndarray,
    strides: Sequence[int],
    start: LevelIndices | None = None,
) -> LevelIndices:
    """Return a local minimum of `compute_score` from 0 to `max_levels`, by descent along the axes and the diagonal.

    Without a `start`, the descent starts at the best point of a scan from the origin with the first of the `strides`.
    """
    dimensions = len(max_levels)
    axis_directions = np.eye(dimensions, dtype=int)
    diagonal = np.ones(dimensions, int)

    def search_line(origin: LevelIndices, direction: np.ndarray, steps: Iterable[int]) -> LevelIndices:
        points = (tuple(np.clip(origin + step * direction, 0, max_levels).tolist()) for step in steps)
        return min(points, key=compute_score)

    best = start
    if best is None:
        scan_steps = range(0, max_levels.max() + strides[0], strides[0])
        minima = (search_line((0,) * dimensions, direction, scan_steps) for direction in (diagonal, *axis_directions))
        best = min(minima, key=compute_score)
    for stride in strides:
        previous = None
        while previous != best:
            previous = best
            for direction in (*axis_directions, diagonal):
                best = search_line(best, direction, (0, stride, -stride))
    return best


def _split_integrals(fold_integrals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the normalized held-out and training integrals. They are equal if all folds share `fold_integrals`."""
    if len(fold_integrals) > 1:
        return split_folds(fold_integrals, fold_integrals.sum())
    normalized = fold_integrals / fold_integrals.sum()
    return normalized, normalized


def _compute_importance(exposure: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return node weights: the error counts absolutely where the approximation is low, else relative to its noise."""
    density = (expected.sum(axis=0) / expected.sum() + 1e-30) / (exposure.sum(axis=0) / exposure.sum() + 1e-30)
    return np.abs(density) / (1 + np.abs(density))  # signed weights can make either sum negative


def _list_coarsenings(node_count: int, max_node_count: int) -> list[int]:
    """Return `node_count` and its successive halvings, down to the first that does not exceed `max_node_count`."""
    node_counts = [node_count]
    while node_counts[-1] > max_node_count:
        node_counts.append(coarsen_node_count(node_counts[-1]))
    return node_counts
