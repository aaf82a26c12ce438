"""Finding narrow ridges oblique to the axes: a resonance in a third pair, or reconstructed against true values.

No affordable grid resolves a ridge. It therefore gets a separate one-dimensional factor, which is evaluated exactly.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from ..data.dequantization import RELATIVE_SPIKE_WIDTH
from ..data.event_sample import EventSample
from ..estimation.approximation.model import ApproximationModel, Ridge
from ..estimation.approximation.ridges import RIDGE_NODE_COUNT, BinnedRidge, project_events
from ..geometry.region import Region
from ..geometry.ridge_coordinates import LinearCombination, MassOnSquare, RidgeCoordinate
from ..geometry.square_map import SquareMap
from ..geometry.three_body import DalitzBoundary, normalize_pair
from ..numerics.arrays import Columns, take_rows
from ..numerics.grid import Axis, Grid
from .approximation_search import select_approximation
from .config import SelectionConfig
from .grid_warping import CumulativeWeights, compute_cell_sizes, compute_knots
from .subsampling import select_subsample_rows

_MIN_EVENTS_PER_WINDOW = 32
_MIN_WINDOW_LENGTH = 1e-8
_MAX_EVENTS_FOR_SLOPE = 4096
_SLOPE_ITERATIONS = 8
# In radians, between axes that are scaled to the spread of the events. A line along an axis is left to the grid.
_MAX_ANGLE_SPREAD = 0.03
_ANGLE_LIMITS = (0.05, 1.52)


@dataclass(frozen=True, eq=False)
class _JitteredSample:
    """Events, and the same events displaced at random by up to one cell, which removes any finer structure."""

    columns: Columns
    jittered_columns: Columns
    weights: np.ndarray
    squared_weights: np.ndarray


@dataclass(frozen=True)
class _RidgeRange:
    """The range `axis` of `direction` that holds a ridge. `min_width` is a fraction of that range."""

    direction: RidgeCoordinate
    axis: Axis
    touches_boundary: tuple[bool, bool]
    min_width: float


def find_ridges(
    events: EventSample,
    region: Region,
    grid: Grid,
    cells_per_axis: Sequence[int],
    min_widths: Sequence[float],
    config: SelectionConfig,
) -> list[BinnedRidge]:
    """Return the structures that `events` lose when each is displaced within a cell of `grid`, the highest first."""
    if len(region.axes) < 2 or events.totals.effective_event_count < config.ridge_min_events:
        return []
    sample = _jitter_events(events, region, grid, cells_per_axis, config.ridge_max_events)
    ridges = [
        _fit_ridge(ridge_range, events, region, config)
        for direction in _list_directions(region, sample.columns)
        for ridge_range in _find_ridge_ranges(direction, sample, region, min_widths, config)
    ]
    ridges.sort(key=lambda ridge: -np.ptp(ridge.spline.coefficients))
    return ridges[: config.max_ridge_count]


def _jitter_events(
    events: EventSample, region: Region, grid: Grid, cells_per_axis: Sequence[int], max_event_count: int
) -> _JitteredSample:
    rng = np.random.default_rng(0)
    rows = select_subsample_rows(events, max_event_count)
    columns = take_rows(events.columns, rows)
    displaced = {}
    for axis, cell_count in zip(grid.axes, cells_per_axis, strict=True):
        displacements = rng.uniform(-1, 1, len(rows)) / cell_count
        displaced[axis.name] = axis.from_unit_interval(axis.to_unit_interval(columns[axis.name]) + displacements)
    is_inside = region.contains(displaced)
    jittered = {name: np.where(is_inside, displaced[name], values) for name, values in columns.items()}
    return _JitteredSample(columns, jittered, events.get_point_weights()[rows], events.get_point_weights(2)[rows])


def _list_directions(region: Region, columns: Columns) -> list[RidgeCoordinate]:
    """Return the squared masses that are not axes, and the normal of any dominant line in each other pair of axes."""
    directions: list[RidgeCoordinate] = [LinearCombination(plot.obs) for plot in region.get_traits(DalitzBoundary)]
    for square in region.get_traits(SquareMap):
        other_pairs = [pair for pair in ("ab", "ac", "bc") if pair != normalize_pair(square.pair)]
        directions += [MassOnSquare(square.obs, square, pair) for pair in other_pairs]
    nonperiodic_names = [axis.name for axis in region.axes if not axis.periodic]
    for x_name, y_name in itertools.combinations(nonperiodic_names, 2):
        if any(direction.obs == (x_name, y_name) for direction in directions):
            continue
        if slope := estimate_ridge_slope(columns[x_name], columns[y_name]):
            directions.append(LinearCombination((x_name, y_name), (-slope, 1.0)))
    return directions


def estimate_ridge_slope(x: np.ndarray, y: np.ndarray) -> float | None:
    """Return the slope of the oblique straight line that holds many of the points (x, y), or None if there is none."""
    stride = len(x) // _MAX_EVENTS_FOR_SLOPE + 1
    x, y = x[::stride], y[::stride]
    slope = _find_modal_slope(x, y)
    if slope is None:
        return None
    # Each iteration fits a line to the points near the densest quarter of the intercepts.
    quarter = len(x) // 4
    for _ in range(_SLOPE_ITERATIONS):
        intercepts = y - slope * x
        sorted_intercepts = np.sort(intercepts)
        first = (sorted_intercepts[quarter:] - sorted_intercepts[:-quarter]).argmin()
        lower, upper = sorted_intercepts[[first, first + quarter]]
        is_near = np.abs(intercepts - (lower + upper) / 2) <= 4 * (upper - lower)
        slope = float(np.polyfit(x[is_near] - x.mean(), y[is_near], 1)[0])
    return slope


def _find_modal_slope(x: np.ndarray, y: np.ndarray) -> float | None:
    """Return the mode of the slopes between pairs of points, if a twelfth of them agree on an oblique one."""
    half = len(x) // 2
    x_differences = x[half : 2 * half] - x[:half]
    y_differences = y[half : 2 * half] - y[:half]
    is_finite = x_differences != 0
    slopes = np.sort(y_differences[is_finite] / x_differences[is_finite])
    cluster_size = len(slopes) // 12
    if cluster_size < 2:
        return None
    x_spread = np.ptp(np.quantile(x, [0.1, 0.9]))
    y_spread = np.ptp(np.quantile(y, [0.1, 0.9]))
    angles = np.arctan(slopes * x_spread / max(y_spread, 1e-300))
    angle_spreads = angles[cluster_size:] - angles[:-cluster_size]
    mode_index = angle_spreads.argmin() + cluster_size // 2
    min_angle, max_angle = _ANGLE_LIMITS
    if angle_spreads.min() > _MAX_ANGLE_SPREAD or not min_angle < abs(angles[mode_index]) < max_angle:
        return None
    return float(slopes[mode_index])


def _find_ridge_ranges(
    direction: RidgeCoordinate,
    sample: _JitteredSample,
    region: Region,
    min_widths: Sequence[float],
    config: SelectionConfig,
) -> list[_RidgeRange]:
    lower, upper = _compute_direction_limits(direction, region)
    length = upper - lower
    values = direction(sample.columns)
    jittered_values = direction(sample.jittered_columns)
    observed = CumulativeWeights.from_events((values - lower) / length, sample.weights, sample.squared_weights)
    jittered = CumulativeWeights.from_events((jittered_values - lower) / length, sample.weights, sample.squared_weights)
    displacements = np.abs(jittered_values - values)[np.argsort(values)] / length

    min_width = _propagate_resolution(direction, region, sample.columns, min_widths) / length
    if _has_point_mass(observed.values):
        min_width = max(min_width, RELATIVE_SPIKE_WIDTH)
    return [
        _RidgeRange(
            direction,
            Axis("u", lower + start * length, lower + end * length),
            touches_boundary=(bool(start == 0), bool(end == 1)),
            min_width=min_width / (end - start),
        )
        for start, end in merge_intervals(_find_excess_intervals(observed, jittered, displacements, min_width, config))
    ]


def _compute_direction_limits(direction: RidgeCoordinate, region: Region) -> tuple[float, float]:
    plots = [*region.get_traits(DalitzBoundary), *(square.plot for square in region.get_traits(SquareMap))]
    for plot in plots:
        if isinstance(direction, MassOnSquare) and direction.square_map.plot == plot:
            return plot.decay.get_squared_mass_range(direction.pair)
        if direction == LinearCombination(plot.obs):
            (third_pair,) = {"ab", "ac", "bc"} - set(plot.pairs)
            lower, upper = plot.decay.get_squared_mass_range(third_pair)
            return plot.decay.sum_of_squares - upper, plot.decay.sum_of_squares - lower
    corners = direction(Grid(region.select_axes(direction.obs).axes, (2, 2)).make_node_columns())
    return float(corners.min()), float(corners.max())


def _propagate_resolution(
    direction: RidgeCoordinate, region: Region, columns: Columns, min_widths: Sequence[float]
) -> float:
    """Return the median resolution in `direction` that follows from the resolutions `min_widths` of the axes."""
    values = direction(columns)
    changes = []
    for axis, width in zip(region.axes, min_widths, strict=True):
        shifted = axis.from_unit_interval((axis.to_unit_interval(columns[axis.name]) + width).clip(0, 1))
        changes.append(direction({**columns, axis.name: shifted}) - values)
    return float(np.median(np.linalg.norm(changes, axis=0)))


def _has_point_mass(sorted_values: np.ndarray) -> bool:
    """Return whether a sixteenth of `sorted_values` are equal up to round-off, as for events exactly on a line."""
    count = len(sorted_values) // 16
    return bool(np.min(sorted_values[count:] - sorted_values[:-count]) < 1e-9)


def _find_excess_intervals(
    observed: CumulativeWeights,
    jittered: CumulativeWeights,
    displacements: np.ndarray,
    min_width: float,
    config: SelectionConfig,
) -> list[tuple[float, float]]:
    """Return an interval of [0, 1] about each significant excess of `observed` over `jittered`. They may overlap.

    `displacements` are the distances by which the events were jittered, in the order of `observed.values`.
    """
    intervals = []
    length = 4 * float(np.quantile(displacements, 0.9))
    while length > max(min_width, _MIN_WINDOW_LENGTH):
        starts = observed.find_window_starts(length, _MIN_EVENTS_PER_WINDOW)
        if not len(starts):
            break
        edges = starts[:, None] + [0, length]
        sumw, sumw2 = observed.sum_in_bins(edges)[..., 0]
        jittered_sumw, jittered_sumw2 = jittered.sum_in_bins(edges)[..., 0]
        min_excess = np.maximum(
            config.ridge_min_significance * np.sqrt(sumw2 + jittered_sumw2), config.ridge_min_excess_fraction * sumw
        )
        for start in starts[sumw - jittered_sumw > min_excess]:
            first, stop = np.searchsorted(observed.values, [start, start + length])
            margin = config.ridge_margin_in_cells * displacements[first:stop].max()
            intervals.append((max(start - margin, 0.0), min(start + length + margin, 1.0)))
        length /= 2
    return intervals


def merge_intervals(intervals: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the union of `intervals` as sorted, disjoint intervals."""
    merged: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1]:
            previous_start, previous_end = merged[-1]
            merged[-1] = (previous_start, max(previous_end, end))
        else:
            merged.append((start, end))
    return merged


def _fit_ridge(ridge_range: _RidgeRange, events: EventSample, region: Region, config: SelectionConfig) -> BinnedRidge:
    """Return the ridge in `ridge_range`, with a warped grid and a model that are selected on the projected events."""
    projected = project_events(events, ridge_range.direction, ridge_range.axis)
    cumulative = CumulativeWeights.from_events(
        projected.unit_coordinates[:, 0], projected.get_point_weights(), projected.get_point_weights(2)
    )
    points, cell_sizes = compute_cell_sizes(cumulative, config.ridge_cell_count // 3, ridge_range.min_width / 2, config)
    knots, _ = compute_knots(points, cell_sizes)
    grid = Grid((ridge_range.axis.with_warp(knots),), (RIDGE_NODE_COUNT,))
    base_model = ApproximationModel(
        grid.axes, (), (), cells_per_axis=(config.ridge_cell_count,), min_widths=(ridge_range.min_width,)
    )
    ridge = Ridge(ridge_range.direction, grid, base_model, ridge_range.touches_boundary)
    binned_ridge = BinnedRidge.from_events(ridge, events, region)
    selected = select_approximation(base_model, binned_ridge.sample, binned_ridge.node_integrals, config=config)
    return binned_ridge.with_model(selected.model)
