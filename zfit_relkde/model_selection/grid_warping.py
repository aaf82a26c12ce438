"""A grid whose nodes follow a sample: dense at narrow structures, and where the events fill only part of a range."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..data.event_sample import EventSample
from ..estimation.approximation.cells import get_default_cell_count
from ..geometry.region import Region
from ..numerics.grid import Axis, Grid
from .config import SelectionConfig, get_for_dimensions

_FINEST_OCTAVE = 26
_KNOT_COUNT = 257
_MAX_OCTAVES_WITHOUT_STRUCTURE = 3
_MIN_CELLS_PER_AXIS = 3
# The quadratic and cubic orthogonal polynomials on four bins, as (bins, polynomials). Both vanish on a straight line.
_CONTRASTS = np.array([[1, -1], [-1, 3], [-1, -3], [1, 1]])
_CONTRAST_SQUARED_NORMS = np.sum(_CONTRASTS**2, axis=0)
_BINS_PER_WINDOW = len(_CONTRASTS)


@dataclass(frozen=True, eq=False)
class CumulativeWeights:
    """Sorted `values`, with the cumulative sums of their weights and squared weights as (2, 1 + values)."""

    values: np.ndarray
    cumulative_sums: np.ndarray

    @classmethod
    def from_events(cls, values: np.ndarray, weights: np.ndarray, squared_weights: np.ndarray) -> CumulativeWeights:
        order = np.argsort(values)
        cumulative_sums = np.cumsum([weights[order], squared_weights[order]], axis=1)
        return cls(values[order], np.pad(cumulative_sums, [(0, 0), (1, 0)]))

    def sum_in_bins(self, edges: np.ndarray) -> np.ndarray:
        """Return `sumw` and `sumw2` in the bins that `edges[..., :]` define, as (2, ..., bins)."""
        return np.diff(self.cumulative_sums[:, np.searchsorted(self.values, edges)], axis=-1)

    def find_window_starts(self, length: float, min_event_count: int) -> np.ndarray:
        """Return the starts of overlapping windows of `length` in [0, 1] that may hold `min_event_count` events."""
        strided_values = self.values[:: max(min_event_count // 2, 1)]
        dense_values = strided_values[:-1][np.diff(strided_values) < length]
        half_window_indices = np.unique(np.floor(dense_values * (2 / length)))
        starts = np.r_[half_window_indices, half_window_indices - 1] * (length / 2)
        return np.unique(np.clip(starts, 0, 1 - length))


def build_warped_grid(
    events: EventSample,
    region: Region,
    uniform_grid: Grid,
    min_widths: Sequence[float],
    config: SelectionConfig,
    denominator: EventSample | None = None,
) -> tuple[Grid, tuple[int, ...]]:
    """Return a grid of about the size of `uniform_grid` that resolves `events`, and its number of cells per axis.

    An axis is warped only if its uniform nodes do not suffice. Structures below `min_widths` are not resolved. For a
    ratio, the grid resolves its `denominator` too.
    """
    dimensions = len(uniform_grid.axes)
    samples = [events] if denominator is None else [events, denominator]
    axes = []
    growth_factors = []
    for index, (axis, min_width) in enumerate(zip(uniform_grid.axes, min_widths, strict=True)):
        cumulatives = [_accumulate_weights(sample, index, config.warp_max_events) for sample in samples]
        warped_axis, growth_factor = _warp_axis(axis, uniform_grid.shape[index], cumulatives, region, min_width, config)
        axes.append(warped_axis)
        growth_factors.append(growth_factor)

    max_growth = get_for_dimensions(config.warp_max_growth, dimensions)
    factors = np.array(growth_factors) * min(max_growth / math.prod(growth_factors), 1) ** (1 / dimensions)
    shape = tuple(map(_scale_node_count, uniform_grid.shape, factors, strict=True))
    default_cell_count = get_default_cell_count(dimensions)
    cells_per_axis = tuple(max(round(factor * default_cell_count), _MIN_CELLS_PER_AXIS) for factor in factors)
    return Grid(tuple(axes), shape), cells_per_axis


def _accumulate_weights(events: EventSample, axis_index: int, max_event_count: int) -> CumulativeWeights:
    """Return the cumulative weights along one axis, from a subsample of about `max_event_count` if there are more."""
    stride = max(len(events.unit_coordinates) // max_event_count, 1)
    weights, squared_weights = (events.get_point_weights(power)[::stride] for power in (1, 2))
    return CumulativeWeights.from_events(events.unit_coordinates[::stride, axis_index], weights, squared_weights)


def _warp_axis(
    axis: Axis,
    node_count: int,
    cumulatives: Sequence[CumulativeWeights],
    region: Region,
    min_width: float,
    config: SelectionConfig,
) -> tuple[Axis, float]:
    """Return `axis`, warped if that is needed, and the factor by which its number of cells should grow."""
    dimensions = len(region.axes)
    interval_count = node_count - 1
    default_cell_count = get_default_cell_count(dimensions)
    cell_count = min(default_cell_count, interval_count)
    vetoes = np.reshape(region.boundary_values[axis.name][2:], (-1, 2)).clip(axis.lower, axis.upper)
    gaps = [axis.to_unit_interval(veto) for veto in vetoes]
    profiles = [compute_cell_sizes(cumulative, cell_count, min_width / 2, config, gaps) for cumulative in cumulatives]
    points = np.unique(np.concatenate([profile_points for profile_points, _ in profiles]))
    sizes_by_sample = np.array([np.interp(points, *profile) for profile in profiles])
    cell_sizes = sizes_by_sample.min(axis=0)

    intervals_in_smallest_cell = cell_sizes.min() * interval_count
    sufficient_intervals = 2 if dimensions < 3 else 0.75
    if intervals_in_smallest_cell > min(interval_count / default_cell_count / 2, sufficient_intervals):
        return axis, 1.0
    knots, required_cell_count = compute_knots(points, cell_sizes)
    growth_factor = required_cell_count / cell_count
    if len(cumulatives) > 1:
        # Structure that both samples have largely cancels in their ratio, and so takes fewer cells from other axes.
        _, shared_cell_count = compute_knots(points, sizes_by_sample.max(axis=0))
        growth_factor /= math.sqrt(shared_cell_count / cell_count)
    return axis.with_warp(knots), growth_factor


def _scale_node_count(node_count: int, factor: float) -> int:
    """Return about `factor` times `node_count`, with a number of intervals that can be halved repeatedly."""
    interval_count = node_count - 1
    multiple = 2 ** max(interval_count.bit_length() - 4, 0)
    return max(round(factor * interval_count / multiple), 2) * multiple + 1


def compute_cell_sizes(
    cumulative: CumulativeWeights,
    cell_count: int,
    min_size: float,
    config: SelectionConfig,
    gaps: Sequence[np.ndarray] = (),
) -> tuple[np.ndarray, np.ndarray]:
    """Return points in [0, 1], and the cell size that resolves the events at each: from `min_size` to 1 / `cell_count`.

    `gaps` are vetoed intervals, whose edges do not count as structure.
    """
    requirements = _find_structured_windows(cumulative, 1 / cell_count, gaps, config)
    if len(cumulative.values) >= config.warp_min_events:
        lower, upper = np.quantile(cumulative.values, [0.1, 0.9])
        bulk_cell_count = max(config.warp_bulk_cell_fraction * min(cell_count, 64), 4)
        requirements = np.vstack([requirements, [lower, upper, (upper - lower) / bulk_cell_count]])
    intervals = requirements[:, :2]
    required_sizes = np.maximum(requirements[:, 2], max(min_size, 0.5**_FINEST_OCTAVE))

    # The points recede geometrically from the ends of each interval, so that they resolve the grading.
    ends = intervals.reshape(-1, 1)
    distances = required_sizes.repeat(2)[:, None] * 1.5 ** np.arange(45)
    points = np.r_[np.linspace(0, 1, 65), ends.ravel(), np.ravel([ends - distances, ends + distances])]
    points = np.unique(points.clip(0, 1))

    sizes = np.full(len(points), 1 / cell_count)
    first_indices, last_indices = np.searchsorted(points, intervals.T.clip(0, 1))
    for first, last, size in zip(first_indices, last_indices, required_sizes, strict=True):
        np.minimum(sizes[first : last + 1], size, out=sizes[first : last + 1])
    return points, _limit_slope(points, sizes, config.warp_grading)


def _limit_slope(points: np.ndarray, values: np.ndarray, max_slope: float) -> np.ndarray:
    """Return the largest function below `values` whose absolute slope does not exceed `max_slope`."""
    ramp = max_slope * points
    from_left = np.minimum.accumulate(values - ramp) + ramp
    from_right = np.minimum.accumulate((values + ramp)[::-1])[::-1] - ramp
    return np.minimum(from_left, from_right)


def _find_structured_windows(
    cumulative: CumulativeWeights, max_cell_size: float, gaps: Sequence[np.ndarray], config: SelectionConfig
) -> np.ndarray:
    """Return the windows in which the density is significantly nonlinear, as rows of (start, end, cell size)."""
    windows = [np.empty((0, 3))]
    octaves_without_structure = 0
    first_octave = max(math.ceil(-math.log2(_BINS_PER_WINDOW * max_cell_size)), 1)
    for octave in range(first_octave, _FINEST_OCTAVE):
        length = 0.5**octave
        starts = cumulative.find_window_starts(length, config.warp_min_events)
        for lower, upper in gaps:
            starts = starts[(starts > upper) | (starts + length < lower)]
        if not len(starts):
            break
        chi_squared = _compute_nonlinearity(cumulative, starts, length)
        look_elsewhere_correction = 2 * math.log(1 + len(starts))
        starts = starts[chi_squared > config.warp_min_chi_squared + look_elsewhere_correction]
        windows.append(np.c_[starts, starts + length, np.full(len(starts), length / _BINS_PER_WINDOW)])

        octaves_without_structure = 0 if len(starts) else octaves_without_structure + 1
        mean_events_per_window = length * len(cumulative.values)
        if octaves_without_structure > _MAX_OCTAVES_WITHOUT_STRUCTURE and mean_events_per_window < 200:
            break
    return np.vstack(windows)


def _compute_nonlinearity(cumulative: CumulativeWeights, starts: np.ndarray, length: float) -> np.ndarray:
    """Return the chi-squared against a straight line, with 2 degrees of freedom, in each window."""
    sumw, sumw2 = cumulative.sum_in_bins(starts[:, None] + np.linspace(0, length, _BINS_PER_WINDOW + 1))
    pooled_variances = sumw2.mean(axis=1, keepdims=True) * _CONTRAST_SQUARED_NORMS
    variances = np.maximum(sumw2 @ _CONTRASTS**2, pooled_variances) + 1e-300
    return np.sum((sumw @ _CONTRASTS) ** 2 / variances, axis=1)


def compute_knots(points: np.ndarray, cell_sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """Return knots in [0, 1] that are equally many cells apart, and the total number of cells."""
    cumulative_cells = np.r_[0, np.cumsum(np.diff(points) * 2 / (cell_sizes[1:] + cell_sizes[:-1]))]
    cell_count = float(cumulative_cells[-1])
    return np.interp(np.linspace(0, cell_count, _KNOT_COUNT), cumulative_cells, points), cell_count
